"""What repeated runs say about a difference. docs/comparing.md has the method and its figures."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean, median
from typing import NamedTuple, Self

from accelbench.results.history.model import StoredSample
from accelbench.results.regressions.detector import percent

CONFIDENCE = 0.98
"""More than 95%, which leaves room for noise that is not normal."""
_MOST_FALSE_CALLS = 0.05
_FEWEST_VALUES = 4


class Repeats(NamedTuple):
    """The results of one series. The samples of one call of Run are a single measurement."""

    runs: list[float]
    calls: list[float]
    """Of a single run: the result of each of its calls of Run."""

    @classmethod
    def of(cls, runs: Sequence[Sequence[StoredSample]]) -> Self:
        by_call = defaultdict(list)
        for sample in _counted(runs[0]) if len(runs) == 1 else ():
            by_call[sample.labels.get("run_number")].append(sample)
        return cls(list(map(_result, runs)), list(map(_result, by_call.values())))

    @property
    def value(self) -> float:
        return median(self.runs)

    def converted(self, function: Callable[[float], float]) -> "Repeats":
        return Repeats(list(map(function, self.runs)), list(map(function, self.calls)))


class Interval(NamedTuple):
    """Of a change, in percent."""

    low: float
    high: float

    @property
    def includes_zero(self) -> bool:
        return self.low <= 0 <= self.high


def interval(a: Repeats, b: Repeats, comparisons: int = 1) -> Interval | None:
    """Of the change from `a` to `b`, as one of so many. None if there are too few repeats."""
    before, after = _comparable(a, b)
    if len(before) + len(after) < _FEWEST_VALUES:
        return None
    tail = (1 - CONFIDENCE) / comparisons
    if min(*before, *after) > 0:
        logs = _t_interval(list(map(math.log, before)), list(map(math.log, after)), tail)
        ends = [100 * math.expm1(min(end, 700)) for end in logs]  # Any more would overflow.
    else:
        size = abs(a.value) or abs(b.value) or 1
        ends = [100 * end / size for end in _t_interval(before, after, tail)]
    ends.append(percent(a.value, b.value))  # That of the medians is the one that is shown.
    return Interval(min(ends), max(ends))


def extremes(a: Repeats, b: Repeats) -> Interval:
    changes = [percent(*pair) for pair in itertools.product(*_comparable(a, b))]
    return Interval(min(changes), max(changes))


def is_confirmed(a: Repeats, b: Repeats, comparisons: int = 1) -> bool:
    """By the exact Mann-Whitney test of the runs, which holds for noise of any shape."""
    pairs = list(itertools.product(a.runs, b.runs))
    out_of_order = min(sum(x <= y for x, y in pairs), sum(x >= y for x, y in pairs))
    chance = 2 * _share_of_orders(len(a.runs), len(b.runs), out_of_order)
    return chance * comparisons <= _MOST_FALSE_CALLS


def _comparable(a: Repeats, b: Repeats) -> tuple[list[float], list[float]]:
    """The calls of one run share its machine, so they cannot be set against whole runs."""
    return (a.calls, b.calls) if a.calls and b.calls else (a.runs, b.runs)


def _counted(samples: Sequence[StoredSample]) -> list[StoredSample]:
    """As for a point of the history: the end of a curve stands for all of it."""
    best = max(each.standing for each in samples)
    return [each for each in samples if each.standing == best]


def _result(samples: Sequence[StoredSample]) -> float:
    return median(each.value for each in _counted(samples))


def _share_of_orders(m: int, n: int, most: int) -> float:
    """Of all orders of m and n values, those with at most so many pairs out of order.

    Their counts are the coefficients of the Gaussian binomial (m + n over m).
    """
    counts = [1] + [0] * most
    for size in range(1, m + 1):
        for at in range(most, n + size - 1, -1):
            counts[at] -= counts[at - n - size]
        for at in range(size, most + 1):
            counts[at] += counts[at - size]
    return sum(counts) / math.comb(m + n, m)


def _t_interval(a: Sequence[float], b: Sequence[float], tail: float) -> tuple[float, float]:
    """Of the difference of the means, by the larger of Student's and Welch's standard errors."""
    sides = [(len(side), _squares(side)) for side in (a, b)]
    freedom = len(a) + len(b) - 2
    pooled = sum(squares for _, squares in sides) / freedom * (1 / len(a) + 1 / len(b))
    separate = sum(squares / (count - 1) / count for count, squares in sides if count > 1)
    margin = t_quantile(tail, freedom) * math.sqrt(max(pooled, separate))
    difference = fmean(b) - fmean(a)
    return difference - margin, difference + margin


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return math.fsum((each - mean) * (each - mean) for each in values)


@cache
def t_quantile(tail: float, freedom: int) -> float:
    """The size that Student's t exceeds, in either direction, with the probability `tail`."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        angle = (low + high) / 2
        low, high = (angle, high) if _t_within(angle, freedom) < 1 - tail else (low, angle)
    return math.sqrt(freedom) * math.tan(high)


def _t_within(angle: float, freedom: int) -> float:
    """P(|t| < sqrt(freedom) * tan(angle)), which is a finite series in the angle's cosine."""
    is_odd, cosine = freedom % 2, math.cos(angle)
    total, term = 0.0, cosine if is_odd else 1.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= cosine * cosine * (power + 1) / (power + 2)
    total *= math.sin(angle)
    return (angle + total) * 2 / math.pi if is_odd else total
