"""A link that is cut and made again without its calls noticing."""

import hashlib
import logging
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable

from accelbench import errors
from accelbench.remote.agent import stream, wire
from accelbench.remote.session import Link, LinkLost, pauses, start_agent

_log = logging.getLogger(__name__)

_UNREMARKED_SECONDS = 5
"""A cut is routine, and a pod that has died takes a moment to be reported."""


class FragileRoute(ABC):
    """A route whose connections are cut as a matter of course, while the machine stays up."""

    @abstractmethod
    def open(self) -> Link:
        """To a Python that was started with `agent_arguments(resumable=True)`."""


class ResumingLink(stream.Stream):
    """It starts an agent, which replaces any other of that `folder`, and keeps coming back to it.

    Once `check_alive` raises, or the outage has lasted too long, so does `recv`. `on_return` is
    given the seconds of each outage that has passed.
    """

    def __init__(
        self,
        route: FragileRoute,
        folder: str | None,
        check_alive: Callable[[], None],
        on_return: Callable[[float], None],
        *,
        heartbeat_seconds: float,
        silence_seconds: float,
        outage_seconds: float,
    ) -> None:
        super().__init__(heartbeat_seconds, silence_seconds)
        self._route = route
        self._outage_seconds = outage_seconds
        self._check_alive = check_alive
        self._on_return = on_return
        self._failure: Exception | None = None
        name = uuid.uuid4().hex
        self._terms = {
            "prefix": f"accelbench-{hashlib.sha256((folder or name).encode()).hexdigest()[:16]}-",
            "name": name,
            "heartbeat_seconds": heartbeat_seconds,
            "silence_seconds": silence_seconds,
            "lease_seconds": 2 * silence_seconds + outage_seconds,
        }
        first = self._connect(is_first=True)
        threading.Thread(target=self._keep_up, args=(first,), daemon=True).start()

    def settimeout(self, seconds: float | None) -> None:
        """Silence ends only a connection, and not the link."""

    def recv(self, size: int) -> bytes:
        if data := super().recv(size):
            return data
        raise self._failure or EOFError("its agent has ended")

    def _connect(self, *, is_first: bool) -> Link:
        link = start_agent(self._route.open(), resumable=True)
        try:
            terms = wire.encode({**self._terms, "is_first": is_first})
            link.sendall(wire.frame(0, wire.REQUEST, terms))
        except OSError as error:
            link.close()
            raise LinkLost(str(error)) from None
        return link

    def _keep_up(self, first: Link) -> None:
        try:
            cause = self.carry(first)
            if not self.seconds_connected and not self.ended.is_set():
                raise EOFError(f"its agent never answered ({cause})")
            while not self.ended.is_set():
                cause = self._resume(cause)
        except Exception as error:
            self._failure = error
        finally:
            self.close()

    def _resume(self, cause: str) -> str:
        """Tries until the agent is heard again. Returns why that connection ended in its turn."""
        waits, began, heard = pauses(), time.monotonic(), self.last_heard
        level = logging.DEBUG

        def announce() -> None:
            # A stream that went silent was lost from the first heartbeat that did not come.
            self._on_return(time.monotonic() - min(began, heard + self._heartbeat_seconds))
            _log.log(level, "Reconnected to %s.", self._route)

        while True:
            _log.debug("No connection to %s: %s", self._route, cause)
            try:
                cause = self.carry(self._connect(is_first=False), announce)
            # Even a refusal may pass, as when the user logs in again.
            except (errors.Error, LinkLost) as error:
                cause = str(error).removeprefix(f"Cannot reach {self._route}: ").rstrip(".")
            if self.last_heard != heard or self.ended.is_set():
                return cause
            self._check_alive()
            seconds = time.monotonic() - began
            if seconds >= self._outage_seconds:
                raise errors.VirtualMachine.UnreachableError(
                    f"Lost {self._route} for {seconds:.0f} s (--default_timeout): {cause}."
                )
            if seconds >= _UNREMARKED_SECONDS and level == logging.DEBUG:
                _log.warning("Lost %s (%s). Reconnecting.", self._route, cause)
                level = logging.INFO
            if self.ended.wait(next(waits)):
                return cause
