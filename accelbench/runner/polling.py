"""Waiting for a cloud: with growing pauses, a deadline, and a way to be stopped."""

import logging
import random
import time
from collections.abc import Callable
from typing import TypeVar

from accelbench import errors

_log = logging.getLogger(__name__)
_T = TypeVar("_T")
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 3
_LONGEST_BACK_OFF = 30


class Cancelled(errors.Error):
    """Something else failed or was stopped, so this is no longer wanted."""


class GaveUp(errors.Error):
    substatus = errors.Substatus.RETRIES_EXCEEDED


def until(
    step: Callable[[], _T | None],
    seconds: float,
    waiting_for: str,
    is_cancelled: Callable[[], bool] = lambda: False,
    longest_pause: float = _LONGEST_PAUSE,
) -> _T:
    """Calls `step` until it gives something other than None or False. `Busy` makes it back off."""
    deadline, pause, back_off = time.monotonic() + seconds, _FIRST_PAUSE, 0.25
    while True:
        if is_cancelled():
            raise Cancelled(f"No longer waiting for {waiting_for}.")
        try:
            if (result := step()) is not None and result is not False:
                return result
            cause, wait = "", pause
        except errors.Resource.Busy as busy:
            _log.debug("While waiting for %s: %s", waiting_for, busy)
            cause, wait = f" The last answer: {busy}", pause
            if not isinstance(busy, errors.Resource.NotYet):
                wait = back_off * random.uniform(1, 1.5)
                back_off = min(back_off * 2, _LONGEST_BACK_OFF)
        pause = min(pause * 1.5, longest_pause)
        if time.monotonic() >= deadline:
            raise GaveUp(f"Gave up waiting for {waiting_for} after {seconds:g} s.{cause}")
        resume = min(time.monotonic() + wait, deadline)
        while (left := resume - time.monotonic()) > 0 and not is_cancelled():
            time.sleep(min(left, 0.1))
