"""Joins each new series to the one that it replaces, so that a change of set-up hides no step.

docs/regressions.md has the rules.
"""

import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from accelbench import metrics
from accelbench.results.history import labels
from accelbench.results.history.model import Point, Series
from accelbench.results.regressions import directions, silence
from accelbench.results.regressions.detector import FEWEST_NIGHTS
from accelbench.results.regressions.nights import DAY, Nights

Labels = frozenset[tuple[str, str]]

_SAME_NIGHT = DAY / 2
_HABIT = 3
"""Nights in a row that make a set-up more than something that was tried by hand."""
_WEEK = 7 * DAY


class _Rank(NamedTuple):
    """Of an old series that a new one may replace. It is lowest for the likeliest."""

    is_young: bool
    distance: int
    staleness: float
    mismatch: float


class Lineage:
    """A series, and those that took its place."""

    def __init__(self, series: Series, points: list[Point], last_rejected: float = 0) -> None:
        self.first, self.points = series, points
        self._last_rejected = last_rejected
        self.members = [series]
        self._later: dict[str, Series] = {}

    def series_of(self, point: Point) -> Series:
        return self._later.get(point.run, self.first)

    def series_before(self, time: float) -> Series:
        return self.series_of(self.points[bisect.bisect(self.points, (time,)) - 1])

    @property
    def start(self) -> float:
        return self.points[0].time

    @cached_property
    def night_ends(self) -> list[float]:
        return Nights(self.points, None).ends()

    @cached_property
    def cadence(self) -> silence.Cadence:
        return silence.cadence(self.night_ends)

    def is_established(self, time: float) -> bool:
        return bisect.bisect(self.night_ends, time) >= FEWEST_NIGHTS

    def extend(self, new: "Lineage") -> None:
        is_later = new.start - self.points[-1].time > _SAME_NIGHT
        self.members.append(new.first)
        self._last_rejected = new._last_rejected
        self._later |= dict.fromkeys((point.run for point in new.points), new.first)
        self.points += new.points
        if is_later:
            self.night_ends += new.night_ends
        else:
            self.points.sort()
            self.night_ends = Nights(self.points, None).ends()
        self.cadence = silence.cadence(self.night_ends)

    def without(self, members: Sequence[Series]) -> "Lineage":
        """A copy, as it was before those took its place."""
        copy = Lineage(self.first, [p for p in self.points if self.series_of(p) not in members])
        copy.members = [each for each in self.members if each not in members]
        copy._later = {run: each for run, each in self._later.items() if each not in members}
        return copy

    def gives_way_to(self, new: "Lineage") -> bool:
        """Whether it paused or ended while the other ran. If not, they run side by side."""
        if self._last_rejected > max(self.points[-1].time, new.points[-1].time - _SAME_NIGHT):
            return False  # It still runs, and has turned invalid.
        beside, was_missed = 0, False
        for point in Nights(new.points, None).last_runs(0, len(new.night_ends)):
            place = bisect.bisect(self.points, point)
            around = self.points[place - 1 : place + 1]
            if len(around) == 2:
                is_missing = around[1].time - around[0].time > self.cadence.grace_seconds
            else:
                is_missing = self.cadence.is_due(new.points[-1].time)
            beside = 0 if is_missing else beside + 1
            if beside >= _HABIT or any(_of_one_command(point, each) for each in around):
                return False
            was_missed |= is_missing
        return was_missed


def join(
    found: Iterable[tuple[Series, Callable[[], list[Point]]]],
    last_rejected: Callable[[Series], float],
) -> Iterator[Lineage]:
    """Reads the points of one family at a time: the series that could replace one another."""
    families = defaultdict(list)
    for series, read in found:
        families[series.test, series.metric, series.unit, _work(series)].append((series, read))
    for family in families.values():
        loaded = ((each, read()) for each, read in family)
        yield from _joined([Lineage(s, points, last_rejected(s)) for s, points in loaded if points])


def _work(series: Series) -> Labels:
    if metrics.is_trial(series.test, series.labels):
        return without_versions(series.labels)
    work = (pair for pair in series.labels.items() if labels.names_the_work(pair[0]))
    return frozenset((*work, *series.point.items()))


def without_versions(given: Mapping[str, str]) -> Labels:
    return frozenset(pair for pair in given.items() if not labels.names_a_version(pair[0]))


def _joined(family: Sequence[Lineage]) -> list[Lineage]:
    # What became of each: itself, a branch of an older one, or None if it continues that one.
    found: dict[Lineage, Lineage | None] = {each: each for each in family}
    live: list[Lineage] = []
    for newcomers in _by_first_night(family):
        time = newcomers[0].start
        live = [each for each in live if _may_be_replaced(each, time)]
        pairs = sorted(_candidates(live, newcomers), key=lambda each: each[0]) if live else []
        replaced: dict[Lineage, _Rank] = {}
        for rank, old, new in pairs:
            if found[new] and old.gives_way_to(new):
                old.extend(new)
                replaced.setdefault(old, rank)
                found[new] = None
        for rank, old, new in pairs:
            if found[new] is new and replaced.get(old) == rank:
                found[new] = _branch(old, new, newcomers) or new
        live += filter(None, map(found.get, newcomers))
    return list(filter(None, found.values()))


def _branch(old: Lineage, new: Lineage, newcomers: Sequence[Lineage]) -> Lineage | None:
    """Another newcomer has replaced the old one. This one, which is as like it, does so too."""
    end = new.points[-1].time
    if len(new.night_ends) < _HABIT and old.points[-1].time - end > _SAME_NIGHT:
        return None  # It was only tried.
    branch = old.without([each.first for each in newcomers])
    if branch.points[-1].time > end or not branch.gives_way_to(new):
        return None
    branch.extend(new)
    return branch


def _by_first_night(family: Iterable[Lineage]) -> list[list[Lineage]]:
    nights: list[list[Lineage]] = []
    for each in sorted(family, key=lambda each: (each.start, each.first.key)):
        if nights and each.start - nights[-1][0].start < _SAME_NIGHT:
            nights[-1].append(each)
        else:
            nights.append([each])
    return nights


def _may_be_replaced(old: Lineage, time: float) -> bool:
    if old.is_established(time):
        return not old.cadence.is_retired(time)
    return not old.cadence.is_overdue(time - _WEEK)  # A young one may turn out to be weekly.


def _candidates(
    live: Sequence[Lineage], newcomers: Sequence[Lineage]
) -> Iterator[tuple[_Rank, Lineage, Lineage]]:
    time = newcomers[0].start
    theirs = {each: each.series_before(time).labels for each in live}
    established = [each for each in live if each.is_established(time)]
    recent = [e for e in live if e.is_established(time) or not e.cadence.is_overdue(time)]
    twins = defaultdict(list)
    for each in live:
        twins[without_versions(theirs[each])].append(each)
    for new in newcomers:
        own = new.first.labels
        young = recent if len(new.night_ends) >= _HABIT else ()
        for pool in (twins.get(without_versions(own), ()), established, young):
            distances = {
                old: len({key for key, _ in own.items() ^ theirs[old].items()})
                for old in pool
                # accelbench 0.1.0 gave a scale also to the modules that have none.
                if own.get("scale") in (None, theirs[old].get("scale"))
            }
            least = min(distances.values(), default=0)
            for old in (each for each, distance in distances.items() if distance == least):
                is_young = not old.is_established(time)
                is_other_machine = labels.hardware(own) != labels.hardware(theirs[old])
                if not (is_other_machine and (is_young or old.cadence.is_overdue(time))):
                    mismatch = _mismatch(old, new) if _gains_hosts(theirs[old], own) else 0
                    yield _Rank(is_young, least, -old.cadence.last, mismatch), old, new


def _gains_hosts(old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    """accelbench 0.1.0 kept hosts of one kind in one series, however their speeds differed."""
    return any(key.endswith("static_hosts") for key in new.keys() - old.keys())


def _mismatch(old: Lineage, new: Lineage) -> float:
    """Between the last night of one and the first of the other."""
    direction = directions.of(new.first)
    return abs(Nights(old.points, direction).values[-1] - Nights(new.points, direction).values[0])


def _of_one_command(one: Point, other: Point) -> bool:
    """By the time as well, since a --run_uri may be used every night."""
    is_near = abs(one.time - other.time) < _SAME_NIGHT
    return is_near and one.run.partition("-")[0] == other.run.partition("-")[0]
