"""Sends a prompt, and times the answer as it streams in."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import NamedTuple

import msgspec

from . import connection
from .answer import Answer, Reader
from .events import BadStream
from .request import Prompt, Request
from .wire import Connection, Connections

_TICK_SECONDS = 0.005
_CROSSING_SECONDS = 1
"""A connection that closes later than this after a request did not close for being idle."""
_CLOSING_SECONDS = 0.02
"""A connection can be used again only once its response ends, which should follow `[DONE]`."""


class Body(NamedTuple):
    path: str
    json: msgspec.Raw


def encode(request: Request, prompt: Prompt) -> Body:
    """Has only fields that all engines take, as TensorRT-LLM refuses those it does not know."""
    content = prompt.content
    if request.api == "chat" and isinstance(content, str):
        content = [{"role": "user", "content": content}]
    is_chat = bool(content) and isinstance(content[0], dict)
    fields = {
        "model": request.model,
        "messages" if is_chat else "prompt": content,
        "max_tokens": prompt.output_tokens,
        "temperature": 0,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if not prompt.may_stop_early:
        # An ignored end-of-text token must show as text, or a first token could go unseen.
        fields |= {"ignore_eos": True, "skip_special_tokens": False}
    given = {name: each for name, each in (fields | request.extra_body).items() if each is not None}
    path = "/v1/chat/completions" if is_chat else "/v1/completions"
    return Body(path, msgspec.Raw(msgspec.json.encode(given)))


class _Pulse:
    """A timer that is late whenever the loop is, be it busy or waiting for a core."""

    def __init__(self) -> None:
        self._due = monotonic()
        self._beat()

    def _beat(self) -> None:
        now = monotonic()
        self._late, self._due = max(now - self._due, 0), now + _TICK_SECONDS
        asyncio.get_running_loop().call_later(_TICK_SECONDS, self._beat)

    def lag(self, now: float) -> float:
        """After a pause the timer may run before or after a reader, so its last beat counts too."""
        overdue = now - self._due
        return overdue if overdue > self._late else self._late


class Client:
    """Make it inside a running loop."""

    def __init__(self, request: Request, keeps_text: bool = False) -> None:
        self.keeps_text, self.stall_seconds = keeps_text, request.stall_seconds
        self.connections = Connections(request.url, connection.headers())
        self.pulse = _Pulse()
        self.answered = 0.0
        """When an answer last ended well, which shows that the server's queue moves."""

    def send(
        self,
        body: Body,
        scheduled: float,
        on_end: Callable[[Answer], None],
        on_first_token: Callable[[], None] | None = None,
    ) -> None:
        """A failure is part of the answer, and is not raised."""
        message = self.connections.post(body.path, bytes(body.json))
        _Exchange(self, message, scheduled, on_end, on_first_token).start()


class _Exchange:
    def __init__(
        self,
        client: Client,
        message: bytes,
        scheduled: float,
        on_end: Callable[[Answer], None],
        on_first_token: Callable[[], None] | None,
    ) -> None:
        self._client, self._message = client, message
        self._on_end, self._on_first_token = on_end, on_first_token
        self._answer = Answer(scheduled, sent=monotonic())
        self._reader = Reader(self._answer, client.keeps_text)
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(client.stall_seconds, self._watch)
        self._connection: Connection | None = None
        self._opening: asyncio.Task[None] | None = None
        self._status, self._location, self._refusal = 0, "", b""

    def start(self) -> None:
        if idle := self._client.connections.idle():
            self._connection = idle
            idle.send(self._message, self)
        else:
            self._opening = self._loop.create_task(self._open())

    async def _open(self) -> None:
        try:
            self._connection = await self._client.connections.open()
        except OSError as error:
            self._conclude("unreachable", str(error))
            return
        # Waiting for the loop on the way here was our lag. Waiting for the server was not.
        now = monotonic()
        self._answer.sent = min(now, self._answer.sent + self._client.pulse.lag(now))
        self._connection.send(self._message, self)

    def on_head(self, status: int, headers: dict[str, str]) -> None:
        self._status, self._location = status, headers.get("location", "")
        kind = headers.get("content-type", "").partition(";")[0]
        if status == 200 and kind in ("application/json", "text/html"):
            self._abandon("error", f"it sent {kind}, not a stream of events")

    def on_body(self, data: bytes) -> None:
        now, reader = monotonic(), self._reader
        if self._status != 200:
            self._refusal = (self._refusal + data)[: connection.LONGEST_REFUSAL_BYTES]
        elif not reader.is_done:
            try:
                reader.feed(data, now, self._client.pulse.lag(now))
            except BadStream as error:
                self._abandon("error", str(error))
                return
            if self._on_first_token and self._answer.first:
                self._on_first_token()
                self._on_first_token = None
            if reader.is_done:
                self._timer.cancel()
                self._timer = self._loop.call_later(_CLOSING_SECONDS, self._abandon)

    def on_end(self, error: str | None) -> None:
        is_at_once = monotonic() < self._answer.sent + _CROSSING_SECONDS
        if is_at_once and not self._status and not self._opening:
            # llama.cpp closes a connection just as it is used again. The clock runs on.
            self._answer.was_sent_again, self._connection = True, None
            self._opening = self._loop.create_task(self._open())
        elif self._status not in (0, 200):
            self._conclude(
                "refused", connection.refused(self._status, self._location, self._refusal)
            )
        elif self._reader.is_whole:
            self._conclude()
        else:
            self._conclude("cut", error or "the stream ended before the answer did")

    def _watch(self) -> None:
        """One timer for each request costs less than one for each chunk."""
        limit = self._client.stall_seconds
        queue_moved = 0 if self._answer.first else self._client.answered
        if (left := max(self._reader.progressed, queue_moved) + limit - monotonic()) > 0:
            self._timer = self._loop.call_later(left, self._watch)
        else:
            self._abandon("stalled", f"nothing came for {limit:g} s")

    def _abandon(self, failure: str | None = None, detail: str = "") -> None:
        if self._connection:
            self._connection.close()
        elif self._opening:
            self._opening.cancel()
        self._conclude(failure, detail)

    def _conclude(self, failure: str | None = None, detail: str = "") -> None:
        self._timer.cancel()
        self._reader.finish()
        answer = self._answer
        answer.ended, answer.failure = monotonic(), failure
        answer.detail = detail and connection.message_in(detail)
        if not failure:
            self._client.answered = answer.ended
        self._on_end(answer)
