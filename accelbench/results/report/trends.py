"""A card for each series: its state, and few enough points to draw."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypeVar

from accelbench import metrics
from accelbench.results.history.model import Point, Series
from accelbench.results.history.store import History
from accelbench.results.regressions.model import Analysis, Assessment, Step
from accelbench.results.report import names, wording

_T = TypeVar("_T")

WHOLE = 90
"""The newest points, all of which are drawn."""
THINNED = 90
"""What stands for all the older ones."""
_RECENT_SECONDS = 14 * 86400
_TONES = {
    "regression": "bad",
    "invalid": "bad",
    "silent": "bad",
    "suspect": "warn",
    "forked": "warn",
    "improved": "good",
}
_ORDER = (*_TONES, "changed", "accepted", "")


@dataclass(frozen=True)
class Trend:
    key: str
    name: names.Name
    assessment: Assessment
    state: str
    change_percent: float | None
    chart: dict[str, Any]

    @property
    def tone(self) -> str:
        return _TONES.get(self.state, "plain")


def collect(history: History, analysis: Analysis, ignoring: Collection[str]) -> list[Trend]:
    """What needs attention comes first."""
    assessments = {each.series.key: each for each in analysis.assessments}
    subjects = [_subject(each.series) for each in assessments.values()]
    named = dict(zip(assessments, names.of(subjects), strict=True))
    flagged: dict[str, tuple[str, float | None]] = {
        **{
            series.key: ("forked", assessments[series.key].forks[-1].change_percent)
            for notice in analysis.notices
            if notice.kind == "fork"
            for series in notice.series
        },
        **{each.series.key: ("suspect", each.change_percent) for each in analysis.suspects},
        **{
            s.key: ("silent" if a.kind == "silence" else a.kind, None)
            for a in analysis.alerts
            if a.kind != "regression"
            for s in a.series
        },
    }
    newest = max((each.latest.time for each in assessments.values()), default=0)
    trends = []
    for key, points in _points(history, assessments, ignoring):
        assessment = assessments[key]
        state, change = _state(assessment, flagged.get(key), newest)
        chart = _chart(points, assessment.steps) | {"unit": assessment.series.unit, "state": state}
        trends.append(Trend(key, named[key], assessment, state, change, chart))
    return sorted(trends, key=lambda each: _rank(each, newest))


def _subject(series: Series) -> names.Subject:
    """A sweep's set-ups keep their names in a metric that only some have, such as its best."""
    if swept := metrics.swept_keys(series.test, series.labels):
        return names.Subject(series.test, series.without(swept).labels)
    return names.Subject(series.test, series.labels, (series.metric, series.unit))


def _points(
    history: History, assessments: Mapping[str, Assessment], ignoring: Collection[str]
) -> Iterator[tuple[str, list[Point]]]:
    """Those of each series, with those of the series that it replaces."""
    joined: dict[str, list[Point]] = {key: [] for key, each in assessments.items() if each.earlier}
    heirs = defaultdict(list)
    for key in joined:
        for member in (assessments[key].series, *assessments[key].earlier):
            heirs[member.key].append(key)
    for series, points in history.series(ignoring=ignoring, pick=thin):
        own = series.key
        for key in heirs.get(own, ()):
            joined[key] += points
        if own in assessments and own not in joined:
            yield own, points
    yield from ((key, sorted(points)) for key, points in joined.items())


def thin(runs: Sequence[_T]) -> list[_T]:
    """An even pick of the older ones, since averages would look calmer than the series was."""
    old = len(runs) - WHOLE
    if old <= THINNED:
        return list(runs)
    return [*(runs[old * index // THINNED] for index in range(THINNED)), *runs[old:]]


def _rank(trend: Trend, newest: float) -> tuple[object, ...]:
    found = trend.assessment
    is_retired = found.latest.time < newest - _RECENT_SECONDS
    is_neutral = found.higher_is_better is None
    series, state = found.series, _ORDER.index(trend.state)
    order = trend.name, series.metric, series.point_order
    return state, is_retired, is_neutral, bool(series.point), *order


def _state(
    assessment: Assessment, flagged: tuple[str, float | None] | None, newest: float
) -> tuple[str, float | None]:
    if still_open := [step for step in assessment.steps if step.is_open]:
        return "regression", still_open[-1].change_percent
    if flagged:
        return flagged
    if assessment.steps and _start(last := assessment.steps[-1]) > newest - _RECENT_SECONDS:
        return _kind(last, assessment), last.change_percent
    return "", None


def _kind(step: Step, assessment: Assessment) -> str:
    if step.is_accepted:
        return "accepted"
    return "changed" if step.is_regression or assessment.higher_is_better is None else "improved"


def _start(step: Step) -> float:
    return datetime.fromisoformat(step.date).replace(tzinfo=UTC).timestamp()


def _chart(points: Sequence[Point], steps: Sequence[Step]) -> dict[str, Any]:
    shown = thin(points)
    times = {point.run: point.time for point in points} if steps else {}
    return {
        "minutes": [int(point.time / 60) for point in shown],
        "values": [float(f"{point.value:.6g}") for point in shown],
        "steps": [
            {
                "minute": int((times.get(step.run) or _start(step)) / 60),
                "before": step.before,
                "after": step.after,
                "label": wording.percent(step.change_percent),
                "isOpen": step.is_open,
            }
            for step in steps
        ],
    }
