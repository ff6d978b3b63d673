"""Finds the nights on which a series moved to a new level. docs/regressions.md has the method.

It goes through the nights in order and never looks ahead, so a later night cannot move a step, and
an alert keeps its name.
"""

from collections.abc import Iterator, Sequence
from statistics import fmean, median, median_high, median_low, multimode
from typing import NamedTuple

from accelbench.results.history.model import Point
from accelbench.results.regressions.nights import Nights

FEWEST_NIGHTS = 5
FLOOR = 0.02
"""No smaller change is reported, however quiet the series."""

_LEVEL_NIGHTS = 30
_NOISE_NIGHTS = 60
_LOOK_BACK = 20
_HELD_BACK = 5
"""The newest nights are on trial, so they stay out of the level."""
_WEEK = 7
_YOUNG = 10
_LOOKS = (*range(FEWEST_NIGHTS - 1, _YOUNG + 4), 19, 29)
"""The nights on which a step among the first `_YOUNG` is looked for."""
_MEDIAN, _UPPER_QUARTILE = 0.954, 1.627
"""Of the distance between two draws from a normal distribution, in standard deviations."""

# These are in units of a level's noise.
_ALLOWANCE = 0.75
_CAP = 3.25
_ENOUGH = 6.0
"""More than two nights can give, at `_CAP - _ALLOWANCE` each."""
_SUSPECT = 3.0
_AGREEMENT = 4.0
_DETECTABLE = 4.0
_EARLY = 4.1
"""In standard errors of the difference between the first nights and those after them."""


class Level(NamedTuple):
    start: int
    value: float
    noise: float

    def distance(self, value: float) -> float:
        return (value - self.value) / self.noise

    @property
    def smallest_detectable(self) -> float:
        return _DETECTABLE * self.noise


class Shift(NamedTuple):
    night: int
    first: Point
    confirmed: int
    """The night by which it was certain."""
    old: Level
    after: float


class Fit(NamedTuple):
    shifts: list[Shift]
    level: Level
    is_suspect: bool


def fit(nights: Nights) -> Fit | None:
    """None if there are too few nights."""
    values, last = nights.values, len(nights) - 1
    if len(values) < FEWEST_NIGHTS:
        return None
    shifts: list[Shift] = []
    start, known = 0, FEWEST_NIGHTS
    shift = _next_shift(nights, start, known)
    shift = _early_shift(nights, shift.confirmed if shift else last) or shift
    while shift:
        shifts.append(shift)
        start, known = shift.night, shift.confirmed + 1
        shift = _next_shift(nights, start, known)
    level = _level(values, start, known, last)
    is_suspect = known <= last and nights.worse * level.distance(values[last]) > _SUSPECT
    if shift := _repeated(nights, level, known, last, 1 if values[last] > level.value else -1):
        shifts.append(shift)
        level, is_suspect = Level(shift.night, shift.after, level.noise), False
    return Fit(_settled(shifts, values), level, is_suspect)


def percent(before: float, after: float) -> float:
    """Positive for a rise. Any change from zero counts as 100%."""
    return 100 * (after - before) / (abs(before) or abs(after) or 1)


def _early_shift(nights: Nights, last: int) -> Shift | None:
    """A step in a young series, whose level rests on too few nights for the CUSUM to see it."""
    for night in (each for each in _LOOKS if each <= last):
        splits = (_split(nights, start, night) for start in range(1, min(night, _YOUNG + 2)))
        strength, shift = max(filter(None, splits), key=lambda each: each[0], default=(0, None))
        # If the best split is two nights old, the next night will tell.
        if shift and strength > _EARLY and shift.night <= min(night - 2, _YOUNG):
            return shift
    return None


def _split(nights: Nights, start: int, night: int) -> tuple[float, Shift] | None:
    """The step at `start`, after its strength by a t-test of the nights up to `night`."""
    before, since = nights.values[:start], nights.values[start : night + 1]
    old, new = (median_low if nights.worse > 0 else median_high)(before), median(since)
    change, sign = abs(new - old), 1 if new > old else -1
    if not change or change < FLOOR * abs(old):
        return None
    if any(sign * (2 * value - old - new) <= 0 for value in (since[0], *since[-3:])):
        return None
    # A disturbance makes a night worse, never better. So it is left out, and two are no level.
    before, since = (
        [v for v in side if nights.worse * (v - centre) <= 1.5 * change]
        for side, centre in ((before, old), (since, new))
    )
    freedom = len(before) + len(since) - 2
    if freedom < 2 or (len(before) < 3 and sign != nights.worse):
        return None
    old, new = fmean(before), fmean(since)
    growth = new / old if old * new > 0 else 1  # Noise mostly grows with the level.
    squares = sum((growth * (v - old)) ** 2 for v in before) + sum((v - new) ** 2 for v in since)
    doubt = 1 + 4 / (freedom - 1)
    noise = max((squares / freedom) ** 0.5 * doubt, abs(new) * FLOOR / 2, 1e-100)
    strength = sign * (new - old) / noise / (1 / len(before) + 1 / len(since)) ** 0.5
    return strength, Shift(start, nights.runs(start)[0], night, Level(0, old, noise), new)


def _next_shift(nights: Nights, start: int, known: int) -> Shift | None:
    """A two-sided CUSUM from night `known` on, for the level that began at `start`."""
    values, up, down, review = nights.values, 0.0, 0.0, known
    for night in range(known, len(values)):
        if night == review:
            _, centre, noise = _level(values, start, known, night)
            review += min(1 + (night - start) // 3, _NOISE_NIGHTS)
        distance = (values[night] - centre) / noise
        # This runs for every night of every series, and min() and max() would triple its time.
        distance = _CAP if distance > _CAP else -_CAP if distance < -_CAP else distance
        up = up + distance - _ALLOWANCE if up + distance > _ALLOWANCE else 0.0
        down = down - distance - _ALLOWANCE if down - distance > _ALLOWANCE else 0.0
        if up > _ENOUGH or down > _ENOUGH:
            level = _level(values, start, known, night)
            if shift := _lasting(nights, level, known, night, 1 if up > down else -1):
                return shift
            up, down = min(up, _ENOUGH - _ALLOWANCE), min(down, _ENOUGH - _ALLOWANCE)
    return None


def _level(values: Sequence[float], start: int, known: int, night: int) -> Level:
    """It rests on its first nights, so that a slow drift ends up as a step."""
    first = values[start : min(max(known, night - _HELD_BACK), start + _LEVEL_NIGHTS)]
    centre = median(first)
    recent = values[max(0, night - _NOISE_NIGHTS) : max(night, known)]
    spread = _jump(recent, 1, centre, 0.75) / _UPPER_QUARTILE
    if len(recent) >= _LEVEL_NIGHTS:  # A series that wanders is noisier than its jumps show.
        wandering = _jump(recent, _WEEK, centre, 0.5) / _MEDIAN
        spread = wandering if wandering > 1.5 * spread else spread
    doubt = 1 + 1 / len(first) + 3 / len(recent)
    return Level(start, centre, max(spread * doubt, abs(centre) * FLOOR / 2, 1e-100))


def _jump(values: Sequence[float], apart: int, centre: float, quantile: float) -> float:
    pairs = zip(values, values[apart:], strict=False)
    if min(values) > 0:  # Then noise grows with the level, which may have moved among them.
        jumps = [2 * centre * abs(a - b) / (a + b) for a, b in pairs]
    else:
        jumps = [abs(a - b) for a, b in pairs]
    return sorted(jumps)[int((len(jumps) - 1) * quantile)]


def _lasting(nights: Nights, level: Level, known: int, night: int, sign: int) -> Shift | None:
    """The step behind an alarm, if its own nights are evidence enough."""
    values = nights.values
    if sign * (median(values[night - 2 : night + 1]) - level.value) < FLOOR * abs(level.value):
        return None
    if shift := _repeated(nights, level, known, night, sign):
        return shift._replace(confirmed=night)
    shift = _best_split(nights, level, known, night, sign)
    if not shift:
        return None
    distances = (sign * level.distance(v) for v in values[shift.night : night + 1])
    evidence = sum(max(-_CAP, min(each, _CAP)) - _ALLOWANCE for each in distances)
    return shift if evidence > _ENOUGH else None


def _repeated(nights: Nights, level: Level, known: int, night: int, sign: int) -> Shift | None:
    """A step that further runs confirmed sooner, and that has held until `night`."""
    held, earliest = night + 1, max(known, night - _LOOK_BACK)
    while held > earliest and sign * level.distance(nights.values[held - 1]) > _ALLOWANCE:
        held -= 1
    for each in range(held, night + 1):
        for one, other in _second_opinions(nights, each):
            is_far = min(sign * level.distance(one), sign * level.distance(other)) > _SUSPECT
            growth = max(1, abs(other / level.value)) if level.value else 1
            if is_far and abs(one - other) <= _AGREEMENT * level.noise * growth:
                return _best_split(nights, level, held, each, sign)
    return None


def _second_opinions(nights: Nights, night: int) -> Iterator[tuple[float, float]]:
    """A run and its rerun. Runs that come together every night may dip together, so of those it
    takes two nights."""
    runs = [point.value for point in nights.runs(night)]
    if len(runs) > 1:
        counts = [len(nights.runs(each)) for each in range(max(0, night - 10), night)]
        usual = min(multimode(counts))
        if len(runs) > usual and 2 * counts.count(usual) > len(counts):
            yield median(runs[:-1]), runs[-1]
        if counts[-1] > 1:
            yield nights.values[night - 1], nights.values[night]


def _best_split(nights: Nights, level: Level, known: int, night: int, sign: int) -> Shift | None:
    best, most = None, 0.0
    for start in range(night, max(known, night - _LOOK_BACK) - 1, -1):
        since = nights.values[start : night + 1]
        after = median(since)
        is_large = sign * (after - level.value) >= FLOOR * abs(level.value)
        if is_large and (gain := sum(_gains(since, level.value, after))) > most:
            best, most = (start, after), gain
    if not best:
        return None
    start, after = best
    runs = nights.runs(start - 1, 2)
    gains = _gains([run.value for run in runs], level.value, after)
    first = max(range(len(runs) - 1, 0, -1), key=lambda index: sum(gains[index:]))
    return Shift(start, runs[first], night, level, after)


def _gains(values: Sequence[float], before: float, after: float) -> list[float]:
    """How much nearer each is to `after`, from -1 to 1. An outlier, far from both, gives 0."""
    step = abs(after - before) or 1
    return [min(abs(v - before) / step, 1) - min(abs(v - after) / step, 1) for v in values]


def _settled(shifts: list[Shift], values: Sequence[float]) -> list[Shift]:
    """Each with its size as known by now. One that has melted away was chance."""
    ends = [*(shift.night for shift in shifts[1:]), len(values)]
    kept = []
    for shift, end in zip(shifts, ends, strict=False):
        before = shift.old.value
        after = median(values[shift.night : min(end, shift.night + _LEVEL_NIGHTS)])
        sign = 1 if shift.after > before else -1
        if sign * (after - before) > max(shift.old.noise, 0.75 * FLOOR * abs(before)):
            kept.append(shift._replace(after=after))
    return kept
