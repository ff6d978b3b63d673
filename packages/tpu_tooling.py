"""JAX for TPU, tpu-info and xprof. They live in the training workload's TPU environment."""

from accelbench.packages import python_environment
from accelbench.remote.vm import Vm

_PROGRAMS = ("tpu-info", "xprof")
_TUNE = """
rm -f /tmp/libtpu_lockfile
echo always >/sys/kernel/mm/transparent_hugepage/enabled
true"""


def Install(vm: Vm) -> None:
    if not vm.software.workload_python:
        environment = python_environment.ensure(vm, "training", "tpu")
        programs = [f"{environment}/bin/{name}" for name in _PROGRAMS]
        if vm.abilities.may_use_root:
            vm.RemoteCommand(vm.as_root(["ln", "-sf", *programs, "/usr/local/bin/"]))
    tune(vm)


def tune(vm: Vm) -> None:
    if vm.abilities.may_use_root:
        # A stale lock keeps libtpu from the chips, and JAX starts slowly without huge pages.
        vm.RemoteCommand(vm.as_root(["sh", "-c", _TUNE]))
