"""Prompts of which no server has seen the start: made up to a length, or from the user's file."""

import itertools
import json
import math
import random
import secrets
from array import array
from dataclasses import dataclass
from typing import Any, Protocol

from ..data.reporting import DataError, say
from . import endpoint
from .request import Prompt, Request
from .words import WORDS

_TAG_WORDS = 5
_WORD_OF_TWO_BYTES = WORDS * (65536 // len(WORDS))
# The multiples of an irrational number cover a range evenly, however few of them are taken.
_INPUT_STEP, _OUTPUT_STEP = (math.sqrt(5) - 1) / 2, math.sqrt(2) - 1


class Source(Protocol):
    def prompt(self, index: int) -> Prompt:
        """Negative indexes are for warming up."""


def source(request: Request) -> Source:
    """Each has a fresh seed, since a server's cache outlives a concurrency, and a run."""
    seed = secrets.randbits(64)
    if request.prompts is None:
        return MadeUp(request, seed, *_calibrate(request))
    with open(request.prompts, "rb") as file:
        offsets = array("I", itertools.accumulate(map(len, file), initial=0))
    return FromFile(request, seed, offsets)


@dataclass(frozen=True)
class MadeUp:
    """Random words. Their lengths depend on the index alone, so every run has the same."""

    request: Request
    seed: int
    added_tokens: int
    """What the server puts around a prompt: a start token, or a chat template."""
    tokens_per_word: float

    def prompt(self, index: int) -> Prompt:
        request = self.request
        input_tokens = _draw(request.input_tokens, request.shortest, index * _INPUT_STEP)
        output_tokens = _draw(request.output_tokens, request.shortest, index * _OUTPUT_STEP)
        count = max(round((input_tokens - self.added_tokens) / self.tokens_per_word), 1)
        tag = _tag(self.seed + index)[:count]
        noise = random.Random(self.seed + index).randbytes(2 * (count - len(tag)))
        words = tag + [_WORD_OF_TWO_BYTES[each] for each in array("H", noise)]
        known = input_tokens if self.tokens_per_word == 1 else None
        return Prompt(" ".join(words), max(output_tokens, 2), known)


@dataclass(frozen=True)
class FromFile:
    """The lines in turn, again and again. Only the line that is asked for is read."""

    request: Request
    seed: int
    offsets: "array[int]"

    def prompt(self, index: int) -> Prompt:
        assert self.request.prompts
        with open(self.request.prompts, "rb") as file:
            file.seek(self.offsets[index % (len(self.offsets) - 1)])
            line = json.loads(file.readline())
        content = line.get("prompt") or line["messages"]
        if not self.request.is_cache_off:
            content = _tagged(content, " ".join(_tag(self.seed + index)) + "\n")
        return Prompt(content, line.get("output_tokens", self.request.output_tokens))


def _tag(number: int) -> list[str]:
    """The number's last digits as words. The one that changes fastest comes first."""
    return [WORDS[number // len(WORDS) ** place % len(WORDS)] for place in range(_TAG_WORDS)]


def _tagged(content: str | list[dict[str, Any]], tag: str) -> str | list[dict[str, Any]]:
    if isinstance(content, str):
        return tag + content
    first, *others = content
    return [{**first, "content": tag + (first.get("content") or "")}, *others]


def _draw(most: int, shortest: float, position: float) -> int:
    least = math.ceil(most * shortest)
    return least + int((position + 0.5) % 1 * (most - least + 1))


def _calibrate(request: Request) -> tuple[int, float]:
    """Asks the server how many tokens it adds to a prompt, and how many it makes of a word."""

    def count(words: int) -> int:
        text = " ".join(random.sample(WORDS, words))
        return endpoint.complete(request, text, 1).input_tokens

    with_one_word = count(1)
    least = _draw(request.input_tokens, request.shortest, 0.5)
    if least < with_one_word:
        added = "its chat template" if request.api == "chat" else "its special tokens"
        raise DataError(
            f"A prompt of {least} tokens is too short: with {added}, the server counts "
            f"{with_one_word} for one word. Raise --llm_serving_input_tokens."
        )
    # A short probe sizes the long one, which must fit the context as the real prompts do.
    tokens_per_word = 1.0
    for most_words in (8, len(WORDS) - 1):
        more = min(int((request.input_tokens - with_one_word) / tokens_per_word), most_words)
        if more:
            tokens_per_word = (count(1 + more) - with_one_word) / more
        if tokens_per_word < 0.9:
            raise DataError(
                f"The server counted {with_one_word + round(more * tokens_per_word)} tokens in "
                f"{1 + more} words, so it shortens prompts or its `usage` is wrong. Give it a "
                "longer context, or lower --llm_serving_input_tokens."
            )
    if tokens_per_word != 1:
        say(note=f"A word has {tokens_per_word:.2f} tokens here, so prompts' lengths are inexact.")
    return max(with_one_word - round(tokens_per_word), 0), tokens_per_word
