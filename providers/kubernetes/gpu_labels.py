"""From --gpu_type to the labels of nodes. No label is standard, so any usual one will do."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from accelbench.providers.aws import hardware as aws
from accelbench.providers.gcp import hardware as gcp

INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_GKE, _PRODUCT = "cloud.google.com/gke-accelerator", "nvidia.com/gpu.product"
_SHARING = "nvidia.com/gpu.sharing-strategy"
_GKE_SHARING = "cloud.google.com/gke-gpu-sharing-strategy"
_GKE_MIG = "cloud.google.com/gke-gpu-partition-size"
KEYS = (
    _GKE,
    _PRODUCT,
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "gpu.nvidia.com/class",
    "skypilot.co/accelerator",
)
_PRODUCTS = """
    Tesla-T4 Tesla-P4 Tesla-V100-SXM2-16GB Tesla-V100-SXM2-32GB Tesla-V100-PCIE-16GB
    Tesla-V100-PCIE-32GB NVIDIA-A100-SXM4-40GB NVIDIA-A100-SXM4-80GB NVIDIA-A100-PCIE-40GB
    NVIDIA-A100-80GB-PCIe NVIDIA-H100-80GB-HBM3 NVIDIA-H100-PCIe NVIDIA-H100-NVL NVIDIA-H200
    NVIDIA-H200-NVL NVIDIA-GH200-480GB NVIDIA-B300-SXM6-AC
    NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition
"""
_KNOWN = {
    _GKE: {
        *(each.accelerator or "" for each in gcp.GPU_MACHINES.values()),
        *(each.accelerator for each in gcp.ATTACHED_GPUS.values()),
    },
    _PRODUCT: set(_PRODUCTS.split()),
}
_PARTS = {"shared", "mig"}
"""Words by which a product is a share of a GPU."""


def is_of(gpu_type: str, value: str) -> bool:
    """By whole words, so that a10 is no A100, and l4 no L40S."""
    wanted, words = _words(gpu_type), _words(value)
    is_named = any(words[n : n + len(wanted)] == wanted for n in range(len(words)))
    return is_named and _PARTS & {*words} <= {*wanted}


def choices(
    gpu_type: str, only_key: str | None, nodes: Iterable[Mapping[str, str]] = ()
) -> dict[str, list[str]]:
    """By label, the values that mean that GPU. `nodes` are the labels of those we may read."""
    found = {key: _expected(key, gpu_type) for key in ([only_key] if only_key else KEYS)}
    for labels in nodes:
        for key in found.keys() & labels.keys():
            if is_of(gpu_type, labels[key]):
                found[key].add(labels[key])
    if _PRODUCT in found:
        found[_PRODUCT].add(gpu_type)
    if not only_key:  # EKS's own node groups have no label for the GPU.
        types = aws.GPU_TYPES.items()
        found[INSTANCE_TYPE] = {n for n, t in types if t.model == gpu_type.lower() and t.share == 1}
    return {key: sorted(values) for key, values in found.items() if values}


def not_shared(gpu_type: str) -> list[dict[str, Any]]:
    """Requirements that keep a pod off GPUs that are split, which most labels name as if whole."""
    if _PARTS & {*_words(gpu_type)}:
        return []
    return [
        {"key": _GKE_SHARING, "operator": "DoesNotExist"},
        {"key": _GKE_MIG, "operator": "DoesNotExist"},
        {"key": _SHARING, "operator": "NotIn", "values": ["mps", "time-slicing"]},
    ]


def named_by(labels: Mapping[str, str], own_key: str | None = None) -> str | None:
    """What a node calls its GPU."""
    return next((labels[key] for key in (own_key, *KEYS) if key and key in labels), None)


def sharing(labels: Mapping[str, str]) -> str | None:
    """How a node splits each GPU between pods, if it does."""
    ways = (
        labels.get(_GKE_SHARING),
        labels.get(_SHARING),
        "mig" if _GKE_MIG in labels else None,
        *sorted(_PARTS & {*_words(labels.get(_PRODUCT, ""))}),
    )
    return next((way for way in ways if way and way != "none"), None)


def _expected(key: str, gpu_type: str) -> set[str]:
    if known := {value for value in _KNOWN.get(key, ()) if is_of(gpu_type, value)}:
        return known
    is_bare = _words(gpu_type)[0] not in ("nvidia", "tesla")
    if is_bare and key in _KNOWN:
        guess = f"nvidia-{gpu_type}"[:63].rstrip("-_.")
        return {guess.lower() if key == _GKE else guess.upper()}
    return {gpu_type, gpu_type.upper() if key == "gpu.nvidia.com/class" else gpu_type.lower()}


def _words(text: str) -> list[str]:
    return re.split(r"[-_.]+", text.lower())
