"""One of the pool's processes. It holds streams, and does nothing else that could delay them."""

import asyncio
import gc
import os
import socket
import traceback
from functools import partial

import msgspec
import uvloop

from .answer import Answer
from .request import Request
from .stream import Body, Client


class Job(msgspec.Struct, array_like=True, gc=False):
    number: int
    body: Body
    scheduled: float
    reports_first_token: bool


class Report(msgspec.Struct, array_like=True, gc=False):
    number: int
    answer: Answer | None
    """None at the first token."""


def serve(request: Request, keeps_text: bool, channel: socket.socket) -> None:
    """Jobs and reports are lines of JSON. It ends when the channel does, as when the pool dies."""
    # A full collection would stop every stream for tens of milliseconds.
    gc.freeze()
    gc.set_threshold(100_000)
    uvloop.run(_serve(request, keeps_text, channel))


async def _serve(request: Request, keeps_text: bool, channel: socket.socket) -> None:
    jobs, reports = await asyncio.open_connection(sock=channel, limit=1 << 30)
    decode, encode = msgspec.json.Decoder(Job).decode, msgspec.json.Encoder().encode
    running: set[asyncio.Task[None]] = set()

    def report(number: int, answer: Answer | None = None) -> None:
        if not reports.is_closing():
            reports.write(encode(Report(number, answer)) + b"\n")

    async def send(job: Job) -> None:
        on_first_token = partial(report, job.number) if job.reports_first_token else None
        try:
            report(job.number, await client.send(job.body, job.scheduled, on_first_token))
        except Exception:  # A bug. The pool must not wait for this answer for ever.
            traceback.print_exc()
            os._exit(1)

    async with Client(request, keeps_text) as client:
        try:
            reports.write(b"\n")  # Ready.
            while (line := await jobs.readline()).endswith(b"\n"):
                running.add(task := asyncio.create_task(send(decode(line))))
                task.add_done_callback(running.discard)
        except ConnectionError:
            pass
        os._exit(0)  # The server sees the streams close, and stops working on them.
