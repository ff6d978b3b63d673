"""From the logs of one LoadGen test, of any round, to samples."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec, Timed
from accelbench.benchmarks.common import comparability
from accelbench.mlperf import accuracy as quality
from accelbench.mlperf import inference, inference_rules, loadgen, text
from accelbench.mlperf.verdict import RunFiles
from accelbench.sample import Sample

_log = logging.getLogger(__name__)

SUMMARY, DETAIL = "mlperf_log_summary.txt", "mlperf_log_detail.txt"

_SCORES = {
    "ns": ("latency", 1e-6, "ms"),
    "samples/s": ("throughput", 1, "samples per second"),
    "tokens/s": ("throughput", 1, "tokens per second"),
    "samples/query": ("streams", 1, "samples per query"),
}
_STATISTICS = ("min", "mean", "p50", "p90", "p99", "max")


def samples(spec: BenchmarkSpec[Any], folder: Path, model: str = "") -> Iterator[Sample]:
    """Of a performance run. One that is not VALID gives `valid` = 0, and raises with the reason.

    With a `model`, the run is held to that model's rules.
    """
    summary, detail = (p if (p := folder / name).exists() else None for name in (SUMMARY, DETAIL))
    if not (summary or detail):
        raise errors.Benchmarks.RunError(f"LoadGen left no logs in {folder}.")
    submission = inference.Submission(inference_rules.benchmark_in([model]))
    verdict = inference.score([RunFiles(summary, detail)], submission)
    [run], details = verdict.runs, verdict.details
    metrics, problems = run["metrics"], run["problems"] or verdict.problems
    labels = {"scenario": details.get("scenario"), "loadgen_result": run["loadgen_result"]}
    spec.run_labels |= {name: value for name, value in labels.items() if value}
    if span := loadgen.read_span(detail) if detail else None:
        spec.timed = Timed(span.start, span.end, span.rate if verdict.valid else None)

    yield Sample("valid", verdict.valid, "")
    if verdict.score is None:
        raise errors.Benchmarks.RunError(f"{problems[0].rstrip('.')}. The logs are in {folder}.")
    if problems and not comparability.why_not(spec):
        _log.warning("The result is not comparable with MLPerf's: %s.", problems[0])
        comparability.not_comparable(spec, problems[0])
    metric, factor, unit = _SCORES[str(verdict.unit)]
    yield Sample(metric, verdict.score * factor, unit, {"loadgen_metric": details["metric"]})
    if details["scenario"] != "Offline":  # There a latency is only a place in the queue.
        kind = "query_latency" if "query_latency_mean_ns" in metrics else "latency"
        for statistic in _STATISTICS:
            if (nanoseconds := metrics.get(f"{kind}_{statistic}_ns")) is not None:
                yield Sample(f"latency_{statistic}", nanoseconds / 1e6, "ms")


def accuracy(
    path: Path, model: str, round_name: str | None = None, *, is_judged: bool = True
) -> Iterator[Sample]:
    """From the report of an accuracy run. One that `is_judged` raises if it misses the target."""
    try:
        found = quality.read(path)
    except text.Unreadable as error:
        raise errors.Benchmarks.RunError(f"{path}: {error}") from None
    for name, value in found.items():
        yield Sample(name.removesuffix("_percent"), value, "%" * name.endswith("_percent"))
    if is_judged and (benchmark := inference_rules.benchmark_in([model])):
        rules = benchmark.rules(round_name)
        if missed := [*quality.breaches(rules, found), *quality.omissions(rules, found)]:
            yield Sample("valid", False, "")
            raise errors.Benchmarks.RunError(f"The quality target is missed: {' '.join(missed)}")


def step_sample(step: str, seconds: float, *, was_cached: bool) -> Sample:
    """A step such as `download_model` gives the metric `download_model_time`."""
    return Sample(f"{step}_time", seconds, "seconds", {"cached": was_cached})
