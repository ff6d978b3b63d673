"""From what each series shows to what a person is told, and back from what they accept."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeVar

from accelbench import metrics
from accelbench.config.spelling import some
from accelbench.results.history import labels, relabelling
from accelbench.results.history.model import Point, Run, Series
from accelbench.results.history.store import History
from accelbench.results.regressions import causes
from accelbench.results.regressions.model import Alert, Step
from accelbench.results.regressions.nights import DAY, date
from accelbench.results.regressions.silence import Cadence

_ACCEPTED = "accepted"
_RULES = "rules"
_TOGETHER = 1.5 * DAY


class Worsening(NamedTuple):
    step: Step
    time: float
    confirmed: float


class Silence(NamedTuple):
    series: Series
    last: Point
    cadence: Cadence


class Invalid(NamedTuple):
    series: Series
    last: Point
    run: Run
    """The newest whose result did not count."""
    what_changed: causes.Changes
    problems: str
    """What its samples say was wrong, if anything."""


_Stopped = TypeVar("_Stopped", Silence, Invalid)


def accept(history: History, alert: Alert) -> None:
    for run in alert.runs:
        content = {"kind": alert.kind, "test": alert.test, "run": run}
        history.note(_ACCEPTED, _key(*content.values()), content | {_RULES: relabelling.VERSION})


class Accepted:
    """It goes by runs, which stay the same whichever labels are ignored."""

    def __init__(self, history: History) -> None:
        notes = [note.content for note in history.notes(_ACCEPTED)]
        self._marked = {(each["kind"], each["test"], each["run"]) for each in notes}
        self._before_a_split = [
            (each["kind"], run)
            for each in notes
            if _RULES not in each
            for run in history.find(each["run"])
            if run.test == each["test"] and any(map(labels.is_equipment, run.labels))
        ]

    def covers(self, kind: str, series: Series, points: Iterable[Point]) -> bool:
        return any(
            (kind, series.test, point.run) in self._marked
            or any(k == kind and _was_one(run, series, point) for k, run in self._before_a_split)
            for point in points
        )


def _was_one(run: Run, series: Series, point: Point) -> bool:
    """accelbench 0.1.0 kept set-ups in one series that differ only in such things as their disks.

    It marked the run of one of them, and that stands for the others' runs of that night.
    """
    if run.test != series.test or abs(run.time - point.time) > DAY / 2:
        return False
    theirs = labels.identity(run.labels, run.id)
    differing = causes.differences(theirs, series.labels)
    return bool(differing) and all(map(labels.is_equipment, differing))


def subject(series: Series) -> str:
    rival = " ".join(metrics.rivals_of(series.test, series.labels).values())
    who = f"{series.test} ({rival})" if rival else series.test
    return " on ".join(filter(None, (who, labels.machine(series.labels))))


def of_regressions(found: Iterable[Worsening]) -> list[Alert]:
    """Worst first. `found` has the closed ones too, so that closing one renames no alert."""
    ranked = []
    for group in _together(found):
        steps = [each.step for each in group if each.step.is_open]
        if steps:
            # A run's own result tells more than the worst point of its sweep.
            steps.sort(key=lambda step: (bool(step.series.point), -abs(step.change_percent)))
            first = min(group, key=lambda each: (each.confirmed, each.time, each.step.run)).step
            alert = _regression(_key("regression", first.series.test, first.run), steps)
            ranked.append((abs(steps[0].change_percent), alert))
    return [alert for _, alert in sorted(ranked, key=lambda pair: -pair[0])]


def of_invalid(found: Iterable[Invalid]) -> list[Alert]:
    return list(map(_invalid, _by_place(found)))


def of_silences(found: Iterable[Silence], failed: Sequence[Run], now: float) -> list[Alert]:
    """`failed` is newest first."""
    return [_silence(group, failed, now) for group in _by_place(found)]


def _by_place(found: Iterable[_Stopped]) -> Iterable[list[_Stopped]]:
    groups = defaultdict(list)
    for each in sorted(found, key=lambda each: each.last.time):
        groups[place(each.series)].append(each)
    return groups.values()


def _together(found: Iterable[Worsening]) -> Iterator[list[Worsening]]:
    """Steps of one place, each within a night of the one before."""
    places: dict[object, list[list[Worsening]]] = defaultdict(list)
    for each in sorted(found, key=lambda each: each.time):
        groups = places[place(each.step.series)]
        if groups and each.time - groups[-1][-1].time <= _TOGETHER:
            groups[-1].append(each)
        else:
            groups.append([each])
    return (group for groups in places.values() for group in groups)


def _regression(key: str, steps: Sequence[Step]) -> Alert:
    worst, *others = steps
    series = worst.series
    verb = "rose" if worst.change_percent > 0 else "fell"
    title = f"{subject(series)}: {series.title} {verb} {abs(worst.change_percent):.1f}%"
    level = f"{worst.after:,.6g} {series.unit}".rstrip()
    sentences = [f"From {worst.before:,.6g} to {level} on {worst.date}, first in run {worst.run}."]
    if others:
        also = some([each.series.metric for each in others])
        sentences.append(f"{len(others)} more series got worse: {also}.")
    if forked_by := next((step.forked_by for step in steps if step.forked_by), None):
        sentences.append("It is a new series, compared with the one that it replaces.")
        sentences.append(f"Forked by {causes.in_words(forked_by)}.")
    others_changed = (
        {key: pair for key, pair in step.what_changed.items() if key not in step.forked_by}
        for step in steps
    )
    if changes := next(filter(None, others_changed), None):
        sentences.append(f"Changed that night: {causes.in_words(changes)}.")
    elif not forked_by:
        sentences.append(
            "No driver, image, version or zone that had been steady changed that night."
        )
    runs = sorted({step.run for step in steps})
    shown = [step.series for step in steps]
    return Alert("regression", key, series.test, title, sentences, shown, runs)


def _invalid(group: Sequence[Invalid]) -> Alert:
    series, last, run, changes, problems = group[0]
    where = series.where
    reason = _first_line(problems) or "it is labelled as invalid or not converged"
    if run.detail and not run.is_trusted:
        where, reason = "", _reason(run)
    sentences = [
        f"Run {run.id} on {date(run.time)} did not count{where}: {reason}.",
        f"The last that counted for {_results(group)} was run {last.run} on {date(last.time)}.",
    ]
    if changes:
        sentences.append(f"Changed between them: {causes.in_words(changes)}.")
    return _stopped("invalid", "results turned invalid", sentences, group)


def _reason(run: Run) -> str:
    return _first_line(run.detail or run.status)


def _first_line(text: str) -> str:
    return text.partition("\n")[0][:200].rstrip(".")


def _results(group: Sequence[_Stopped]) -> str:
    """Their metrics, and their points if none is of a whole run."""
    every = sorted((each.series for each in group), key=lambda series: series.point_order)
    names = some([each.series.metric for each in group])
    if not every[0].point:
        return names
    return f"{names} at {some([f'{k}={v}' for each in every for k, v in each.point.items()])}"


def _silence(group: Sequence[Silence], failed: Sequence[Run], now: float) -> Alert:
    series, last, cadence = group[0]
    days = round(cadence.usual / DAY)
    sentences = [
        f"No {_results(group)} since run {last.run} on {date(last.time)}. "
        f"It used to come every {f'{days} days' if days > 1 else 'night'}."
    ]
    for run in failed:
        is_alike = all(run.labels.get(name, value) == value for name, value in place(series)[1])
        if run.test == series.test and run.time > last.time and is_alike:
            sentences.append(f"Run {run.id} gave no result: {_reason(run)}.")
            break
    return _stopped("silence", f"silent for {(now - last.time) / DAY:.0f} days", sentences, group)


def _stopped(
    kind: Literal["invalid", "silence"], what: str, sentences: list[str], group: Sequence[_Stopped]
) -> Alert:
    series, last = group[0].series, group[0].last
    key, title = _key(kind, series.test, last.run), f"{subject(series)}: {what}"
    runs = sorted({each.last.run for each in group})
    return Alert(kind, key, series.test, title, sentences, [each.series for each in group], runs)


def place(series: Series) -> tuple[str, frozenset[tuple[str, str]]]:
    """One benchmark, one kind of hardware, and one of the rivals that it ranks."""
    rival = metrics.rivals_of(series.test, series.labels)
    return series.test, frozenset((labels.hardware(series.labels) | rival).items())


def _key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:10]
