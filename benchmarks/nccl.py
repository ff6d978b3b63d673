"""NCCL's collectives across the GPUs of one machine or many, with NVIDIA's nccl-tests."""

import itertools
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from accelbench import errors, launch, progress
from accelbench.accelerators import gpus
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.gpu_tools import machines, nccl_build, nccl_report
from accelbench.benchmarks.gpu_tools.nccl_options import Options, bytes_in
from accelbench.benchmarks.gpu_tools.nccl_tests import Result, parse
from accelbench.benchmarks.training import ordered
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.packages.nvidia_driver import NEED_THE_CLOSED_DRIVER
from accelbench.parallel import in_parallel
from accelbench.remote import ranks
from accelbench.remote.vm import Vm
from accelbench.runtimes import Program
from accelbench.sample import Sample

BENCHMARK_NAME = "nccl"
BENCHMARK_CONFIG = """
nccl:
  description: Measures NCCL's collectives across all the GPUs of --num_vms machines.
  vm_groups:
    default:
      vm_count: null
      vm_spec:
        GCP: {machine_type: a2-highgpu-8g, boot_disk_size: 100}
        AWS: {machine_type: p4d.24xlarge, zone: us-west-2, boot_disk_size: 100}
"""
MAIN_METRICS = ("avg_busbw_mean", "max_out_of_place_algbw_mean")

_START_SECONDS, _WARM_UP_CALLS = 20, 5
_SLOWEST_BYTES_PER_SECOND = 1e9  # TCP on one network card.
_ONE_GPU = (
    "With one GPU nothing is sent, so nccl would measure no link. Give it two GPUs, or --num_vms=2."
)
_PASSED_ON = ("minbytes", "maxbytes", "stepfactor", "ngpus", "nthreads", "iters")


def CheckPrerequisites(config: RunSpec) -> None:
    options: Options = config.options
    machines.check(config)
    if bytes_in(options.minbytes) > bytes_in(options.maxbytes):
        raise errors.Config.InvalidValue(
            f"--nccl_minbytes ({options.minbytes}) is above --nccl_maxbytes ({options.maxbytes})."
        )
    if sum(machine.abilities.is_controller for machine in config.machines) > 1:
        raise errors.Config.InvalidValue("Local machines would share their GPUs. Use --num_vms=1.")
    if list(map(ordered.gpus_of, config.machines)) == [1]:
        raise errors.Config.InvalidValue(_ONE_GPU)
    if options.tests_dir and options.install_tests:
        for operation in options.operations:
            nccl_build.program_in(options.tests_dir, operation)
    elif not (options.tests_dir or config.software.container_image) and any(
        map(_is_bare, config.machines)
    ):
        raise errors.Config.MissingOption(
            "A new machine has no nccl-tests. Give a --container_image or an --image that has "
            "them, as nvcr.io/nvidia/pytorch does, or a build that is here with --nccl_tests_dir."
        )


def ExpectedMinutes(config: RunSpec) -> float:
    options: Options = config.options
    # The sizes sum to at most twice the largest, and each goes out and back, in place and not.
    moved = 8 * bytes_in(options.maxbytes) * (options.iters + _WARM_UP_CALLS)
    each = _START_SECONDS + moved / _SLOWEST_BYTES_PER_SECOND + options.seconds_between_runs
    seconds = each * options.num_runs * len(options.operations)
    return machines.SETUP_MINUTES + config.lifecycle.minutes_of_runs(seconds / 60)


def Prepare(spec: BenchmarkSpec[Options]) -> None:
    options = spec.options
    chosen = in_parallel(lambda vm: machines.set_up(spec, vm), spec.vms)
    available = in_parallel(lambda vm: _available_gpus(vm, options), spec.vms)
    each = options.nthreads * options.ngpus
    spec.slots = options.slots or max(min(map(len, available)) // each, 1)
    needed = spec.slots * each
    for vm, found in zip(spec.vms, available, strict=True):
        if len(found) < needed:
            raise errors.Config.InvalidValue(
                f"--nccl_slots, --nccl_nthreads and --nccl_ngpus come to {needed} GPUs a machine, "
                f"and {vm.name} has {len(found)} for this run."
            )
    if needed * len(spec.vms) == 1:
        raise errors.Config.InvalidValue(_ONE_GPU)
    spec.gpus = [found[:needed] for found in available]
    spec.accelerators_used = list(dict.fromkeys(itertools.chain(*spec.gpus)))

    spec.builds = in_parallel(lambda each: nccl_build.provide(each, options)._asdict(), chosen)
    if spec.slots * len(spec.vms) > 1 and not all(build["mpiexec"] for build in spec.builds):
        raise errors.Config.InvalidValue(
            "This nccl-tests was built without MPI, so it is one process on one machine. Give a "
            f"build with MPI, or --num_vms=1 --nccl_slots=1 --nccl_ngpus={needed}."
        )
    ranks.prepare(spec.vms)


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    options = spec.options
    series = list(itertools.product(options.environments, dict.fromkeys(options.operations)))
    done = 0
    for variables, operation in series:
        labels = {**variables, **_labels(spec), "operation": operation}
        results = []
        for iteration in range(options.num_runs):
            time.sleep(options.seconds_between_runs if done else 0)
            results.append(_measure(spec, operation, variables, f"{spec.run_number}_{done}"))
            yield from nccl_report.of_run(results[-1], labels | {"run_iteration": iteration})
            done += 1
            progress.report("nccl-tests", done, len(series) * options.num_runs, "runs")
        yield from nccl_report.over_runs(results, labels)


Cleanup = machines.clean_up


def _is_bare(machine: MachineSpec) -> bool:
    abilities, vm_spec = machine.abilities, machine.vm_spec
    if vm_spec.image or vm_spec.image_family or not abilities.is_rented:
        return False
    # Older GPUs get a plain image, on which we install their driver.
    is_old = machine.gpus is not None and machine.gpus.model in NEED_THE_CLOSED_DRIVER
    return is_old or not abilities.has_nccl_tests


def _available_gpus(vm: Vm, options: Options) -> list[str]:
    """As UUIDs, since CUDA and nvidia-smi may count in different orders."""
    chosen = options.cuda_visible_devices
    found = list(dict.fromkeys(str(gpu["uuid"]) for gpu in gpus.ours(vm, [], chosen or None)))
    if chosen and len(found) != len(chosen):
        raise errors.Config.InvalidValue(
            f"--nccl_cuda_visible_devices: {','.join(chosen)} are not {len(chosen)} different "
            f"GPUs of {vm.name}."
        )
    return found


def _labels(spec: BenchmarkSpec[Options]) -> dict[str, Any]:
    options = spec.options
    labels = {name: getattr(options, name) for name in (*_PASSED_ON, "check")}
    labels |= {"slots": spec.slots, "extra_params": options.variables}
    if options.cuda_visible_devices:
        labels["cuda_visible_devices"] = ",".join(options.cuda_visible_devices)
    return labels


def _measure(
    spec: BenchmarkSpec[Options], operation: str, variables: dict[str, str], number: str
) -> Result:
    options = spec.options
    builds = [nccl_build.Build(**build) for build in spec.builds]
    arguments = [f"--{name}={getattr(options, name)}" for name in _PASSED_ON]
    arguments += [f"--check={options.check:d}"]

    def program(host: ranks.Host) -> Program:
        build, devices = builds[host.index], ",".join(spec.gpus[host.index])
        # NCCL's own messages would land in the middle of the rows.
        env = {"NCCL_DEBUG_FILE": "/dev/stderr", **variables, "CUDA_VISIBLE_DEVICES": devices}
        return build.program([build.programs[operation], *arguments], env)

    launcher: launch.Launcher = launch.once
    if builds[0].mpiexec:
        count, paths = spec.slots * len(spec.vms), [str(build.mpiexec) for build in builds]
        launcher = partial(launch.mpi, count=count, mpiexec=lambda host: paths[host.index])
    log = spec.output_folder / f"{operation}_{number}.txt"
    try:
        said = launcher(
            [machines.runtime(vm) for vm in spec.vms],
            program,
            name=f"{BENCHMARK_NAME}-{number}",
            stdout_path=log,
            shown_as=f"{operation}_perf",
        )
    except errors.CommandError as error:
        # Its reasons, such as wrong values, go to standard output.
        lines = error.stdout.splitlines()
        reasons = [f"  {line.strip()}\n" for line in lines if "FAILED" in line or "failure" in line]
        error.add_note(f"{''.join(reasons[:3])}  See {log}")
        raise
    result = parse(said)
    if len(result.ranks) != (expected := sum(map(len, spec.gpus))):
        raise errors.Benchmarks.RunError(
            f"nccl-tests ran on {len(result.ranks)} GPUs, not on {expected}. See {log}"
        )
    return result
