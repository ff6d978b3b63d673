"""The search for the highest rate that Server sustains."""

import math
from collections.abc import Callable

Passes = Callable[[float], bool]

_CONFIRMATIONS = 6


def highest(
    passes: Passes,
    start: float,
    floor: float,
    precision: float,
    stride: float = 2,
    ceiling: float = math.inf,
) -> float | None:
    """Goes up or down until it has crossed the edge, and then bisects. None under `floor`.

    With a good guess to start from, a small `stride` saves trials. It grows to a factor of two.
    `ceiling` is a rate that is known to fail.
    """
    low, high, rate = 0.0, ceiling, start
    while high > low * (1 + precision) and not math.isclose(high, low * (1 + precision)):
        if rate < floor:
            return None
        low, high = (rate, high) if passes(rate) else (low, rate)
        rate = low * stride if high == math.inf else math.sqrt(low * high) if low else high / stride
        stride = min(stride**2, 2)
    return low


def refined(passes: Passes, rate: float, floor: float, precision: float) -> float | None:
    """Repeats a search with long runs, down from what short ones found.

    It ends nearer to the edge than `confirmed`, but its last run may be one that failed.
    """
    step = 1 + precision
    return highest(passes, rate, floor, precision, stride=step, ceiling=rate * step)


def confirmed(passes: Passes, rate: float, precision: float) -> float | None:
    """A long run meets stalls that short ones missed, so each failure backs off twice as far."""
    for attempt in range(_CONFIRMATIONS):
        if passes(rate):
            return rate
        rate *= max(1 - precision * 2 ** (attempt + 1), 0.5)
    return None
