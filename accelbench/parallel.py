"""Calls a function for many items at once, such as the machines of a run."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from typing import TypeVar

from accelbench import errors

_T = TypeVar("_T")
_R = TypeVar("_R")
_FAILURES_SHOWN = 5


def in_parallel(function: Callable[[_T], _R], items: Iterable[_T], limit: int = 256) -> list[_R]:
    """Returns the results in order. Every call is made, and their failures are raised together.

    The threads are daemons, unlike an executor's, so a stuck call cannot keep a stopped run alive.
    """
    pending = deque(enumerate(items))
    if len(pending) == 1:
        return [function(pending[0][1])]
    results: dict[int, _R] = {}
    failures: dict[int, BaseException] = {}

    def work() -> None:
        while True:
            try:
                index, item = pending.popleft()
            except IndexError:
                return
            try:
                results[index] = function(item)
            except BaseException as failure:
                failures[index] = failure

    threads = [threading.Thread(target=work, daemon=True) for _ in range(min(limit, len(pending)))]
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        pending.clear()
    if failures:
        raise _combine([failures[index] for index in sorted(failures)])
    return [results[index] for index in sorted(results)]


def _combine(failures: list[BaseException]) -> BaseException:
    for failure in failures:
        if not isinstance(failure, errors.Error):
            return failure  # A stop or a bug, which matters more than what failed beside it.
    messages = list(dict.fromkeys(map(str, failures)))
    if len(messages) > _FAILURES_SHOWN:
        messages[_FAILURES_SHOWN:] = [f"... and {len(messages) - _FAILURES_SHOWN} more."]
    for message in messages[1:]:  # The first failure is kept, so that callers can catch its kind.
        failures[0].add_note(message)
    return failures[0]
