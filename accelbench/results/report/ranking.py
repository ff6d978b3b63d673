"""A ranking, its entries, and which of them may be called the best or the cheapest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from accelbench.metrics import Criterion
from accelbench.results.history.model import Series
from accelbench.results.regressions import repeats
from accelbench.results.regressions.repeats import Interval, Repeats
from accelbench.results.report.prices import seconds_of
from accelbench.results.report.summaries import RunSummary, Verdict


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
    is_within_limits: bool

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
    """Best first, or cheapest first. If neither way is better, highest first."""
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

    @property
    def is_by_cost(self) -> bool:
        return self.criterion.by_cost and any(each.usd is not None for each in self.entries)

    @property
    def notes(self) -> Iterator[str]:
        """What the order and the figures would hide."""
        if self.criterion.note:
            yield self.criterion.note
        for each in self.entries:
            if self.is_by_cost and each.usd is None:
                yield f"{each.setup}: No price is known, so it follows those that have one."
            spoiled = dict.fromkeys(text for run in each.summaries for text in run.spoiled)
            yield from (f"{each.setup}: {text}" for text in spoiled if self.is_declared)

    def interval(self, entry: Entry) -> Interval | None:
        """Of the change from the first entry, in what they are ordered by."""
        first = self.entries[0]
        if entry is first or (self.is_by_cost and entry.usd is None):
            return None
        if self.is_by_cost:
            return self._interval(self._costs(first), self._costs(entry))
        return self._interval(first.repeats, entry.repeats)

    def is_within_noise(self, entry: Entry) -> bool:
        """Of the first entry, or for that itself, of any other."""
        others = self.entries[1:] if entry is self.entries[0] else [entry]
        return any(_is_noise(self.interval(each)) for each in others)

    def is_best(self, entry: Entry) -> bool:
        if len(self.entries) < 2 or self.higher_is_better is None:
            return False
        best = (max if self.higher_is_better else min)(self.entries, key=lambda each: each.value)
        others = (self._interval(best.repeats, e.repeats) for e in self.entries if e is not best)
        return entry.value == best.value and not any(map(_is_noise, others))

    def is_cheapest(self, entry: Entry) -> bool:
        others = [each for each in self.entries if each is not entry and each.usd is not None]
        if entry.usd is None or not others or any((each.usd or 0) < entry.usd for each in others):
            return False
        own = self._costs(entry)
        return not any(_is_noise(self._interval(own, self._costs(each))) for each in others)

    def _costs(self, entry: Entry) -> Repeats:
        """They vary as its time does."""
        per_second = (entry.usd or 0) / (entry.seconds or 1)
        return entry.repeats.converted(lambda v: per_second * (seconds_of(self.criterion, v) or 0))

    def _interval(self, a: Repeats, b: Repeats) -> Interval | None:
        """The first entry was picked after the fact, so every pair counts as a comparison."""
        count = len(self.entries)
        return repeats.interval(a, b, count * (count - 1) // 2)


def _is_noise(interval: Interval | None) -> bool:
    return interval is not None and interval.includes_zero
