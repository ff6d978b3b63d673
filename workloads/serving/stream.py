"""Sends a prompt, and times the answer as it streams in."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from types import SimpleNamespace
from typing import NamedTuple

import aiohttp
import msgspec

from . import connection
from .answer import Answer, Reader
from .events import BadStream
from .request import Prompt, Request

_TICK_SECONDS = 0.005
_CLOSING_SECONDS = 0.02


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
        self.timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._beat)

    def lag(self, now: float) -> float:
        """After a pause the timer may run before or after a reader, so its last beat counts too."""
        overdue = now - self._due
        return overdue if overdue > self._late else self._late


@dataclass
class _Attempt:
    answer: Answer
    reuses_connection: bool = False


class Client:
    def __init__(self, request: Request, keeps_text: bool = False) -> None:
        self._request = request
        self._keeps_text = keeps_text

    async def __aenter__(self) -> "Client":
        connection.check_key()
        trace = aiohttp.TraceConfig()
        trace.on_connection_reuseconn.append(self._note_reuse)
        trace.on_request_chunk_sent.append(self._note_write)
        self._session = connection.session(trace_configs=[trace])
        self._fresh = connection.session(keeps_connections=False)
        self._pulse = _Pulse()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pulse.timer.cancel()
        await self._session.close()
        await self._fresh.close()

    async def send(
        self, body: Body, scheduled: float, on_first_token: Callable[[], None] | None = None
    ) -> Answer:
        """A failure is part of the answer, and is not raised."""
        answer = Answer(scheduled, sent=monotonic())
        reader = Reader(answer, self._keeps_text)
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        limit = self._request.stall_seconds
        timer: asyncio.TimerHandle

        def watch() -> None:  # One timer for each request costs less than one for each chunk.
            nonlocal timer
            if (left := reader.progressed + limit - monotonic()) > 0:
                timer = loop.call_later(left, watch)
            elif task:
                answer.failure, answer.detail = "stalled", f"nothing came for {limit:g} s"
                task.cancel()

        timer = loop.call_later(limit, watch)
        try:
            async with await self._post(body, answer) as response:
                await self._read(response, reader, answer, on_first_token)
        except asyncio.CancelledError:
            if answer.failure != "stalled":
                raise
        except BadStream as error:
            answer.failure, answer.detail = "error", connection.message_in(str(error))
        except (aiohttp.ClientError, OSError) as error:
            is_unreachable = isinstance(error, aiohttp.ClientConnectorError)
            answer.failure = "unreachable" if is_unreachable else "cut"
            answer.detail = _cause(error)
        finally:
            timer.cancel()
        answer.ended = monotonic()
        return answer

    async def _post(self, body: Body, answer: Answer) -> aiohttp.ClientResponse:
        url, data, attempt = self._request.url + body.path, bytes(body.json), _Attempt(answer)
        try:
            return await self._session.post(
                url, data=data, allow_redirects=False, trace_request_ctx=attempt
            )
        except (aiohttp.ClientConnectionError, ConnectionError):
            if not attempt.reuses_connection:
                raise
        # A server may close an idle connection just as it is used again. The clock runs on.
        answer.was_sent_again = True
        return await self._fresh.post(url, data=data, allow_redirects=False)

    async def _note_reuse(self, _: object, trace: SimpleNamespace, __: object) -> None:
        trace.trace_request_ctx.reuses_connection = True

    async def _note_write(self, _: object, trace: SimpleNamespace, __: object) -> None:
        """Waiting for the loop on the way here was our lag. Waiting for the server was not."""
        answer, now = trace.trace_request_ctx.answer, monotonic()
        answer.sent = min(now, answer.sent + self._pulse.lag(now))

    async def _read(
        self,
        response: aiohttp.ClientResponse,
        reader: Reader,
        answer: Answer,
        on_first_token: Callable[[], None] | None,
    ) -> None:
        if response.status != 200:
            answer.failure, answer.detail = "refused", await connection.refusal(response)
            return
        if response.content_type in ("application/json", "text/html"):
            raise BadStream(f"it sent {response.content_type}, not a stream of events")
        read, lag = response.content.readany, self._pulse.lag
        while not reader.is_done:
            data = await read()
            now = monotonic()
            reader.feed(data or b"\n\n", now, lag(now))  # The last event may lack its blank line.
            if on_first_token and answer.first:
                on_first_token()
                on_first_token = None
            if not data:
                break
        if not reader.finish():
            answer.failure, answer.detail = "cut", "the stream ended before the answer did"
        elif not response.content.is_eof():
            await _let_end(response)


async def _let_end(response: aiohttp.ClientResponse) -> None:
    """A connection can be used again only once its response has ended."""
    timer = asyncio.get_running_loop().call_later(_CLOSING_SECONDS, response.close)
    try:
        await response.content.wait_eof()
    except aiohttp.ClientError:
        pass  # The answer is whole.
    finally:
        timer.cancel()


def _cause(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientPayloadError):
        return "the connection closed in the middle of the answer"
    if isinstance(error, aiohttp.ClientResponseError):  # Its own text has the address.
        return connection.message_in(error.message)
    return connection.message_in(str(error)) or type(error).__name__
