"""Whether a series has stopped reporting, by its own cadence."""

import itertools
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from accelbench.results.regressions.nights import DAY

RECENT_NIGHTS = 21
RETIRED_AFTER = 30 * DAY


class Cadence(NamedTuple):
    last: float
    usual: float
    grace_seconds: float
    """The longest wait that is no cause for alarm."""

    def is_due(self, now: float) -> bool:
        """It should have had its next night by now, or is about to."""
        return now - self.last > 0.75 * self.usual

    def is_overdue(self, now: float) -> bool:
        return now - self.last > self.grace_seconds

    def is_retired(self, now: float) -> bool:
        return now - self.last > self.grace_seconds + RETIRED_AFTER


def cadence(times: Sequence[float]) -> Cadence:
    """From the end of each night. A series with few of them is taken to be nightly."""
    gaps = [b - a for a, b in itertools.pairwise(times[-RECENT_NIGHTS:])]
    gaps = sorted(gaps + [DAY] * (3 - len(gaps)))
    # The second longest, since a weekend comes again and an outage does not.
    return Cadence(times[-1], median(gaps), max(2.5 * median(gaps), 1.25 * gaps[-2]))
