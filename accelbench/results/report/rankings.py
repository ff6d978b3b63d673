"""Groups runs that did the same work, and ranks each group."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from accelbench.metrics import HOURLY, Criterion, ranking_of
from accelbench.results.history import labels as rules
from accelbench.results.history.model import Series, StoredSample
from accelbench.results.regressions import directions, repeats
from accelbench.results.regressions.repeats import Interval, Repeats
from accelbench.results.report import names
from accelbench.results.report.summaries import RunSummary, Verdict, comparability, ranked_metrics

_MILLION = 1e6
_SECONDS = ("s", "sec", "second", "seconds")
_RATE = re.compile(rf"(.+?)(?: ?/ ?| per |_per_)(?:{'|'.join(_SECONDS)})", re.IGNORECASE)
_INPUT_BOUND = (
    "Ranked apart: the accelerators waited for their input, so this is the speed of the host's "
    "cores or storage."
)
_Labels = tuple[tuple[str, str], ...]
_Runs = Sequence[tuple[RunSummary, Sequence[StoredSample]]]
"""Repeats of one set-up, oldest first, each with its samples of one series."""


@dataclass(frozen=True)
class Entry:
    summaries: Sequence[RunSummary]
    """Of its repeats, oldest first."""
    setup: str
    """The machine, and the options that tell it from the others."""
    series: Series
    verdict: Verdict
    """Of this result, which may differ from that of the run's first."""
    repeats: Repeats
    seconds: float | None
    usd: float | None
    hourly_usd: float | None
    speed: float | None
    """The value of a rate, or else the training speed of the same runs."""
    columns: Mapping[str, float | None]
    projected_seconds: Sequence[float]
    """The ends of the range, or nothing."""

    @property
    def projected_usd(self) -> Sequence[float]:
        hourly = self.hourly_usd
        return [] if hourly is None else [hourly * each / 3600 for each in self.projected_seconds]

    @property
    def summary(self) -> RunSummary:
        return self.summaries[-1]

    @property
    def value(self) -> float:
        return self.repeats.value


class Ranking(NamedTuple):
    title: str
    criterion: Criterion
    higher_is_better: bool | None
    entries: list[Entry]
    """Best first. If neither way is better, highest first."""
    why_apart: str
    is_declared: bool
    """By its benchmark. Or else it is by a metric that was asked for, or by a main one."""

    @property
    def headings(self) -> dict[str, str]:
        """Of the columns in which any entry has a value."""
        columns = self.criterion.columns
        given = dict(zip(columns, self.criterion.headings, strict=False))
        filled = (c for c in columns if any(each.columns[c] is not None for each in self.entries))
        return {metric: given.get(metric, metric) for metric in filled}

    def interval(self, entry: Entry) -> Interval | None:
        """Of the change from the first entry."""
        first = self.entries[0]
        return None if entry is first else self._interval(first.repeats, entry.repeats)

    def is_within_noise(self, entry: Entry) -> bool:
        """Of the first entry, or for that itself, of any other."""
        others = self.entries[1:] if entry is self.entries[0] else [entry]
        return any(_is_noise(self.interval(each)) for each in others)

    def is_best(self, entry: Entry) -> bool:
        first = self.entries[0]
        is_ordered = len(self.entries) > 1 and self.higher_is_better is not None
        return is_ordered and entry.value == first.value and not self.is_within_noise(first)

    def is_cheapest(self, entry: Entry) -> bool:
        others = [each for each in self.entries if each is not entry and each.usd is not None]
        if entry.usd is None or not others or any((each.usd or 0) < entry.usd for each in others):
            return False
        own = self._costs(entry)
        return not any(_is_noise(self._interval(own, self._costs(each))) for each in others)

    def _costs(self, entry: Entry) -> Repeats:
        """They vary as its time does."""
        per_second = (entry.usd or 0) / (entry.seconds or 1)
        return entry.repeats.converted(lambda v: per_second * (_seconds(self.criterion, v) or 0))

    def _interval(self, a: Repeats, b: Repeats) -> Interval | None:
        """The first entry was picked after the fact, so every pair counts as a comparison."""
        count = len(self.entries)
        return repeats.interval(a, b, count * (count - 1) // 2)


class _Work(NamedTuple):
    """What the entries of one ranking have in common."""

    workload: str
    criterion: Criterion
    higher_is_better: bool | None
    is_declared: bool
    parts: _Labels
    is_input_bound: bool
    conditions: _Labels


def of(
    runs: Sequence[RunSummary],
    metric: str | None = None,
    higher_is_better: bool | None = None,
    hourly_price_usd: float | None = None,
) -> list[Ranking]:
    """By `metric`, or else as each benchmark declares. The price is of a machine not rented."""
    found: dict[_Work, dict[object, list[tuple[RunSummary, list[StoredSample]]]]] = {}
    for run in runs:
        for (work, series), samples in _results(run, metric, higher_is_better).items():
            setup = run.side, run.name.setup, series
            found.setdefault(work, defaultdict(list))[setup].append((run, samples))
    rankings = []
    for work, setups in found.items():
        priced = _fairly_priced(work, setups.values())
        entries = _named(work, [_entry(priced, each, hourly_price_usd) for each in setups.values()])
        entries.sort(key=lambda each: each.setup)
        entries.sort(key=lambda each: each.value, reverse=work.higher_is_better is not False)
        why_apart = _INPUT_BOUND if work.is_input_bound else ""
        title, direction = _title(work, list(found)), work.higher_is_better
        rankings.append(
            Ranking(title, work.criterion, direction, entries, why_apart, work.is_declared)
        )
    return sorted(rankings, key=lambda ranking: bool(ranking.why_apart))


def unranked(
    runs: Sequence[RunSummary], rankings: Sequence[Ranking], metric: str | None = None
) -> Iterator[tuple[RunSummary, str]]:
    """Each with the reason."""
    ranked = {id(run) for ranking in rankings for each in ranking.entries for run in each.summaries}
    for each in runs:
        if id(each) in ranked:
            continue
        if each.verdict.tone == "bad":
            yield each, f"{each.verdict.word}: {' '.join(each.verdict.reason.split())}"
        elif metric:
            yield each, f"It has no valid {metric}."
        else:
            wanted = " or ".join(ranked_metrics(each.run))
            lack = (
                f"It has no {wanted}" if wanted else "It describes a machine and measures nothing"
            )
            yield each, f"{lack}. Give --metric, or name two runs to see their metrics."


def _results(
    run: RunSummary, metric: str | None, higher_is_better: bool | None
) -> Mapping[tuple[_Work, str], list[StoredSample]]:
    """By ranking and series, as a run may sweep a setting."""
    found = defaultdict(list)
    for criterion, sample, is_declared in _ranked_samples(run, metric):
        direction = directions.of(sample.series) if higher_is_better is None else higher_is_better
        # No accelerator fed, or no byte sent, is a result. No time taken is not.
        is_time = criterion.best_word == "fastest" and not direction
        if sample.value <= 0 and (criterion.is_rate or is_time):
            continue
        labels = sample.labels
        parts, conditions = (
            tuple((key, labels[key]) for key in keys if key in labels and not metric)
            for keys in (criterion.parts, criterion.conditions)
        )
        shared = criterion.workload and names.at_scale(criterion.workload, labels)
        work = _Work(
            workload=", ".join(names.caveats(labels)) if metric else shared or run.name.workload,
            criterion=criterion,
            higher_is_better=direction,
            is_declared=is_declared,
            parts=parts,
            is_input_bound=_is_input_bound(labels),
            conditions=conditions,
        )
        found[work, sample.series.key].append(sample)
    return found


def _ranked_samples(
    run: RunSummary, metric: str | None
) -> list[tuple[Criterion, StoredSample, bool]]:
    """Each with what it is ranked by, and whether its benchmark declares that ranking."""
    groups = ranking_of(run.run.test, run.run.labels)
    if metric:
        declared = {(each.metric, each.unit): each for group in groups for each in group}
        return [
            (declared.get((metric, each.series.unit)) or _criterion(each.series), each, False)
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
    return [(_criterion(e.series), e, False) for e in main if directions.of(e.series) is not None]


def _criterion(series: Series) -> Criterion:
    """The unit says what a result costs."""
    if (rate := _RATE.fullmatch(series.unit)) and directions.of(series):
        return Criterion.of_rate(series.metric, series.unit, rate[1])
    is_time = series.unit in _SECONDS and directions.of(series) is False
    return Criterion(series.metric, series.unit, cost=HOURLY if is_time else "")


def _is_input_bound(labels: Mapping[str, str]) -> bool:
    """A CPU shares its cores with the input, and there is no accelerator to misjudge."""
    return labels.get("input_bound") == "True" and labels.get("device_platform") != "cpu"


def _fairly_priced(work: _Work, setups: Iterable[_Runs]) -> _Work:
    """Where runs took turns on machines, the first paid for the set-up of all. So none counts."""
    samples = (each for runs in setups for _, own in runs for each in own)
    if work.criterion.cost and any("reused_machines" in each.labels for each in samples):
        return work._replace(criterion=work.criterion._replace(cost=HOURLY))
    return work


def _entry(work: _Work, runs: _Runs, price: float | None) -> Entry:
    runs = sorted(runs, key=lambda each: each[0].run.time)
    summaries, criterion = [run for run, _ in runs], work.criterion
    newest, series = summaries[-1], runs[-1][1][0].series
    values = Repeats.of([samples for _, samples in runs])
    seconds = _seconds(criterion, values.value)
    usd = (
        None
        if seconds is None
        else _median(_cost(run, criterion, seconds, price) for run in summaries)
    )
    verdicts = filter(None, (comparability(each.labels) for _, own in runs for each in own))

    def beside(metric: str) -> float | None:
        return _median(_beside(run, metric, series, work) for run in summaries)

    rival = " ".join(filter(None, map(runs[-1][1][0].labels.get, criterion.rivals)))
    return Entry(
        summaries=summaries,
        setup=" · ".join(filter(None, (newest.name.machine, rival, newest.name.options))),
        series=series,
        verdict=min(verdicts, key=lambda each: each.tone == "good", default=newest.verdict),
        repeats=values,
        seconds=seconds,
        usd=usd,
        hourly_usd=_median(_hourly_price(run, price) for run in summaries),
        speed=values.value if criterion.is_rate else beside("speed") if work.is_declared else None,
        columns={metric: beside(metric) for metric in criterion.columns},
        projected_seconds=list(filter(None, map(beside, criterion.projection))),
    )


def _beside(run: RunSummary, metric: str, series: Series, work: _Work) -> float | None:
    """Another metric's result under the same settings."""
    alike = [
        each
        for each in run.results
        if each.series.metric == metric
        and all(each.series.labels.get(key, value) == value for key, value in series.labels.items())
        and (
            "input_bound" not in each.labels or _is_input_bound(each.labels) == work.is_input_bound
        )
    ]
    return Repeats.of([alike]).value if alike else None


def _seconds(criterion: Criterion, value: float) -> float | None:
    if criterion.is_rate:
        return _MILLION / value
    return value if criterion.unit in _SECONDS else None


def _is_rented(run: RunSummary) -> bool:
    """PKB's runs have no bill, and a host of the user's own may be given a machine type."""
    keys = run.run.labels
    has_type = any(key.endswith("machine_type") for key in keys)
    is_static = any(key.endswith("static_hosts") for key in keys)
    return "billed_time" in run.samples or (has_type and not is_static)


def _hourly_price(run: RunSummary, price: float | None) -> float | None:
    """Of all of its machines."""
    if price is None or _is_rented(run):
        return run.median(HOURLY)
    counts = [v for k, v in run.run.labels.items() if k.endswith("vm_count") and v.isdecimal()]
    return price * (sum(map(int, counts)) or 1)


def _cost(
    run: RunSummary, criterion: Criterion, seconds: float, price: float | None
) -> float | None:
    hourly = _hourly_price(run, price)
    by_time = None if hourly is None or not criterion.cost else hourly * seconds / 3600
    if criterion.cost == HOURLY:
        return by_time
    recorded, hourly_then = run.median(criterion.cost), run.median(HOURLY)
    if hourly == hourly_then:
        return recorded
    return recorded * hourly / hourly_then if recorded and hourly and hourly_then else by_time


def _median(values: Iterable[float | None]) -> float | None:
    known = [each for each in values if each is not None]
    return statistics.median(known) if known else None


def _named(work: _Work, entries: Sequence[Entry]) -> list[Entry]:
    """Adds what tells the entries apart."""
    if not work.is_declared:
        subjects = [(each.summary.name.machine, each.series) for each in entries]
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


def _is_noise(interval: Interval | None) -> bool:
    return interval is not None and interval.includes_zero


def _title(work: _Work, every: Sequence[_Work]) -> str:
    alike = (each for each in every if each._replace(conditions=work.conditions) == work)
    shared = set.intersection(*(set(each.conditions) for each in alike))
    labels = [*work.parts, *(pair for pair in work.conditions if pair not in shared)]
    criterion = work.criterion
    what = [criterion.title or criterion.metric]
    if not work.is_declared:
        way = {True: "higher is better", False: "lower is better", None: "highest first"}
        what = [f"{criterion.metric} ({way[work.higher_is_better]})", criterion.title]
    bound = "bound by its input" if work.is_input_bound else ""
    return ", ".join(filter(None, (work.workload, names.words(labels), *what, bound)))
