"""Sorts runs into races, in each of which all did the same work, and ranks them there."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from accelbench.metrics import rankings
from accelbench.metrics.rankings import Criterion
from accelbench.results.history import labels as rules
from accelbench.results.records import Record
from accelbench.results.regressions import directions
from accelbench.results.report.latest import Latest, Verdict, comparability

_MILLION = 1e6
_INPUT_BOUND = (
    "Ranked apart: the accelerators waited for their input, so this is the speed of the host's "
    "cores or storage."
)


class Contender(NamedTuple):
    latest: Latest
    setup: str
    """The machine, and the options that tell it from the others."""
    flags: Mapping[str, str]
    verdict: Verdict
    """Of this result, which may differ from that of the run's first."""
    value: float
    seconds: float | None
    usd: float | None
    speed: float | None
    """The value of a rate, or else the training speed of the same runs."""


class Race(NamedTuple):
    title: str
    criterion: Criterion
    contenders: list[Contender]
    """Best first."""
    why_apart: str

    def is_best(self, contender: Contender) -> bool:
        return len(self.contenders) > 1 and contender.value == self.contenders[0].value

    def is_cheapest(self, contender: Contender) -> bool:
        costs = [each.usd for each in self.contenders if each.usd is not None]
        return len(costs) > 1 and contender.usd == min(costs)


_Labels = tuple[tuple[str, str], ...]


class _Work(NamedTuple):
    """What the contenders of one race have in common."""

    workload: str
    criterion: Criterion
    parts: _Labels
    is_input_bound: bool
    conditions: _Labels


def of(runs: Sequence[Latest]) -> list[Race]:
    entries: dict[_Work, list[Contender]] = defaultdict(list)
    for run in runs:
        for work, contender in _entries(run):
            entries[work].append(contender)
    races = []
    for work, contenders in entries.items():
        contenders.sort(key=lambda each: each.setup)
        contenders.sort(key=lambda each: each.value, reverse=_higher_is_better(work.criterion))
        why_apart = _INPUT_BOUND if work.is_input_bound else ""
        races.append(Race(_title(work, list(entries)), work.criterion, contenders, why_apart))
    return sorted(races, key=lambda race: bool(race.why_apart))


def unranked(runs: Sequence[Latest], races: Sequence[Race]) -> Iterator[tuple[Latest, str]]:
    """Each with the reason."""
    ranked = {id(each.latest) for race in races for each in race.contenders}
    for each in runs:
        if each.verdict.tone == "bad":
            yield each, f"{each.verdict.word}: {' '.join(each.verdict.reason.split())}"
        elif id(each) not in ranked:
            names = " or ".join(rankings.metric_names(each.run.test))
            lack = f"It has no {names}" if names else "It describes a machine and measures nothing"
            yield each, f"{lack}. Name two runs to see their metrics."


def _entries(run: Latest) -> list[tuple[_Work, Contender]]:
    for criteria in rankings.of_benchmark(run.run.test):
        if found := [entry for each in criteria for entry in _entries_by(run, each)]:
            return found
    return []


def _entries_by(run: Latest, criterion: Criterion) -> Iterator[tuple[_Work, Contender]]:
    """One for each series, as a run may sweep a setting. The runs of a set give their median."""
    # No accelerator fed, or no byte sent, is a result. No time taken is not.
    may_be_zero = _higher_is_better(criterion) and not criterion.is_rate
    found: dict[_Work, dict[_Labels, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for sample in run.samples.get(criterion.metric, ()):
        if sample["unit"] == criterion.unit and (sample["value"] > 0 or may_be_zero):
            series = tuple(sorted(rules.identity(sample["labels"], run.run.id).items()))
            found[_work(run, criterion, sample["labels"])][series].append(sample)
    for work, by_series in found.items():
        shared = set.intersection(*map(set, by_series))
        for series, samples in by_series.items():
            setup = " · ".join(filter(None, (run.name.setup, _words(sorted({*series} - shared)))))
            yield work, _contender(run, work, setup, dict(series), samples)


def _contender(
    run: Latest, work: _Work, setup: str, flags: Mapping[str, str], samples: Sequence[Record]
) -> Contender:
    criterion, value = work.criterion, statistics.median(each["value"] for each in samples)
    seconds = _seconds(criterion, value)
    verdicts = filter(None, (comparability(each["labels"]) for each in samples))
    return Contender(
        latest=run,
        setup=setup,
        flags=flags,
        verdict=min(verdicts, key=lambda each: each.tone == "good", default=run.verdict),
        value=value,
        seconds=seconds,
        usd=_cost(run, criterion, seconds),
        speed=value if criterion.is_rate else _speed(run, work),
    )


def _work(run: Latest, criterion: Criterion, labels: Mapping[str, str]) -> _Work:
    parts, conditions = (
        tuple((key, labels[key]) for key in keys if key in labels)
        for keys in (criterion.parts, criterion.conditions)
    )
    # A CPU shares its cores with the input, and there is no accelerator to misjudge.
    is_bound = labels.get("input_bound") == "True" and labels.get("device_platform") != "cpu"
    return _Work(run.name.workload, criterion, parts, is_bound, conditions)


def _speed(run: Latest, work: _Work) -> float | None:
    speeds = run.samples.get("speed", ())
    alike = [each["value"] for each in speeds if _work(run, work.criterion, each["labels"]) == work]
    return statistics.median(alike) if alike else None


def _seconds(criterion: Criterion, value: float) -> float | None:
    if criterion.is_rate:
        return _MILLION / value
    return value if criterion.unit == "seconds" else None


def _cost(run: Latest, criterion: Criterion, seconds: float | None) -> float | None:
    usd = run.median(criterion.cost)
    if usd is None or seconds is None:
        return None
    return usd * seconds / 3600 if criterion.cost == rankings.HOURLY else usd


def _title(work: _Work, every: Sequence[_Work]) -> str:
    alike = (each for each in every if each._replace(conditions=work.conditions) == work)
    shared = set.intersection(*(set(each.conditions) for each in alike))
    labels = [*work.parts, *(pair for pair in work.conditions if pair not in shared)]
    bound = "bound by its input" if work.is_input_bound else ""
    return ", ".join(filter(None, (work.workload, _words(labels), work.criterion.title, bound)))


def _words(labels: Sequence[tuple[str, str]]) -> str:
    return " ".join(f"{key}={value}" for key, value in labels)


def _higher_is_better(criterion: Criterion) -> bool:
    return bool(directions.higher_is_better(criterion.metric, criterion.unit))
