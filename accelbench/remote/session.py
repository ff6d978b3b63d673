"""One live connection to an agent, carrying any number of calls at once."""

import contextlib
import itertools
import json
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import resources
from typing import Any, Protocol

from accelbench import errors
from accelbench.remote.agent import wire

# In the order of their imports. The last is the one that runs.
_AGENT = ("wire", "copying", "killing", "memory", "stalls", "process", "jobs", "runs", "server")
_RESUMABLE_AGENT = (*_AGENT, "stream", "relay")
_STARTUP_SECONDS = 60
_SHORTEST_WAIT_SECONDS = 0.05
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
module.main()
"""


class Link(Protocol):
    """The standard input and output of a Python that was started with `agent_arguments()`."""

    def sendall(self, data: bytes, /) -> None: ...
    def recv(self, size: int, /) -> bytes: ...
    def settimeout(self, seconds: float | None, /) -> None: ...
    def close(self) -> None: ...


@cache
def _agent_source(resumable: bool) -> bytes:
    folder = resources.files("accelbench.remote.agent")
    names = _RESUMABLE_AGENT if resumable else _AGENT
    sources = [(name, (folder / f"{name}.py").read_text("utf-8")) for name in names]
    return _LOADER.format(sources=json.dumps(sources)).encode()


def agent_arguments(*, resumable: bool = False) -> list[str]:
    program = f"import sys; exec(sys.stdin.buffer.read({len(_agent_source(resumable))}))"
    return ["-I", "-S", "-X", "utf8", "-c", program, "accelbench-agent"]


def start_agent(link: Link, *, resumable: bool = False) -> Link:
    """Returns the link once the agent has answered, or else closes it."""
    heard = b""  # Login scripts may print anything before the agent does.
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(link.close)
        try:
            link.settimeout(_STARTUP_SECONDS)
            with contextlib.suppress(OSError):  # If there is no Python, the reply says so.
                link.sendall(_agent_source(resumable))
            while not heard.endswith(wire.GREETING):
                if not (data := link.recv(4096)):
                    raise EOFError("the connection was closed")
                heard = heard[-2000:] + data
        except (OSError, EOFError) as error:
            if said := heard.decode(errors="replace").strip():
                raise errors.Setup.InvalidSetupError(
                    f"python3 (3.8 or newer) did not start: {said.splitlines()[-1]}"
                ) from None
            raise LinkLost(str(error) or "python3 did not start") from None
        on_failure.pop_all()
    return link


def pauses() -> Iterator[float]:
    """Between tries to connect."""
    pause = 0.2
    while True:
        yield pause
        pause = min(pause * 2, 3)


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
    """`link` leads to an agent that has started. `clock` times the waits for its answers."""

    def __init__(
        self, link: Link, silence_limit: float | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._clock = clock
        self._link = link
        self._silence_limit = silence_limit
        self._numbers = itertools.count(1)
        self._calls: dict[int, _Call] = {}
        self._send_lock = threading.Lock()
        self._lost: str | None = None
        link.settimeout(silence_limit)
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
                if not self._wait(call, timeout) and not may_stream_on:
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

    def close(self, cause: str | errors.Error = "the connection was closed") -> None:
        """An error says what became of the machine, and the calls under way raise it."""
        self._lost = self._lost or str(cause)
        for call in list(self._calls.values()):
            if not call.finished.is_set():
                call.fail(cause if isinstance(cause, errors.Error) else LinkLost(self._lost))
        self._link.close()

    def _wait(self, call: _Call, seconds: float | None) -> bool:
        if seconds is None:
            return call.finished.wait()
        deadline = self._clock() + seconds
        while (left := deadline - self._clock()) > 0:
            if call.finished.wait(max(left, _SHORTEST_WAIT_SECONDS)):
                return True
        return False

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
            self.close(error if isinstance(error, errors.Error) else str(error))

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
