"""Enroot, which runs containers without root. It must be installed already."""

from accelbench import errors
from accelbench.packages import nvidia_docker, nvidia_driver
from accelbench.remote.vm import Vm

INSTRUCTIONS = "https://github.com/NVIDIA/enroot/blob/main/doc/installation.md"


def Install(vm: Vm) -> None:
    if not vm.TryRemoteCommand("type -P enroot"):
        raise errors.Setup.InvalidSetupError(
            f"{vm.name} has no Enroot. Install it as {INSTRUCTIONS} says."
        )
    has_gpus = nvidia_driver.CheckNvidiaGpuExists(vm)
    if has_gpus and not vm.TryRemoteCommand("type -P nvidia-container-cli"):
        nvidia_docker.install_toolkit(vm)
    vm.labels["enroot_version"] = vm.RemoteCommand(["enroot", "version"])[0].strip()
