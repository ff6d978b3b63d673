"""Spreads requests over processes, in an open loop or a closed one.

This process builds prompts and adds up answers. The senders only send, read and take the time.
"""

import contextlib
import itertools
import math
import multiprocessing
import resource
import selectors
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from time import monotonic
from typing import Any

import msgspec

from ..data.reporting import DataError
from ..data.workers import cores
from . import connection, sender, stream
from .answer import Answer
from .request import Prompt, Request
from .tally import Tally

_STREAMS_PER_PROCESS = 32
_MOST_PROCESSES = 16
_OTHER_FILES = 64


def default_processes(streams: int, cores: int) -> int:
    """Three quarters of the cores are left to the server, which may share the machine."""
    return max(1, min(math.ceil(streams / _STREAMS_PER_PROCESS), cores // 4, _MOST_PROCESSES))


@dataclass
class _Sender:
    process: BaseProcess
    channel: socket.socket
    lock: threading.Lock = field(default_factory=threading.Lock)
    unread: bytes = b""
    streams: int = 0


@dataclass
class _Pending:
    ticket: Any
    prompt: Prompt
    body: stream.Body
    first_seen: float = 0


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
        self._request, self._streams, self._keeps_text = request, streams, keeps_text
        self.on_first_token, self.on_end = on_first_token, on_end
        self.processes = min(request.processes or default_processes(streams, cores()), streams)
        self.tally = Tally(request)
        self._senders: list[_Sender] = []
        self._numbers = itertools.count()
        self._pending: dict[int, _Pending] = {}
        self._changed = threading.Condition()
        self._error: Exception | None = None
        # Of the closed loop: prompts that wait for a user, and since when users wait for a prompt.
        self._ready: deque[_Pending] = deque()
        self._idle: deque[float] = deque()
        self._is_closed_loop = False

    def __enter__(self) -> "Pool":
        connection.check_key()
        _allow_open_files(math.ceil(self._streams / self.processes) + _OTHER_FILES)
        # Building a prompt must not keep the interpreter from the thread that hands them out.
        sys.setswitchinterval(0.0002)
        for _ in range(self.processes):
            ours, theirs = socket.socketpair()
            process = multiprocessing.get_context("fork").Process(
                target=self._serve, args=[theirs], daemon=True
            )
            self._senders.append(_Sender(process, ours))
            process.start()
            theirs.close()
        for each in self._senders:
            each.channel.recv(1)
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()
        return self

    def __exit__(self, *_: object) -> None:
        """Requests that are still open are dropped."""
        self.on_first_token = self.on_end = None
        for each in self._senders:
            each.process.kill()
        self._listener.join()
        for each in self._senders:
            each.process.join()
            each.channel.close()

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
        self._ready = deque(itertools.islice(built, 2 * users))
        self._idle = deque([monotonic()] * users)
        self._is_closed_loop = True
        try:
            self._hand_out()
            while self._wait(lambda: len(self._ready) < users) and (pending := next(built, None)):
                self._ready.append(pending)
                self._hand_out()
            self._wait(lambda: not self._ready and not self._pending)
        finally:
            self._is_closed_loop = False

    def wait(self) -> None:
        """Until all requests have ended, or the tally is spoiled. Raises if the pool broke."""
        self._wait(lambda: not self._pending)

    def _wait(self, condition: Callable[[], bool]) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._error or self.tally.is_spoiled or condition())
        if self._error:
            raise self._error
        return not self.tally.is_spoiled

    def _hand_out(self) -> None:
        while self._is_closed_loop and not self.tally.is_spoiled:
            with self._changed:
                if not (self._ready and self._idle):
                    return
                self._send(self._ready.popleft(), self._idle.popleft())

    def _send(self, pending: _Pending, scheduled: float) -> None:
        with self._changed:
            number, chosen = next(self._numbers), min(self._senders, key=lambda each: each.streams)
            self._pending[number] = pending
            chosen.streams += 1
            if self._error:
                self._fail_pending()
                return
        job = sender.Job(number, pending.body, scheduled, self.on_first_token is not None)
        with chosen.lock, contextlib.suppress(ConnectionError):  # The listener sees it die.
            chosen.channel.sendall(msgspec.json.encode(job) + b"\n")

    def _serve(self, channel: socket.socket) -> None:
        for each in self._senders:  # Or no sender would see its channel close.
            each.channel.close()
        sender.serve(self._request, self._keeps_text, channel)

    def _listen(self) -> None:
        try:
            with selectors.DefaultSelector() as selector:
                for each in self._senders:
                    selector.register(each.channel, selectors.EVENT_READ, each)
                while True:
                    for key, _ in selector.select():
                        self._receive(key.data)
        except Exception as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()
                self._fail_pending()

    def _receive(self, source: _Sender) -> None:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = source.channel.recv(1 << 16)
        if not data:
            raise DataError(_DIED)
        lines, _, source.unread = (source.unread + data).rpartition(b"\n")
        for report in _decode_reports(lines):
            if report.answer:
                self._end(source, report.number, report.answer)
            else:
                self._first_token(self._pending[report.number])

    def _first_token(self, pending: _Pending) -> None:
        if (callback := self.on_first_token) and not pending.first_seen:
            pending.first_seen = monotonic()
            callback(pending.ticket)

    def _end(self, source: _Sender, number: int, answer: Answer) -> None:
        with self._changed:
            pending = self._pending[number]
            source.streams -= 1
            if self._is_closed_loop:
                self._idle.append(answer.ended)
                self._hand_out()
            if pending.first_seen:
                _add_delivery(answer, pending.first_seen, monotonic())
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


_DIED = "A process of the load client died, perhaps for want of memory. Try fewer users."
_decode_reports = msgspec.json.Decoder(sender.Report).decode_lines


def _add_delivery(answer: Answer, first_seen: float, end_seen: float) -> None:
    """Whoever takes the time in a callback sees it later, and that is the client's lag too."""
    answer.first_lag += first_seen - answer.first
    answer.last_lag += end_seen - answer.ended


def _allow_open_files(needed: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < needed:
        raise DataError(
            f"Each process of the load client needs {needed:,} open files, and may have {most:,}. "
            "Raise `ulimit -Hn`, or --llm_serving_client_processes."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
