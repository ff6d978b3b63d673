"""The fields of a pod that say on which nodes it may run."""

from collections.abc import Mapping, Sequence

from accelbench import errors
from accelbench.providers.kubernetes import gpu_labels
from accelbench.providers.kubernetes.cluster import Json
from accelbench.providers.kubernetes.hardware import ZONE, Hardware
from accelbench.providers.kubernetes.options import Options

_NODE_POOL = "cloud.google.com/gke-nodepool"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_ON_ARM_HOSTS = ("gb200", "gb300", "gh200")


def fields(
    hardware: Hardware,
    options: Options,
    own_labels: Mapping[str, str],
    avoided_nodes: Sequence[str],
    nodes: Sequence[Json],
) -> Json:
    """`own_labels` select the run's pods. `nodes` are those that we may read."""
    selector = hardware.selector()
    for key, _, value in (each.partition("=") for each in options.node_selector):
        if selector.setdefault(key, value) != value:
            raise errors.Config.InvalidValue(
                f"--k8s_node_selector: the run already asks for {key}={selector[key]}."
            )
    terms = _gpu_terms(hardware.gpu_type, options, selector, nodes)
    affinity: Json = {}
    if terms := _without(avoided_nodes, _within(hardware.zones, terms)):
        affinity["nodeAffinity"] = {_REQUIRED: {"nodeSelectorTerms": terms}}
    peers = {"labelSelector": {"matchLabels": dict(own_labels)}}
    if hardware.pods > 1 and options.anti_affinity:
        apart = peers | {"topologyKey": "kubernetes.io/hostname"}
        affinity["podAntiAffinity"] = {_REQUIRED: [apart]}
    if hardware.pods > 1 and hardware.tpu:  # Each slice is a node pool.
        affinity["podAffinity"] = {_REQUIRED: [peers | {"topologyKey": _NODE_POOL}]}
    elif hardware.pods > 1 and ZONE not in selector:  # Not required, as a node may have no zone.
        together = {"weight": 100, "podAffinityTerm": peers | {"topologyKey": ZONE}}
        affinity["podAffinity"] = {_PREFERRED: [together]}
    tolerations = _tolerations(hardware, options)
    return {"nodeSelector": selector, "affinity": affinity, "tolerations": tolerations}


def fits(spec: Json, node: Json) -> bool:
    """Whether a pod of ours could run on the node, if nothing else did."""
    labels, has = node["metadata"].get("labels", {}), node.get("status", {}).get("allocatable", {})
    wanted = spec.get("affinity", {}).get("nodeAffinity", {}).get(_REQUIRED, {})
    terms = [each.get("matchExpressions", ()) for each in wanted.get("nodeSelectorTerms", [{}])]
    limits = spec["containers"][0].get("resources", {}).get("limits", {})
    counts = ((str(n), has.get(name, "0")) for name, n in limits.items() if "/" in name)
    return (
        spec.get("nodeSelector", {}).items() <= labels.items()
        and any(all(_matches(each, labels) for each in term) for term in terms)
        and all(int(n) <= int(most) for n, most in counts if (n + most).isdecimal())
        and not taints_in_the_way(spec, node)
    )


def taints_in_the_way(spec: Json, node: Json) -> list[str]:
    """As --k8s_tolerations spells them."""
    tolerations = spec.get("tolerations", ())
    return [
        f"{taint['key']}={taint.get('value', '')}".rstrip("=") + f":{taint['effect']}"
        for taint in node.get("spec", {}).get("taints", ())
        if taint["effect"] != "PreferNoSchedule" and not _tolerates(tolerations, taint)
    ]


def _matches(expression: Json, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(expression["key"]), expression.get("values", ())
    answers = {
        "In": value in values,
        "NotIn": value not in values,
        "Exists": value is not None,
        "DoesNotExist": value is None,
    }
    return answers.get(expression["operator"], True)


def _tolerates(tolerations: Sequence[Json], taint: Json) -> bool:
    return any(
        each.get("key") in (None, "", taint["key"])
        and each.get("effect") in (None, "", taint["effect"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in tolerations
    )


def _gpu_terms(
    gpu_type: str | None, options: Options, selector: Mapping[str, str], nodes: Sequence[Json]
) -> list[Json]:
    """A node must match one of them. GKE Autopilot refuses them, and wants a selector."""
    if not gpu_type or gpu_labels.is_of(gpu_type, gpu_labels.named_by(selector) or ""):
        return []
    seen = (node["metadata"].get("labels", {}) for node in nodes)
    whole = [] if options.gpu_label else gpu_labels.not_shared(gpu_type)
    return [
        {"matchExpressions": [{"key": key, "operator": "In", "values": values}, *whole]}
        for key, values in gpu_labels.choices(gpu_type, options.gpu_label, seen).items()
    ]


def _within(zones: Sequence[str], terms: list[Json]) -> list[Json]:
    if len(zones) < 2:  # One is in the selector.
        return terms
    any_zone = {"key": ZONE, "operator": "In", "values": list(zones)}
    lists = [term["matchExpressions"] for term in terms] or [[]]
    return [{"matchExpressions": [*each, any_zone]} for each in lists]


def _without(avoided_nodes: Sequence[str], terms: list[Json]) -> list[Json]:
    if not avoided_nodes:
        return terms
    # A requirement on a field takes only one value.
    others = [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in avoided_nodes]
    return [term | {"matchFields": others} for term in terms or [{}]]


def _tolerations(hardware: Hardware, options: Options) -> list[Json]:
    """Nodes with a device are usually tainted with its name, and GKE's Arm nodes with `arch`."""
    keys = [name for name in hardware.devices(options) if "/" in name]
    gpu_type = hardware.gpu_type or ""
    if hardware.machine_type or any(gpu_labels.is_of(gpu, gpu_type) for gpu in _ON_ARM_HOSTS):
        keys.append("kubernetes.io/arch")
    found = [{"key": key, "operator": "Exists", "effect": "NoSchedule"} for key in keys]
    for each in options.tolerations:
        taint, _, effect = each.partition(":")
        key, _, value = taint.partition("=")
        given = {"key": key, "operator": "Equal" if value else "Exists", "value": value}
        found.append({k: v for k, v in (given | {"effect": effect}).items() if v})
    return found
