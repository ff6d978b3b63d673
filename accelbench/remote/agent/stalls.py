"""Tells a command that hangs from one that is only quiet."""

from __future__ import annotations

import contextlib
import os
import threading
from collections import deque
from typing import Callable, Dict, Iterable, Tuple

from . import killing

_LOOKS = 4
"""In each span of the limit."""
_IDLE_SHARE_OF_A_CORE = 0.05
_IDLE_BYTES_A_SECOND = {"process": 1_000, "network": 20_000, "disk": 200_000}
"""A machine that does nothing still sends heartbeats and writes logs."""

# Each counts in seconds of the least activity that is not idleness.
_Counters = Dict[Tuple[object, ...], float]


def watch(
    seconds: float,
    family: Callable[[], Iterable[killing.Identity]] | None,
    printed: Callable[[], int],
    ended: threading.Event,
    stop: Callable[[], None],
) -> None:
    """Calls `stop` after that long with no output, no computing and no moving of data.

    Without a `family` of processes the whole machine counts, because a command may only be waiting
    for a container or a server that does the work.
    """
    if ended.wait(min(seconds, 1)):  # Most commands are over by then, and pay for no look.
        return
    work: deque[float] = deque(maxlen=_LOOKS)
    output, counters = printed(), _counters(family)
    while not ended.wait(seconds / _LOOKS):
        output_before, before, output, counters = output, counters, printed(), _counters(family)
        work.append(sum(max(now - before.get(key, 0), 0) for key, now in counters.items()))
        if output != output_before:
            work.clear()
        if len(work) == _LOOKS and sum(work) < seconds:
            stop()
            return


def _counters(family: Callable[[], Iterable[killing.Identity]] | None) -> _Counters:
    everything = (int(name) for name in os.listdir("/proc") if name.isdigit())
    idle_ticks = _IDLE_SHARE_OF_A_CORE * os.sysconf("SC_CLK_TCK")
    found: _Counters = {}
    needs_traffic = not family
    for pid in [each.pid for each in family()] if family else everything:
        try:
            fields = killing.stat(pid)  # The times include those of its finished children.
            found["cpu", pid, fields[19]] = sum(map(int, fields[11:15])) / idle_ticks
            if family:
                read, written = killing.read(pid, "io").split()[1:4:2]
                moved = int(read) + int(written)
                found["io", pid, fields[19]] = moved / _IDLE_BYTES_A_SECOND["process"]
        except PermissionError:  # It is root's, so only the machine's counters tell.
            needs_traffic = True
        except (OSError, IndexError, ValueError):
            pass
    if needs_traffic:
        found.update(_traffic())
    return found


def _traffic() -> _Counters:
    found: _Counters = {}
    with contextlib.suppress(OSError, IndexError, ValueError), open("/proc/net/dev") as file:
        rows = [line.partition(":")[2].split() for line in file if ":" in line]
        moved = sum(int(row[0]) + int(row[8]) for row in rows)
        found["network",] = moved / _IDLE_BYTES_A_SECOND["network"]
    with contextlib.suppress(OSError, KeyError, ValueError), open("/proc/vmstat") as file:
        counts = dict(line.split() for line in file)
        moved = 1024 * (int(counts["pgpgin"]) + int(counts["pgpgout"]))
        found["disk",] = moved / _IDLE_BYTES_A_SECOND["disk"]
    return found
