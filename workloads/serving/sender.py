"""One of the pool's processes. It holds streams, and does nothing else that could delay them."""

import asyncio
import gc
import os
import socket
from collections import deque
from functools import partial
from typing import Any, cast

import msgspec
import uvloop

from .answer import Answer
from .request import Request
from .stream import Body, Client


class Job(msgspec.Struct, array_like=True, gc=False):
    number: int
    body: Body
    scheduled: float
    """In a closed loop, 0 waits until one of this process's users is free."""
    reports_first_token: bool
    closed_loop: int
    """Counts them from 1, so that the users of one do not serve the next. 0 is the open loop."""


class Report(msgspec.Struct, array_like=True, gc=False):
    number: int
    answer: Answer | None
    """None at the first token."""


_decode_jobs = msgspec.json.Decoder(Job).decode_lines


def serve(request: Request, keeps_text: bool, channel: socket.socket) -> None:
    """Jobs and reports are lines of JSON. It ends when the channel does, as when the pool dies."""
    # A full collection would stop every stream for tens of milliseconds.
    gc.freeze()
    gc.set_threshold(100_000)
    loop = uvloop.new_event_loop()
    loop.set_exception_handler(_die)
    opening = loop.create_connection(lambda: _Channel(Client(request, keeps_text)), sock=channel)
    loop.run_until_complete(opening)
    loop.run_forever()


def _die(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """After a bug, the pool must not wait for an answer for ever."""
    loop.default_exception_handler(context)
    os._exit(1)


class _Channel(asyncio.Protocol):
    def __init__(self, client: Client) -> None:
        self._client = client
        self._unread = b""
        self._closed_loop = 0
        self._waiting: deque[Job] = deque()
        self._free_since: deque[float] = deque()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.write(b"\n")  # Ready.

    def data_received(self, data: bytes) -> None:
        lines, _, self._unread = (self._unread + data).rpartition(b"\n")
        for job in _decode_jobs(lines):
            if job.closed_loop > self._closed_loop:
                self._closed_loop = job.closed_loop
                self._free_since.clear()
            if job.scheduled:
                self._send(job, job.scheduled)
            else:
                self._waiting.append(job)
                self._send_waiting()

    def _send_waiting(self) -> None:
        while self._waiting and self._free_since:
            self._send(self._waiting.popleft(), self._free_since.popleft())

    def _send(self, job: Job, scheduled: float) -> None:
        on_first_token = partial(self._report, job.number) if job.reports_first_token else None
        self._client.send(job.body, scheduled, partial(self._end, job), on_first_token)

    def _end(self, job: Job, answer: Answer) -> None:
        if job.closed_loop:
            self._free_since.append(answer.ended)
            self._send_waiting()
        self._report(job.number, answer)

    def _report(self, number: int, answer: Answer | None = None) -> None:
        if not self._transport.is_closing():
            self._transport.write(msgspec.json.encode(Report(number, answer)) + b"\n")

    def connection_lost(self, error: Exception | None) -> None:
        os._exit(0)  # The server sees the streams close, and stops working on them.
