"""What NCCL must be told on some machine types, or it takes a slow path and says nothing."""

from accelbench.remote.vm import Vm


def apply(vm: Vm) -> None:
    """NCCL reads this file however it was started, and a variable of the user's still wins."""
    if vm.nccl_settings:
        lines = (f"{name}={value}" for name, value in vm.nccl_settings.items())
        append = ["sh", "-c", 'printf "\\n%s" "$@" >>/etc/nccl.conf', "nccl", *lines]
        vm.RemoteCommand(vm.as_root(append))
        vm.labels |= {name.lower(): value for name, value in vm.nccl_settings.items()}
