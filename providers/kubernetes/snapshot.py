"""A run's Job and pods at one moment. What only explains them is fetched when it is asked for."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from accelbench import errors
from accelbench.providers import claims
from accelbench.providers.base import Resource
from accelbench.providers.kubernetes import job, nodes
from accelbench.providers.kubernetes.cluster import Cluster, Json, Refused
from accelbench.providers.kubernetes.pod import CONTAINER

_KUEUE = "kueue.x-k8s.io"


@dataclass(frozen=True)
class Snapshot:
    cluster: Cluster
    resource: Resource
    job: Json | None
    pods: list[Json]
    """In the order of their indexes."""

    @classmethod
    def of(cls, resource: Resource) -> "Snapshot":
        """The Job is read last, so that it is never behind its pods."""
        cluster = Cluster.restore(resource.account, resource.endpoint)
        pods = cluster.items("pods", labelSelector=f"{claims.RUN_ID}={resource.run_id}")
        pods.sort(key=lambda pod: int(pod["metadata"].get("annotations", {}).get(job.INDEX, 0)))
        return cls(cluster, resource, cluster.get("jobs", resource.name), pods)

    @property
    def is_running(self) -> bool:
        wanted = self.job and not self.is_suspended and self.job["spec"]["completions"]
        return bool(wanted) and sum(map(is_running, self.pods)) == len(self.pods) == wanted

    @property
    def is_suspended(self) -> bool:
        return bool(self.job and self.job["spec"].get("suspend"))

    @cached_property
    def nodes(self) -> list[Json]:
        return nodes.readable(self.cluster)

    def events(self, name: str) -> list[Json]:
        """Of the Job or a pod, the newest first."""
        try:
            found = self.cluster.items("events", fieldSelector=f"involvedObject.name={name}")
        except errors.Resource.AccessDenied:
            return []
        return sorted(found, key=_time_of, reverse=True)

    def workload(self) -> Json:
        """Kueue's record of the Job. Empty if there is none to read."""
        assert self.job is not None
        owner = f"kueue.x-k8s.io/job-uid={self.job['metadata']['uid']}"
        try:
            if not (api := kueue_api(self.cluster)):
                return {}
            path = f"{api}/namespaces/{self.cluster.namespace}/workloads"
            return next(iter(self.cluster.call("GET", path, labelSelector=owner)["items"]), {})
        except (errors.Resource.AccessDenied, Refused):
            return {}


def kueue_api(cluster: Cluster) -> str | None:
    """The path of the version that the cluster prefers. None if it has no Kueue."""
    ours = (each for each in cluster.call("GET", "/apis")["groups"] if each["name"] == _KUEUE)
    return next((f"/apis/{each['preferredVersion']['groupVersion']}" for each in ours), None)


def is_running(pod: Json) -> bool:
    status = pod.get("status", {})
    is_up = status.get("phase") == "Running" and "running" in machine_status(pod).get("state", {})
    return bool(is_up and status.get("podIP") and "deletionTimestamp" not in pod["metadata"])


def machine_status(pod: Json) -> Json:
    """Of our container. An admission webhook may have put another before it."""
    statuses = pod.get("status", {}).get("containerStatuses", ())
    return next((each for each in statuses if each["name"] == CONTAINER), {})


def container_statuses(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def condition(found: Json, kind: str, status: str = "True") -> Json | None:
    conditions = found.get("status", {}).get("conditions") or ()
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)


def newest(events: Iterable[Json], *reasons: str) -> Json | None:
    return next((event for event in events if event.get("reason") in reasons), None)


def words(found: Json) -> str:
    """The message of a condition, a state or an event, as one line with no full stop."""
    return " ".join(str(found.get("message") or found.get("reason") or "").split()).rstrip(".")


def _time_of(event: Json) -> str:
    repeated = (event.get("series") or {}).get("lastObservedTime")
    last = repeated or event.get("lastTimestamp") or event.get("eventTime")
    return str(last or event["metadata"].get("creationTimestamp")).rstrip("Z")
