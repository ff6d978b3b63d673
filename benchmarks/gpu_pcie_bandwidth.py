"""Copies between a machine's memory and its GPUs', with CUDA's bandwidthTest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

from accelbench import errors, progress
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.gpu_tools import bandwidth_test, cuda_sample, machines
from accelbench.benchmarks.gpu_tools.samples_options import SamplesOptions
from accelbench.benchmarks.training import ordered
from accelbench.config.options import option
from accelbench.config.specs import RunSpec
from accelbench.packages import cuda_toolkit
from accelbench.sample import Sample

BENCHMARK_NAME = "gpu_pcie_bandwidth"
BENCHMARK_CONFIG = """
gpu_pcie_bandwidth:
  description: Measures copies to, from and within the GPUs, with CUDA's bandwidthTest.
  vm_groups:
    default:
      vm_spec:
        GCP: {machine_type: g2-standard-4, boot_disk_size: 50}
        AWS: {machine_type: g6.xlarge, zone: us-west-2, boot_disk_size: 50}
"""
_METRICS = {each: f"{each.capitalize()} bandwidth" for each in bandwidth_test.DIRECTIONS}
MAIN_METRICS = tuple(f"{metric}, mean" for metric in _METRICS.values())

_PROGRAM = "bandwidthTest"
_QUICK_SIZES = (32 * 10**6, 32 * 10**6, 1)
_COPIES_OF_EACH_SIZE = 200  # A hundred each way.
_SLOWEST_BYTES_PER_SECOND = 6e9  # PCIe 3.0 with eight lanes.
_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": fmean,
    "stddev": pstdev,
}


def _check_range(sizes: tuple[int, ...]) -> None:
    if len(sizes) != 3 or sizes[0] > sizes[1]:
        raise ValueError("expected START,END,STEP, with START no greater than END.")


@dataclass(frozen=True)
class Options(SamplesOptions):
    """Flags of gpu_pcie_bandwidth."""

    PREFIX = "gpu_pcie_bandwidth_"

    iterations: int = option(30, "How often to run the program.", minimum=1)
    mode: str = option(
        "quick", "One size of about 32 MB, or the mean over a range.", choices=("quick", "range")
    )
    transfer_sizes: tuple[int, ...] = option(
        (1 << 26, 1 << 30, 1 << 26),
        "The start, end and step of the range, in bytes.",
        minimum=1,
        maximum=2**31 - 1,  # The program reads them into an int.
        check=_check_range,
    )


def CheckPrerequisites(config: RunSpec) -> None:
    machines.check(config)
    if len(config.machines) > 1:
        raise errors.Config.InvalidValue(f"{BENCHMARK_NAME} measures one machine.")
    cuda_sample.check_folder(config.options.samples_dir, _PROGRAM)


def ExpectedMinutes(config: RunSpec) -> float:
    options, gpus = config.options, ordered.gpus_in_all(config) or 8
    start, stop, step = options.transfer_sizes if options.mode == "range" else _QUICK_SIZES
    sizes = range(start, stop + 1, step)
    copied = len(sizes) * (sizes[0] + sizes[-1]) / 2 * _COPIES_OF_EACH_SIZE
    seconds = options.iterations * gpus * (2 + copied / _SLOWEST_BYTES_PER_SECOND)
    return machines.SETUP_MINUTES + config.lifecycle.minutes_of_runs(seconds / 60)


def Prepare(spec: BenchmarkSpec[Options]) -> None:
    spec.program = cuda_sample.provide(spec, spec.vms[0], _PROGRAM)


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    options, vm = spec.options, spec.vms[0]
    command = [spec.program, "--device=all"]
    labels: dict[str, Any] = cuda_toolkit.GetMetadata(vm)
    labels |= {"num_iterations": options.iterations, "mode": options.mode, "program": spec.program}
    if options.mode == "range":
        start, stop, step = options.transfer_sizes
        command += ["--mode=range", f"--start={start}", f"--end={stop}", f"--increment={step}"]
        labels |= {"range_start": start, "range_stop": stop, "range_step": step}

    series: dict[str, list[float]] = {metric: [] for metric in _METRICS.values()}
    for iteration in range(options.iterations):
        log = spec.output_folder / f"{_PROGRAM}_{spec.run_number}_{iteration}.txt"
        result = bandwidth_test.parse(cuda_sample.run(vm, command, log))
        labels |= {"device_info": result.devices, "printed_unit": result.printed_unit}
        for direction, metric in _METRICS.items():
            series[metric].append(fmean(result.by_direction[direction].values()))
            yield Sample(metric, series[metric][-1], "MB/s", labels | {"iteration": iteration})
        progress.report(_PROGRAM, iteration + 1, options.iterations, "iterations")

    for metric, values in series.items():
        for name, summarise in _SUMMARIES.items():
            yield Sample(f"{metric}, {name}", summarise(values), "MB/s", labels)


Cleanup = machines.clean_up
