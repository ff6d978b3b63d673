"""An engine on a machine: what it runs in, its installation, and the program that starts it."""

import json
import math
import posixpath
import re

from accelbench import errors, runtimes
from accelbench.accelerators import gpus
from accelbench.benchmarks.serving.command_lines import Setup
from accelbench.benchmarks.serving.deployment import Deployment
from accelbench.packages import micromamba
from accelbench.remote.vm import Vm
from accelbench.runtimes import Program, Runtime

_VARIABLES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_TOKEN": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONUNBUFFERED": "1",  # Or the log of a server that hangs would lack its last words.
    # In this order CUDA's first GPUs are nvidia-smi's, which are the ones that are watched.
    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
}


def runtime_for(vm: Vm, deployment: Deployment, fewer_gpus: int | None = None) -> Runtime:
    """A container gets no accelerator on a CPU, and with `fewer_gpus` only so many."""
    uuids: list[str] | None = [] if deployment.kind == "cpu" else None
    if fewer_gpus:
        uuids = [str(gpu["uuid"]) for gpu in gpus.ours(vm, ())[:fewer_gpus]]
    return runtimes.choose(vm, image=deployment.image, gpus=uuids)


def executable(runtime: Runtime, deployment: Deployment) -> list[str]:
    """The words that start the engine. A pinned package is installed, unless it is there."""
    engine, build = deployment.engine, deployment.build
    if build and build.package:
        prefix = micromamba.environment(runtime.vm, engine.name, [build.package])
        return [f"{prefix}/bin/{engine.program}"]
    wrapper = engine.in_image if runtime.image else ()
    program = deployment.options.engine_binary or engine.program
    if not build:
        look = Program([*wrapper, "sh", "-c", 'test -x "$(command -v "$0")"', program])
        if not runtime.vm.TryRemoteCommand(runtime.command(look)):
            python = runtime.vm.software.workload_python
            place = f" beside {python} or on the PATH" if python and "/" not in program else ""
            raise errors.Setup.MissingExecutableError(
                f"{runtime.image or runtime.vm.name} has no program {program}{place}. Give the "
                f"path of {engine.program} as --llm_serving_engine_binary, or choose another "
                "--llm_serving_engine."
            )
    return [*wrapper, program]


def program(vm: Vm, deployment: Deployment, start: list[str], setup: Setup) -> Program:
    command = deployment.engine.command(setup)
    if command.settings:
        vm.write_private(setup.settings_file, json.dumps(command.settings))  # JSON is YAML too.
    return Program(
        [*start, *command.arguments, *deployment.more_arguments],
        _VARIABLES | command.env,
        reads=[posixpath.dirname(setup.model) if deployment.engine.reads_gguf else setup.model],
    )


def threads_on(vm: Vm) -> int:
    limit, _ = vm.RemoteCommand(["cat", "/sys/fs/cgroup/cpu.max"], ignore_failure=True)
    per_core = vm.system.lscpu.data.get("Thread(s) per core", "")
    return threads(vm.system.num_cpus, int(per_core) if per_core.isdigit() else 1, limit)


def threads(cpus: int, threads_per_core: int, cpu_max: str) -> int:
    """One for each core, with a CPU left to the client.

    An engine's threads spin while they wait for each other, so one too many slows all of them.
    Two CPUs give so few tokens that the client has next to nothing to do.
    """
    cores = math.ceil(cpus / threads_per_core)
    if quota := re.match(r"(\d+) (\d+)", cpu_max):  # A container sees all of its host's CPUs.
        cpus = min(cpus, int(quota[1]) // int(quota[2]))
    return max(1, min(cores, cpus - 1 if cpus > 2 else cpus))
