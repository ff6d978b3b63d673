"""Checks and labels the samples of one run, and hands them to the publisher."""

import getpass
import logging
import platform
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import accelbench
from accelbench import errors, metrics
from accelbench.config import secrets
from accelbench.config.checks import parse_metadata
from accelbench.config.options import Option, declared, values_of
from accelbench.config.settings import Lifecycle
from accelbench.config.specs import RunSpec
from accelbench.results.history import labels as series
from accelbench.results.publisher import Publisher
from accelbench.results.records import Record
from accelbench.results.status import RunResult
from accelbench.runner import setup_labels
from accelbench.runner.catalog import Benchmark
from accelbench.sample import PKB_LABELS, Sample

_log = logging.getLogger(__name__)
_SET_APART = ("scale", "synthetic_data", "partial_data", "partial_model", "cpu_stand_in")


class Collector:
    def __init__(
        self, run: RunSpec, benchmark: Benchmark, publisher: Publisher, result: RunResult
    ) -> None:
        self._run = run
        self._benchmark = benchmark
        self._publisher = publisher
        self._result = result
        options = {
            **(benchmark.file_flags.options if benchmark.file_flags else {}),
            **(declared(type(run.options)) if run.options else {}),
        }
        self._labels = {
            "perfkitbenchmarker_version": f"accelbench-{accelbench.__version__}",
            "accelbench_version": accelbench.__version__,
            "controller_python_version": platform.python_version(),
            **_option_labels(run, options),
        }
        set_up, keys = setup_labels.of(run, options.keys())
        self._labels |= set_up
        naming = (key for table in benchmark.declared.tables for key in table.naming)
        self._series_keys = {*_SET_APART, *options, *keys, *naming}
        if ranking := benchmark.own_ranking:
            self._labels[metrics.RANKING_LABEL] = metrics.ranking_label(ranking)
        if run.label != run.name:
            self._labels["config_name"] = run.label
        fields = {
            "test": run.name,
            "product_name": run.reporting.product_name,
            "official": run.reporting.official,
            "owner": run.reporting.owner or getpass.getuser(),
        }
        self._fields = secrets.hidden(fields)
        self._above = secrets.hidden(parse_metadata(run.reporting.metadata))
        self._varying = benchmark.declared.varying_labels
        self._directions: dict[str, dict[str, str | None]] = {}
        """By metric and unit."""
        words = {answer: word for word, answer in metrics.DIRECTIONS.items()}
        for each in benchmark.own_metrics:
            for name in each.names:
                self._directions.setdefault(name, {})[each.unit] = words[each.higher_is_better]

    def publish(
        self,
        samples: Iterable[Sample],
        run_id: str,
        machine_labels: Mapping[str, Any],
        run_labels: Mapping[str, Any],
    ) -> None:
        """Saves every sample that has a value, and only then raises for a contradiction."""
        samples = list(samples)
        self.save(self.label(samples, run_id, machine_labels, run_labels))
        if contradiction := self.contradiction(samples, machine_labels):
            raise contradiction

    def label(
        self,
        samples: Iterable[Sample],
        run_id: str,
        machine_labels: Mapping[str, Any],
        run_labels: Mapping[str, Any],
    ) -> list[Record]:
        """A record for each sample that has a value."""
        common = self._fields | {"run_uri": run_id}
        beneath = secrets.hidden({**self._labels, **machine_labels, **run_labels})
        batch = []
        for sample in samples:
            if sample.is_missing:
                continue
            fields = secrets.hidden(vars(sample))
            labels = {str(key): value for key, value in fields["metadata"].items()}
            metadata = beneath | labels | self._above
            own = {key for key, value in labels.items() if series.is_setting(key, str(value))}
            keys = sorted(((self._series_keys | own) & metadata.keys()) - self._varying)
            metadata[series.SERIES_KEYS] = ",".join(key.replace(":", "_") for key in keys)
            identity = {"sample_uri": str(uuid.uuid4()), "metadata": metadata}
            batch.append(fields | common | identity)
        return batch

    def save(self, batch: Sequence[Record]) -> None:
        if batch:
            self._result.sample_count += len(batch)
            self._publisher.publish(batch)

    def contradiction(
        self, samples: Iterable[Sample], machine_labels: Mapping[str, Any]
    ) -> errors.Error | None:
        fixed = {k for k in machine_labels.keys() - self._above.keys() if k.endswith(PKB_LABELS)}
        conflicts = {
            key: f"{key} is {machine_labels[key]}, not {sample.metadata[key]}"
            for sample in samples
            for key in fixed & sample.metadata.keys()
            if not sample.is_missing and str(sample.metadata[key]) != str(machine_labels[key])
        }
        if not (conflicts and self._run.reporting.throw_on_metadata_conflict):
            return None
        return errors.Benchmarks.RunError(
            f"The labels of {self._run.name} contradict the run's: "
            f"{'; '.join(conflicts.values())}. Its samples were saved with its own. "
            "Rename them, or pass --nothrow_on_metadata_conflict."
        )

    def marked(self, samples: Iterable[Sample]) -> Iterator[Sample]:
        """Labels the main metrics, for which alone the history raises alerts, and directions."""
        names = self._benchmark.main_metrics
        for sample in samples:
            labels: dict[str, Any] = {}
            if not names or sample.metric in names:
                labels[series.MAIN] = True
            if direction := self._direction(sample.metric, sample.unit):
                labels[metrics.DIRECTION_LABEL] = direction
            yield sample._replace(metadata=sample.metadata | labels) if labels else sample

    def _direction(self, metric: str, unit: str) -> str | None:
        by_unit = self._directions.get(metric, {})
        if by_unit and unit not in by_unit:
            _log.warning(
                "%s gave %s in '%s', but its METRICS say '%s', so they do not apply to it.",
                *(self._run.name, metric, unit, "' or '".join(filter(by_unit.get, by_unit))),
            )
            by_unit[unit] = None  # Once is enough.
        return by_unit.get(unit)

    def conclude(self, run_id: str, *, is_last_word: bool = True) -> None:
        """The labels are for a run with no samples, such as one that got no machine."""
        labels = {"cloud": self._run.placement.cloud, **self._labels}
        for first in self._run.machines[:1]:
            if first.tpu:
                labels["tpu_type"] = first.tpu.tpu_type
            elif first.vm_spec.machine_type and not first.host:
                labels["machine_type"] = first.vm_spec.machine_type
        recorder = self._publisher.recorder
        write = recorder.finish if is_last_word else recorder.mark
        write(run_id, self._result, secrets.hidden({k: str(v) for k, v in labels.items()}))


def _option_labels(run: RunSpec, options: Mapping[str, Option]) -> dict[str, Any]:
    """Every option of the benchmark at its effective value, and the lifecycle flags set."""
    found = {name: option.default for name, option in options.items()}
    found |= values_of(run.options) if run.options else {}
    bearing = {*options, *declared(Lifecycle)}
    found |= {name: value for name, value in run.flags.items() if name in bearing}
    return {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in found.items()
        if value is not None and not (name in options and options[name].secret)
    }
