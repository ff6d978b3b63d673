"""A program from workloads/, ready to start on whatever the machine has.

On a GPU machine it runs in a container with the GPUs passed through. On a TPU VM, on a CPU, and
wherever we may not use root, it runs in a Python environment. With --workload_python it always runs
in that.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from accelbench import errors
from accelbench.config.settings import LOCAL, SLURM
from accelbench.config.specs import RunSpec
from accelbench.packages import (
    docker,
    nvidia_docker,
    nvidia_driver,
    python_environment,
    workload_image,
)
from accelbench.packages.devices import accelerators_of
from accelbench.remote.vm import Accelerators, Vm

_DEVICES = {"gpu": "cuda", "tpu": "tpu"}
_BEFORE_TURING = re.compile(r"\b(v100s?|p100|p40?|gtx 10\d0)\b", re.IGNORECASE)
_MOST_STAND_INS = (
    2  # On one machine. Each sums gradients with all the others, and CPUs are slow at it.
)


class Program(NamedTuple):
    command: list[str]
    platform: str
    """What the program must find: cpu, gpu or tpu."""
    devices: int | None
    """How many on this machine, if that is known."""


def platform_of(vm: Vm) -> str:
    """What a program on the machine must find: cpu, gpu or tpu."""
    return _platform(vm, accelerators_of(vm))


def _platform(vm: Vm, found: Accelerators | None) -> str:
    return found.kind if found and not vm.software.cpu_stand_in else "cpu"


def need_driver(vm: Vm) -> None:
    """It is installed where that is allowed. With the user's Python it must be there already."""
    if vm.software.workload_python:
        nvidia_driver.record(vm)
    elif vm.may_use_root:
        vm.Install("nvidia_driver")


def check(run: RunSpec) -> None:
    """What `install` would refuse, for a benchmark to ask before there are machines."""
    for machine in run.machines:
        if run.software.container_image and machine.cloud in (LOCAL, SLURM):
            raise _no_docker(machine.cloud)


def refuse_image(run: RunSpec) -> None:
    """For a workload that runs on the machine itself."""
    if run.software.container_image:
        raise errors.Config.InvalidValue(
            f"--container_image: this workload of {run.name} runs in no container. Leave the flag "
            "out, or give a Python that has your packages with --workload_python."
        )


def _no_docker(cloud: str) -> errors.Error:
    return errors.Config.InvalidValue(
        f"--container_image: with --cloud={cloud} the workload runs in no container. Leave the "
        "flag out, or give a Python that has your packages with --workload_python."
    )


def install(vm: Vm, name: str, *, reads: str | None = None, writes: Sequence[str] = ()) -> Program:
    """In a container, the folders that it `reads` and `writes` have the same paths as outside."""
    found, stands_in = accelerators_of(vm), vm.software.cpu_stand_in
    platform = _platform(vm, found)
    device = _DEVICES.get(platform, "cpu")
    # With a platform named, JAX fails where it would otherwise fall back to the CPU.
    variables = [f"JAX_PLATFORMS={device}"]
    count = found.count if found else None
    if count and stands_in:
        count = min(count, _MOST_STAND_INS)
        variables.append(f"JAX_NUM_CPU_DEVICES={count}")
    if found and device == "cuda" and _BEFORE_TURING.search(found.model):
        device = "volta"

    has_gpus = found is not None and found.kind == "gpu"
    wants_container = vm.software.container_image or (has_gpus and vm.install_packages)
    if vm.may_use_root and wants_container and not vm.software.workload_python:
        vm.Install("nvidia_docker" if has_gpus else "docker")
        docker.remove_at_the_end(vm, _label(vm))
        options = ["--rm", "--init", "--network=host", "--ipc=host", f"--label={_label(vm)}"]
        options += [
            f"--volume={python_environment.programs(vm)}:/programs:ro",
            "--workdir=/programs",
            "--entrypoint=python3",
        ]
        options += _mounts(_with_link_targets(vm, reads), writes)
        options += [f"--env={variable}" for variable in variables]
        options += (
            nvidia_docker.run_arguments(vm) if has_gpus else ["--privileged"] * (device == "tpu")
        )
        python = docker.command(vm, "run", *options, "--", workload_image.ensure(vm, name, device))
    else:
        if vm.software.container_image:
            raise _no_docker(vm.cloud)
        if device == "tpu":
            vm.Install("tpu_tooling")
        elif platform == "gpu" and vm.software.workload_python:
            need_driver(vm)
        python = python_environment.command(vm, name, device, variables)
    return Program([*python, *python_environment.module(vm, name)], platform, count)


def _mounts(reads: Sequence[str], writes: Sequence[str]) -> list[str]:
    """Docker refuses a folder that is named twice."""
    written = set(map(os.path.normpath, writes))
    folders = dict.fromkeys(map(os.path.normpath, [*reads, *writes]))
    return [docker.mount(folder, is_read_only=folder not in written) for folder in folders]


def _with_link_targets(vm: Vm, folder: str | None) -> list[str]:
    """Files that were gathered from several folders are links to them."""
    if not folder:
        return []
    links = ["find", "-H", folder, "-maxdepth", "1", "-type", "l", "-printf", r"%l\0"]
    targets = vm.RemoteCommand(links)[0].split("\0")
    return [folder, *{os.path.dirname(target) for target in targets if target.startswith("/")}]


def remove_containers(vm: Vm) -> None:
    if "container_image" in vm.labels and not vm.is_rented:
        docker.remove_containers(vm, _label(vm))


def _label(vm: Vm) -> str:
    return f"accelbench={hashlib.sha256(vm.transport.folder.encode()).hexdigest()[:16]}"
