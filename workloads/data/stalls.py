"""Notices that a job has stopped, as it does on a disk or file server that no longer answers."""

import contextlib
import os
import time
from pathlib import Path

LIMIT_SECONDS = 900.0
_LOOKS = 30


def wait_for_one() -> None:
    """Returns once neither the main thread nor a worker has used a processor for the limit."""
    last, quiet_looks = None, 0
    while quiet_looks < _LOOKS:
        time.sleep(LIMIT_SECONDS / _LOOKS)
        now = _ticks()
        last, quiet_looks = now, quiet_looks + 1 if now == last else 0


def _ticks() -> dict[Path, int]:
    own = os.getpid()
    main_thread, found = Path(f"/proc/{own}/task/{own}/stat"), {}
    for path in (main_thread, *Path("/proc").glob("[0-9]*/stat")):
        with contextlib.suppress(OSError, IndexError):  # It has ended.
            fields = path.read_bytes().rpartition(b") ")[2].split()
            if path == main_thread or int(fields[1]) == own:
                found[path] = int(fields[11]) + int(fields[12])
    return found
