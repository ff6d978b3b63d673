"""`pkb regressions`, and `pkb regressions accept`."""

import statistics
import textwrap
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from accelbench import errors
from accelbench.cli import reports
from accelbench.config.invocation import Invocation
from accelbench.config.spelling import suggest
from accelbench.results.history import location
from accelbench.results.history.model import Series
from accelbench.results.history.store import History
from accelbench.results.regressions import alerts, causes, detector, directions
from accelbench.results.regressions.analysis import analyse_as_asked
from accelbench.results.regressions.model import Analysis, Step, Suspect

_SHOWN = 20
_Change = TypeVar("_Change", Step, Suspect)


def regressions(words: Sequence[str], flags: Invocation) -> tuple[str, int]:
    """Returns what to print, and the exit status."""
    if words and words[0] != "accept":
        raise errors.Config.UnrecognizedOption(
            f"pkb regressions has accept, and no '{words[0]}'. --benchmarks chooses benchmarks."
        )
    with location.opened(flags) as history:
        found = analyse_as_asked(history, flags, now=time.time())
        if flags.benchmarks:
            found = _only(found, flags.benchmarks)
        if words:
            return _accept(history, found, words[1:], flags), 0
    status = 3 if any(alert.is_regression for alert in found.alerts) else 0
    if flags.format == "json":
        return reports.as_json(_document(found)), status
    return reports.printable("\n\n".join(_sections(found))), status


def series_fields(series: Series) -> dict[str, Any]:
    named = {"test": series.test, "metric": series.metric, "unit": series.unit}
    return named | {"series": series.key}


def _only(found: Analysis, tests: Sequence[str]) -> Analysis:
    known = {each.series.test for each in found.assessments}
    for test in tests:
        if test not in known:
            raise errors.Config.InvalidValue(
                f"--benchmarks: the history has no results of {test}.{suggest(test, known)}"
            )
    return found.only(lambda each: each.series.test in tests)


def _accept(history: History, found: Analysis, keys: Sequence[str], flags: Invocation) -> str:
    if not keys:
        raise errors.Config.MissingOption("pkb regressions accept needs an alert's key, or `all`.")
    if unknown := set(keys) - {"all", *(alert.key for alert in found.alerts)}:
        raise errors.Config.InvalidValue(
            f"No open alert has the key {min(unknown)}. `pkb regressions` lists them."
        )
    chosen = [alert for alert in found.alerts if alert.key in keys or "all" in keys]
    for alert in chosen:
        alerts.accept(history, alert)
    if flags.format == "json":
        return reports.as_json({"accepted": [alert.key for alert in chosen]})
    lines = [f"Accepted: {alert.title}" for alert in chosen]
    return reports.printable("\n".join(lines)) or "No alert is open."


def _steps(found: Analysis) -> list[Step]:
    return sorted((s for each in found.assessments for s in each.steps), key=lambda s: s.date)


def _document(found: Analysis) -> dict[str, Any]:
    return {
        "changes": [
            series_fields(step.series)
            | {
                "date": step.date,
                "run": step.run,
                "before": step.before,
                "after": step.after,
                "change_percent": step.change_percent,
                "regression": step.is_regression,
                "open": step.is_open,
                "accepted": step.is_accepted,
                "what_changed": step.what_changed,
                "forked_by": step.forked_by,
            }
            for step in _steps(found)
        ],
        "forks": [
            vars(fork) | series_fields(fork.series) | {"replaced": fork.replaced.key}
            for each in found.assessments
            for fork in each.forks
        ],
        "notices": [notice.as_json() for notice in found.notices],
        "alerts": [
            {name: getattr(alert, name) for name in ("kind", "key", "test", "title", "detail")}
            | {"series": [each.key for each in alert.series], "runs": alert.runs}
            for alert in found.alerts
        ],
        "suspects": [vars(each) | series_fields(each.series) for each in found.suspects],
        "series": [
            series_fields(each.series)
            | {
                "labels": each.series.labels,
                "higher_is_better": each.higher_is_better,
                "replaces": [series.key for series in each.earlier],
                "nights": each.nights,
                "judged": each.is_judged,
                "latest": each.latest.value,
                "smallest_detectable_percent": each.smallest_detectable_percent,
            }
            for each in found.assessments
        ],
    }


def _sections(found: Analysis) -> Iterator[str]:
    for alert in found.alerts[:_SHOWN]:
        heading = f"{alert.kind.upper()}  {alert.title}"
        story = _wrapped(" ".join(alert.sentences))
        yield "\n  ".join([heading, *story, " ".join(alert.how_to_accept)])
    yield from _left_out(found.alerts, "more alerts")
    if found.suspects:
        lines = list(map(_suspects, _by_sweep(found.suspects, lambda each: each.run)))
        heading = "Suspects, until a rerun or more nights tell:"
        yield "\n  ".join([heading, *lines[:_SHOWN], *_left_out(lines, "more suspects")])
    for notice in found.notices[:_SHOWN]:
        yield "\n  ".join([f"{notice.kind.upper()}  {notice.title}", *_wrapped(notice.detail)])
    yield from _left_out(found.notices, "more notices")
    if steps := _by_sweep(
        _steps(found)[::-1], lambda each: (each.run, each.is_regression, each.is_open)
    ):
        heading_row = ("FIRST NIGHT", "BENCHMARK", "METRIC", "CHANGE", "VERDICT", "CHANGED")
        table = reports.table([heading_row, *map(_row, steps[:_SHOWN])])
        yield "\n".join([table, *_left_out(steps, "older steps")])
    yield "\n".join(_summary(found))


def _left_out(items: Sequence[object], what: str) -> Iterator[str]:
    if len(items) > _SHOWN:
        yield f"... and {len(items) - _SHOWN:,} {what}. --format=json has all."


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, 96, break_on_hyphens=False, break_long_words=False)


def _by_sweep(
    changes: Sequence[_Change], event: Callable[[_Change], object]
) -> list[list[_Change]]:
    """A metric's changes at the points of one sweep share a line, with the largest first."""
    groups: dict[object, list[_Change]] = defaultdict(list)
    for each in changes:
        series = each.series
        groups[event(each), series.metric, series.without(series.point).key].append(each)
    return [sorted(group, key=lambda each: -abs(each.change_percent)) for group in groups.values()]


def _what(group: Sequence[_Change]) -> str:
    more = f" and {len(group) - 1} more" if len(group) > 1 else ""
    return group[0].series.title + more


def _suspects(group: Sequence[Suspect]) -> str:
    worst = group[0]
    change = f"{_what(group)} {worst.change_percent:+.1f}%"
    return f"{alerts.subject(worst.series)}: {change} in run {worst.run}"


def _row(group: Sequence[Step]) -> tuple[str, ...]:
    step = group[0]
    if step.is_regression:
        verdict = "open" if step.is_open else "accepted" if step.is_accepted else "closed"
    else:
        is_directed = directions.of(step.series) is not None
        verdict = "better" if is_directed else "changed"
    what = alerts.subject(step.series), _what(group), f"{step.change_percent:+.1f}%"
    return step.date, *what, verdict, causes.in_words(step.what_changed, most=1)


def _summary(found: Analysis) -> Iterator[str]:
    if not found.assessments:
        yield "The history has no results yet."
        return
    limits = [each.smallest_detectable_percent for each in found.assessments]
    if known := [limit for limit in limits if limit is not None]:
        if not any(alert.is_regression for alert in found.alerts):
            yield "No regression is open."
        worst = f" in the median series, and {max(known):.1f}% in the noisiest"
        yield (
            f"Judged {len(known):,} series. The smallest detectable change is "
            f"{statistics.median(known):.1f}%{worst if min(known) < max(known) else ''}."
        )
    if short := len(limits) - len(known):
        yield (
            f"The history is too short for {short:,} series: each needs {detector.FEWEST_NIGHTS} "
            "nights. If a label splits them, name it in --ignore_labels."
        )
    if forked := [each.forks[-1] for each in found.assessments if each.forks]:
        newest = max(forked, key=lambda fork: fork.date)
        yield (
            f"{len(forked):,} series go on from those that they replace. The newest forked on "
            f"{newest.date}, by {causes.in_words(newest.forked_by, most=2)}."
        )
    if undirected := sum(each.higher_is_better is None for each in found.assessments):
        yield f"{undirected:,} series have no known better side, so their steps raise no alert."
