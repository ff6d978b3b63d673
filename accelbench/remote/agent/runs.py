"""All that a run has on this machine can be found from its folder, by the agent of any other.

lease      locked by the run's agents, which touch it from time to time
held       its controller has left on purpose, and a later stage is to come
jobs/      a folder for each detached job
services/  the same, for those that nobody waits for
undo/      a file for each change outside the folder, with the commands that take it back
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
from typing import Any

from . import copying, jobs, killing, process, wire

RENEWAL_SECONDS = 10
_UNDO_SECONDS = 300
_LOCK_SECONDS = 600


def attach(folder: str, lease_seconds: float) -> None:
    """For as long as this process lives."""
    os.makedirs(f"{folder}/jobs", mode=0o700, exist_ok=True)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(f"{folder}/held")
    with contextlib.suppress(OSError):  # A full disk must not keep a teardown out.
        lease = os.open(f"{folder}/lease", os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lease, fcntl.LOCK_SH)
        seconds = lease_seconds + RENEWAL_SECONDS
        terms = wire.encode({"host": os.uname().nodename, "seconds": seconds})
        os.ftruncate(lease, os.write(lease, terms))


def renew(folder: str) -> None:
    with contextlib.suppress(OSError):
        os.utime(f"{folder}/lease")


def hold(folder: str) -> None:
    open(f"{folder}/held", "wb").close()


def set_undo(folder: str, change: str, commands: list[list[str]], removes_files: bool) -> None:
    import hashlib  # Imported late, since it would slow every connection.

    path = f"{folder}/undo/{hashlib.sha256(os.fsencode(change)).hexdigest()[:16]}.json"
    if not commands:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        return
    os.makedirs(f"{folder}/undo", exist_ok=True)
    with open(f"{path}.{os.urandom(4).hex()}", "wb") as file:
        note = {"change": change, "commands": commands, "removes_files": removes_files}
        file.write(wire.encode({**note, "time": time.time()}))
    os.replace(file.name, path)


def _undos(folder: str) -> list[dict[str, Any]]:
    """The latest first."""
    found = []
    for path in _paths_in(f"{folder}/undo"):
        if path.endswith(".json"):
            with contextlib.suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
                found.append({**wire.decode(file.read()), "path": path})
    return sorted(found, key=lambda undo: -undo["time"])


def describe_all(cache: str, more: list[str], but: str) -> list[dict[str, Any]]:
    """The runs in the cache, and `more`, which are described even if nothing is left of them."""
    named = [os.path.join(cache, folder) for folder in more]
    found = map(_describe, sorted({*_paths_in(f"{cache}/runs"), *named} - {but}))
    # Machines that share a home see each other's folders.
    return [run for run in found if run.pop("is_here") or run["folder"] in named]


def _describe(folder: str) -> dict[str, Any]:
    terms: dict[str, Any] = {}
    is_attached, unattended_seconds = False, 0.0
    with contextlib.suppress(OSError, ValueError), open(f"{folder}/lease", "r+b") as lease:
        unattended_seconds = time.time() - os.fstat(lease.fileno()).st_mtime
        terms = wire.decode(lease.read())
        is_attached = not _try_lock(lease.fileno())
    processes = len(killing.find(None, _variable(folder)))
    running = {job: jobs.is_running(job) for job in _paths_in(f"{folder}/jobs")}
    return {
        "folder": folder,
        "is_here": bool(processes) or terms.get("host") == os.uname().nodename,
        "has_files": os.path.isdir(folder),
        "is_attached": is_attached,
        "is_held": os.path.exists(f"{folder}/held"),
        "unattended_seconds": unattended_seconds,
        "lease_seconds": terms.get("seconds"),
        "processes": max(processes, sum(running.values())),  # One under sudo shows no variable.
        "jobs": {os.path.basename(job): running[job] for job in filter(jobs.is_wanted, running)},
        "changes": [undo["change"] for undo in _undos(folder) if not undo["removes_files"]],
    }


def stop_jobs(folder: str, reason: str) -> None:
    """Those that have finished stay as they are."""
    unfinished = [job for job in _paths_in(f"{folder}/jobs") if not jobs.has_outcome(job)]
    jobs.stop(unfinished, reason)


def clear(folder: str, keeps_files: bool, may_sudo: bool) -> None:
    """Ends what still runs, and takes the run's changes back. What fails can be tried again."""
    jobs.stop(_paths_in(f"{folder}/services"))
    survivors = killing.end_all(None, _variable(folder), may_sudo)
    problems = _undo(folder, keeps_files, may_sudo)
    if survivors:
        pids = ", ".join(str(each.pid) for each in sorted(survivors))
        problems.append(f"these processes do not end: {pids}")
    if problems:
        raise RuntimeError("; ".join(problems))
    if not keeps_files:
        copying.remove_tree(folder, may_sudo)


def _undo(folder: str, keeps_files: bool, may_sudo: bool) -> list[str]:
    problems = []
    with contextlib.suppress(FileNotFoundError), open(f"{folder}/undo/lock", "ab") as lock:
        deadline = time.monotonic() + _LOCK_SECONDS
        while not _try_lock(lock.fileno()):  # Runs that start side by side each come here.
            if time.monotonic() > deadline:
                raise TimeoutError(f"another pkb has been clearing it for {_LOCK_SECONDS} s")
            time.sleep(0.05)
        for undo in _undos(folder):
            if undo["removes_files"] and keeps_files:
                continue
            failures = [said for argv in undo["commands"] if (said := _failure_of(argv, may_sudo))]
            if failures:
                problems.append(
                    f"could not undo {undo['change']} ({failures[0]}). If that needs no undoing "
                    f"any more, delete {undo['path']}"
                )
            else:
                os.unlink(undo["path"])
    return problems


def _failure_of(argv: list[str], may_sudo: bool) -> str | None:
    said = bytearray()
    command = {"argv": argv, "env": {}, "timeout": _UNDO_SECONDS, "may_sudo": may_sudo}
    outcome = process.run(command, lambda _, data: said.extend(data))
    if outcome["stopped"]:
        return f"it did not end within {_UNDO_SECONDS} s"
    words = " ".join(said.decode(errors="replace").split())[-300:]
    return (words or f"exit status {outcome['code']}") if outcome["code"] else None


def _variable(folder: str) -> str:
    return f"{process.RUN_VARIABLE}={folder}"


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _paths_in(folder: str) -> list[str]:
    try:
        return [f"{folder}/{name}" for name in os.listdir(folder)]
    except (FileNotFoundError, NotADirectoryError):
        return []
