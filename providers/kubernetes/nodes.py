"""What the nodes under a run's pods say of themselves, where we may read them."""

import re
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from accelbench import errors
from accelbench.config.spelling import counted
from accelbench.parallel import in_parallel
from accelbench.providers.aws import hardware as aws
from accelbench.providers.base import Charge, Share
from accelbench.providers.kubernetes import gpu_labels
from accelbench.providers.kubernetes.cluster import Cluster, Json
from accelbench.providers.kubernetes.hardware import ZONE, Hardware, gpus_of_type
from accelbench.providers.kubernetes.options import Options

_FRESH_SECONDS = 60
_REGION = "topology.kubernetes.io/region"
_NOT_TYPES = ("k3s", "rke2")
"""These distributions give every node their own name as its instance type."""
_SPOT = {
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("eks.amazonaws.com/capacityType", "SPOT"),
    ("karpenter.sh/capacity-type", "spot"),
}
_SOLD_OTHERWISE = {
    ("cloud.google.com/gke-flex-start", "true"): "flex_start",
    ("eks.amazonaws.com/capacityType", "CAPACITY_BLOCK"): "capacity_block",
    ("karpenter.k8s.aws/capacity-reservation-type", "capacity-block"): "capacity_block",
}
_CLOUDS = {"gce": "GCP", "aws": "AWS"}
"""By the scheme of a node's providerID."""


def readable(cluster: Cluster) -> list[Json]:
    """Empty with a namespace's Role alone."""
    return _listed(cluster, time.monotonic() // _FRESH_SECONDS)


@lru_cache(1)
def _listed(cluster: Cluster, period: float) -> list[Json]:
    """A large cluster's list is many megabytes, so it comes from the server's cache, and seldom."""
    try:
        return cluster.items("nodes", resourceVersion="0")
    except errors.Resource.AccessDenied:
        return []


def under(cluster: Cluster, pods: Sequence[Json]) -> list[Json]:
    """One for each pod. It is empty if it cannot be read."""

    def read(pod: Json) -> Json:
        try:
            return cluster.get("nodes", pod["spec"]["nodeName"]) or {}
        except errors.Resource.AccessDenied:
            return {}

    return in_parallel(read, pods, limit=16)


def labels_of(node: Json) -> Mapping[str, str]:
    labels: Mapping[str, str] = node.get("metadata", {}).get("labels", {})
    return labels


def sample_labels(nodes: Sequence[Json], asked: Hardware, options: Options) -> dict[str, Any]:
    """Of all of them, so that a run on mixed nodes does not pass for one on the first's kind."""
    each = [_described(node, asked, options) for node in nodes]
    return {key: text for key in each[0] if (text := _joined(one[key] for one in each))}


def _described(node: Json, asked: Hardware, options: Options) -> dict[str, str | None]:
    labels, system = labels_of(node), node.get("status", {}).get("nodeInfo", {})
    kind = labels.get(gpu_labels.INSTANCE_TYPE) or asked.machine_type
    model = _sold_as(labels) or ("standard" if _REGION in labels else None)
    of_gpus = labels if asked.gpu_count else {}
    return {
        "machine_type": None if kind in _NOT_TYPES else kind,
        "k8s_node_share": _part_taken(node, kind, asked, options),
        "zone": labels.get(ZONE) or asked.selector().get(ZONE),
        "provisioning_model": model and model.upper(),
        "k8s_kubelet_version": system.get("kubeletVersion"),
        "k8s_container_runtime_version": system.get("containerRuntimeVersion"),
        "k8s_node_gpu": gpu_labels.named_by(of_gpus, options.gpu_label),
        "k8s_gpu_sharing": gpu_labels.sharing(of_gpus),
        "k8s_node_driver_version": of_gpus.get("nvidia.com/cuda.driver-version.full"),
    }


def _part_taken(node: Json, kind: str | None, asked: Hardware, options: Options) -> str | None:
    """If the node's type alone would pass for more than the pod had."""
    if not kind or kind in _NOT_TYPES or asked.tpu:
        return None
    has = node.get("status", {}).get("capacity", {})
    if gpu_labels.sharing(labels_of(node)) or "/mig-" in options.gpu_resource:
        return f"{counted(asked.gpu_count, 'part')} of a GPU" if asked.gpu_count else "no GPU"
    known = gpus_of_type(kind)
    count = known.number if known else _number(has.get(options.gpu_resource))
    if asked.gpu_count >= count:
        return None
    return f"{asked.gpu_count} of {count:g} GPUs" if asked.gpu_count else "no GPU"


def _sold_as(labels: Mapping[str, str]) -> str | None:
    """None if it is on demand, or does not say."""
    pairs = labels.items()
    model = next((how for pair, how in _SOLD_OTHERWISE.items() if pair in pairs), None)
    return model or ("spot" if _SPOT & pairs else None)


def _joined(values: Iterable[str | None]) -> str:
    return ",".join(sorted(set(filter(None, values))))


def share_of(node: Json, asked: Hardware, options: Options) -> Share | None:
    """What a pod takes of its node's list price. None where that would be a guess."""
    labels = labels_of(node)
    kind, region = labels.get(gpu_labels.INSTANCE_TYPE), labels.get(_REGION, "")
    cloud = _CLOUDS.get(node.get("spec", {}).get("providerID", "").partition(":")[0])
    if not kind or not (cloud := cloud or _cloud_by_name(node, kind)):
        return None
    model = _sold_as(labels) or "on_demand"
    if asked.tpu:
        chips = asked.tpu.chips // asked.pods
        return Share(cloud, region, Charge(f"tpu-{asked.tpu.generation.name}", model, chips))
    fraction = _fraction(node, kind, asked, options)
    return Share(cloud, region, Charge(kind, model, fraction)) if fraction else None


def _cloud_by_name(node: Json, kind: str) -> str | None:
    """For a node that names no cloud. Another cloud may borrow a name, but not its price."""
    if node.get("spec", {}).get("providerID"):
        return None
    return "AWS" if aws.INSTANCE_TYPE.fullmatch(kind) else "GCP"


def _fraction(node: Json, kind: str, asked: Hardware, options: Options) -> float | None:
    """By GPUs, or on a node with none by the CPUs that the pod has reserved."""
    capacity, gpus = node.get("status", {}).get("capacity", {}), gpus_of_type(kind)
    if asked.gpu_count:
        is_whole = options.gpu_resource == "nvidia.com/gpu"
        if not is_whole or gpu_labels.sharing(labels_of(node)) or kind.startswith("n1-"):
            return None  # The price of an N1 leaves its GPUs out.
        count = gpus.number if gpus else _number(capacity.get(options.gpu_resource))
        return asked.gpu_count / count if asked.gpu_count <= count else None
    cpus = _number(capacity.get("cpu"))
    return min(_number(options.cpus) / cpus, 1) if cpus and not gpus else None


def _number(quantity: str | None) -> float:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)(m?)", quantity or "")
    return float(match[1]) / (1000 if match[2] else 1) if match else 0
