"""One live connection to an agent, carrying any number of calls at once."""

import contextlib
import itertools
import json
import threading
import time
from collections.abc import Iterable
from functools import cache
from importlib import resources
from typing import Any, Protocol

from accelbench import errors
from accelbench.remote.agent import wire

# In the order of their imports.
_AGENT_MODULES = ("wire", "copying", "killing", "stalls", "process", "jobs", "runs", "server")
_STARTUP_SECONDS = 60
ANSWER_SECONDS = 300
"""How long the agent may stay silent about a call, as it does on a disk that hangs."""
_LOADER = """
import sys, types
package = sys.modules["agent"] = types.ModuleType("agent")
package.__path__ = []
for name, source in {sources}:
    module = sys.modules["agent." + name] = types.ModuleType("agent." + name)
    module.__package__ = "agent"
    setattr(package, name, module)
    exec(compile(source, name + ".py", "exec"), vars(module))
package.server.main()
"""


class Link(Protocol):
    """The standard input and output of a Python that was started with `agent_arguments()`."""

    def sendall(self, data: bytes, /) -> None: ...
    def recv(self, size: int, /) -> bytes: ...
    def settimeout(self, seconds: float | None, /) -> None: ...
    def close(self) -> None: ...


@cache
def _agent_source() -> bytes:
    folder = resources.files("accelbench.remote.agent")
    sources = [(name, (folder / f"{name}.py").read_text("utf-8")) for name in _AGENT_MODULES]
    return _LOADER.format(sources=json.dumps(sources)).encode()


def agent_arguments() -> list[str]:
    program = f"import sys; exec(sys.stdin.buffer.read({len(_agent_source())}))"
    return ["-I", "-S", "-X", "utf8", "-c", program, "accelbench-agent"]


class LinkLost(Exception):
    """The connection ended before the call did."""


class CallFailed(Exception):
    """The agent could not do what was asked."""


class NoAnswer(Exception):
    """The call did not end in the time that the caller had for it."""


class _Call:
    def __init__(self, receive: wire.Emit | None) -> None:
        self.receive = receive
        self.finished = threading.Event()
        self.result: dict[str, Any] = {}
        self.failure: Exception | None = None
        self.frames = 0

    def fail(self, failure: Exception) -> None:
        self.failure = failure
        self.finished.set()


class Session:
    def __init__(self, link: Link, silence_limit: float | None) -> None:
        self._link = link
        self._silence_limit = silence_limit
        self._numbers = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._send_lock = threading.Lock()
        self._lost: str | None = None
        try:
            link.settimeout(_STARTUP_SECONDS)
            self._start_agent()
            link.settimeout(silence_limit)
        except BaseException:
            link.close()
            raise
        self.last_heard = time.monotonic()
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_open(self) -> bool:
        return self._lost is None

    def call(
        self,
        operation: str,
        arguments: dict[str, Any],
        *,
        receive: wire.Emit | None = None,
        frames: Iterable[tuple[int, bytes]] = (),
        timeout: float | None = ANSWER_SECONDS,
        may_stream_on: bool = False,
    ) -> dict[str, Any]:
        """Sends a request and its `frames`, and waits. `receive` runs on the listening thread.

        With `may_stream_on`, only a whole `timeout` in which nothing arrives ends the wait.
        """
        number = next(self._numbers)
        call = self._calls[number] = _Call(receive)
        try:
            self._send(number, wire.REQUEST, wire.encode({"operation": operation, **arguments}))
            for kind, payload in frames:
                if call.finished.is_set():
                    break
                self._send(number, kind, payload)
            heard = -1
            while heard != call.frames and not call.finished.is_set():
                heard = call.frames
                if not call.finished.wait(timeout) and not may_stream_on:
                    break
            if not call.finished.is_set():
                raise NoAnswer(f"no answer within {timeout:g} s")
            if call.failure:
                raise call.failure
            return call.result
        finally:
            if self._calls.pop(number, None):  # Still listed, so the agent has not ended it.
                with contextlib.suppress(LinkLost):
                    self._send(number, wire.CANCEL)

    def tell(self, operation: str, arguments: dict[str, Any]) -> None:
        """Sends a request whose fate does not matter."""
        with contextlib.suppress(LinkLost):
            request = wire.encode({"operation": operation, **arguments})
            self._send(next(self._numbers), wire.REQUEST, request)

    def close(self, cause: str = "the connection was closed") -> None:
        self._lost = self._lost or cause
        for call in list(self._calls.values()):
            call.fail(LinkLost(self._lost))
        self._link.close()

    def _start_agent(self) -> None:
        # Login scripts may print anything before the agent does.
        heard = b""
        try:
            with contextlib.suppress(OSError):  # If there is no Python, the reply says so.
                self._link.sendall(_agent_source())
            while not heard.endswith(wire.GREETING):
                if not (data := self._link.recv(4096)):
                    raise EOFError("the connection was closed")
                heard = heard[-2000:] + data
        except (OSError, EOFError) as error:
            if said := heard.decode(errors="replace").strip():
                raise errors.Setup.InvalidSetupError(
                    f"python3 (3.8 or newer) did not start: {said.splitlines()[-1]}"
                ) from None
            raise LinkLost(str(error) or "python3 did not start") from None

    def _send(self, number: int, kind: int, payload: bytes = b"") -> None:
        with self._send_lock:
            if self._lost:
                raise LinkLost(self._lost)
            try:
                self._link.sendall(wire.frame(number, kind, payload))
            except BaseException as error:
                self.close(str(error) or "sending stalled")  # Half a frame may have gone out.
                if isinstance(error, Exception):
                    raise LinkLost(self._lost) from None
                raise

    def _listen(self) -> None:
        try:
            while True:
                number, kind, payload = wire.read_frame(self._link.recv)
                self.last_heard = time.monotonic()
                self._deliver(number, kind, payload)
        except TimeoutError:
            self.close(f"nothing was heard for {self._silence_limit} s")
        except Exception as error:
            self.close(str(error))

    def _deliver(self, number: int, kind: int, payload: bytes) -> None:
        call = self._calls.get(number)
        if call is None or call.finished.is_set():
            return
        if kind in (wire.DONE, wire.FAILED):
            self._calls.pop(number, None)
            call.result = wire.decode(payload)
            if kind == wire.FAILED:
                call.failure = CallFailed(call.result["cause"])
            call.finished.set()
        elif call.receive:
            call.frames += 1
            try:
                call.receive(kind, payload)
            except Exception as error:
                call.fail(error)
