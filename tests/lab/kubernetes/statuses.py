"""What a kubelet tells the API server about a pod."""

import secrets

from tests.lab.hosts import CONTROLLER_ADDRESS
from tests.lab.kubernetes import images
from tests.lab.kubernetes.containers import timestamp

_NEVER_STARTED = {
    "exitCode": 137,
    "reason": "ContainerStatusUnknown",
    "message": "The container could not be located when the pod was terminated",
}


def _of_container(pod, spec):
    name, container = spec["name"], pod.containers.get(spec["name"])
    status = {"name": name, "image": spec["image"], "imageID": "", "restartCount": 0}
    if container:
        state = container.state()
        status |= {"image": images.full_name(spec["image"])}
        status |= {"imageID": images.image_id(spec["image"])}
        status |= {"containerID": f"containerd://{container.id}"}
    elif pod.is_over and (pod.verdict or pod.is_to_be_deleted):
        state = {"terminated": _NEVER_STARTED}
    else:
        has_inits = "initContainers" in pod.manifest["spec"]
        usual = {"reason": "PodInitializing" if has_inits else "ContainerCreating"}
        state = {"waiting": pod.waiting.get(name, usual)}
    return status | {"state": state, "ready": "running" in state, "started": "running" in state}


def _have_succeeded(statuses):
    return all(each["state"].get("terminated", {}).get("exitCode") == 0 for each in statuses)


def of_pod(pod):
    first, others = (
        [_of_container(pod, spec) for spec in pod.manifest["spec"].get(kind, ())]
        for kind in ("initContainers", "containers")
    )
    phase, verdict = "Running" if pod.started_at else "Pending", {}
    if pod.is_over:
        verdict = pod.verdict
        phase = "Succeeded" if _have_succeeded(others) and not verdict else "Failed"
    is_ready = all(status["ready"] for status in others)
    truths = {"Initialized": _have_succeeded(first), "Ready": is_ready}
    truths |= {"ContainersReady": is_ready, "PodReadyToStartContainers": bool(pod.containers)}
    conditions = [{"type": name, "status": str(truth)} for name, truth in truths.items()]
    status = {"phase": phase, "startTime": timestamp(pod.seen_at), "hostIP": CONTROLLER_ADDRESS}
    status |= {"initContainerStatuses": first, "containerStatuses": others}
    if pod.containers or pod.waiting:
        status |= {"podIP": pod.address, "podIPs": [{"ip": pod.address}]}
    return status | verdict | {"conditions": conditions + verdict.get("conditions", [])}


def event(pod, level, reason, message):
    about = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
    return {
        "kind": "Event",
        "metadata": {"name": f"{pod.name}.{secrets.token_hex(8)}"},
        "involvedObject": about | {"namespace": pod.manifest["metadata"]["namespace"]},
        "source": {"component": "kubelet", "host": pod.node.name},
        "type": level,
        "reason": reason,
        "message": message,
        "count": 1,
        "firstTimestamp": timestamp(),
        "lastTimestamp": timestamp(),
    }
