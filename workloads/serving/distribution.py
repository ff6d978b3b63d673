"""Percentiles of durations, in memory that does not grow with their number."""

import math
from bisect import bisect_left
from collections import Counter
from itertools import accumulate

PERCENTILES = {"p50": (50, 5), "p90": (90, 10), "p99": (99, 100)}
"""Each with the fewest values that it needs."""

_LOG_STEP = math.log(1.001)
_LEAST_MS = 1e-4


class Distribution:
    """Counts values in buckets that are 0.1% wide."""

    def __init__(self) -> None:
        self._buckets: Counter[int] = Counter()
        self.count = 0
        self.total_ms = self._most_ms = 0.0

    def add(self, seconds: float) -> None:
        ms = max(seconds * 1000, _LEAST_MS)
        self._buckets[round(math.log(ms) / _LOG_STEP)] += 1
        self.count += 1
        self.total_ms += ms
        self._most_ms = max(self._most_ms, ms)

    def summary(self) -> dict[str, float]:
        """In milliseconds, by nearest rank. A percentile with too few values is left out."""
        buckets = sorted(self._buckets)
        ranks = list(accumulate(self._buckets[each] for each in buckets))
        found = {}
        for name, (percent, fewest) in PERCENTILES.items():
            if self.count >= fewest:
                bucket = buckets[bisect_left(ranks, math.ceil(self.count * percent / 100))]
                found[name] = min(math.exp(bucket * _LOG_STEP), self._most_ms)
        return {**found, "max": self._most_ms} if self.count else {}
