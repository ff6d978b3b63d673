"""The accelerators that a machine holds."""

from accelbench.packages import nvidia_driver
from accelbench.remote.vm import Accelerators, Vm


def accelerators_of(vm: Vm) -> Accelerators | None:
    """What the machine was ordered with. For the user's own, the GPUs that it leaves to us."""
    if vm.is_rented or not vm.system.has_nvidia_gpu or (vm.seat and not vm.accelerators):
        return vm.accelerators
    nvidia_driver.record(vm)
    if vm.accelerators:  # Of a Slurm node's GPUs, the others are not ours.
        vm.labels["num_gpus"] = vm.accelerators.count
    if not vm.labels["num_gpus"]:
        return None
    return Accelerators("gpu", vm.labels["gpu_name"], vm.labels["num_gpus"])
