"""What a YAML benchmark needs of its devices, and the scale that they get."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from accelbench import errors
from accelbench.benchmarks.training import ordered
from accelbench.benchmarks.training.devices import Devices
from accelbench.benchmarks.training.llama import fit
from accelbench.config.options import option
from accelbench.config.specs import RunSpec
from accelbench.packages.devices import accelerators_of
from accelbench.parallel import in_parallel
from accelbench.remote.vm import Vm
from accelbench.runtimes import Runtime

_GIB = 1 << 30


class Hardware(NamedTuple):
    kind: str
    """cpu, gpu or tpu."""
    model: str
    devices: int
    """On all machines. A machine's CPUs count as one."""
    memory_gib: float
    """Of the smallest device. 0 if it is not known."""
    precisions: tuple[str, ...]

    def variables(self) -> dict[str, str]:
        return {
            "ACCELBENCH_DEVICE_KIND": self.kind,
            "ACCELBENCH_DEVICE_MODEL": self.model,
            "ACCELBENCH_DEVICE_MEMORY_GIB": f"{self.memory_gib:.1f}",
        }


def as_ordered(run: RunSpec) -> Hardware | None:
    """None if only the machines can tell."""
    ordered.refuse_other_accelerators(run)
    if run.software.cpu_stand_in or ordered.is_cpu_only(run):
        return _cpus(len(run.machines))
    if not ((cluster := fit.as_ordered(run)) and (chip := fit.ordered_chip(run))):
        return None
    return _of(cluster, "tpu" if chip.is_tpu else "gpu", chip.name)


def as_found(vms: Sequence[Vm]) -> Hardware:
    found = [None] if vms[0].software.cpu_stand_in else in_parallel(accelerators_of, vms)
    if len({each and each.kind for each in found}) > 1:
        raise errors.Setup.InvalidSetupError("The machines have different kinds of device.")
    if not (first := found[0]):
        return _cpus(len(vms))
    counts = [each.count for each in found if each]
    devices = [Devices(first.kind, n, Runtime(vm)) for n, vm in zip(counts, vms, strict=True)]
    return _of(fit.as_found(vms, devices), first.kind, first.model)


def _cpus(count: int) -> Hardware:
    return Hardware("cpu", "CPU", count, 0, ())


def _of(cluster: fit.Cluster, kind: str, model: str) -> Hardware:
    device = cluster.device
    return Hardware(kind, model, cluster.devices, device.memory_bytes / _GIB, device.precisions)


def scale_of(run: RunSpec, offered: Sequence[str], hardware: Hardware | None) -> str | None:
    """None for a benchmark that has no scales. Unknown hardware counts as an accelerator."""
    if not offered:
        return None
    if asked := run.software.scale:
        if asked not in offered:
            raise errors.Config.InvalidValue(
                f"{run.name} has no --scale={asked}. Give {' or '.join(offered)}."
            )
        return asked
    order = ["mini"] if hardware and hardware.kind == "cpu" else []
    return next(each for each in (*order, "short", "full", "mini") if each in offered)


@dataclass(frozen=True)
class Needs:
    """At --scale=mini a CPU will do, and so will any amount of memory."""

    accelerator: str | None = option(None, choices=("gpu", "tpu"))
    shared_memory_gib: float = option(0, minimum=0)
    own_memory_gib: float = option(0, minimum=0)
    compiler: bool = False

    def check(self, name: str, hardware: Hardware, scale: str | None) -> None:
        is_mini, has = scale == "mini", f"{hardware.devices} x {hardware.model}"
        allowed = (self.accelerator, "cpu") if is_mini else (self.accelerator,)
        if self.accelerator and hardware.kind not in allowed:
            at_scale = f" at --scale={scale}" if scale and hardware.kind == "cpu" else ""
            raise errors.Config.InvalidValue(
                f"{name} needs {self.accelerator.upper()}s{at_scale}, and the run has {has}. "
                "Choose other machines."
            )
        needed = self.shared_memory_gib / hardware.devices + self.own_memory_gib
        if not is_mini and 0 < hardware.memory_gib < needed:
            raise errors.Config.InvalidValue(
                f"{name} needs about {needed:.0f} GiB on each of {has}, which has "
                f"{hardware.memory_gib:.0f} GiB. Choose machines with more or larger devices."
            )
