"""A series' runs, gathered into nights."""

import time
from collections.abc import Sequence

from accelbench.results.history.model import Point

DAY = 86400
_RERUN_WITHIN = DAY / 4
_LONGEST_PAUSE = DAY * 0.75


class Nights:
    """A night is a day in UTC, but keeps a rerun that crosses midnight."""

    def __init__(self, points: Sequence[Point], higher_is_better: bool | None) -> None:
        self.points = points
        self.worse = {True: -1, False: 1, None: 0}[higher_is_better]
        """The sign of a change for the worse."""
        self._edges = [*_first_runs(points), len(points)]
        self.values = [point[1] for point in points]
        """The median of each night. Of an even number of runs, the better of the middle two."""
        if len(self) < len(points):
            self.values = [
                sorted(self.values[a:b])[(b - a - (not higher_is_better)) // 2]
                for a, b in zip(self._edges, self._edges[1:], strict=False)
            ]

    def __len__(self) -> int:
        return len(self._edges) - 1

    def runs(self, night: int, count: int = 1) -> Sequence[Point]:
        return self.points[self._edges[night] : self._edges[min(night + count, len(self))]]

    def last_runs(self, start: int, end: int) -> list[Point]:
        """One for each of those nights that exist."""
        return [self.points[edge - 1] for edge in self._edges[max(start, 0) + 1 : end + 1]]

    def ends(self, most: int | None = None) -> list[float]:
        """The time of each night's last run, or of so many of the newest nights'."""
        return [run.time for run in self.last_runs(len(self) - (most or len(self)), len(self))]


def date(seconds: float) -> str:
    return time.strftime("%Y-%m-%d", time.gmtime(seconds))


def _first_runs(points: Sequence[Point]) -> list[int]:
    found, first, last = [], -1e18, -1e18
    for index, point in enumerate(points):
        when = point[0]
        if when - last > _LONGEST_PAUSE or (
            when // DAY > first // DAY and when - first > _RERUN_WITHIN
        ):
            found.append(index)
            first = when
        last = when
    return found
