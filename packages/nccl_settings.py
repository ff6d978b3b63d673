"""What NCCL must be told on some machine types, or it takes a slow path and says nothing."""

from accelbench.remote.vm import Vm


def apply(vm: Vm) -> None:
    """NCCL reads this file however it was started, and a variable of the user's still wins."""
    if vm.nccl_settings:
        append = ["sh", "-c", 'printf "\\n%s" "$@" >>/etc/nccl.conf', "nccl", *_lines(vm)]
        vm.RemoteCommand(vm.as_root(append))
        vm.labels |= {name.lower(): value for name, value in vm.nccl_settings.items()}


def docker_arguments(vm: Vm) -> list[str]:
    return [f"--env={line}" for line in _lines(vm)]


def _lines(vm: Vm) -> list[str]:
    return [f"{name}={value}" for name, value in vm.nccl_settings.items()]
