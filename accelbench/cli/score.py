"""`pkb score PATH...`"""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from accelbench import errors
from accelbench.cli import reports
from accelbench.config.invocation import Invocation
from accelbench.files import user_path
from accelbench.mlperf import rounds, scoring
from accelbench.mlperf.verdict import Verdict

_COLUMNS = {
    "training": ("converged", "minutes", "quality", "compliant", "counted"),
    "inference": ("loadgen_result", "score"),
    "storage": ("valid", "accelerators", "utilization_percent", "score"),
}
_LATENCIES = ("latency", "query_latency", "first_token_latency", "time_per_output_token")
_STATISTICS = ("min", "mean", "p50", "p90", "p95", "p99", "p99.9", "max")


def score(paths: Sequence[str], flags: Invocation) -> tuple[str, int]:
    """Returns what to print, and the exit status."""
    if not paths:
        raise errors.Config.MissingOption("pkb score needs the logs to score, or their folder.")
    try:
        asked_round = rounds.normalise(flags.round) if flags.round else None
    except ValueError as error:
        raise errors.Config.InvalidValue(f"--round: {error}") from None
    verdicts = scoring.score([user_path(path) for path in paths], asked_round)
    status = int(not all(verdict.valid for verdict in verdicts))
    if flags.format == "json":
        return reports.as_json(_document(verdicts)), status
    text = "\n\n\n".join("\n".join(_describe(verdict)) for verdict in verdicts)
    return reports.printable(text), status


def _document(verdicts: Sequence[Verdict]) -> dict[str, Any]:
    if len(verdicts) == 1:
        return verdicts[0].as_json()
    kinds = {verdict.kind for verdict in verdicts}
    whole = Verdict(kinds.pop() if len(kinds) == 1 else None)
    whole.notes.append(f"There are {len(verdicts)} results, each with its own score.")
    whole.problems = [f"{_place(v)}: {problem}" for v in verdicts for problem in v.problems]
    return whole.as_json() | {
        "valid": all(verdict.valid for verdict in verdicts),
        "results": [verdict.as_json() for verdict in verdicts],
    }


def _place(verdict: Verdict) -> str:
    folders = [os.path.dirname(run["file"]) for run in verdict.runs]
    try:
        return os.path.commonpath(folders) or "."
    except ValueError:  # There are none, or some are absolute and some are not.
        return "."


def _describe(verdict: Verdict) -> Iterator[str]:
    about = (verdict.benchmark, verdict.details.get("scenario"), verdict.kind)
    result = f"{_cell(verdict.score)} {verdict.unit}" if verdict.valid else "no result"
    if subject := " ".join(filter(None, about)):
        division = " in the open division" if verdict.details.get("division") == "open" else ""
        yield f"{subject}{division}: {result}"
    if verdict.round:
        checker = f" Checked by {c}." if (c := verdict.details.get("checker")) else ""
        yield f"Round {verdict.round.name}, {verdict.round.source}.{checker}"
    yield from verdict.notes
    if verdict.runs:
        place, columns = _place(verdict), _COLUMNS[verdict.kind or ""]
        heading = ("FILE", *(name.upper().replace("_", " ") for name in columns))
        rows = [
            (os.path.relpath(run["file"], place), *(_cell(run[name]) for name in columns))
            for run in verdict.runs
        ]
        yield f"\nIn {place}:\n{reports.table([heading, *rows])}"
    if verdict.kind == "inference":
        yield from _inference_figures(verdict)
    if verdict.problems:
        yield "\nProblems:" if subject else "No result."
        yield from (f"  {problem}" for problem in verdict.problems)


def _inference_figures(verdict: Verdict) -> Iterator[str]:
    metrics = verdict.runs[0]["metrics"] if len(verdict.runs) == 1 else {}
    rows = [
        (kind.replace("_", " "), *(_ms(metrics.get(f"{kind}_{s}_ns")) for s in _STATISTICS))
        for kind in _LATENCIES
        if f"{kind}_p50_ns" in metrics
    ]
    if rows:
        yield f"\n{reports.table([('MILLISECONDS', *map(str.upper, _STATISTICS)), *rows])}"
    if accuracy := verdict.details.get("accuracy"):
        yield f"\nAccuracy: {_cell(accuracy)}"


def _ms(nanoseconds: float | None) -> str:
    return "-" if nanoseconds is None else f"{nanoseconds / 1e6:,.3f}"


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_cell(each)}" for name, each in value.items())
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return reports.number(value)
    return "-" if value is None else str(value)
