"""Tells a command that hangs from one that is only quiet."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Callable

_IDLE_SHARE_OF_A_CORE = 0.05


def watch(
    seconds: float, printed: Callable[[], int], ended: threading.Event, stop: Callable[[], None]
) -> None:
    """Calls `stop` after that long with no output on an idle machine.

    The whole machine counts, because a command may only be waiting for a container or a server
    that does the work.
    """
    idle_ticks = _IDLE_SHARE_OF_A_CORE * seconds * os.sysconf("SC_CLK_TCK")
    if ended.wait(min(seconds, 1)):  # Most commands are over by then, and pay for no look.
        return
    output, ticks = printed(), _ticks()
    while not ended.wait(seconds):
        output_before, ticks_before, output, ticks = output, ticks, printed(), _ticks()
        worked = sum(now - ticks_before.get(process, 0) for process, now in ticks.items())
        if output == output_before and worked < idle_ticks:
            stop()
            return


def _ticks() -> dict[tuple[str, bytes], int]:
    """The CPU time of each process and its finished children, by its id and its start."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b")")[2].split()
            found[pid, fields[19]] = sum(map(int, fields[11:15]))
    return found
