"""Spreads requests over processes, in an open loop or a closed one.

This process builds prompts and adds up answers. The senders only send, read and take the time.
"""

import itertools
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from time import monotonic, sleep
from typing import Any

from ..data.workers import cores
from . import connection, senders, stream
from .answer import Answer
from .request import Prompt, Request
from .sender import Job
from .tally import Tally

_SECONDS_BETWEEN_USERS = 0.001
"""A process cannot send a thousand requests in one instant, so its users join in turn."""
_USERS_PER_SPARE, _MOST_SPARES = 16, 4
"""A busy process holds a few prompts ahead, as asking for one would add a millisecond to TTFT."""


@dataclass
class _Pending:
    ticket: Any
    prompt: Prompt
    body: stream.Body
    first_seen: float = 0
    process: int | None = None
    """That of its user, in a closed loop."""


class Pool:
    """Enter it before any thread is started, as it forks. Callbacks come from its one thread."""

    def __init__(
        self,
        request: Request,
        streams: int,
        *,
        keeps_text: bool = False,
        on_first_token: Callable[[Any], None] | None = None,
        on_end: Callable[[Any, Answer], None] | None = None,
    ) -> None:
        """`streams` is how many are expected at once. It sizes the pool, and is no limit."""
        self._request, self._streams = request, streams
        self.on_first_token, self.on_end = on_first_token, on_end
        self.processes = min(request.processes or senders.default_count(streams, cores()), streams)
        self.tally = Tally(request)
        self._senders = senders.Senders(request, keeps_text)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._numbers = itertools.count()
        self._pending: dict[int, _Pending] = {}
        self._changed = threading.Condition()
        self._error: Exception | None = None
        self._is_closing = False
        self._closed_loops = 0
        self._ready: deque[_Pending] = deque()
        self._wanted: deque[tuple[int, float]] = deque()
        """The processes that can take a prompt, each with the time at which a new user is due."""

    def __enter__(self) -> "Pool":
        connection.check_key()
        self._senders.start(self.processes, self._streams)
        # Building a prompt must not keep the interpreter from the thread that hands them out.
        self._switch_interval = sys.getswitchinterval()
        sys.setswitchinterval(0.0002)
        self._listener.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Requests that are still open are dropped, and not tallied."""
        self._is_closing = True
        self._senders.kill()
        self._listener.join()
        self._senders.close()
        sys.setswitchinterval(self._switch_interval)

    def submit(self, ticket: Any, prompt: Prompt, scheduled: float) -> None:
        """Sends now, from any thread. `scheduled` is when it was due, by `time.monotonic()`.

        Each request gets one call of `on_first_token` and then one of `on_end`, even if it fails.
        """
        self._send(_Pending(ticket, prompt, stream.encode(self._request, prompt)), scheduled)

    def keep_busy(self, prompts: Iterable[tuple[Any, Prompt]], users: int) -> None:
        """Sends each ticket's prompt as soon as a user is free, and waits for the answers.

        A request is due when its user's last one ended. It stops once the tally is spoiled.
        """
        built = (_Pending(*each, stream.encode(self._request, each[1])) for each in prompts)
        # All users may finish together, so each has its next prompt ready.
        ready = deque(itertools.islice(built, 2 * users))
        with self._changed:
            self._closed_loops += 1
            self._ready, self._wanted, start = ready, deque(), monotonic()
        try:
            for user in range(users):
                due = start + user // self.processes * _SECONDS_BETWEEN_USERS
                if (wait := due - monotonic()) > 0:
                    sleep(wait)
                self._want(user % self.processes, due)
            spares = min(users // self.processes // _USERS_PER_SPARE, _MOST_SPARES)
            for spare in range(spares * self.processes):
                self._want(spare % self.processes)
            while self._wait(lambda: len(self._ready) < users) and (pending := next(built, None)):
                self._ready.append(pending)
                self._hand_out()
            self._wait(lambda: not self._ready and not self._pending)
        finally:
            with self._changed:
                self._ready.clear()

    def wait(self) -> None:
        """Until all requests have ended, or the tally is spoiled. Raises if the pool broke."""
        self._wait(lambda: not self._pending)

    def _wait(self, condition: Callable[[], bool]) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._error or self.tally.is_spoiled or condition())
        if self._error:
            raise self._error
        return not self.tally.is_spoiled

    def _want(self, process: int, due: float = 0) -> None:
        with self._changed:
            self._wanted.append((process, due))
            self._hand_out()

    def _hand_out(self) -> None:
        with self._changed:
            while self._ready and self._wanted and not self.tally.is_spoiled:
                pending = self._ready.popleft()
                pending.process, due = self._wanted.popleft()
                self._send(pending, due)

    def _send(self, pending: _Pending, scheduled: float) -> None:
        with self._changed:
            self._pending[number := next(self._numbers)] = pending
            if self._error:
                self._fail_pending()
                return
        closed_loop = 0 if pending.process is None else self._closed_loops
        job = Job(number, pending.body, scheduled, self.on_first_token is not None, closed_loop)
        self._senders.send(job, pending.process)

    def _listen(self) -> None:
        try:
            for report in self._senders.reports():
                if report.answer:
                    self._end(report.number, report.answer)
                else:
                    self._first_token(self._pending[report.number])
        except Exception as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()
                if not self._is_closing:
                    self._fail_pending()

    def _first_token(self, pending: _Pending) -> None:
        if (callback := self.on_first_token) and not pending.first_seen:
            pending.first_seen = monotonic()
            callback(pending.ticket)

    def _end(self, number: int, answer: Answer) -> None:
        with self._changed:
            if (process := self._pending[number].process) is not None:
                self._want(process)
            if first_seen := self._pending[number].first_seen:
                # Whoever takes the time in a callback sees it later, which is the client's lag too.
                answer.first_lag += first_seen - answer.first
                answer.last_lag += monotonic() - answer.ended
            self._conclude(number, answer)
            self._changed.notify_all()

    def _conclude(self, number: int, answer: Answer) -> None:
        pending = self._pending.pop(number)
        self.tally.add(pending.prompt, answer)
        self._first_token(pending)
        if callback := self.on_end:
            callback(pending.ticket, answer)

    def _fail_pending(self) -> None:
        """LoadGen would wait for ever for a request that does not end."""
        now = monotonic()
        for number in list(self._pending):
            self._conclude(number, Answer(now, ended=now, failure="cut", detail="by the client"))
