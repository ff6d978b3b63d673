"""Reads what MLCommons' endpoints client leaves. Inference v6.1 accepts it in place of LoadGen."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from accelbench.mlperf import accuracy, log, text
from accelbench.mlperf.inference_rules import Model
from accelbench.mlperf.loadgen import NUMBER, Run, latency_name

REPORT_HEADING = "----------------- Summary -----------------"
SUMMARY_KEY = '"n_samples_issued"'
ACCURACY_KEY = '"accuracy_scores"'

_SCORE = "score"
_LATENCIES = {"latency": "latency", "ttft": "first_token_latency", "tpot": "time_per_output_token"}
_STATISTICS = {"min": "min", "max": "max", "avg": "mean"}
_IN_REPORT = {
    "n_samples_issued": "Total samples issued",
    "n_samples_failed": "Total samples failed",
    "qps": "QPS",
    "tps": "TPS",
}


def wrote(path: Path) -> bool:
    start = next(text.blocks(path), b"").decode(errors="replace")
    return any(mark in start for mark in (REPORT_HEADING, SUMMARY_KEY, ACCURACY_KEY))


def read(path: Path) -> Run:
    """`result_summary.json`, or `report.txt`, which has the same figures rounded."""
    content = text.read(path)
    summary = _parse_report(content) if REPORT_HEADING in content else _parse_json(path, content)
    if summary.get("complete") is False:
        raise text.Unreadable("the client was interrupted, or stopped before all answers were in")
    issued, nanoseconds = (log.number(summary.get(k)) for k in ("n_samples_issued", "duration_ns"))
    if not (issued and nanoseconds):
        raise text.Unreadable("the client timed no samples")
    settings = _mapping(summary.get("run_config"))
    seed = settings.get("dataloader_random_seed")
    rate = issued / nanoseconds * 1e9
    figures = {
        "samples_per_second": rate,
        "completed_samples_per_second": summary.get("qps", rate),
        "tokens_per_second": summary.get("tps"),
        "duration_ms": nanoseconds / 1e6,
        "samples_issued": issued,
        "samples_failed": summary.get("n_samples_failed"),
    }
    for key, kind in _LATENCIES.items():
        figures |= _latencies(kind, _mapping(summary.get(key)))
    return Run(
        scenario=_scenario(_mapping(settings.get("load_pattern"))),
        metrics={name: n for name, v in figures.items() if (n := log.number(v)) is not None},
        seed=seed if isinstance(seed, int) else None,
        is_endpoints=True,
    )


def read_accuracy(path: Path, model: Model | None) -> dict[str, float]:
    """From `accuracy_results.json` or `report.txt`. Empty if the run scored no answers.

    A single data set's score is the figure that the model is judged by. Several keep their names.
    """
    content = text.read(path)
    results = _parse_scores(content) if REPORT_HEADING in content else _parse_json(path, content)
    listed = results.get("accuracy_scores")
    sets = [_mapping(each) for each in listed] if isinstance(listed, list) else []
    sets = [each for each in sets if each.get("dataset_type", "accuracy") == "accuracy"]
    if len(sets) != 1:
        return _numbers({str(each.get("dataset_name")): each.get("score") for each in sets})
    score, lengths = sets[0].get("score"), _mapping(sets[0].get("output_sequence_lengths"))
    found = _numbers(_mapping(score) or {_SCORE: score})
    if model and _SCORE in found:
        name, limit = next(iter(accuracy.limits(model).items()))
        is_fraction = found[_SCORE] <= 1 < limit.least  # Some of its scorers give percentages.
        found = {name: found[_SCORE] * (100 if is_fraction else 1)}
    return found | _numbers({"tokens_per_sample": lengths.get("avg")})


def _parse_json(path: Path, content: str) -> Mapping[str, Any]:
    try:
        return _mapping(json.loads(content))
    except (ValueError, RecursionError):
        if SUMMARY_KEY in content or ACCURACY_KEY in content:
            raise text.Unreadable("it is cut short, or its JSON is damaged") from None
        raise text.Unreadable(text.why_foreign(path, "endpoints results")) from None


def _parse_report(content: str) -> dict[str, Any]:
    """Into the shape of the JSON."""
    if (count := content.count(REPORT_HEADING)) > 1:
        raise text.Unreadable(f"it holds {count} reports, of several runs")
    content = content.partition(REPORT_HEADING)[2]
    if not re.search("End of (Report|Summary)", content):
        raise text.Unreadable("the report is cut short")

    def figure(label: str, part: str = content, factor: float = 1) -> float | None:
        match = re.search(rf"\b{label}: *{NUMBER}", part)
        return float(match[1]) * factor if match else None

    def percentiles(part: str) -> dict[str, float]:
        return {p: float(ms) * 1e6 for p, ms in re.findall(rf"([\d.]+): *{NUMBER} ms", part)}

    summary: dict[str, Any] = {key: figure(label) for key, label in _IN_REPORT.items()}
    summary["duration_ns"] = figure("Duration", factor=1e9)
    summary["complete"] = not re.search("WARNING: (run was interrupted|report is incomp)", content)
    pattern = re.search(r"load_pattern: (.*)", content)
    seed = re.search(r"dataloader_random_seed: (\d{1,20})\b", content)
    summary["run_config"] = {
        "load_pattern": dict(re.findall(r"(\w+)=([^,\s]+)", pattern[1])) if pattern else {},
        "dataloader_random_seed": seed and int(seed[1]),
    }
    _, *parts = re.split(r"\b(TTFT|TPOT|Latency|sequence lengths): *$", content, flags=re.MULTILINE)
    for heading, part in zip(parts[::2], parts[1::2], strict=True):
        measured, _, estimated = part.partition("Early-stopping percentile")
        summary[heading.lower()] = {
            **{key: figure(rf"{key.title()}\.?", part, 1e6) for key in _STATISTICS},
            "percentiles": percentiles(measured),
            "early_stopping_percentiles": percentiles(estimated),
        }
    return summary


def _parse_scores(report: str) -> dict[str, Any]:
    scores = re.findall(rf"(\S+): {NUMBER} \(unit=", report)
    return {"accuracy_scores": [{"dataset_name": name, "score": score} for name, score in scores]}


def _latencies(kind: str, series: Mapping[str, Any]) -> dict[str, Any]:
    """The official checker takes a percentile's early-stopping estimate for the percentile."""
    found = {latency_name(kind, name): series.get(key) for key, name in _STATISTICS.items()}
    for key in ("percentiles", "early_stopping_percentiles"):
        for percentile, value in _mapping(series.get(key)).items():
            if value is not None and re.fullmatch(r"\d\d?(\.\d+)?", percentile):
                found[latency_name(kind, percentile)] = value
    return found


def _scenario(load_pattern: Mapping[str, Any]) -> str | None:
    kind = str(load_pattern.get("type"))
    if str(load_pattern.get("target_concurrency")) == "1":
        return "SingleStream"
    return {"max_throughput": "Offline", "poisson": "Server"}.get(kind)


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    """ROUGE's scorer writes its numbers as text."""
    return {name: float(v) for name, v in values.items() if re.fullmatch(NUMBER, str(v))}
