"""What a program runs in: the bare machine, our environment, the user's Python or a container.

A benchmark calls `check` before there are machines, and `install` in Prepare. In any stage,
`choose` gives a machine's runtime, which turns a `Program` into a command.
"""

import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.config.settings import Software
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.packages import devices, fast_network, nvidia_driver, python_environment
from accelbench.packages.python_environment import Pins
from accelbench.parallel import in_parallel
from accelbench.remote.vm import Vm
from accelbench.runtimes import pod_image, registries, user_python
from accelbench.runtimes.container import Container
from accelbench.runtimes.docker import Docker, PinnedImage
from accelbench.runtimes.enroot import Enroot
from accelbench.runtimes.environment import Environment
from accelbench.runtimes.machine import Runtime, module
from accelbench.runtimes.pod import Pod
from accelbench.runtimes.probe import MPIEXEC
from accelbench.runtimes.program import Mount, Program
from accelbench.runtimes.user_python import UserPython, refuse_user_python

__all__ = [
    "MPIEXEC",
    "Mount",
    "Pins",
    "Program",
    "Runtime",
    "check",
    "choose",
    "in_image",
    "install",
    "module",
    "on_host",
    "refuse_user_python",
    "require_driver",
]

_ENGINES: dict[str | None, type[Container]] = {"docker": Docker, "enroot": Enroot, "pod": Pod}
_EXAMPLE = "nvcr.io/team/image:tag"
_IMAGE_NAME = re.compile(r"(?!.*\.sqsh$)[A-Za-z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?", re.ASCII)


def check(
    run: RunSpec,
    packages: Callable[[bool], Iterable[str]] = lambda _: (),
    *,
    image: str | None = None,
    engine: str | None = None,
) -> None:
    """Refuses what `choose` or `install` would. `packages` is told whether there is a GPU.

    `engine` is for a program that starts the image itself, with another than the machines' own.
    """
    software = run.software
    if software.workload_python:
        user_python.check(run, software.workload_python, packages)
    elif image := software.container_image or image:
        source = "--container_image" if software.container_image else run.name
        for machine in run.machines:
            _check_image(machine, source, image, engine)
        if not all(machine.abilities.is_pod for machine in run.machines):  # A cluster has its own.
            registries.check(image)
    python_environment.check_wheels(software.workload_wheels)


def _check_image(machine: MachineSpec, source: str, image: str, engine: str | None) -> None:
    abilities, engine = machine.abilities, engine or machine.abilities.container_engine
    if not engine:
        problem = f"--cloud={machine.cloud} has no container engine to run {image}."
    elif abilities.is_controller and not shutil.which(engine):
        problem = (
            f"{image} needs {engine.title()}, and --cloud={machine.cloud} installs nothing. "
            f"Install it so that `{engine} version` works without sudo, or use another machine."
        )
    elif engine == "enroot":
        if image.startswith("/") or _IMAGE_NAME.fullmatch(image.replace("#", "/", 1)):
            return
        problem = f"expected a name such as {_EXAMPLE}, or the absolute path of a .sqsh file."
    elif _IMAGE_NAME.fullmatch(image) and "://" not in image:
        if abilities.is_pod:
            pod_image.require(machine, source, image)
        return
    else:
        taker = "a pod" if abilities.is_pod else "Docker"
        problem = f"{taker} takes a name such as {_EXAMPLE}, and not '{image}'."
    raise errors.Config.InvalidValue(f"{source}: {problem}")


def choose(
    vm: Vm,
    workload: str | None = None,
    pins: str = "cpu",
    *,
    own_pins: Pins | None = None,
    image: str | None = None,
    gpus: Sequence[str] | None = None,
    builds_image: bool = False,
    as_login: bool = False,
) -> Runtime:
    """The flags come first, then the benchmark's own `image`, then the `workload`'s pins.

    `own_pins` take the place of those in workloads/, and `workload` then only names them.
    `gpus` are the UUIDs that a container gets, by default all of the run's. With `builds_image`,
    the pins go into an image wherever we may install Docker. With `as_login`, a named image's
    programs run as the machine's user even where they could be root.
    """
    software, abilities = vm.software, vm.abilities
    if software.workload_python:
        return UserPython(vm)
    if image := software.container_image or image:
        return in_image(vm, image, gpus, as_login)
    if not workload:
        return Runtime(vm)
    may_install = abilities.may_use_root and vm.install_packages
    # A fast network's libraries need the machine's C library, which is newer than our image's.
    suits = not vm.fast_network or software.container_base_image != Software.container_base_image
    if builds_image and may_install and suits and abilities.container_engine == "docker":
        return PinnedImage(vm, workload, pins, gpus)
    return Environment(vm, workload, pins, own_pins)


def in_image(
    vm: Vm, image: str, gpus: Sequence[str] | None = None, as_login: bool = False
) -> Runtime:
    """That image, whatever the flags say."""
    if not (engine := vm.abilities.container_engine):
        raise errors.Config.InvalidValue(f"{vm.name} has no container engine to run {image}.")
    return _ENGINES[engine](vm, image, gpus, as_login)


def on_host(vm: Vm, workload: str, pins: str = "cpu") -> Runtime:
    """For our own tools, such as staging. The user's image is for what is measured."""
    return UserPython(vm) if vm.software.workload_python else Environment(vm, workload, pins)


def install(
    spec: BenchmarkSpec[Any],
    runtimes: Sequence[Runtime],
    packages: Callable[[Vm], Iterable[str]] = lambda _: (),
) -> None:
    """Makes them ready. `packages` names what a Python that we did not fill must have."""
    problems = []

    def prepare(runtime: Runtime) -> dict[str, str]:
        if runtime.vm.fast_network and _uses_gpus(spec, runtime.vm):
            require_driver(runtime.vm)
            fast_network.Install(runtime.vm)  # Before the data comes, in case it fails.
        runtime.install(spec.config.data.root)
        if runtime.vm.software.uses_our_pins:
            return {}
        try:
            return runtime.require(packages(runtime.vm))
        except errors.Setup.InvalidConfigurationError as problem:
            problems.append(str(problem))
            return {}

    found = in_parallel(prepare, runtimes)
    if problems:  # One error, for all that any of the machines lacks.
        raise errors.Setup.InvalidConfigurationError("\n".join(sorted(set(problems))))
    for name in dict.fromkeys(name for versions in found for name in versions):
        distinct = {versions[name] for versions in found if name in versions}
        spec.run_labels[f"{name}_version"] = "/".join(sorted(distinct))


def _uses_gpus(spec: BenchmarkSpec[Any], vm: Vm) -> bool:
    uses_any = spec.accelerators_used is None or bool(spec.accelerators_used)
    return uses_any and not vm.software.cpu_stand_in and devices.kind_of(vm) == "gpu"


def require_driver(vm: Vm) -> None:
    """NVIDIA's is installed where that is allowed. With the user's Python it must be there."""
    if vm.software.workload_python:
        nvidia_driver.record(vm)
    elif vm.abilities.may_use_root:
        vm.Install("nvidia_driver")
