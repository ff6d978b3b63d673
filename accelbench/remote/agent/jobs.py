"""Detached jobs. All that is known of one is in its folder, so any later agent can follow it.

gate            held while an agent decides whether to start the job
started         made once the job can no longer fail to start, and never removed
lock            held by the job's supervisor for as long as that lives
stdout, stderr  the output so far
cancel          asks the supervisor to end the job, and says why
outcome         written last
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import os
import threading
import time
from typing import Any, Iterator

from . import process, wire

_STREAMS = {wire.STDOUT: "stdout", wire.STDERR: "stderr"}
_STOP_SECONDS = 10


def start_once(folder: str, command: dict[str, Any]) -> None:
    """Two agents may get the same request, and either may die at any point of this."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder)
    with open(f"{folder}/gate", "wb") as gate, open(f"{folder}/lock", "ab") as lock:
        fcntl.flock(gate, fcntl.LOCK_EX)
        if os.path.exists(f"{folder}/started"):
            return
        fcntl.flock(lock, fcntl.LOCK_EX)
        for name in _STREAMS.values():
            _touch(folder, name)
        # Forking is ten times quicker than a new interpreter. Twice, so that init adopts the job.
        child = os.fork()
        if child == 0:
            try:
                os.setsid()
                _touch(folder, "started")
                if os.fork() == 0:
                    _close_inherited_files(keep=lock.fileno())
                    _supervise(folder, command)
            finally:
                os._exit(0)
        os.waitpid(child, 0)


def _close_inherited_files(keep: int) -> None:
    gc.disable()  # Collecting the agent's file objects would close whatever reuses their numbers.
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2 and descriptor != keep:
            with contextlib.suppress(OSError):
                os.close(descriptor)


def _supervise(folder: str, command: dict[str, Any]) -> None:
    # Output goes through pipes, because `> /dev/stdout` in the command would truncate a file.
    files = {kind: os.open(f"{folder}/{name}", os.O_WRONLY) for kind, name in _STREAMS.items()}

    def save(kind: int, data: bytes) -> None:
        while data:
            data = data[os.write(files[kind], data) :]

    job = process.start(command, save)
    if isinstance(job, dict):
        _record(folder, job)
        return
    threading.Thread(target=_stop_on_request, args=(folder, job), daemon=True).start()
    try:
        job.relay(save, until=job.has_exited)
    except OSError as error:
        job.stop(f"its output could not be saved in {folder}: {error.strerror}")
        for descriptor in files.values():
            os.ftruncate(descriptor, 0)  # Makes room for the outcome.
    _record(folder, job.outcome())
    job.relay(lambda kind, data: None)  # Servers that the job left behind may go on writing.


def _stop_on_request(folder: str, job: process.Process) -> None:
    while not job.has_exited():
        with contextlib.suppress(OSError), open(f"{folder}/cancel", encoding="utf-8") as file:
            job.stop(file.read() or "cancelled")
        time.sleep(0.1)


def _record(folder: str, outcome: dict[str, Any]) -> None:
    with open(f"{folder}/outcome.partial", "wb") as file:
        file.write(wire.encode(outcome))
    os.replace(file.name, f"{folder}/outcome")


def follow(folder: str, offsets: list[int], emit: wire.Emit) -> dict[str, Any]:
    """Sends the output from the given offsets on, and returns the outcome."""
    with open(f"{folder}/stdout", "rb", 0) as stdout, open(f"{folder}/stderr", "rb", 0) as stderr:
        stdout.seek(offsets[0])
        stderr.seek(offsets[1])
        pauses = _pauses()
        while True:
            running = is_running(folder)  # Asked first, so that no last words are missed.
            chunks = {wire.STDOUT: stdout.read(wire.CHUNK), wire.STDERR: stderr.read(wire.CHUNK)}
            for kind, chunk in chunks.items():
                if chunk:
                    emit(kind, chunk)
            if any(chunks.values()):
                pauses = _pauses()
            elif running:
                time.sleep(next(pauses))
            else:
                break
    try:
        with open(f"{folder}/outcome", "rb") as file:
            return wire.decode(file.read())
    except FileNotFoundError:
        return {"code": None, "stopped": "the machine restarted, or its supervisor was killed"}


def _pauses() -> Iterator[float]:
    pause = 0.0005
    while True:
        yield pause
        pause = min(pause * 1.2, 0.1)


def is_running(folder: str) -> bool:
    if has_outcome(folder):
        return False
    try:
        with open(f"{folder}/lock", "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def stop(folders: list[str], reason: str = "cancelled") -> None:
    for folder in folders:
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder)  # The request to start it may be just behind this one.
        with open(f"{folder}/cancel", "wb", 0) as file, contextlib.suppress(OSError):
            file.write(reason.encode())  # On a full disk, the file alone will do.
    deadline = time.monotonic() + _STOP_SECONDS
    while any(map(is_running, folders)):
        if time.monotonic() > deadline:
            raise TimeoutError(f"a job was still running {_STOP_SECONDS} s after it was cancelled")
        time.sleep(0.02)


def has_outcome(folder: str) -> bool:
    return os.path.exists(f"{folder}/outcome")


def is_wanted(folder: str) -> bool:
    """Whether its result, now or to come, is still of use."""
    is_alive = has_outcome(folder) or is_running(folder)
    return has_output(folder) and is_alive and not os.path.exists(f"{folder}/cancel")


def has_output(folder: str) -> bool:
    return os.path.exists(f"{folder}/started") and os.path.exists(f"{folder}/stdout")


def discard_output(folder: str) -> None:
    for name in _STREAMS.values():
        os.unlink(f"{folder}/{name}")


def _touch(folder: str, name: str) -> None:
    open(f"{folder}/{name}", "ab").close()
