"""Reads the files of one LoadGen run: its summary and its detailed log."""

import contextlib
import re
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from accelbench.mlperf import log, text

ACCURACY_MODE = "AccuracyOnly"
ONLY_ACCURACY = "it is an accuracy run, which measures no performance"
SUMMARY_HEADING = "MLPerf Results Summary"

NUMBER = r"((?>\d{1,20}(?:\.\d*)?(?:e[-+]?\d{1,2})?))(?![.,]?\d)"
"""Finite, and whole: the 1 of `1,234.5` is not a reading."""
_IN_SUMMARY = {
    "samples_per_second": "Samples per second",
    "scheduled_samples_per_second": "Scheduled samples per second",
    "completed_samples_per_second": "Completed samples per second",
    "tokens_per_second": r"(?:Completed t|T)okens per second(?: \(inferred\))?",
    "samples_per_query": "Samples per query",
    "early_stopping_latency_ns": r"Early stopping [\d.]+th percentile estimate",
    "early_stopping_p99_latency_ns": r"Early stopping 99(?:\.0)?th percentile estimate",
    "queries_per_second": "QPS w/o loadgen overhead",
    "min_duration_ms": r"min_duration \(ms\)",
    "target_latency_ns": r"target_latency \(ns\)",
    "target_first_token_latency_ns": r"ttft_latency \(ns\)",
    "target_time_per_output_token_ns": r"tpot_latency \(ns\)",
}
_IN_DETAIL = {
    "result_samples_per_second": "samples_per_second",
    "result_scheduled_samples_per_sec": "scheduled_samples_per_second",
    "result_completed_samples_per_sec": "completed_samples_per_second",
    "result_tokens_per_second": "tokens_per_second",
    "result_completed_tokens_per_second": "tokens_per_second",
    "result_inferred_tokens_per_second": "tokens_per_second",
    "result_inferred_completed_tokens_per_second": "tokens_per_second",
    "effective_samples_per_query": "samples_per_query",
    "early_stopping_latency_ss": "early_stopping_latency_ns",
    "early_stopping_latency_ms": "early_stopping_p99_latency_ns",  # ms is for MultiStream.
    "result_qps_without_loadgen_overhead": "queries_per_second",
    "effective_min_duration_ms": "min_duration_ms",
    "effective_target_latency_ns": "target_latency_ns",
    "effective_target_latency_percentile": "target_percentile",
    "requested_server_ttft_latency": "target_first_token_latency_ns",
    "requested_server_tpot_latency": "target_time_per_output_token_ns",
}
_CONDITIONS = {
    "result_perf_constraints_met": "Performance constraints",
    "result_min_duration_met": "Min duration",
    "result_min_queries_met": "Min queries",
    "early_stopping_met": "Early stopping",
}
_SETTINGS = {
    "requested_use_token_latencies": "counts_tokens",
    "effective_sample_index_rng_seed": "seed",
}
_STATISTIC = r"(min|max|mean|\d\d\.\d\d)"
_LATENCY_IN_SUMMARY = re.compile(
    rf"\b{_STATISTIC}(?: percentile)? (latency|first token latency|time (?:to|per) output token) "
    rf"\(ns\) *: *{NUMBER}"
)
_LATENCIES_IN_DETAIL = {
    "latency": rf"result_{_STATISTIC}(?:_percentile)?_latency_ns",
    "query_latency": rf"result_{_STATISTIC}(?:_percentile_per)?_query_latency_ns",
    "first_token_latency": rf"result_first_token_{_STATISTIC}(?:_percentile)?_latency_ns",
    "time_per_output_token": rf"result_time_\w+_output_token_{_STATISTIC}(?:_percentile_ns)?",
}
_MAX_ERRORS = 5


@dataclass
class Run:
    """What a file says. Latencies are named like `latency_p99.9_ns` and `latency_mean_ns`."""

    scenario: str | None = None
    mode: str | None = None
    validity: str | None = None
    conditions: dict[str, bool] = field(default_factory=dict)
    advice: list[str] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    is_plain_text: bool = False
    is_endpoints: bool = False
    """The load came from the endpoints client, which gives no verdict of its own."""
    counts_tokens: bool | None = None
    """None if the file does not say."""
    seed: int | None = None
    """Of the order of the samples."""
    date: str | None = None
    """Of LoadGen's code where the log has it, and else of the test."""


class Span(NamedTuple):
    """The timed part of a test, in Unix seconds."""

    start: float
    end: float
    rate: float | None
    """The samples that were done in it, a second."""


def read_summary(path: Path) -> Run:
    content = text.read(path).replace("\xa0", " ")  # As when copied from a web page.
    if (count := content.count(SUMMARY_HEADING)) != 1:
        if count:
            raise text.Unreadable(f"it holds {count} LoadGen summaries, of several runs or ranks")
        raise text.Unreadable(text.why_foreign(path, "LoadGen results"))
    content = content.partition(SUMMARY_HEADING)[2]
    if "min_query_count" not in content:  # All results come before the test's parameters.
        raise text.Unreadable("the summary is cut short")

    def word(label: str, words: str) -> str | None:
        match = re.search(rf"\b{label} *: *({words})\b", content)
        return match[1].replace(" ", "") if match else None

    run = Run(
        scenario=word("Scenario", "Single ?Stream|Multi ?Stream(?: ?Free)?|Server|Offline"),
        mode=word("Mode", r"\w+(?: ?Peak ?Performance)?"),
        validity=word("Result is", "VALID|INVALID"),
        counts_tokens="first token" in content.lower() or None,
        seed=int(seed) if (seed := word("sample_index_rng_seed", r"\d{1,20}")) else None,
    )
    for condition in _CONDITIONS.values():
        if answer := word(f"{condition} satisfied", "Yes|NO"):
            run.conditions[condition] = answer == "Yes"
    advice = re.split("Early Stopping Result|Additional Stats", content)[0]
    run.advice = re.findall(r" \* (.+?) *$", advice.partition("Recommendations:")[2], re.MULTILINE)
    for name, label in _IN_SUMMARY.items():
        if match := re.search(rf"\b{label} *: *{NUMBER}", content):
            run.metrics[name] = float(match[1])
    run.metrics |= _latencies(content)
    return _with_estimates_named(run)


def _with_estimates_named(run: Run) -> Run:
    if run.scenario == "MultiStream":
        if estimate := run.metrics.pop("early_stopping_p99_latency_ns", None):
            run.metrics["early_stopping_latency_ns"] = estimate
    elif run.counts_tokens:  # LoadGen then estimates the time to the first token, by the same name.
        for name in ("early_stopping_latency_ns", "early_stopping_p99_latency_ns"):
            if estimate := run.metrics.pop(name, None):
                run.metrics[name.replace("latency", "first_token_latency")] = estimate
    return run


def _latencies(summary: str) -> dict[str, float]:
    found, plain = {}, "latency"
    for line in summary.lower().splitlines():
        if "per-query latency" in line or "per-sample latency" in line:  # The same labels follow.
            plain = "query_latency" if "per-query" in line else "latency"
        elif match := _LATENCY_IN_SUMMARY.search(line):
            kinds = {"latency": plain, "first token latency": "first_token_latency"}
            kind = kinds.get(match[2], "time_per_output_token")
            found[latency_name(kind, match[1])] = float(match[3])
    return found


def latency_name(kind: str, statistic: str) -> str:
    return f"{kind}_{statistic if statistic.isalpha() else f'p{float(statistic):g}'}_ns"


def read_detail(path: Path) -> Run:
    if log.dialect_of(path) is not log.Dialect.MLLOG:
        return _read_plain_detail(path)
    run, dates = Run(), {}
    for event in log.events(path):
        key, value = event.key, event.value
        if event.metadata.get("is_error") and len(run.errors) < _MAX_ERRORS:
            run.errors.append(str(value)[:300])
        if (number := log.number(value)) is not None and (name := _metric_name(key)):
            run.metrics.setdefault(name, number)
        elif key in _CONDITIONS:
            run.conditions[_CONDITIONS[key]] = value is True
        elif key == "result_invalid_reason":
            run.advice = [" ".join(str(value).split())]
        elif key in _SETTINGS and isinstance(value, int):
            setattr(run, _SETTINGS[key], value)
        elif key in ("effective_scenario", "effective_test_mode", "result_validity"):
            setattr(run, key.rpartition("_")[2], str(value).replace(" ", ""))
        elif key in ("loadgen_git_commit_date", "test_datetime") and re.match("20", str(value)):
            dates[key] = str(value)
    # A part of the results will not do: the rate of tokens, which is the score, comes last.
    run.validity = None if _is_cut_short(path) else run.validity
    run.date = dates.get("loadgen_git_commit_date") or dates.get("test_datetime")
    return _with_estimates_named(run)


def is_accuracy_run(detail: Path) -> bool:
    """The settings come first, so the start of the log tells."""
    with contextlib.suppress(text.Unreadable):
        start = next(text.blocks(detail), b"")
        return bool(re.search(rb'(?:test_mode", "value": "|Test mode : )Accuracy', start))
    return False


def _is_cut_short(detail: Path) -> bool:
    return not deque(log.scan(detail, log.Dialect.MLLOG), maxlen=1)[0].event


def _metric_name(key: str) -> str | None:
    for kind, pattern in _LATENCIES_IN_DETAIL.items():
        if match := re.fullmatch(pattern, key):
            return latency_name(kind, match[1])
    return _IN_DETAIL.get(key)


def _read_plain_detail(path: Path) -> Run:
    """Before v1.0 it holds the settings, and no results."""
    start = next(text.blocks(path), b"").decode(errors="replace")
    if "LoadgenVersionInfo" not in start:
        raise text.Unreadable(text.why_foreign(path, "LoadGen log lines"))
    date = re.search(r"(?:git_commit_date|time of test) *: (20\S+)", start)
    return Run(is_plain_text=True, date=date[1] if date else None)


def read_span(detail: Path) -> Span | None:
    """From the marks that LoadGen leaves for a power meter, in UTC. They came with v1.0."""
    if log.dialect_of(detail) is not log.Dialect.MLLOG:
        return None
    found = {event.key: event.value for event in log.events(detail)}
    try:
        start, end = (
            datetime.strptime(f"{found[key]}Z", "%m-%d-%Y %H:%M:%S.%f%z").timestamp()
            for key in ("power_begin", "power_end")
        )
    except (KeyError, ValueError):
        return None
    if found.get("effective_scenario") in ("SingleStream", "Single Stream"):
        # It generates more queries than it gets to issue, and v1.0 logs only the former.
        return Span(start, end, log.number(found.get("result_qps_with_loadgen_overhead")))
    queries = log.number(found.get("result_query_count", found.get("generated_query_count")))
    each = log.number(found.get("generated_samples_per_query"))
    rate = queries * each / (end - start) if queries and each and end > start else None
    return Span(start, end, rate)
