"""Checks and labels the samples of one run, and hands them to the publisher."""

import getpass
import logging
import platform
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import accelbench
from accelbench import errors, metrics
from accelbench.config.checks import parse_metadata
from accelbench.config.options import Option, declared, values_of
from accelbench.config.settings import Gpus, Lifecycle, Software
from accelbench.config.specs import RunSpec
from accelbench.results.history import labels as series
from accelbench.results.publisher import Publisher
from accelbench.results.status import RunResult
from accelbench.runner.catalog import Benchmark
from accelbench.runner.machine_facts import PKB_LABELS
from accelbench.sample import Sample

_log = logging.getLogger(__name__)
_HIGHLIGHTS = 6
_SET_APART = ("scale", "synthetic_data", "partial_data", "cpu_stand_in")
_GPU_SETTINGS = {"gpu_clock_speeds", "gpu_power_limit"}


class Collector:
    def __init__(
        self, run: RunSpec, benchmark: Benchmark, publisher: Publisher, result: RunResult
    ) -> None:
        self._run = run
        self._benchmark = benchmark
        self._publisher = publisher
        self._result = result
        options = {
            **(benchmark.absl_flags.options if benchmark.absl_flags else {}),
            **(declared(type(run.options)) if run.options else {}),
        }
        self._labels = {
            "perfkitbenchmarker_version": f"accelbench-{accelbench.__version__}",
            "accelbench_version": accelbench.__version__,
            "controller_python_version": platform.python_version(),
            **_option_labels(run, options),
        }
        self._series_keys = {*_SET_APART, *options, *(_GPU_SETTINGS & run.flags.keys())}
        if run.label != run.name:
            self._labels["config_name"] = run.label

    def publish(
        self,
        samples: Iterable[Sample],
        run_id: str,
        machine_labels: Mapping[str, Any],
        run_labels: Mapping[str, Any],
    ) -> None:
        """Saves every sample that has a value, and only then raises for a contradiction."""
        flags = self._run.reporting
        common = {
            "test": self._run.name,
            "product_name": flags.product_name,
            "official": flags.official,
            "owner": flags.owner or getpass.getuser(),
            "run_uri": run_id,
        }
        beneath = {**self._labels, **machine_labels, **run_labels}
        above = parse_metadata(flags.metadata)
        varying = metrics.varying_labels(self._run.name)
        batch, conflicts = [], {}
        for sample in samples:
            if sample.is_missing:
                continue
            for key in sample.metadata.keys() & machine_labels.keys() - above.keys():
                if key.endswith(PKB_LABELS) and str(sample.metadata[key]) != str(
                    machine_labels[key]
                ):
                    conflicts[key] = f"{key} is {machine_labels[key]}, not {sample.metadata[key]}"
            metadata = beneath | {str(key): value for key, value in sample.metadata.items()} | above
            own = {str(k) for k, v in sample.metadata.items() if series.is_setting(str(k), str(v))}
            keys = sorted((self._series_keys | own) & (metadata.keys() - varying))
            metadata[series.SERIES_KEYS] = ",".join(key.replace(":", "_") for key in keys)
            identity = {"sample_uri": str(uuid.uuid4()), "metadata": metadata}
            batch.append(vars(sample) | common | identity)
        if batch:
            self._result.sample_count += len(batch)
            self._publisher.publish(batch)
        if conflicts and flags.throw_on_metadata_conflict:
            raise errors.Benchmarks.RunError(
                f"The labels of {self._run.name} contradict the run's: "
                f"{'; '.join(conflicts.values())}. Its samples were saved with its own. "
                "Rename them, or pass --nothrow_on_metadata_conflict."
            )

    def marked(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Labels the benchmark's main metrics, for which alone the history raises alerts."""
        names = self._benchmark.main_metrics
        for sample in samples:
            is_main = not names or sample.metric in names
            yield (
                sample._replace(metadata=sample.metadata | {series.MAIN: True})
                if is_main
                else sample
            )

    def conclude(self, run_id: str) -> None:
        """The labels are for a run with no samples, such as one that got no machine."""
        labels = {"cloud": self._run.placement.cloud, **self._labels}
        for first in self._run.machines[:1]:
            if first.tpu:
                labels["tpu_type"] = first.tpu.tpu_type
            elif first.vm_spec.machine_type and not first.host:
                labels["machine_type"] = first.vm_spec.machine_type
        self._publisher.recorder.finish(
            run_id, self._result, {k: str(v) for k, v in labels.items()}
        )

    def review(self, samples: list[Sample]) -> None:
        """Picks what the closing table shows, and reports the samples that have no value."""
        latest = {sample.metric: sample for sample in self._result.highlights}
        latest |= {sample.metric: sample for sample in samples if not sample.is_missing}
        names = self._benchmark.main_metrics or list(latest)[:_HIGHLIGHTS]
        shown = (latest[name] for name in names if name in latest)
        self._result.highlights = [Sample(each.metric, each.value, each.unit) for each in shown]

        if missing := [sample.metric for sample in samples if sample.is_missing]:
            listed = ", ".join(list(dict.fromkeys(missing))[:_HIGHLIGHTS])
            message = f"No value (None, NaN or infinite), so left out of the results: {listed}."
            if len(missing) == len(samples):
                raise errors.Benchmarks.RunError(message)
            _log.warning(message)


def _option_labels(run: RunSpec, options: Mapping[str, Option]) -> dict[str, Any]:
    """Every option of the benchmark at its effective value, and the lifecycle flags set."""
    found = {name: option.default for name, option in options.items()}
    found |= values_of(run.options) if run.options else {}
    bearing = {*options, *declared(Lifecycle), *declared(Software), *declared(Gpus), "num_vms"}
    found |= {name: value for name, value in run.flags.items() if name in bearing}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in found.items()
        if value is not None and not (name in options and options[name].secret)
    }
