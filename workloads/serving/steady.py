"""Measures users who are out of step, as after an hour, and not the start and the end of a run.

Users who start together queue for the server with all their prompts. That queue would be the 99th
percentile of TTFT, and with equal lengths an engine that puts prompts first would never lose it.
"""

import math
import secrets
from collections.abc import Callable, Iterator
from typing import Any

from .answer import Answer
from .faults import failure_of
from .request import Prompt, Request
from .tally import Tally

LEAST_REQUESTS_PER_USER = 5
"""About two of each user's fall outside the time in which all are busy."""


class _LeadIn(Prompt):
    """A user's first request, which only makes it wait for its turn."""


def suits(users: int, requests: int) -> bool:
    """Two users form no queue worth the name."""
    return users > 2 and requests >= LEAST_REQUESTS_PER_USER * users


def lead_ins(prompt_at: Callable[[int], Prompt], users: int) -> Iterator[Prompt]:
    """Their prompts cost nothing, and their ends are spread evenly over one answer's time."""
    for user in range(1, users + 1):
        tokens = math.ceil(prompt_at(-user).output_tokens * user / users)
        yield _LeadIn(secrets.token_hex(4), tokens)


class SteadyTally(Tally):
    """Takes the pace from the requests during which every user had a real one open."""

    def __init__(self, request: Request, users: int) -> None:
        super().__init__(request)
        self._users = self._lead_ins_left = users
        self._unsent = request.requests
        self._opened = self._closed = math.inf
        self._steady_tokens, self._user_seconds = 0, 0.0

    def add(self, prompt: Prompt, answer: Answer) -> None:
        if self._unsent:
            self._unsent -= 1
        else:
            self._closed = min(self._closed, answer.ended)
        if isinstance(prompt, _LeadIn) and not failure_of(answer):
            self._lead_ins_left -= 1
            if not self._lead_ins_left:
                self._opened = answer.ended
            return
        super().add(prompt, answer)
        if self._opened <= answer.scheduled and answer.ended <= self._closed:
            self._steady_tokens += answer.output_tokens or 0
            self._user_seconds += answer.ended - answer.scheduled

    def figures(self) -> dict[str, Any]:
        """`seconds` is what all the measured requests take at that pace."""
        found = super().figures()
        # One very long answer in a user's file can leave next to no such requests.
        if self._steady_tokens < self.output_tokens / LEAST_REQUESTS_PER_USER:
            return found
        throughput = self._users * self._steady_tokens / self._user_seconds  # Little's law.
        to_unix = found["start"] - self._start
        busy = {"start": self._opened + to_unix, "end": self._closed + to_unix}
        return found | busy | {"seconds": self.output_tokens / throughput}
