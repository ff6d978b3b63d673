"""Groups runs that did the same work, and ranks each group."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from accelbench.metrics import HOURLY, Criterion, point_of, ranking_of, rivals_of
from accelbench.results.history import labels as rules
from accelbench.results.history.model import Series, StoredSample
from accelbench.results.regressions import directions
from accelbench.results.regressions.repeats import Repeats
from accelbench.results.report import names, prices
from accelbench.results.report.ranking import Entry, Ranking
from accelbench.results.report.summaries import RunSummary, comparability
from accelbench.results.report.work import Work, contender, is_input_bound

_RATE = re.compile(rf"(.+?)(?: ?/ ?| per |_per_)(?:{'|'.join(prices.SECONDS)})", re.IGNORECASE)
_Runs = Sequence[tuple[RunSummary, Sequence[StoredSample]]]
"""Repeats of one set-up, oldest first, each with its samples of one series."""


def of(
    runs: Sequence[RunSummary],
    metric: str | None = None,
    higher_is_better: bool | None = None,
    hourly_price_usd: float | None = None,
) -> list[Ranking]:
    """By `metric`, or else as each benchmark declares. The price is of a machine not rented."""
    found: dict[Work, dict[object, list[tuple[RunSummary, list[StoredSample]]]]] = {}
    for run in runs:
        for (work, series), samples in _results(run, metric, higher_is_better).items():
            rivals = rivals_of(run.run.test, samples[0].labels)
            setup = run.side, run.name.setup, series, *rivals.items()
            found.setdefault(work, defaultdict(list))[setup].append((run, samples))
    rankings = []
    for work, setups in found.items():
        priced = _fairly_priced(work, setups.values())
        entries = _named(work, [_entry(priced, each, hourly_price_usd) for each in setups.values()])
        entries.sort(key=lambda each: each.setup)
        entries.sort(key=lambda each: each.value, reverse=work.higher_is_better is not False)
        if work.criterion.by_cost:
            entries.sort(key=lambda each: math.inf if each.usd is None else each.usd)
        title, direction = work.title(found, *_ranked_by(work)), work.higher_is_better
        rankings.append(
            Ranking(title, work.criterion, direction, entries, work.why_apart, work.is_declared)
        )
    return sorted(rankings, key=lambda ranking: bool(ranking.why_apart))


def _results(
    run: RunSummary, metric: str | None, higher_is_better: bool | None
) -> Mapping[tuple[Work, str], list[StoredSample]]:
    """By ranking and series, as a run may sweep a setting."""
    found = defaultdict(list)
    for criterion, sample, is_declared in _ranked_samples(run, metric):
        direction = directions.of(sample.series) if higher_is_better is None else higher_is_better
        # No accelerator fed, or no byte sent, is a result. No time taken is not.
        is_time = criterion.best_word == "fastest" and not direction
        if sample.value <= 0 and (criterion.is_rate or is_time):
            continue
        work = Work.of(run, criterion, sample.labels)
        work = work._replace(higher_is_better=direction, is_declared=is_declared)
        if metric:
            caveats = ", ".join(names.caveats(sample.labels))
            work = work._replace(workload=caveats, parts=(), conditions=())
        found[work, sample.series.key].append(sample)
    return found


def _ranked_samples(
    run: RunSummary, metric: str | None
) -> list[tuple[Criterion, StoredSample, bool]]:
    """Each with what it is ranked by, and whether its benchmark declares that ranking."""
    groups = ranking_of(run.run.test, run.run.labels)
    if metric:
        declared = {(e.metric, e.unit): e._replace(by_cost=False) for e in run.criteria}
        return [
            (declared.get((metric, each.series.unit)) or _criterion(run, each.series), each, False)
            for each in run.results
            if each.series.metric == metric
        ]
    for group in groups:
        found = [
            (criterion, each, True)
            for criterion in group
            for each in run.results
            if (each.series.metric, each.series.unit) == (criterion.metric, criterion.unit)
        ]
        if found:
            return found
    main = (each for each in run.results if groups and rules.MAIN in each.labels)
    # The best point of a sweep is for its benchmark to choose, and it may have found none.
    swept = any(each.chart for each in run.criteria)
    directed = (each for each in main if directions.of(each.series) is not None and not swept)
    return [(_criterion(run, each.series), each, False) for each in directed]


def _criterion(run: RunSummary, series: Series) -> Criterion:
    """The unit says what a result costs, unless its benchmark says which rate bears the price."""
    if any(each.by_cost for each in run.criteria):
        return Criterion(series.metric, series.unit)
    if (rate := _RATE.fullmatch(series.unit)) and directions.of(series):
        return Criterion.of_rate(series.metric, series.unit, rate[1])
    is_time = series.unit in prices.SECONDS and directions.of(series) is False
    return Criterion(series.metric, series.unit, cost=HOURLY if is_time else "")


def _fairly_priced(work: Work, setups: Iterable[_Runs]) -> Work:
    """Where runs took turns on machines, the first paid for the set-up of all. So none counts."""
    samples = (each for runs in setups for _, own in runs for each in own)
    is_of_whole_run = work.criterion.cost and not work.criterion.is_rate
    if is_of_whole_run and any("reused_machines" in each.labels for each in samples):
        return work._replace(criterion=work.criterion._replace(cost=HOURLY))
    return work


def _entry(work: Work, runs: _Runs, price: float | None) -> Entry:
    runs = sorted(runs, key=lambda each: each[0].run.time)
    summaries, criterion = [run for run, _ in runs], work.criterion
    newest, series = summaries[-1], runs[-1][1][0].series
    values = Repeats.of([samples for _, samples in runs])
    seconds = prices.seconds_of(criterion, values.value)
    usd = (
        None
        if seconds is None
        else _median(prices.cost(run, criterion, seconds, price) for run in summaries)
    )
    verdicts = filter(None, (comparability(each.labels) for _, own in runs for each in own))

    def beside(metric: str) -> float | None:
        return _beside(runs, metric)

    is_point = point_of(series.test, runs[-1][1][0].labels)
    limits = (each.chart.within_limits for each in newest.criteria if each.chart)
    return Entry(
        summaries=summaries,
        setup=contender(newest, criterion, runs[-1][1][0].labels),
        series=series,
        verdict=min(verdicts, key=lambda each: each.tone == "good", default=newest.verdict),
        repeats=values,
        seconds=seconds,
        usd=usd,
        hourly_usd=_median(prices.hourly_price(run, price) for run in summaries),
        speed=values.value if criterion.is_rate else beside("speed") if work.is_declared else None,
        columns={metric: beside(metric) for metric in criterion.columns},
        projected_seconds=list(filter(None, map(beside, criterion.projection))),
        is_within_limits=0 not in map(beside, limits if is_point else ()),
    )


def _beside(runs: _Runs, metric: str) -> float | None:
    """Another metric's result under the same settings."""
    found = [
        alike
        for run, [own, *_] in runs
        if (alike := [e for e in run.results if e.series.metric == metric and _is_beside(e, own)])
    ]
    if not found:
        return None
    # Halfway between two settings, such as concurrencies, is one that never ran.
    is_setting = directions.of(found[0][0].series) is None
    return (statistics.median_low if is_setting else statistics.median)(Repeats.of(found).runs)


def _is_beside(sample: StoredSample, ranked: StoredSample) -> bool:
    labels, settings = sample.labels, sample.series.labels
    if "input_bound" in labels and is_input_bound(labels) != is_input_bound(ranked.labels):
        return False
    return all(settings.get(key, value) == value for key, value in ranked.series.labels.items())


def _median(values: Iterable[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return statistics.median(known) if known else None


def _named(work: Work, entries: Sequence[Entry]) -> list[Entry]:
    """Adds what tells the entries apart."""
    if not work.is_declared:
        subjects = [(each.summary.name.machine, _with_rivals(each)) for each in entries]
        texts = names.with_all_differences(subjects)
        return [replace(each, setup=text) for each, text in zip(entries, texts, strict=True)]
    shared: dict[int, set[tuple[str, str]]] = {}
    for each in entries:
        own = {*each.series.labels.items()}
        shared.setdefault(id(each.summary), own).intersection_update(own)
    swept = (sorted(e.series.labels.items() - shared[id(e.summary)]) for e in entries)
    return [
        replace(each, setup=" · ".join(filter(None, (each.setup, names.words(labels)))))
        for each, labels in zip(entries, swept, strict=True)
    ]


def _with_rivals(entry: Entry) -> Series:
    run = entry.summary.run
    return replace(entry.series, labels=rivals_of(run.test, run.labels) | {**entry.series.labels})


def _ranked_by(work: Work) -> list[str]:
    criterion = work.criterion
    if work.is_declared:
        return [criterion.title or criterion.metric]
    way = {True: "higher is better", False: "lower is better", None: "highest first"}
    return [f"{criterion.metric} ({way[work.higher_is_better]})", criterion.title]
