"""What these benchmarks ask of a machine before it is rented."""

from accelbench import errors
from accelbench.benchmarks.training import ordered
from accelbench.config.settings import SLURM
from accelbench.config.specs import RunSpec

SETUP_MINUTES = 15
"""Booting, and on a bare image a driver with its reboot."""


def check(config: RunSpec) -> None:
    if config.tpu_groups or not config.machines:
        raise errors.Config.InvalidValue(f"{config.name} needs machines with NVIDIA GPUs.")
    for machine in config.machines:
        if ordered.gpus_of(machine) == 0:
            cause = f"{machine.vm_spec.machine_type} has none"
            if machine.cloud == SLURM:
                cause = "none are asked of Slurm. Give --gpu_count"
            raise errors.Config.InvalidValue(f"{config.name} needs NVIDIA GPUs, and {cause}.")
