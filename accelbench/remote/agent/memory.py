"""What the kernel says of the memory of our control group: a container's, or a Slurm job's."""

from __future__ import annotations

import contextlib
import functools
import os

_ROOT = "/sys/fs/cgroup"


@functools.lru_cache(maxsize=None)
def _counter() -> str | None:
    """The file that counts kills, in either version of control groups."""
    with contextlib.suppress(OSError, ValueError), open("/proc/self/cgroup") as file:
        groups = dict(line.rstrip("\n").split(":", 2)[1:] for line in file)
        root, group, name = _ROOT, groups.get("", ""), "memory.events"
        if "memory" in groups:
            root, group, name = f"{_ROOT}/memory", groups["memory"], "memory.oom_control"
        # A container may be told its group's full path, and have that group mounted as the root.
        folder = root + group if os.path.isdir(root + group) else root
        return f"{folder}/{name}"
    return None


def kills() -> int:
    """How many processes were killed for want of memory so far. 0 if that is not known."""
    with contextlib.suppress(OSError, ValueError), open(_counter() or "", "rb") as file:
        words = file.read().split()
        return int(words[words.index(b"oom_kill") + 1])
    return 0
