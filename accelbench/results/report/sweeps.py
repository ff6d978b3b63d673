"""The charts that benchmarks declare: a curve for each set-up, through its sweep's points."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from accelbench.metrics import Axis, Chart, Criterion
from accelbench.results.history.model import StoredSample
from accelbench.results.regressions.repeats import Repeats
from accelbench.results.report import names
from accelbench.results.report.summaries import RunSummary
from accelbench.results.report.work import Work, contender


class _Curve(NamedTuple):
    name: str
    points: dict[str, dict[str, float]]
    """For each value of the swept label, in order, the result of each metric."""
    spoiled: list[str]


def of(runs: Sequence[RunSummary]) -> list[dict[str, Any]]:
    found: dict[tuple[Work, Chart], list[_Curve]] = defaultdict(list)
    for run in runs:
        for criterion in run.criteria:
            if chart := criterion.chart:
                for work, curve in _curves(run, criterion, chart):
                    found[work, chart].append(curve)
    every = [work for work, _ in found]
    return [
        figure | {"title": work.title(every), "why_apart": work.why_apart}
        for (work, chart), curves in sorted(found.items(), key=lambda each: each[0][0].apart)
        for figure in _figures(chart, curves)
    ]


def _curves(run: RunSummary, criterion: Criterion, chart: Chart) -> Iterator[tuple[Work, _Curve]]:
    """A run has several if its samples differ in another setting too."""
    found: dict[tuple[Work, names.Labels], list[StoredSample]] = defaultdict(list)
    for each in run.results:
        if each.series.metric in chart.metrics:
            settings = tuple(sorted(each.series.without([chart.along]).labels.items()))
            found[Work.of(run, criterion, each.labels), settings].append(each)
    for (work, settings), samples in found.items():
        shared = set.intersection(*({*labels} for other, labels in found if other == work))
        own = names.words(pair for pair in settings if pair not in shared)
        name = " · ".join(filter(None, (contender(run, criterion, samples[0].labels), own)))
        yield work, _Curve(name, _points(samples, chart.along), run.spoiled)


def _points(samples: Sequence[StoredSample], along: str) -> dict[str, dict[str, float]]:
    found: dict[str, dict[str, list[StoredSample]]] = defaultdict(lambda: defaultdict(list))
    for each in samples:
        found[each.labels.get(along, "")][each.series.metric].append(each)
    return {
        at: {metric: Repeats.of([own]).value for metric, own in found[at].items()}
        for at in sorted(found, key=_size)
    }


def _size(text: str) -> float:
    """Points that are no numbers keep the order in which they were measured."""
    try:
        return float(text)
    except ValueError:
        return math.inf


def _figures(chart: Chart, curves: Sequence[_Curve]) -> Iterator[dict[str, Any]]:
    """A curve has one colour in all of them."""
    drawn: set[int] = set()
    for y in chart.y:
        plotted = {index: list(_plotted(curve, chart, y)) for index, curve in enumerate(curves)}
        if (shown := set(filter(plotted.get, plotted))) - drawn:
            drawn |= shown
            lines = [
                curves[n]._asdict() | {"index": n, "points": plotted[n]} for n in sorted(shown)
            ]
            yield {"along": chart.along, "x": chart.x.title, "y": y.title, "lines": lines}


def _plotted(curve: _Curve, chart: Chart, y: Axis) -> Iterator[dict[str, Any]]:
    for at, values in curve.points.items():
        if {chart.x.metric, y.metric} <= values.keys():
            is_outside = values.get(chart.within_limits) == 0
            yield {
                "at": at,
                "x": values[chart.x.metric],
                "y": values[y.metric],
                "isOutside": is_outside,
            }
