"""Reads the controller's requests and serves each on a thread of its own."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import signal
import threading
import time
from typing import Any, Callable

from . import copying, jobs, process, runs, wire


class Call:
    def __init__(self, emit: wire.Emit) -> None:
        self.emit = emit
        self.cancelled = False
        self.process: process.Process | None = None
        self.unpacker: copying.Unpacker | None = None

    def adopt(self, started: process.Process) -> None:
        self.process = started
        if self.cancelled:
            self.cancel()

    def cancel(self, reason: str = "cancelled") -> None:
        self.cancelled = True
        if self.process:
            self.process.stop(reason)


class Server:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._output_lock = threading.Lock()
        self._calls: dict[int, Call] = {}
        self._folder = ""
        cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._cache = os.environ.get("ACCELBENCH_CACHE") or os.path.join(cache, "accelbench")

    def serve(self, receive: Callable[[int], bytes]) -> None:
        """Returns when the controller is gone, after ending every command that is not detached."""
        try:
            while True:
                self._dispatch(*wire.read_frame(receive))
        except (EOFError, OSError):
            pass
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            for call in list(self._calls.values()):
                if call.unpacker:
                    call.unpacker.abandon()
            self._cancel_commands("hangup")
            self._renew_lease()

    def _dispatch(self, number: int, kind: int, payload: bytes) -> None:
        if kind == wire.REQUEST:
            arguments = wire.decode(payload)
            operation = arguments.pop("operation")
            call = self._calls[number] = Call(functools.partial(self._send, number))
            if operation == "upload":
                call.unpacker = copying.Unpacker(os.path.expanduser(arguments["path"]) or ".")
            else:
                handler = functools.partial(getattr(self, f"do_{operation}"), call, **arguments)
                in_background(self._answer, number, handler)
            return
        addressee = self._calls.get(number)
        if addressee and addressee.unpacker:
            self._unpack(number, addressee.unpacker, kind, payload)
        elif addressee and kind == wire.CANCEL:
            in_background(addressee.cancel)

    def _unpack(self, number: int, unpacker: copying.Unpacker, kind: int, payload: bytes) -> None:
        try:
            if kind == wire.CANCEL:
                raise InterruptedError("the copy was cancelled")
            unpacker.feed(kind, payload)
        except OSError as error:
            with contextlib.suppress(OSError):
                unpacker.abandon()
            self._finish(number, wire.FAILED, {"cause": _describe(error)})
        else:
            if kind == wire.END:
                self._finish(number, wire.DONE, {})

    def _answer(self, number: int, handler: Callable[[], dict[str, Any] | None]) -> None:
        try:
            kind, result = wire.DONE, handler() or {}
        except Exception as error:
            kind, result = wire.FAILED, {"cause": _describe(error)}
        self._finish(number, kind, result)

    def _finish(self, number: int, kind: int, result: dict[str, Any]) -> None:
        del self._calls[number]
        self._send(number, kind, wire.encode(result))

    def _send(self, number: int, kind: int, payload: bytes) -> None:
        # A broken link shows on the reading side too, and is dealt with there.
        with self._output_lock, contextlib.suppress(OSError):
            self._write(wire.frame(number, kind, payload))

    def _beat(self, seconds: float) -> None:
        while True:
            time.sleep(seconds)
            self._send(0, wire.HEARTBEAT, b"")

    def _keep_lease(self) -> None:
        """Not with the heartbeat, which a slow disk must not hold up."""
        while True:
            time.sleep(runs.RENEWAL_SECONDS)
            self._renew_lease()

    def _renew_lease(self) -> None:
        if self._folder:
            runs.renew(self._folder)

    def _cancel_commands(self, reason: str) -> None:
        calls = [call for call in list(self._calls.values()) if call.process]
        for thread in [in_background(call.cancel, reason) for call in calls]:
            thread.join()

    def do_hello(
        self,
        call: Call,
        folder: str | None,
        heartbeat: float | None,
        lease_seconds: float,
        predecessor: list[Any] | None,
    ) -> dict[str, Any]:
        # After a silent cut, the agent of the old connection may not know that it is over.
        if predecessor and predecessor[1] and _identity(predecessor[0]) == predecessor:
            with contextlib.suppress(ProcessLookupError):
                os.kill(predecessor[0], signal.SIGTERM)
        if folder:
            self._folder = os.environ[process.RUN_VARIABLE] = os.path.join(self._cache, folder)
            runs.attach(self._folder, lease_seconds)
            in_background(self._keep_lease)
        if heartbeat:
            in_background(self._beat, heartbeat)
        return {"identity": _identity(os.getpid()), "folder": self._folder, "cache": self._cache}

    def do_ping(self, call: Call) -> None:
        pass

    def do_run(self, call: Call, command: dict[str, Any]) -> dict[str, Any]:
        return process.run(command, call.emit, call.adopt)

    def do_job(
        self, call: Call, name: str, command: dict[str, Any] | None, offsets: list[int]
    ) -> dict[str, Any]:
        if command:
            jobs.start_once(self._job_folder(name), command)
        call.emit(wire.STARTED, b"")
        return jobs.follow(self._job_folder(name), offsets, call.emit)

    def do_list_jobs(self, call: Call) -> dict[str, Any]:
        names = sorted(os.listdir(f"{self._folder}/jobs"))
        return {"names": [name for name in names if jobs.has_output(self._job_folder(name))]}

    def do_stop_job(self, call: Call, name: str) -> None:
        jobs.stop([self._job_folder(name)])

    def do_discard_job(self, call: Call, name: str) -> None:
        jobs.discard_output(self._job_folder(name))

    def do_start_service(self, call: Call, name: str, command: dict[str, Any]) -> None:
        folder = self._service_folder(name)
        if not jobs.is_running(folder):
            copying.remove_tree(folder, may_sudo=False)
            os.makedirs(folder)
            jobs.start_once(folder, command)

    def do_find_service(self, call: Call, name: str) -> dict[str, Any]:
        return {"is_running": jobs.is_running(self._service_folder(name))}

    def do_end_service(self, call: Call, name: str) -> dict[str, Any]:
        folder = self._service_folder(name)
        if not jobs.has_output(folder):
            return {"code": None, "stopped": "it is not there"}
        jobs.stop([folder])
        outcome = jobs.follow(folder, [0, 0], call.emit)
        jobs.discard_output(folder)
        return outcome

    def do_stop_all(self, call: Call, tidy_up: bool, may_sudo: bool) -> None:
        commands = in_background(self._cancel_commands, "cancelled")
        runs.stop_jobs(self._folder, "cancelled")
        commands.join()
        if tidy_up:
            runs.clear(self._folder, False, may_sudo)

    def do_set_undo(
        self, call: Call, change: str, commands: list[list[str]], removes_files: bool
    ) -> None:
        runs.set_undo(self._folder, change, commands, removes_files)

    def do_hold(self, call: Call) -> None:
        runs.hold(self._folder)

    def do_list_runs(self, call: Call, more: list[str]) -> dict[str, Any]:
        return {"runs": runs.describe_all(self._cache, more, but=self._folder)}

    def do_clear_run(
        self, call: Call, folder: str, reason: str, keeps_files: bool, may_sudo: bool
    ) -> None:
        runs.stop_jobs(folder, reason)
        runs.clear(folder, keeps_files, may_sudo)

    def do_download(self, call: Call, path: str) -> None:
        import glob  # Imported late, since it would slow every connection.

        path = os.path.expanduser(path)
        matches = [] if os.path.exists(path) else sorted(glob.glob(path))
        for kind, payload in copying.pack(matches or [path]):
            if call.cancelled:
                raise InterruptedError("the copy was cancelled")
            call.emit(kind, payload)

    def _job_folder(self, name: str) -> str:
        return f"{self._folder}/jobs/{name}"

    def _service_folder(self, name: str) -> str:
        return f"{self._folder}/services/{name}"


def _identity(pid: int) -> list[Any]:
    """A process id with its start time, which tells it from a later process with that id."""
    try:
        with open(f"/proc/{pid}/stat") as file:
            return [pid, file.read().rpartition(")")[2].split()[19]]
    except OSError:
        return [pid, None]


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or repr(error)


def in_background(function: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _hang_up(number: int, frame: object) -> None:
    raise EOFError


def _undo_locale_coercion() -> None:
    """Under the C locale Python sets LC_CTYPE for itself, and commands should not inherit that."""
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        if b"\0LC_CTYPE=" not in b"\0" + file.read():
            os.environ.pop("LC_CTYPE", None)


def greet() -> tuple[io.BufferedReader, io.BufferedWriter]:
    """Returns the link."""
    _undo_locale_coercion()
    # The link moves off the standard streams, where a stray print would corrupt it.
    reader, writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(nowhere, descriptor)
    signal.signal(signal.SIGTERM, _hang_up)
    signal.signal(signal.SIGHUP, _hang_up)
    writer.write(wire.GREETING)
    writer.flush()
    return reader, writer


def main() -> None:
    reader, writer = greet()

    def write(data: bytes) -> None:
        writer.write(data)
        writer.flush()

    Server(write).serve(reader.read)
    os._exit(0)
