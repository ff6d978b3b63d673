"""The metrics by which each benchmark's runs are ranked against each other."""

from collections.abc import Sequence
from typing import NamedTuple

HOURLY = "hourly_price"


class Criterion(NamedTuple):
    """The metric's own declaration says which way is better."""

    metric: str
    unit: str
    title: str
    """Follows the workload's name in a heading."""
    parts: tuple[str, ...] = ()
    """Labels that say what was measured. Each value has a ranking of its own, which names it."""
    conditions: tuple[str, ...] = ()
    """The same, but a ranking names them only where the runs differ in them."""
    cost: str = ""
    """The metric that says what the result cost. `HOURLY` counts for the result's own time."""
    is_rate: bool = False
    """Its time and cost are those of a million of what it counts."""
    honour: str = "fastest"


def _rate(metric: str, unit: str, things: str, *conditions: str) -> Criterion:
    return Criterion(metric, unit, f"a million {things}", (), conditions, HOURLY, is_rate=True)


def _by(parts: tuple[str, ...], *criteria: Criterion) -> tuple[Criterion, ...]:
    return tuple(each._replace(parts=parts) for each in criteria)


_TRAINED_ON = ("synthetic_data", "mlperf_unet3d_patch_size")
_TIME_TO_TRAIN = Criterion(
    "time_to_train", "seconds", "to its target", (), _TRAINED_ON, "cost_per_converged_result"
)
_SPEED = _rate("speed", "samples/sec", "samples", *_TRAINED_ON)
_TRAINING = [[_TIME_TO_TRAIN], [_SPEED]]
_EXAMPLES = [[_rate("Examples Per Second", "examples/sec", "examples", "synthetic_data")]]

_SERVED = (
    *("model", "mlperf_implementation", "mlperf_inference_onnx", "mlperf_inference_dimensions"),
    *("mlperf_inference_latency", "synthetic_data"),
)
_INFERENCE = [
    _by(
        ("scenario",),
        _rate("throughput", "samples per second", "samples", *_SERVED),
        _rate("throughput", "tokens per second", "tokens", *_SERVED),
        Criterion("latency", "ms", "latency", conditions=_SERVED),
        Criterion("streams", "samples per query", "streams", conditions=_SERVED, honour="best"),
        *(
            Criterion(name, "%", name, conditions=_SERVED, honour="best")
            for name in ("accuracy", "mAP", "auc")
        ),
    )
]

# Simulated accelerators take no more than they can use, so their number caps the throughput.
_FED = ("simulated_accelerator", "num_accelerators")
_READ = ("data_format", "batch_size", "dlio_search_up_to")
_DLIO = [
    [Criterion("max_accelerators", "accelerators", "search", _FED[:1], _READ, honour="best")],
    [Criterion("throughput", "samples/sec", "throughput", _FED, _READ)],
]

_OF_A_CUBE = ("cube", "task", "model", "scenario")
_MLCUBE = [
    _by(
        _OF_A_CUBE,
        _TIME_TO_TRAIN,
        _rate("throughput", "samples/s", "samples", "kind"),
        _rate("throughput", "tokens/s", "tokens"),
        Criterion("throughput", "samples/query", "streams", honour="best"),
        Criterion("latency", "ns", "latency"),
    ),
    _by(_OF_A_CUBE, _SPEED),
    [Criterion("task_time", "seconds", "running time", _OF_A_CUBE, ("task_number",), HOURLY)],
]

_COPIED = ("mode", "range_start", "range_stop", "range_step")
_COPIES = [
    Criterion(f"{way} bandwidth, mean", "MB/s", way.lower(), conditions=_COPIED)
    for way in ("Host to device", "Device to host", "Device to device")
]
_SIZES = ("minbytes", "maxbytes", "stepfactor")

BY_BENCHMARK: dict[str, Sequence[Sequence[Criterion]]] = {
    "cluster_boot": [[Criterion("Cluster Boot Time", "seconds", "time", ("booted", "num_vms"))]],
    "device_query": [],
    "dlio": _DLIO,
    "gpu_pcie_bandwidth": [_COPIES],
    "mlcube": _MLCUBE,
    "mlperf": _TRAINING,
    "mlperf_inference": _INFERENCE,
    "mlperf_inference_cpu": _INFERENCE,
    "mlperf_multiworkers": _TRAINING,
    "mnist": _EXAMPLES,
    "nccl": [[Criterion("avg_busbw_mean", "GB/s", "bus bandwidth", ("operation",), _SIZES)]],
    "pnetcdf_mnist": _EXAMPLES,
    "resnet": _EXAMPLES,
    "tensor2tensor": _EXAMPLES,
}
"""A run is ranked by every criterion of the first group in which it has a result."""


def of_benchmark(name: str) -> Sequence[Sequence[Criterion]]:
    """A user's own is ranked if it names its results as training does."""
    return BY_BENCHMARK.get(name, _TRAINING)


def metric_names(benchmark: str) -> list[str]:
    return list(dict.fromkeys(each.metric for group in of_benchmark(benchmark) for each in group))
