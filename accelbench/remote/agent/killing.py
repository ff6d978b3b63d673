"""Finds a command's processes, wherever they have gone, and ends them: politely, then by force."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import time
from typing import Container, NamedTuple

_GRACE_SECONDS = 2.0


class Identity(NamedTuple):
    """The start time tells a process from a later one that has its id."""

    pid: int
    start: int


def end_all(leader: int | None, variable: str, may_sudo: bool) -> set[Identity]:
    """Ends what `find` finds. Returns those that outlived it."""
    family = find(leader, variable)
    _signal(leader, family, signal.SIGTERM, may_sudo)
    force_at = time.monotonic() + _GRACE_SECONDS
    while family and time.monotonic() < force_at + _GRACE_SECONDS:
        time.sleep(0.02)
        family = find(leader, variable, family)
        if family and time.monotonic() > force_at:
            _signal(leader, family, signal.SIGKILL, may_sudo)
    return family


def find(leader: int | None, variable: str, known: Container[Identity] = ()) -> set[Identity]:
    """The session of `leader`, whatever has `variable` set, and the descendants of both."""
    parents, family = {}, set()
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with contextlib.suppress(OSError, ValueError, IndexError):
            fields = stat(pid)
            state, parent, _, session = fields[:4]
            if state == b"Z":
                continue
            process = Identity(pid, int(fields[19]))
            parents[process] = int(parent)
            if int(session) == leader or process in known or _has(pid, variable):
                family.add(process)
    while True:
        pids = {process.pid for process in family}
        children = {process for process, parent in parents.items() if parent in pids} - family
        if not children:
            return {process for process in family if process.pid != os.getpid()}
        family |= children


def stat(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat that follow the name."""
    return read(pid, "stat").rpartition(b")")[2].split()


def read(pid: int, name: str) -> bytes:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return file.read()


def _has(pid: int, variable: str) -> bool:
    return os.fsencode(variable) in read(pid, "environ").split(b"\0")


def _signal(leader: int | None, family: set[Identity], number: int, may_sudo: bool) -> None:
    denied, has_group = [], False
    for pid, start in family:
        try:
            fields = stat(pid)
            if int(fields[19]) == start:
                is_in_group = int(fields[2]) == leader
                has_group |= is_in_group
                os.kill(pid, 0 if is_in_group else number)
        except PermissionError:
            denied.append(str(pid))
        except (OSError, IndexError):
            pass
    if leader and has_group:  # The group as one, so that none of it can fork out of reach.
        with contextlib.suppress(OSError):
            os.killpg(leader, number)
    if denied and may_sudo:  # What the command started through sudo.
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            kill = f"kill -{int(number)} {' '.join(denied)}"
            subprocess.run(["sudo", "-n", "sh", "-c", kill], capture_output=True, timeout=5)
