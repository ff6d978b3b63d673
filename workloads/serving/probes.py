"""What is learnt of a server before LoadGen starts: how fast it is alone, and how much it takes."""

import itertools
from collections.abc import Callable, Iterator
from time import monotonic
from typing import NamedTuple

from ..data.reporting import say
from .answer import Answer
from .faults import TOLERANCE
from .pool import Pool
from .request import Prompt, Request
from .system import milliseconds
from .tally import Tally

_LONE_REQUESTS = 3
_FIRST_USERS, _MOST_USERS = 4, 1024
_LEAST_GAIN = 1.15
_HARMLESS_LAG_MS = 10


class NoNumber(Exception):
    """Its arguments are the reasons."""


class Capacity(NamedTuple):
    rate: float
    """Requests a second."""
    users: int
    """So many at once keep the server full."""
    is_lower_bound: bool = False
    """The client could not keep enough streams open to fill it."""


def lone_requests(pool: Pool, request: Request, prompt_at: Callable[[int], Prompt]) -> list[Answer]:
    """The first prompts are those of the warm-up, so a cache that would hold them shows."""
    answers: list[Answer] = []
    pool.tally, pool.on_end = Tally(request), lambda _, answer: answers.append(answer)
    pool.keep_busy(((each, prompt_at(-1 - each)) for each in range(_LONE_REQUESTS)), 1)
    pool.on_end = None
    require_sound(pool.tally)
    return answers


def require_limits_in_reach(request: Request, answers: list[Answer]) -> None:
    ttft_ms, tpot_ms = map(min, zip(*map(milliseconds, answers), strict=True))
    for name, ms, limit in (
        ("TTFT", ttft_ms, request.ttft_limit_ms),
        ("TPOT", tpot_ms, request.tpot_limit_ms),
    ):
        if ms > limit:
            raise NoNumber(
                f"No rate can meet the limits: a lone request has a {name} of {ms:,.1f} ms, and "
                f"the limit is {limit:,g} ms. Raise --llm_serving_{name.lower()}_limit_ms, or "
                "measure Offline."
            )


def capacity(
    pool: Pool, request: Request, prompt_at: Callable[[int], Prompt], seconds: float, slots: float
) -> Capacity:
    """Doubles the users until more add little, or they fill the server's `slots`.

    Each number of them gets at least `seconds`.
    """
    indexes = itertools.count()

    def prompts(least: int) -> Iterator[tuple[int, Prompt]]:
        deadline = monotonic() + seconds
        for sent in itertools.count():
            if sent >= least and monotonic() > deadline:
                return
            yield sent, prompt_at(next(indexes))

    best, users = Capacity(0, _FIRST_USERS), _FIRST_USERS
    while users <= _MOST_USERS:
        pool.tally = tally = Tally(request)
        pool.keep_busy(prompts(2 * users), users)
        require_sound(tally)
        rate = tally.requests / tally.figures()["seconds"]
        say(note=f"With {users:,} requests at once the server answers {rate:,.2f} a second.")
        if starvation(tally):
            return Capacity(best.rate or rate, best.users, is_lower_bound=True)
        if rate < best.rate * _LEAST_GAIN or users >= slots:
            return Capacity(max(rate, best.rate), 2 * users)
        best, users = Capacity(rate, users), 2 * users
    return Capacity(best.rate, users, is_lower_bound=True)


def require_sound(tally: Tally) -> None:
    if tally.is_spoiled:
        raise NoNumber(*tally.problems())


def starvation(tally: Tally) -> list[str]:
    """For throughput a late request matters only if most are: the server then waits for us."""
    facts, latency_ms = tally.facts(), tally.figures()["latency_ms"].get("p50", 0)
    lag_ms = sum(facts[name].get("p50", 0) for name in ("send_lag_ms", "read_lag_ms"))
    if lag_ms <= max(TOLERANCE * latency_ms, _HARMLESS_LAG_MS):
        return []
    return [
        f"The client fell behind: of a request's {latency_ms:,.0f} ms, {lag_ms:,.0f} ms were its "
        "own. Leave it more free cores, or raise --llm_serving_client_processes."
    ]
