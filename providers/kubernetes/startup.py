"""Follows a Job from its creation until all its pods run, and then sets the run's deadline."""

import logging
import math
import time
from typing import NamedTuple

from accelbench import errors
from accelbench.config.options import build
from accelbench.providers.base import Order, Progress, Request
from accelbench.providers.kubernetes import endings, job, nodes, obstacles
from accelbench.providers.kubernetes.cluster import Cluster, Json
from accelbench.providers.kubernetes.obstacles import Obstacle
from accelbench.providers.kubernetes.options import Options
from accelbench.providers.kubernetes.snapshot import Snapshot

_log = logging.getLogger(__name__)
_LONGEST_PAUSE = 5
"""Between looks at a Job that waits for a queue or a node."""


class Started(NamedTuple):
    cluster: Cluster
    pods: list[Json]
    nodes: list[Json]
    """One for each pod. It is empty if it cannot be read."""


class Startup:
    def __init__(self, order: Order) -> None:
        self.started: Started | None = None
        self._options = build(Options, order.run.flags)
        self._seconds = order.seconds
        self._asked = self._resumed = self._next_look = time.monotonic()
        self._obstacle: Obstacle | None = None
        self._blocked_since = math.inf
        self._said: set[str] = set()

    def step(self, request: Request) -> Progress:
        now = time.monotonic()
        waited = now - self._asked
        if now < self._next_look and waited < request.wait_seconds:
            return Progress(is_billed=False)
        seen = Snapshot.of(request.resource)
        if seen.is_running:
            self.started = Started(seen.cluster, seen.pods, nodes.under(seen.cluster, seen.pods))
            self._set_deadline(seen)
            return Progress(is_billed=True, is_ready=True)
        if cause := endings.why_ended(seen, has_started=False):
            raise cause
        if seen.is_suspended:
            self._resumed = now
        obstacle = self._note(obstacles.worst(seen, self._options), now)
        if obstacle and now - self._blocked_since >= obstacle.patience:
            raise obstacle.error(" ".join(filter(None, (obstacle.text, obstacle.remedy))))
        if waited >= request.wait_seconds:
            kind = (
                obstacle.error if obstacle else errors.Benchmarks.InsufficientCapacityCloudFailure
            )
            raise kind(
                f"The pods did not start within {self._options.wait_minutes:g} minutes "
                f"(--k8s_wait_minutes). {obstacle.text if obstacle else _where(seen)}"
            )
        is_placed = seen.pods and all(pod["spec"].get("nodeName") for pod in seen.pods)
        self._next_look = now + min(waited / 50, 1 if is_placed else _LONGEST_PAUSE)
        if not obstacle or obstacle.kind in self._said:
            return Progress(is_billed=False)
        self._said.add(obstacle.kind)
        return Progress(is_billed=False, reason=obstacle.text)

    def _note(self, obstacle: Obstacle | None, now: float) -> Obstacle | None:
        """Its patience runs for as long as the failure stays of one kind, whatever its words."""
        if obstacle and obstacle.patience < math.inf:
            if not self._obstacle or self._obstacle.error is not obstacle.error:
                self._blocked_since = now
            self._obstacle = obstacle
        else:
            self._obstacle, self._blocked_since = None, now
        return obstacle

    def _set_deadline(self, seen: Snapshot) -> None:
        """A Job's clock starts when it is created or resumed. Ours cannot have started later."""
        seconds = math.ceil(time.monotonic() - self._resumed) + self._seconds + job.SLACK_SECONDS
        names = " ".join(pod["metadata"]["name"] for pod in seen.pods)
        changes = {
            "metadata": {"annotations": {job.STARTED_PODS: names}},
            "spec": {"activeDeadlineSeconds": seconds},
        }
        try:
            seen.cluster.patch("jobs", seen.resource.name, changes)
        except (errors.Resource.AccessDenied, errors.Resource.CreationError) as error:
            _log.warning(
                "If this process dies, the pods may stay for up to %g minutes more "
                "(--k8s_wait_minutes), as the Job's deadline cannot be moved: %s",
                *(self._options.wait_minutes, error.cause),
            )


def _where(seen: Snapshot) -> str:
    if nodes := sorted({pod["spec"].get("nodeName", "") for pod in seen.pods} - {""}):
        return f"The cluster has placed them on {', '.join(nodes)}, and gives no reason."
    return "The cluster has placed none, and gives no reason."
