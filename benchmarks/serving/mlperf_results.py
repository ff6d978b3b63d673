"""From what a scenario of LoadGen's left behind, to a verdict and figures."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common import comparability
from accelbench.benchmarks.inference import report
from accelbench.benchmarks.serving import articles
from accelbench.mlperf import scoring
from accelbench.sample import Sample

_log = logging.getLogger(__name__)

MODEL = "llama3.1-8b"
"""As MLPerf calls it."""

_LATENCIES = {
    "ttft_ms": "first_token_latency",
    "tpot_ms": "time_per_output_token",
    "latency_ms": "latency",
}


def judge(spec: BenchmarkSpec[Any], result: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The client's result with LoadGen's own figures in it, or else only problems and facts."""
    if result["problems"]:
        return result
    [verdict] = scoring.score([folder])
    if verdict.score is None:
        reasons = verdict.runs[0]["problems"] if verdict.runs else verdict.problems
        return {"problems": [f"{reasons[0].rstrip('.')}."], "facts": result["facts"]}
    [run] = verdict.runs
    _count_articles(spec, result)
    if run["problems"] and not comparability.why_not(spec):
        _log.warning("The result is not comparable with MLPerf's: %s.", run["problems"][0])
        comparability.not_comparable(spec, run["problems"][0])
    metrics = run["metrics"]
    judged = result | {"seconds": result["output_tokens"] / verdict.score}
    if verdict.details["scenario"] == "Offline":
        if result["is_lower_bound"]:
            reason = f"the client could keep only {result['streams']:,} streams going"
            _log.warning("The server may be able to do more: %s.", reason)
            comparability.not_comparable(spec, "too few streams to fill the server")
            spec.run_labels["lower_bound"] = True
        return judged | {"rate": metrics["samples_per_second"]}
    spec.run_labels["limit_percentile"] = result["percentile"]
    for name, kind in _LATENCIES.items():
        # The client has left out the percentiles that too few requests are behind.
        judged[name] = {each: metrics[f"{kind}_{each}_ns"] / 1e6 for each in result[name]}
    return judged | {"rate": metrics["completed_samples_per_second"]}


def accuracy(spec: BenchmarkSpec[Any], result: dict[str, Any], folder: Path) -> Iterator[Sample]:
    """Raises, after the figures, if MLPerf's own task misses its targets."""
    is_judged = _count_articles(spec, result) and result["report"].startswith(MODEL)
    if not is_judged:
        _log.info("No target applies: MLPerf's are for Llama-3.1-8B-Instruct and all articles.")
    for sample in report.accuracy(folder / result["report"], MODEL, is_judged=is_judged):
        if sample.metric == "gen_len":
            yield sample._replace(unit="characters")
        elif sample.metric != "gen_num":
            yield sample


def _count_articles(spec: BenchmarkSpec[Any], result: dict[str, Any]) -> bool:
    """Labels the run, and says whether they were all of MLPerf's."""
    if count := result.get("articles"):
        spec.run_labels["articles"] = count
        if count != articles.OFFICIAL_COUNT:
            comparability.not_comparable(spec, f"{count:,} articles, not MLPerf's 13,368")
    return count == articles.OFFICIAL_COUNT
