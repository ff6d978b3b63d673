"""How long each kind of command may take on a machine, whatever time the run has left."""

from dataclasses import dataclass

_MINUTE, _HOUR = 60, 3600


@dataclass(frozen=True)
class Limit:
    seconds: float | None = None
    """For one try, however it is getting on."""
    stall_seconds: float | None = None
    """For a time in which it prints nothing, computes nothing and moves no data."""
    works_alone: bool = False
    """Only its own processes count as progress. Otherwise a daemon may be doing its work."""
    tries: int = 1
    """More than one only for what is safe to start again after it hung."""
    advice: str = ""


_SOURCES = "Check the machine's way to that source, and its proxy or mirror."

QUERY = Limit(2 * _MINUTE, advice="What it asks, such as a driver or a daemon, does not answer.")
"""A question whose answer takes moments, or half a minute if eight GPUs have to wake up first."""
COMMAND = Limit(stall_seconds=15 * _MINUTE)
"""Any command of ours that has no other."""
INDEX = Limit(10 * _MINUTE, 3 * _MINUTE, works_alone=True, tries=3, advice=_SOURCES)
"""A few megabytes at most, such as package lists or a key."""
DOWNLOAD = Limit(12 * _HOUR, 5 * _MINUTE, works_alone=True, tries=3, advice=_SOURCES)
"""Fetching, and unpacking or building into a folder of its own."""
INSTALL = Limit(2 * _HOUR, 15 * _MINUTE, works_alone=True)
"""Changing the system, which is not safe to cut short and repeat."""
TRANSFER = Limit(stall_seconds=15 * _MINUTE, advice=_SOURCES)
"""Moving or converting a data set or an image, of any size."""
IMAGE = Limit(12 * _HOUR, 15 * _MINUTE, tries=3, advice=_SOURCES)
"""Pulling or building a container image, which the engine does."""


def of_the_run(stall_seconds: float | None) -> Limit:
    """For a benchmark's own work."""
    return Limit(stall_seconds=stall_seconds, advice="To wait longer, give --timeout_minutes.")
