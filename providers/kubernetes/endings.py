"""Why a run's pods have ended, as the error that says what to do next."""

from collections.abc import Iterator

from accelbench import errors
from accelbench.providers.kubernetes import job
from accelbench.providers.kubernetes.cluster import Json
from accelbench.providers.kubernetes.pod import CONTAINER
from accelbench.providers.kubernetes.snapshot import (
    Snapshot,
    condition,
    container_statuses,
    newest,
    words,
)

_Preempted = errors.Resource.Preempted
_JOB_ENDS = ("Failed", "FailureTarget", "Complete", "SuccessCriteriaMet")
_OUT_OF_TIME = ("DeadlineExceeded", "CompletionsReached", "Completed")
_OVER_ITS_OWN_LIMIT = ("exceeds the limit", "exceeds the total limit", "exceeded its local")


def why_ended(seen: Snapshot, *, has_started: bool) -> errors.Error | None:
    """None while all may still be well."""
    return next(_causes(seen, has_started), None)


def _causes(seen: Snapshot, has_started: bool) -> Iterator[errors.Error]:
    """The most telling first: once one pod has failed, the Job ends the others."""
    name = f"Job {seen.resource.name}"
    for pod in seen.pods:
        yield from _killed_for_memory(pod)
    for pod in seen.pods:
        yield from _taken_away(pod)
    if has_started and seen.is_suspended:
        yield _Preempted(f"{name} was suspended, as a queue does to make room for other work.")
    end = _end_of_job(seen)
    yield from _ended_as_a_whole(seen, end)
    staying = [pod for pod in seen.pods if "deletionTimestamp" not in pod["metadata"]]
    for pod in staying:
        yield from _exited(pod)
    if has_started:
        for gone in _started_pods(seen) - {pod["metadata"]["name"] for pod in staying}:
            yield errors.VirtualMachine.MachineLostError(f"Pod {gone} was deleted.")
    if end:
        yield errors.VirtualMachine.MachineLostError(f"{name} has lost a pod: {words(end)}.")


def _ended_as_a_whole(seen: Snapshot, end: Json) -> Iterator[errors.Error]:
    name = f"Job {seen.resource.name}"
    if end.get("reason") in _OUT_OF_TIME:
        yield _out_of_time(name)
    if end.get("reason") == "PodFailurePolicy":
        yield _Preempted(f"A pod of {name} was evicted or preempted.")
    is_deleted = not seen.job or "deletionTimestamp" in seen.job["metadata"]
    if is_deleted and not end:
        has_expired = seen.resource.has_expired
        yield _out_of_time(name) if has_expired else errors.Error(f"{name} was deleted.")


def _end_of_job(seen: Snapshot) -> Json:
    """Its events outlast it by an hour."""
    if seen.job:
        return next(filter(None, (condition(seen.job, kind) for kind in _JOB_ENDS)), {})
    reasons = (*_OUT_OF_TIME, "PodFailurePolicy", "BackoffLimitExceeded")
    return newest(seen.events(seen.resource.name), *reasons) or {}


def _started_pods(seen: Snapshot) -> set[str]:
    noted = (seen.job or {}).get("metadata", {}).get("annotations", {}).get(job.STARTED_PODS, "")
    return {*noted.split(), *(pod["metadata"]["name"] for pod in seen.pods)}


def _out_of_time(name: str) -> errors.Error:
    return errors.VmUtil.IssueCommandTimeoutError(
        f"{name} has reached its deadline. Raise --timeout_minutes."
    )


def _called(pod: Json) -> str:
    node = pod["spec"].get("nodeName")
    return f"Pod {pod['metadata']['name']}" + (f" on {node}" if node else "")


def _ended_containers(pod: Json) -> Iterator[tuple[str, Json]]:
    """Ours, and an init container that has kept it from starting. A sidecar's end is its own."""
    for each in container_statuses(pod):
        ended = each.get("state", {}).get("terminated")
        is_fatal = ended and ended.get("exitCode") and pod["status"].get("phase") == "Failed"
        if ended and (each["name"] == CONTAINER or is_fatal):
            yield each["name"], ended


def _killed_for_memory(pod: Json) -> Iterator[errors.Error]:
    for name, ended in _ended_containers(pod):
        if ended.get("reason") == "OOMKilled":
            own: Json = next(
                (each for each in pod["spec"]["containers"] if each["name"] == name), {}
            )
            limit = own.get("resources", {}).get("limits", {}).get("memory")
            over = f"its limit of {limit}" if limit else "what its node had free"
            yield errors.Benchmarks.RunError(
                f"{_called(pod)} was killed for memory (OOMKilled): it needed more than {over}, "
                "counting /dev/shm. Ask for more with --k8s_memory."
            )


def _taken_away(pod: Json) -> Iterator[errors.Error]:
    status = pod.get("status", {})
    if status.get("reason") == "Evicted":
        evicted = f"{_called(pod)} was evicted: {words(status)}."
        is_own_fault = any(each in evicted for each in _OVER_ITS_OWN_LIMIT)  # It would be again.
        yield errors.Benchmarks.RunError(evicted) if is_own_fault else _Preempted(evicted)
    is_ending = "deletionTimestamp" in pod["metadata"] or status.get("phase") == "Failed"
    if is_ending and (disruption := condition(pod, "DisruptionTarget")):
        how = "preempted" if disruption.get("reason") == "PreemptionByScheduler" else "evicted"
        yield _Preempted(f"{_called(pod)} was {how}: {words(disruption)}.")
    if status.get("phase") == "Failed" and status.get("reason") in ("Terminated", "NodeShutdown"):
        yield _Preempted(f"{_called(pod)} went down with its node: {words(status)}.")


def _exited(pod: Json) -> Iterator[errors.Error]:
    status = pod.get("status", {})
    if status.get("phase") == "Failed" and status.get("reason"):
        yield errors.Resource.RetryableCreationError(
            f"{_called(pod)} was refused by its node ({status['reason']}): {words(status)}."
        )
    for name, ended in _ended_containers(pod):
        if ended.get("exitCode") == 0:
            yield _out_of_time(_called(pod))
        elif ended.get("reason") in ("Unknown", "ContainerStatusUnknown"):
            yield errors.VirtualMachine.MachineLostError(
                f"{_called(pod)} was lost, as when its node restarts."
            )
        elif name == CONTAINER and "python3: not found" in words(ended):
            yield errors.Resource.CreationError(
                f"{_called(pod)} has failed: its image has no python3.",
                remedy="Give --k8s_tools_image one that can lend it, as the default does.",
            )
        else:
            yield errors.Resource.CreationError(
                f"{_called(pod)} has failed: its container {name} exited with "
                f"{ended.get('exitCode')}: {words(ended)}."
            )
