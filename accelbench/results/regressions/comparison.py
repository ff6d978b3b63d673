"""Two sets of runs, side by side."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from accelbench.metrics import swept_keys
from accelbench.results.history.model import Run, Series, StoredSample
from accelbench.results.history.store import History
from accelbench.results.records import RUN_FAILED
from accelbench.results.regressions import causes, detector, directions, repeats
from accelbench.results.regressions.nights import Nights
from accelbench.results.regressions.repeats import Interval, Repeats

_NIGHTLY_DEVIATIONS = 2.8
"""Both runs are noisy, so this is two standard deviations of their difference."""


@dataclass(frozen=True)
class Row:
    series: Series
    name: str
    """The metric, and the labels that tell this row from its others."""
    higher_is_better: bool | None
    a: float | None
    b: float | None
    runs_a: int
    runs_b: int
    is_a_trusted: bool
    is_b_trusted: bool
    verdict: str
    change_percent: float | None = None
    interval: Interval | None = None
    extremes: Interval | None = None
    """The least and the greatest change from any repeat of A to any of B."""
    differences: causes.Changes = field(default_factory=dict)
    """Of options and hardware, which make them two series, and of context."""


class _Result(NamedTuple):
    series: Series
    repeats: Repeats
    run: Run
    """The newest."""

    @property
    def kind(self) -> tuple[str | None, ...]:
        """One point of a sweep says nothing about another."""
        series = self.series
        point = map(series.labels.get, swept_keys(series.test, self.run.labels))
        return series.test, series.metric, series.unit, *filter(None, point)


def compare(
    history: History,
    a: Sequence[Run],
    b: Sequence[Run],
    ignoring: Collection[str] = (),
    metric: str | None = None,
    higher_is_better: bool | None = None,
) -> list[Row]:
    """A row for each main result of either side, or else for each series of `metric`."""
    ones, others = (_results(history, side, ignoring, metric) for side in (a, b))
    noise = dict(_nightly_noise(history, [ones[k].series for k in ones.keys() & others], ignoring))
    pairs = list(_pairs(ones, others))
    comparisons = sum(all(pair) for pair in pairs)
    every = [next(filter(None, pair)).series for pair in pairs]
    rows = []
    for (one, other), series, name in zip(pairs, every, _names(every), strict=True):
        row = Row(
            series=series,
            name=name,
            higher_is_better=directions.of(series)
            if higher_is_better is None
            else higher_is_better,
            a=one.repeats.value if one else None,
            b=other.repeats.value if other else None,
            runs_a=len(one.repeats.runs) if one else 0,
            runs_b=len(other.repeats.runs) if other else 0,
            is_a_trusted=bool(one and one.run.is_trusted),
            is_b_trusted=bool(other and other.run.is_trusted),
            verdict="only in A" if one else "only in B",
        )
        if one and other:
            row = _with_change(row, one, other, comparisons, noise.get(series.key))
        rows.append(row)
    return sorted(
        rows, key=lambda row: (row.series.test, row.series.metric, row.series.point_order)
    )


def _results(
    history: History, runs: Sequence[Run], ignoring: Collection[str], metric: str | None
) -> dict[str, _Result]:
    found: dict[str, list[tuple[Run, list[StoredSample]]]] = defaultdict(list)
    for run in runs:
        main = {series.metric for series, _ in history.values(run) if series.is_main}
        wanted = {metric} if metric else main - {RUN_FAILED}
        own = defaultdict(list)
        for sample in history.stored_samples(run, wanted) if wanted else ():
            if sample.standing and (metric or sample.series.is_main):
                own[sample.series.without(ignoring).key].append(sample)
        for key, samples in own.items():
            found[key].append((run, samples))
    results = {}
    for key, every in found.items():
        counted = [(run, samples) for run, samples in every if run.is_trusted] or every
        newest, [sample, *_] = counted[-1]
        values = Repeats.of([samples for _, samples in counted])
        results[key] = _Result(sample.series.without(ignoring), values, newest)
    return results


def _nightly_noise(
    history: History, shared: Sequence[Series], ignoring: Collection[str]
) -> Iterator[tuple[str, float]]:
    """In percent, by key, for those that have enough nights."""
    keys, tests = {each.key for each in shared}, {each.test for each in shared}
    for series, points in history.series_on_demand(ignoring=ignoring, tests=tests):
        if series.key in keys and (fit := detector.fit(Nights(points(), directions.of(series)))):
            yield series.key, detector.percent(fit.level.value, fit.level.value + fit.level.noise)


def _pairs(
    ones: Mapping[str, _Result], others: Mapping[str, _Result]
) -> Iterator[tuple[_Result | None, _Result | None]]:
    """A series with itself, or else with the one of that metric that is clearly most like it."""
    yield from ((each, others[key]) for key, each in ones.items() if key in others)
    metrics: dict[object, tuple[list[_Result], list[_Result]]] = defaultdict(lambda: ([], []))
    for side, (own, opposite) in enumerate(((ones, others), (others, ones))):
        for key, each in own.items():
            if key not in opposite:
                metrics[each.kind][side].append(each)
    for left, right in metrics.values():
        unmatched = list(right)
        for one in left:
            other = _nearest(one, right)
            if other and _nearest(other, left) is one:
                unmatched.remove(other)
                yield one, other
            else:
                yield one, None
        yield from ((None, other) for other in unmatched)


def _nearest(one: _Result, among: Sequence[_Result]) -> _Result | None:
    distances = [len(one.series.labels.items() ^ each.series.labels.items()) for each in among]
    if among and distances.count(min(distances)) == 1:
        return among[distances.index(min(distances))]
    return None


def _names(every: Sequence[Series]) -> Iterator[str]:
    shared: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for series in every:
        own = set(series.labels.items())
        shared.setdefault((series.test, series.metric), own).intersection_update(own)
    for series in every:
        apart = sorted(
            series.labels.items() - shared[series.test, series.metric] | series.point.items()
        )
        yield " ".join([series.metric, *(f"{key}={value}" for key, value in apart)])


def _with_change(
    row: Row, one: _Result, other: _Result, comparisons: int, nightly_noise: float | None
) -> Row:
    change = detector.percent(one.repeats.value, other.repeats.value)
    labels = ({**each.run.context, **each.series.labels} for each in (one, other))
    row = replace(row, change_percent=change, differences=causes.differences(*labels))
    if not (row.is_a_trusted and row.is_b_trusted):
        return replace(row, verdict="not trusted")
    word = "changed"
    if row.higher_is_better is not None:
        word = "better" if row.higher_is_better == (change > 0) else "worse"
    if interval := repeats.interval(one.repeats, other.repeats, comparisons):
        if interval.includes_zero:
            word = "within noise" if interval.low < interval.high else "same"
        elif not repeats.is_confirmed(one.repeats, other.repeats, comparisons):
            word += ", few runs"
    elif not change:
        word = "same"
    elif nightly_noise is None:
        word += ", noise unknown"
    elif abs(change) <= _NIGHTLY_DEVIATIONS * nightly_noise:
        word = "within noise"
    extremes = repeats.extremes(one.repeats, other.repeats)
    return replace(row, interval=interval, extremes=extremes, verdict=word)
