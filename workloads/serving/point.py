"""Measures one concurrency: so many users, each of whom asks again as soon as it is answered."""

import itertools
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from time import monotonic
from typing import Any

from ..data.reporting import say
from . import prompts, steady
from .answer import Answer
from .faults import Fault, failure_of
from .pool import Pool
from .request import Prompt, Request
from .tally import Tally

_WARM_UP_TOKENS = 4
_WARM_UP_PROMPTS = 2
_SECONDS_BETWEEN_NOTES = 30


def run(request: Request, folder: Path) -> dict[str, Any]:
    return measure(request, prompts.source(request).prompt)


def measure(request: Request, prompt_at: Callable[[int], Prompt]) -> dict[str, Any]:
    users = min(request.concurrency, request.requests)
    with Pool(request, users) as pool:
        if warm_up(pool, request, prompt_at, users):
            asked: Iterator[Prompt] = map(prompt_at, range(request.requests))
            if steady.suits(users, request.requests):
                pool.tally = steady.SteadyTally(request, users)
                asked = itertools.chain(steady.lead_ins(prompt_at, users), asked)
            pool.on_end = _Progress(request, pool.tally).note
            pool.keep_busy(enumerate(asked), users)
    return pool.tally.result(processes=pool.processes)


def warm_up(pool: Pool, request: Request, prompt_at: Callable[[int], Prompt], users: int) -> bool:
    """Opens every user's connection and fills the server's batch once. Says whether all went well.

    Only a few prompts have their full length, as a thousand of those would take minutes.
    """
    full = [prompt_at(-1 - each) for each in range(min(users, _WARM_UP_PROMPTS))]
    asked = [each._replace(output_tokens=min(each.output_tokens, _WARM_UP_TOKENS)) for each in full]
    asked += [Prompt(secrets.token_hex(4), _WARM_UP_TOKENS) for _ in range(users - len(full))]
    pool.tally = Tally(request, _failures)
    pool.keep_busy(enumerate(asked), users)
    if pool.tally.is_spoiled:
        return False
    pool.tally = Tally(request)
    return True


def _failures(_: Prompt, answer: Answer) -> list[Fault]:
    """The other guards do not suit such short prompts, which may be mostly a cached template."""
    return [failure] if (failure := failure_of(answer)) else []


class _Progress:
    def __init__(self, request: Request, tally: Tally) -> None:
        self._request, self._tally = request, tally
        self._started = self._noted = monotonic()

    def note(self, _: object, answer: Answer) -> None:
        if answer.ended > self._noted + _SECONDS_BETWEEN_NOTES:
            self._noted = answer.ended
            say(
                note=f"Concurrency {self._request.concurrency}: {self._tally.requests:,} of "
                f"{self._request.requests:,} requests after {self._noted - self._started:.0f} s."
            )
