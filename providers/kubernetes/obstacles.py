"""What keeps a run's pods from starting, in the cluster's own words, and whether to wait."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from accelbench import errors
from accelbench.providers.kubernetes import placement
from accelbench.providers.kubernetes.cluster import Json
from accelbench.providers.kubernetes.hardware import TPU
from accelbench.providers.kubernetes.options import Options
from accelbench.providers.kubernetes.snapshot import (
    Snapshot,
    condition,
    container_statuses,
    is_running,
    newest,
    words,
)

_Invalid = errors.Config.InvalidValue
_NoRoom = errors.Benchmarks.InsufficientCapacityCloudFailure
_AUTOSCALER_SECONDS, _GPU_AUTOSCALER_SECONDS = 25, 50
"""The cluster autoscaler looks every 10 s, and holds back for 30 s before it orders a GPU."""
_SETTLING_SECONDS = 5
"""For what has just been deleted to stop counting, or what has just been made to be seen."""
_HICCUP_SECONDS = 90
"""Enough for a kubelet's first four tries."""
_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")
_NO_NODE_IS_COMING = ("NotTriggerScaleUp", "FailedScaleUp")
_PULLING = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_NO_SUCH_IMAGE = re.compile(
    r"not found|manifest unknown|denied|unauthorized|forbidden|no match for platform"
    r"|no basic auth|InvalidImageName|ErrImageNeverPull",
    re.IGNORECASE,
)
_MISSING = re.compile(r'(secret|configmap|persistentvolumeclaim) "[^"]+" not found|find key', re.I)
_WAIT_ANYWAY = "To wait for room, give --k8s_wait_for_nodes."


class Obstacle(NamedTuple):
    text: str
    error: type[errors.Error] = _NoRoom
    patience: float = math.inf
    """How many seconds it may last before the run fails with `error`."""
    remedy: str = ""

    @property
    def kind(self) -> str:
        """The same from one of the cluster's tries to the next, whose ports and ids differ."""
        is_retried = self.patience == _HICCUP_SECONDS
        return self.text.partition(":")[0] if is_retried else re.sub(r"\d+", "", self.text)


def worst(seen: Snapshot, options: Options) -> Obstacle | None:
    """None if the pods are simply on their way."""
    return min(_all(seen, options), key=lambda each: each.patience, default=None)


def of_refusal(message: str, options: Options) -> Obstacle:
    """For a pod that the API server would not create."""
    text = re.sub(r'^(Error creating: )?(pods "[^"]*" is forbidden: )?', "", message).rstrip(".")
    text = f"The cluster refuses the pod: {text}."
    if "exceeded quota" in text:
        patience = _patience(options, _SETTLING_SECONDS, may_come=bool(options.queue))
        return Obstacle(text, errors.Benchmarks.QuotaFailure, patience, _WAIT_ANYWAY)
    if "autogke-" in text:
        return Obstacle(text, _Invalid, 0, advice_for(text))
    if "must specify" in text:
        advice = "Give --k8s_cpus and --k8s_memory, and anything else in --k8s_pod_patch."
        return Obstacle(text, _Invalid, 0, advice)
    if re.search("PodSecurity|is invalid|not found|denied|no PriorityClass", text):
        return Obstacle(text, _Invalid, 0)
    return Obstacle(text, errors.Resource.CreationError, _HICCUP_SECONDS)


def advice_for(refusal: str) -> str:
    if not re.search("autogke-(gpu|node-affinity-selector)-limitation", refusal):
        return ""
    return (
        "Autopilot takes only its own labels. Name a GPU by one, as in "
        "--k8s_node_selector=cloud.google.com/gke-accelerator=nvidia-h100-80gb."
    )


def _patience(options: Options, seconds: float, *, may_come: bool) -> float:
    if options.wait_for_nodes is None:
        return math.inf if may_come else seconds
    return math.inf if options.wait_for_nodes else 0


def _all(seen: Snapshot, options: Options) -> Iterator[Obstacle]:
    assert seen.job is not None
    if seen.is_suspended:
        yield _queued(seen, options)
        return
    lacks_pods = len(seen.pods) < seen.job["spec"]["completions"]
    if lacks_pods and (refusal := newest(seen.events(seen.resource.name), "FailedCreate")):
        yield of_refusal(words(refusal), options)
    waiting = [pod for pod in seen.pods if not is_running(pod)]
    if unplaced := [pod for pod in waiting if condition(pod, "PodScheduled", "False")]:
        yield _unplaced(seen, unplaced[0], options)
    placed = [pod for pod in waiting if pod["spec"].get("nodeName")]
    # One pod stands for them all, so that a large Job does not cost a call for each.
    if pod := next((each for each in placed if _stuck(each)), next(iter(placed), None)):
        yield from _on_its_node(pod, seen.events(pod["metadata"]["name"]))


def _queued(seen: Snapshot, options: Options) -> Obstacle:
    queue = f"the queue {options.queue}" if options.queue else "a queue"
    text = f"Job {seen.resource.name} waits in {queue}"
    if not (held := condition(seen.workload(), "QuotaReserved", "False")):
        return Obstacle(f"{text}.")
    if re.search(r"LocalQueue \S* doesn't exist", words(held)):
        return Obstacle(f"{text}: {words(held)}.", _Invalid, 0, "Name another with --k8s_queue.")
    return Obstacle(f"{text}: {words(held)}.")


def _unplaced(seen: Snapshot, pod: Json, options: Options) -> Obstacle:
    verdict = condition(pod, "PodScheduled", "False") or {}
    said = re.split(r"\.? (?:no new claims to deallocate|preemption:)", words(verdict))[0]
    text = f"No node takes the pod: {said.rstrip('.,')}."
    if _MISSING.search(said):
        return Obstacle(text, _Invalid, 0)
    if verdict.get("reason") != "Unschedulable" or re.search(
        "unbound immediate|ephemeral vol", said
    ):
        return Obstacle(text)
    if "untolerated taint" in said and (taints := _taints_in_the_way(pod, seen.nodes)):
        text += f" The taints are {', '.join(taints)}."
    events = seen.events(pod["metadata"]["name"])
    scaling = newest(events, *_NODE_IS_COMING, *_NO_NODE_IS_COMING) or {}
    text += f" The autoscaler says: {words(scaling)}." if scaling else ""
    may_come = bool(
        options.queue
        or scaling.get("reason") in _NODE_IS_COMING
        or pod["status"].get("nominatedNodeName")
        or pod["spec"].get("schedulerName", "default-scheduler") != "default-scheduler"
    )
    patience = _patience(options, _seconds_for_an_autoscaler(pod, seen.nodes), may_come=may_come)
    return Obstacle(text, _NoRoom, patience, " ".join([*_ways_out(said, pod), _WAIT_ANYWAY]))


def _seconds_for_an_autoscaler(pod: Json, nodes: list[Json]) -> float:
    if nodes and not any(node.get("spec", {}).get("providerID") for node in nodes):
        return _SETTLING_SECONDS  # No cloud stands behind them.
    limits = (each.get("resources", {}).get("limits", {}) for each in pod["spec"]["containers"])
    has_devices = any("/" in name for each in limits for name in each)
    return _GPU_AUTOSCALER_SECONDS if has_devices else _AUTOSCALER_SECONDS


def _taints_in_the_way(pod: Json, nodes: list[Json]) -> list[str]:
    """The scheduler no longer names them."""
    return sorted({t for node in nodes for t in placement.taints_in_the_way(pod["spec"], node)})


def _ways_out(said: str, pod: Json) -> Iterator[str]:
    limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
    if f"Insufficient {TPU}" in said and limits.get(TPU) == "8":
        yield "If the slice has two hosts, as xpk's do, give --k8s_tpu_chips_per_node=4."
    if "untolerated taint" in said:
        yield "To put up with a taint, give --k8s_tolerations."
    if "anti-affinity" in said:
        yield "To let pods share a node, give --nokubernetes_anti_affinity."
    if "affinity/selector" in said:
        yield "`pkb doctor` says what the nodes offer."


def _stuck(pod: Json) -> tuple[Json, Json] | None:
    """A container's status, and what it waits for."""
    for each in container_statuses(pod):
        waiting = each.get("state", {}).get("waiting", {})
        if waiting.get("reason") not in (None, "ContainerCreating", "PodInitializing"):
            return each, waiting
    return None


def _on_its_node(pod: Json, events: list[Json]) -> Iterator[Obstacle]:
    if stuck := _stuck(pod):
        container, waiting = stuck
        if waiting["reason"] in _PULLING:
            yield _not_pulled(container.get("image", ""), waiting, events)
        else:
            yield _fault(f"The container {container['name']} cannot start: {words(waiting)}.")
        return
    last = newest(
        events,
        "FailedMount",
        "FailedAttachVolume",
        "FailedCreatePodSandBox",
        "Pulling",
        "Pulled",
        "Started",
    )
    if last and last["reason"] == "Pulling":
        yield Obstacle(f"{words(last)}.")
    elif last and last["reason"].startswith("Failed"):
        fault = _fault(f"The pod cannot start: {words(last)}.")
        # A volume may take minutes to leave its last node, and its failures are not taken back.
        is_passing = fault.patience and last["reason"] != "FailedCreatePodSandBox"
        yield fault._replace(patience=math.inf) if is_passing else fault


def _fault(text: str) -> Obstacle:
    if _MISSING.search(text) or "runAsNonRoot" in text:
        return Obstacle(text, _Invalid, 0)
    return Obstacle(text, errors.Resource.RetryableCreationError, _HICCUP_SECONDS)


def _not_pulled(image: str, waiting: Json, events: list[Json]) -> Obstacle:
    failures = (words(each) for each in events if words(each).startswith("Failed to pull image"))
    said = words(waiting)
    if waiting["reason"] == "ImagePullBackOff":  # Only the first try's event has the cause.
        said = next(failures, said)
    text = f"The image {image} cannot be pulled: {said}."
    if lacking := newest(events, "FailedToRetrieveImagePullSecret"):
        text += f" {words(lacking)}."
    if _NO_SUCH_IMAGE.search(f"{waiting['reason']} {said}".replace(image, "")):
        return Obstacle(text, _Invalid, 0, "Check --container_image and --k8s_image_pull_secrets.")
    return Obstacle(text, errors.Benchmarks.KnownIntermittentError, _HICCUP_SECONDS)
