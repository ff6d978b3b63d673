"""From what one run of DLIO left to its verdict and its samples."""

import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.benchmarks.storage import sizing
from accelbench.benchmarks.storage.plan import Plan
from accelbench.mlperf import dlio, storage, text
from accelbench.mlperf.verdict import RunFiles
from accelbench.sample import Sample

_MIB = 2**20
_SCALES = {"mini": "a small data set of small records", "short": "a small data set, read briefly"}


def why_not_comparable(
    plan: Plan, accelerators: int, memory_bytes: int, is_shared: bool | None
) -> str | None:
    """As far as is known before the run."""
    official = storage.WORKLOADS.get(plan.options.workload) if plan.file else None
    if plan.scale != "full":
        return _SCALES[plan.scale]
    if not (official and plan.accelerator in official.profiles):
        return "not one of MLPerf Storage's workloads and accelerators"
    if plan.departures:
        return f"changed settings: {', '.join(plan.departures)}"
    files = sizing.read(plan, accelerators, memory_bytes).train
    if files < (least := sizing.for_scale(plan, accelerators, memory_bytes)):
        return f"{files:,} files, where the rules call for {least:,}"
    if not plan.options.generate and str(plan.options.data_dir).startswith("s3://"):
        return "the size of its records was not checked"
    if plan.options.trace:
        return "tracing slows it"
    return "each machine reads a copy of its own" if is_shared is False else None


class Report:
    def __init__(self, plan: Plan, folder: Path, observed: Mapping[str, Any]) -> None:
        self._plan = plan
        self._files = RunFiles(folder / "summary.json", folder / "dlio.log")
        self._observed = observed
        try:
            self._run = dlio.read_summary(folder / "summary.json")
        except text.Unreadable as error:
            raise errors.Benchmarks.RunError(f"No result in {folder}: {error}.") from None
        metrics = self._run.metrics
        if not (metrics.get(dlio.THROUGHPUT, 0) > 0 and metrics.get(dlio.UTILIZATION, 0) > 0):
            raise errors.Benchmarks.RunError(
                f"DLIO ended without timing its steps. Its output is in {folder}."
            )
        self.utilization = metrics[dlio.UTILIZATION]
        self.threshold = round(100 * plan["metric.au"], 6)
        self.has_passed = self.utilization >= self.threshold

    @property
    def verdict(self) -> str:
        relation = "meets" if self.has_passed else "is below"
        count = self._run.accelerators
        subject = "The accelerator was" if count == 1 else f"{count:g} accelerators were"
        return (
            f"{subject} {self.utilization:.4g}% busy, which {relation} the threshold of "
            f"{self.threshold:g}%."
        )

    def breach(self) -> str | None:
        """The first of MLPerf Storage's rules that the run breaks."""
        return next(iter(storage.score([[self._files]]).runs[0]["problems"]), None)

    def samples(self) -> Iterator[Sample]:
        metrics, plan = self._run.metrics, self._plan
        yield Sample("accelerator_utilization", self.utilization, "%")
        yield Sample("throughput", metrics[dlio.THROUGHPUT], "samples/sec")
        if "synthetic" not in (plan["dataset.format"], plan["reader.data_loader"]):
            yield Sample("io_rate", metrics.get(dlio.IO_RATE), "MiB/s")
        yield Sample("threshold_met", self.has_passed, "", {"threshold_percent": self.threshold})
        yield from self._evaluation()
        yield from self._checkpoints()
        for index, host in enumerate(self._observed.get("hosts", ())):
            yield Sample("host_cpu_utilization", host["cpu_percent"], "%", {"host": index})
            peak = host["peak_memory_bytes"] / _MIB
            yield Sample("host_peak_memory", peak, "MiB", {"host": index})

    def _evaluation(self) -> Iterator[Sample]:
        """DLIO 2.0.0 joins the ranks' lists where it means to add them, so both come out short."""
        for name, key, unit in (
            ("eval_accelerator_utilization", "eval_au_mean_percentage", "%"),
            ("eval_throughput", "eval_throughput_mean_samples_per_second", "samples/sec"),
        ):
            if key in self._run.metrics and self._run.accelerators:
                yield Sample(name, self._run.metrics[key] * self._run.accelerators, unit)

    def _checkpoints(self) -> Iterator[Sample]:
        if not (seconds := self._observed.get("checkpoint_seconds")):
            return
        size = self._observed["checkpoint_bytes"]
        labels = {"checkpoints": len(seconds), "checkpoint_bytes": size // len(seconds)}
        yield Sample("checkpoint_time", statistics.fmean(seconds), "seconds", labels)
        if size:  # A plug-in may write them elsewhere.
            yield Sample("checkpoint_rate", size / sum(seconds) / _MIB, "MiB/s", labels)
