"""How well our workload used the machine, from the last event of its log."""

import logging
from collections.abc import Iterator
from typing import Any

from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.training.report import Report
from accelbench.sample import Sample

_log = logging.getLogger(__name__)

PEAK_TFLOPS = {
    "NVIDIA A100": 312,
    "NVIDIA A10G": 70,
    "NVIDIA L4": 121,
    "NVIDIA L40S": 362,
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H200": 989,
    "NVIDIA B200": 2250,
    "TPU v2": 22.5,
    "TPU v3": 61.5,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v5p": 459,
    "TPU v6 lite": 918,
    "TPU7x": 1153.5,
}
"""The makers' dense bfloat16 figures, for one device as JAX names and counts them."""

MOST_INPUT_WAIT = 0.05
"""A run whose devices wait for more of the time is bound by its input."""


def peak_flops(device_kind: str, precision: str) -> float | None:
    tflops = PEAK_TFLOPS.get(device_kind.partition("-")[0].removesuffix(" 80GB PCIe"))
    return tflops * 1e12 if tflops and precision == "bfloat16" else None


def samples(spec: BenchmarkSpec[Any], report: Report) -> Iterator[Sample]:
    """It also labels the run with the devices, software and batch that the log names."""
    environment = report.run.value("environment") or {}
    spec.run_labels |= environment | {"train_batch_size": report.run.value("global_batch_size")}
    if not (event := report.run.first("performance")):
        return
    facts = event.metadata
    spec.run_labels["input_bound"] = is_bound = facts["input_wait"] > MOST_INPUT_WAIT
    if is_bound:
        _log.warning(
            "The run is bound by its input: the devices waited for %.0f%% of the time, with %d "
            "loading processes. See the part on input in docs/training.md.",
            facts["input_wait"] * 100,
            facts["input_workers"],
        )
    yield Sample("throughput", facts["throughput"], "samples/sec")
    for percentile in (50, 90, 99):
        yield Sample(f"step_time_p{percentile}", facts[f"step_p{percentile}"] * 1000, "ms")
    yield Sample("compile_time", facts["compile_time"], "seconds")
    yield Sample("input_wait", facts["input_wait"] * 100, "%")
    if memory := facts.get("peak_memory"):
        yield Sample("peak_device_memory", memory / 2**30, "GiB")
    if peak := peak_flops(environment["device_kind"], environment["precision"]):
        share = facts["throughput"] * facts["flops"] / (peak * int(environment["device_count"]))
        yield Sample("model_flop_utilization", share * 100, "%", {"peak_tflops": peak / 1e12})
