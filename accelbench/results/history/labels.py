"""Which of a sample's labels name its series, which are context, and which are neither.

A series is named by what the user set up, and never by how a run went. Our own samples list their
options in `series_keys`. PKB's do not, so there it is every label that does not look as if it
changed from night to night.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

SERIES_KEYS = "series_keys"
MAIN = "main_metric"
VALID, PROBLEMS = "valid", "problems"
"""The metric that is 0 for a measurement that does not count, and its label that says why."""

_HARDWARE = re.compile(
    r"(^|_)(cloud|machine_type|vm_count|cpu_arch|gpu_(type|count|name)|num_gpus"
    r"|tpu_(type|topology)|slurm_partition|k8s_node_share)$"
)
_OWN_HARDWARE = re.compile(r"(^|_)(cpu_model|num_cpus)$")
"""All that tells the user's own machines apart. A cloud's machine type may come with several."""
_EQUIPMENT = re.compile(
    r"(^|_)(data_disk_(count|\d+_(type|size|iops|throughput|num_stripes|interface))"
    r"|boot_disk_(type|size)|gce_local_ssd_count|nic_type|aws_efa|placement_group_style"
    r"|k8s_(cpus|memory|resources|node_selector|pods_share_nodes|gpu_sharing)"
    r"|k8s_(volume_claims|cache_claim|scratch_class)"
    r"|slurm_exclusive|config_name|workload_python|container_base_image)$"
)
"""What else the user set up, in our samples, whether or not `series_keys` lists it."""
_OUTCOME = re.compile(
    r"\s*(verdict|outcome|status|result( is|_validity)?|loadgen_result|valid(ity)?|passed|success"
    r"|converged|compliant|comparable|not_comparable_reason|error(_message)?|warning)\s*",
    re.IGNORECASE,
)
_WORK = re.compile(r"(.*_)?(benchmark|workload|model|dataset)(_name)?|test_name")
_SOURCE = re.compile(r"(^|_)(hosts|dir|root|python|binary|tag|ref|branch|release|wheels?|url)$")
_NAMES_A_MACHINE = ("tpu_type", "machine_type", "gpu_name", "gpu_type", "cpu_model", "cloud")
"""The most telling first."""
_MARKETING = re.compile(r"\((R|TM)\)| (CPU|Processor)\b")
_CONTEXT = re.compile(
    r"version|driver|image(_|$)|(^|_)(zone|region|kernel|os_(type|info)|commit|sha|revision|build)"
    r"(_|$)|cpu_(model|platform)|cuda_toolkit|gpu_(memory_clock|graphics_clock|power_limit|links)"
    r"|nccl_(transport|gpu_direct|plugin)$"
    r"|provisioning_model|^(warning|throttled|unevenly_loaded|input_bound|slurm_nodes)$"
    r"|(^|_)k8s_(context|nodes|node_gpu|pod_patch|runtime_class)$",
    re.IGNORECASE,
)
BATCH = "train_batch_size"
"""Our default follows the device's memory, so it can change with no option changing."""
_CIRCUMSTANCES = (BATCH, "caches_cleared", "file_system")
_PASSING = re.compile(
    r"(^|_)(run_(number|iteration|processes)|iteration|index|step|epoch(_num)?|seed|final|elapsed_\w+"
    r"|(vm_|host_?)names?|host|ip(_address)?|id|uuid|uri|url|pid|timestamp|date|model_dir|project"
    r"|total_memory_kb|(max_)?create_delay_sec|machine_instance|name|problems|(in|of)_place_\w+"
    r"|(low|high)est_device|fetched_\w+|was_cached|main_metric|metric_direction|series_keys"
    r"|event_type|namespace|value|lineno|file)$"
    r"|^Rank \d+$|(^|_)/dev/|_packet_count$|^(rtt|netpwr|congestion_window|tcp_window_size)$",
    re.IGNORECASE,
)
_WHAT_RAN = re.compile(r"(model|benchmark|test|workload|dataset)_name", re.IGNORECASE)
"""Names that are settings, unlike those of machines and disks."""
_MEASURED = re.compile(
    r"-?(?=[0.]*[1-9](\.?\d){4})\d+\.\d+(e[-+]?\d+)?"
    r"|.*([0-9a-f]{8}-[0-9a-f]{4}-|\d{4}-\d\d-\d\d[T ]\d).*"
)
"""A decimal of five significant digits, a UUID or a time of day: nobody's setting."""
_INVALID = {
    *(("converged", "false"), ("valid", "false"), ("validity", "invalid")),
    *(("result is", "invalid"), ("result_validity", "invalid"), ("loadgen_result", "invalid")),
}


def is_setting(key: str, value: str) -> bool:
    return _is_steady(key) and not _MEASURED.fullmatch(value)


def identity(labels: Mapping[str, str], run_id: str) -> dict[str, str]:
    if SERIES_KEYS in labels:
        is_rented = "machine_type" in labels
        named = {*labels[SERIES_KEYS].split(",")}
        return {k: v for k, v in labels.items() if _is_set_up(k, k in named, is_rented)}
    name = run_id.partition("-")[0]
    mention = name if len(name) >= 6 else f"pkb-{name}-"
    return {k: v for k, v in labels.items() if _is_lasting(k, v) and mention not in v}


def is_incidental(key: str) -> bool:
    """Whether PKB's label of this name is left out of its series."""
    return not (_is_hardware(key, True) or _is_steady(key))


def is_equipment(key: str) -> bool:
    return bool(_EQUIPMENT.search(key))


def is_outcome(key: str) -> bool:
    return bool(_OUTCOME.fullmatch(key))


@lru_cache(1 << 14)
def names_the_work(key: str) -> bool:
    """Results that differ in such a label, as two models' do, say nothing about each other."""
    return bool(_WORK.fullmatch(key)) and not _OWN_HARDWARE.search(key)


@lru_cache(1 << 14)
def names_a_version(key: str) -> bool:
    """Or an image or a place. Such a setting may have a new value each night."""
    return bool(_CONTEXT.search(key) or _SOURCE.search(key))


def context(labels: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in labels.items() if _is_context(key)}


def hardware(labels: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in labels.items() if _is_hardware(k, "machine_type" in labels)}


def machine(labels: Mapping[str, str]) -> str:
    """What to call the hardware, wherever it is shown. Empty if no label says."""
    kind = next((labels[key] for key in _NAMES_A_MACHINE if labels.get(key)), "")
    kind = _MARKETING.sub("", kind)
    if "tpu_type" in labels:
        return kind
    if kind.startswith("n1-") and (gpu := labels.get("gpu_type")):  # It takes several kinds.
        kind += f" with {labels.get('gpu_count', 1)} {gpu}"
    if share := labels.get("k8s_node_share"):
        kind += f" ({share})"
    many = labels.get("vm_count", "1")
    return f"{many} \N{MULTIPLICATION SIGN} {kind}" if kind and many != "1" else kind


def is_main(labels: Mapping[str, str]) -> bool:
    return MAIN in labels or SERIES_KEYS not in labels


def is_invalid(labels: Mapping[str, str]) -> bool:
    return any(_says_invalid(*pair) for pair in labels.items())


def is_empty_event(value: float, labels: Mapping[str, str]) -> bool:
    """PKB gives each event of an MLPerf log the value 0, and keeps the real one in a label."""
    return value == 0 and {"event_type", "value"} <= labels.keys() and SERIES_KEYS not in labels


@lru_cache(1 << 14)
def _is_hardware(key: str, is_rented: bool) -> bool:
    return bool(_HARDWARE.search(key) or (not is_rented and _OWN_HARDWARE.search(key)))


@lru_cache(1 << 14)
def _is_set_up(key: str, is_listed: bool, is_rented: bool) -> bool:
    if is_listed:
        return not is_outcome(key)
    return _is_hardware(key, is_rented) or is_equipment(key)


@lru_cache(1 << 14)
def _is_steady(key: str) -> bool:
    varies = _PASSING.search(key) or _CONTEXT.search(key) or is_outcome(key)
    return bool(_WHAT_RAN.fullmatch(key)) or not varies


@lru_cache(1 << 14)
def _is_context(key: str) -> bool:
    return key in _CIRCUMSTANCES or bool(_CONTEXT.search(key))


@lru_cache(1 << 14)
def _is_lasting(key: str, value: str) -> bool:
    return _is_hardware(key, True) or is_setting(key, value)


@lru_cache(1 << 14)
def _says_invalid(key: str, value: str) -> bool:
    return (key.strip().lower(), value.strip().lower()) in _INVALID
