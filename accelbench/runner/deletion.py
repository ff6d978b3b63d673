"""Deleting cloud resources, for teardown, failover and the sweep alike."""

import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import groupby

from accelbench import errors, providers
from accelbench.parallel import in_parallel
from accelbench.providers.base import Resource
from accelbench.runner import journal, orders, polling

_log = logging.getLogger(__name__)
_QUIET_SECONDS = 60
_UNANSWERED_SECONDS = 5
_UNANSWERED = "Cannot delete %s yet. Trying for up to %g s (--default_timeout): %s"


def delete_all(
    resources: Iterable[Resource], seconds: float, on_gone: Callable[[Resource, bool], None]
) -> dict[Resource, errors.Error]:
    """Machines first, and networks last. Tries every one, and returns why each that remains does.

    `on_gone` is also told whether there was anything left to delete.
    """
    failures: dict[Resource, errors.Error] = {}
    resources = sorted(resources, key=orders.layer_of, reverse=True)

    def delete(resource: Resource) -> None:
        entry = journal.entry_for(resource)
        answers: list[bool] = []
        mention_at = time.monotonic() + _QUIET_SECONDS
        warn_at = time.monotonic() + _UNANSWERED_SECONDS

        def step() -> bool:
            nonlocal mention_at, warn_at
            if time.monotonic() > mention_at:
                _log.info("Still waiting for the deletion of %s.", resource)
                mention_at = math.inf
            try:
                answers.append(providers.allocator(resource.cloud).delete(resource))
            except errors.Resource.Busy as busy:
                if time.monotonic() >= warn_at and not isinstance(busy, errors.Resource.NotYet):
                    _log.warning(_UNANSWERED, resource, seconds, busy)
                    warn_at = math.inf
                raise
            return answers[-1]

        try:
            polling.until(step, seconds, f"the deletion of {resource}")
        except errors.Error as error:
            failures[resource] = error
            with contextlib.suppress(errors.Error):  # The failure to delete matters more.
                journal.write(replace(entry or journal.Entry(resource, True), is_abandoned=True))
            return
        _log.debug("Confirmed gone: %s.", resource)
        if entry is None or entry.is_answered or resource.has_expired:
            journal.remove(resource)
        on_gone(resource, not answers[0])

    for _, layer in groupby(resources, orders.layer_of):
        # A machine that remains keeps the firewall rules that protect it, and those their network.
        in_use = {resource.run_id.lower() for resource in failures}
        in_parallel(delete, [each for each in layer if each.run_id.lower() not in in_use])
    return failures
