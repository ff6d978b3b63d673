"""What one request measured, and how that is read from the chunks of OpenAI's interface."""

from typing import Any

import msgspec

from .events import BadStream, EventParser


class Answer(msgspec.Struct, array_like=True, gc=False):
    """Moments are those of `time.monotonic()`, which all processes of a machine share."""

    scheduled: float
    sent: float = 0
    first: float = 0
    """When the first text was read, or 0."""
    last: float = 0
    """When the last token was read."""
    ended: float = 0
    first_lag: float = 0
    """The most seconds that the first text can have waited for a busy client."""
    last_lag: float = 0

    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    chunks: int = 0
    """Those with text."""
    first_share: float = 0
    """Of all characters, those that came together with the first."""
    text: str = ""
    """Without the reasoning, and only on request."""

    was_sent_again: bool = False
    failure: str | None = None
    """`refused`, `unreachable`, `error`, `cut` or `stalled`."""
    detail: str = ""


class _Delta(msgspec.Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct, gc=False):
    text: str | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None


class _Details(msgspec.Struct, gc=False):
    cached_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None


class _Timings(msgspec.Struct, gc=False):
    """llama.cpp's."""

    cache_n: int | None = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    timings: _Timings | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Chunk).decode


class Reader:
    """Fills in an answer as its bytes arrive."""

    def __init__(self, answer: Answer, keeps_text: bool) -> None:
        self._answer = answer
        self._keeps_text = keeps_text
        self._events = EventParser()
        self._characters = self._first_characters = 0
        self._finish: tuple[float, float] | None = None
        self.progressed = answer.sent
        """When the last event came. A comment that keeps the connection open is not one."""
        self.is_done = False

    def feed(self, data: bytes, now: float, lag: float) -> None:
        answer, before = self._answer, self._characters
        for event in self._events.feed(data):
            self.progressed = now
            try:
                chunk = _decode(event)
            except (msgspec.DecodeError, UnicodeDecodeError):
                if event.strip() != b"[DONE]":
                    raise BadStream(event.decode(errors="replace")) from None
                self.is_done = True
                break
            if chunk.error:
                raise BadStream(event.decode(errors="replace"))
            if chunk.choices:
                self._take_choice(chunk.choices[0], now, lag)
            if chunk.usage or chunk.timings:
                self._take_counts(chunk)
        if self._characters > before:
            answer.last, answer.last_lag = now, lag
            if not before:
                answer.first, answer.first_lag = now, lag
                self._first_characters = self._characters

    @property
    def is_whole(self) -> bool:
        return self.is_done or bool(self._finish and self._answer.output_tokens is not None)

    def finish(self) -> None:
        answer = self._answer
        if self._characters:
            answer.first_share = self._first_characters / self._characters
        # The last tokens may have had no text, as the end-of-text token has none.
        if self._finish and answer.chunks < (answer.output_tokens or 0):
            answer.last, answer.last_lag = self._finish

    def _take_choice(self, choice: _Choice, now: float, lag: float) -> None:
        text, reasoning = choice.text or "", ""
        if delta := choice.delta:
            text = delta.content or text
            reasoning = delta.reasoning or delta.reasoning_content or ""
        if text or reasoning:
            self._answer.chunks += 1
            self._characters += len(text) + len(reasoning)
            if self._keeps_text:
                self._answer.text += text
        if reason := choice.finish_reason:
            if reason in ("abort", "error", "cancelled"):
                raise BadStream(f"the answer ended with the finish_reason {reason}")
            self._finish = self._finish or (now, lag)

    def _take_counts(self, chunk: _Chunk) -> None:
        answer = self._answer
        cached = [answer.cached_tokens, chunk.timings.cache_n if chunk.timings else None]
        if usage := chunk.usage:
            answer.input_tokens, answer.output_tokens = usage.prompt_tokens, usage.completion_tokens
            if usage.prompt_tokens_details:
                cached.append(usage.prompt_tokens_details.cached_tokens)
        answer.cached_tokens = max((each for each in cached if each is not None), default=None)
