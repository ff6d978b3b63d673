"""Pyxis, the plug-in that gives `srun` its --container options. It must be installed already."""

from accelbench import errors
from accelbench.remote.vm import Vm

INSTRUCTIONS = "https://github.com/NVIDIA/pyxis#installation"


def Install(vm: Vm) -> None:
    """NVIDIA publishes no package of it, so this only looks. It needs no Slurm to be there yet."""
    if not (is_loaded(vm) or vm.TryRemoteCommand("grep -Rqs pyxis /etc/slurm/plugstack.conf*")):
        raise errors.Setup.InvalidSetupError(
            f"{vm.name} has no Pyxis. Install it with Enroot, as {INSTRUCTIONS} says."
        )
    vm.Install("enroot")


def is_loaded(vm: Vm) -> bool:
    return "--container-image" in vm.RemoteCommand(["srun", "--help"], ignore_failure=True)[0]
