"""The flags of the Kubernetes provider."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from accelbench.config.options import option

KUBERNETES = "Kubernetes"
_option = partial(option, needs_cloud=KUBERNETES)
"""Without --cloud, any of them would rent a machine of GCP."""
LABEL_VALUE = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_DNS_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_NAME = rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*"
_KEY = rf"(?:{_NAME}/)?{LABEL_VALUE}"
_QUANTITY = r"(?=[0-9.]*[1-9])[0-9]+(?:\.[0-9]+)?"


def _like(pattern: str, expected: str) -> Callable[[str | Sequence[str]], None]:
    def check(given: str | Sequence[str]) -> None:
        for value in [given] if isinstance(given, str) else given:
            if not re.fullmatch(pattern, value):
                raise ValueError(f"expected {expected}, got '{value}'.")

    return check


check_name = _like(_NAME, "a name of small letters, digits, - and .")
check_size = _like(rf"{_QUANTITY}(?:[KMGT]i|[kMGT])", "a size such as 64Gi")
_check_key = _like(_KEY, "a name such as nvidia.com/gpu")


@dataclass(frozen=True)
class Options:
    """Flags of Kubernetes. Hardware is --gpu_count, --gpu_type, --tpu_type and --machine_type."""

    PREFIX = "k8s_"

    kubeconfig: str | None = _option(
        None,
        "Default: $KUBECONFIG, or ~/.kube/config, or the account of the pod that this runs in.",
        name="kubeconfig",
    )
    context: str | None = _option(
        None,
        "The kubeconfig's context. Default: the current one.",
        name="context",
    )
    namespace: str | None = _option(
        None,
        "Where the Job is made. Default: the context's.",
        check=_like(_DNS_LABEL, "a name of small letters, digits and -"),
    )
    wait_minutes: float = _option(
        60,
        "How long the pods may wait for a queue, a node or their image.",
        minimum=0.05,
        maximum=14 * 24 * 60,
    )
    wait_for_nodes: bool | None = _option(
        None,
        "Whether pods that fit no node, or no quota, wait. Default: if an autoscaler or a queue "
        "may still give them a place.",
    )
    ttl_seconds: int = _option(
        120, "How long the cluster keeps a Job that ended with no controller.", minimum=0
    )
    queue: str | None = _option(None, "The Kueue LocalQueue to wait in.", check=check_name)
    priority_class: str | None = _option(None, "The pods' PriorityClass.", check=check_name)
    service_account: str | None = _option(
        None, "The pods' service account. Its token is not mounted.", check=check_name
    )
    image_pull_secrets: tuple[str, ...] = _option(
        (), "Secrets in the namespace that open the image's registry.", check=check_name
    )
    runtime_class: str | None = _option(
        None, "The pods' RuntimeClass, such as nvidia.", check=check_name
    )
    cpus: str | None = _option(
        None,
        "CPUs that each pod reserves, such as 16 or 500m. It may use more.",
        check=_like(rf"{_QUANTITY}m?", "a number such as 16 or 500m"),
    )
    memory: str | None = _option(
        None, "Memory that each pod reserves, and its limit, such as 64Gi.", check=check_size
    )
    volume_claims: tuple[str, ...] = _option(
        (),
        "PersistentVolumeClaims to mount, as CLAIM:/PATH or CLAIM:/PATH:ro.",
        repeatable=True,
        check=_like(rf"{_NAME}:(?!.*/\.\.(?:[/:]|$))/(?!/)[^:]*(?::ro)?", "CLAIM:/PATH[:ro]"),
    )
    cache_claim: str | None = _option(
        None,
        "A claim that keeps environments, models and staged data for later runs.",
        check=check_name,
    )
    scratch_size: str | None = _option(
        None, "Scratch space that each pod reserves, such as 500Gi.", check=check_size
    )
    scratch_class: str | None = _option(
        None, "A StorageClass for the scratch space. Default: the node's disk.", check=check_name
    )
    tools_image: str = _option(
        "python:3.12-slim-bookworm",
        "Lends Python and bash to any image but the default. Empty if yours has both.",
        check=_like(r"\S*", "the name of an image"),
    )
    resources: tuple[str, ...] = _option(
        (),
        "More devices for each pod, such as rdma/ib=1 or vpc.amazonaws.com/efa=4.",
        repeatable=True,
        check=_like(rf"{_KEY}={_QUANTITY}(?:[KMGT]i|[kMGT])?", "NAME=COUNT, such as rdma/ib=1"),
    )
    gpu_resource: str = _option(
        "nvidia.com/gpu", "The resource that --gpu_count asks for.", check=_check_key
    )
    gpu_label: str | None = _option(
        None,
        "The label of nodes that --gpu_type is looked for in. Default: any of the usual ones.",
        check=_check_key,
    )
    tpu_chips_per_node: int | None = _option(
        None, "Default: 4, or all of a v5e or v6e slice of up to 8 chips.", minimum=1
    )
    node_selector: tuple[str, ...] = _option(
        (),
        "KEY=VALUE labels that the nodes must have.",
        repeatable=True,
        check=_like(rf"{_KEY}=(?:{LABEL_VALUE})?", "a label as KEY=VALUE"),
    )
    tolerations: tuple[str, ...] = _option(
        (),
        "Taints that the pods put up with, as KEY[=VALUE][:EFFECT].",
        repeatable=True,
        check=_like(
            rf"{_KEY}(?:={LABEL_VALUE})?(?::(?:NoSchedule|PreferNoSchedule|NoExecute))?",
            "KEY[=VALUE][:EFFECT], such as dedicated=ml:NoSchedule",
        ),
    )
    anti_affinity: bool = _option(
        True, "Gives each machine of a run a node of its own.", name="kubernetes_anti_affinity"
    )
    pod_patch: str | None = _option(
        None,
        "A YAML file with a pod's `metadata` and `spec`, which is merged into ours.",
    )
