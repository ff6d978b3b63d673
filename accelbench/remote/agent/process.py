"""One command in a session of its own."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import threading
from functools import partial
from typing import Any, Callable

from . import killing, memory, stalls, wire

_TICK_MS = 100
# Every process inherits these, so even a daemon that left its parent can be told to be ours.
RUN_VARIABLE = "ACCELBENCH_RUN"
_COMMAND_VARIABLE = "ACCELBENCH_COMMAND"


class Process:
    """Starts `command`: `argv`, `env`, `timeout`, `may_sudo`, and perhaps a limit on stalls."""

    def __init__(self, command: dict[str, Any]) -> None:
        self._may_sudo = command["may_sudo"]
        self._stop_lock = threading.Lock()
        self._stop_reason: str | None = None
        self._killed = False
        self._earlier_kills = memory.kills()
        self._mark = os.urandom(8).hex()
        variables = dict(command["env"])
        self._variable = f"{_COMMAND_VARIABLE}={self._mark}"
        if variables or command["timeout"] is not None:  # A copied environment slows the start.
            variables[_COMMAND_VARIABLE] = self._mark
        self._child = subprocess.Popen(
            command["argv"],
            env={**os.environ, **variables} if variables else None,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        assert self._child.stdout is not None
        assert self._child.stderr is not None
        self._pipes = {
            self._child.stdout.fileno(): (wire.STDOUT, self._child.stdout),
            self._child.stderr.fileno(): (wire.STDERR, self._child.stderr),
        }
        self._poller = select.poll()
        for descriptor in self._pipes:
            self._poller.register(descriptor, select.POLLIN)
        # A thread of its own, so that the limit holds while a stalled link blocks the output.
        self._timer = threading.Timer(command["timeout"] or 0, self.stop, ["timeout"])
        if command["timeout"] is not None:
            self._timer.start()
        self._printed, self._ended = 0, threading.Event()
        if seconds := command.get("stall_seconds"):
            own = partial(killing.find, self._child.pid, self._variable)
            family = own if command["works_alone"] else None
            stop = partial(self.stop, "stalled")
            watched = seconds, family, lambda: self._printed, self._ended, stop
            threading.Thread(target=stalls.watch, args=watched, daemon=True).start()

    def relay(self, emit: wire.Emit, until: Callable[[], bool] = lambda: False) -> None:
        """Passes output on until both pipes close, or `until()` is true."""
        while self._pipes and not self._killed and not until():
            self._pump(emit, _TICK_MS)
        # What was written before the end is in the pipes. Later writers must not hold us here.
        for _ in range(16):
            if not self._pump(emit, 0):
                break

    def _pump(self, emit: wire.Emit, wait_ms: int) -> bool:
        ready = self._poller.poll(wait_ms)
        for descriptor, _ in ready:
            data = os.read(descriptor, wire.CHUNK)
            self._printed += len(data)
            if data:
                emit(self._pipes[descriptor][0], data)
            else:
                self._poller.unregister(descriptor)
                self._pipes.pop(descriptor)[1].close()
        return bool(ready)

    def has_exited(self) -> bool:
        return self._child.poll() is not None

    def outcome(self) -> dict[str, Any]:
        """Waits for the exit `code`, and says why the command was `stopped`, if it was."""
        code = -signal.SIGKILL
        with contextlib.suppress(subprocess.TimeoutExpired):  # One stuck in a driver never ends.
            code = self._child.wait(1 if self._killed else None)
        self._timer.cancel()
        self._ended.set()
        with self._stop_lock:
            return {
                "code": code if code >= 0 else 128 - code,
                "stopped": self._stop_reason,
                "ran_out_of_memory": bool(code) and memory.kills() > self._earlier_kills,
            }

    def stop(self, reason: str) -> None:
        """Ends the command and its descendants: politely, then by force."""
        with self._stop_lock:
            if self._stop_reason:
                return
            self._stop_reason = reason
            killing.end_all(self._child.pid, self._variable, self._may_sudo)
            self._killed = True


def run(
    command: dict[str, Any], emit: wire.Emit, on_start: Callable[[Process], None] = lambda _: None
) -> dict[str, Any]:
    """Returns the outcome."""
    started = start(command, emit)
    if isinstance(started, dict):
        return started
    on_start(started)
    started.relay(emit)
    return started.outcome()


def start(command: dict[str, Any], emit: wire.Emit) -> Process | dict[str, Any]:
    """The running process, or the outcome that a shell gives a program that cannot start."""
    try:
        return Process(command)
    except OSError as error:
        emit(wire.STDERR, os.fsencode(f"{command['argv'][0]}: {error.strerror}\n"))
        return {"code": 127 if isinstance(error, FileNotFoundError) else 126, "stopped": None}
