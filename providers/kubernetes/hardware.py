"""What each pod of a run holds, from --gpu_count, --gpu_type, --tpu_type and --machine_type."""

import re
from dataclasses import dataclass, replace

from accelbench import errors
from accelbench.config.options import build
from accelbench.config.specs import MachineSpec, OrderedGpus, RunSpec
from accelbench.providers.aws import hardware as aws
from accelbench.providers.gcp import hardware as gcp
from accelbench.providers.gcp.tpu_slices import Slice, slice_of_instance_type, tpu_slice
from accelbench.providers.kubernetes import gpu_labels
from accelbench.providers.kubernetes.options import LABEL_VALUE, Options
from accelbench.remote.vm import Accelerators

TPU = "google.com/tpu"
ZONE = "topology.kubernetes.io/zone"
_Invalid = errors.Config.InvalidValue
_TPU_ACCELERATORS = {
    "v4": "tpu-v4-podslice",
    "v5e": "tpu-v5-lite-podslice",
    "v5p": "tpu-v5p-slice",
    "v6e": "tpu-v6e-slice",
    "7x": "tpu7x",
}
_FLAT = "1x1 2x2 2x4 4x4 4x8 8x8 8x16 16x16"
_CUBIC = "2x2x1 2x2x2 2x2x4 2x4x4 4x4x4 4x4x8 4x8x8 8x8x8 8x8x16 8x16x16"


@dataclass(frozen=True)
class Hardware:
    pods: int
    machine_type: str | None = None
    gpu_type: str | None = None
    gpu_count: int = 0
    tpu: Slice | None = None
    """With its topology."""
    zones: tuple[str, ...] = ()
    """Any of them will do."""

    @classmethod
    def of(cls, run: RunSpec) -> "Hardware":
        first = run.machines[0]
        if first.tpu:
            tpu = _slice(first)
            return cls(_hosts(run, tpu), tpu=tpu, zones=_zones(run))
        spec = first.vm_spec
        for flag, value in (("gpu_type", spec.gpu_type), ("machine_type", spec.machine_type)):
            _check_label(flag, value)
        if tpu_host := slice_of_instance_type(spec.machine_type or ""):
            raise _Invalid(
                f"{spec.machine_type} is a TPU's host. Give --tpu_type={tpu_host.accelerator_type}."
            )
        if re.match(r"ct[0-9]\w*-(hightpu|standard)-", spec.machine_type or ""):
            raise _Invalid(f"{spec.machine_type} is a TPU's host. Give its slice as --tpu_type.")
        if spec.gpu_type and spec.gpu_count == 0:
            raise _Invalid("--gpu_type cannot go with --gpu_count=0.")
        count = _gpus_asked_for(first)
        return cls(len(run.machines), spec.machine_type, spec.gpu_type, count, zones=_zones(run))

    def devices(self, options: Options) -> dict[str, str]:
        """The extended resources of each pod."""
        found = {name: n for name, _, n in (each.partition("=") for each in options.resources)}
        owners = {options.gpu_resource: "--gpu_count", TPU: "--tpu_type"}
        owners |= {"nvidia.com/gpu": "--gpu_count", "cpu": "--k8s_cpus", "memory": "--k8s_memory"}
        for name in found.keys() & owners.keys():
            raise _Invalid(f"--k8s_resources: ask for {name} with {owners[name]}.")
        if self.tpu:
            found[TPU] = str(self.tpu.chips // self.pods)
        elif self.gpu_count:
            found[options.gpu_resource] = str(self.gpu_count)
        return found

    def selector(self) -> dict[str, str]:
        """But for --gpu_type and several zones, which are choices."""
        found = {ZONE: self.zones[0]} if len(self.zones) == 1 else {}
        if self.tpu:
            return found | {
                "cloud.google.com/gke-tpu-accelerator": _TPU_ACCELERATORS[self.tpu.generation.name],
                "cloud.google.com/gke-tpu-topology": self.tpu.topology or "",
            }
        return found | ({gpu_labels.INSTANCE_TYPE: self.machine_type} if self.machine_type else {})

    def accelerators(self) -> Accelerators | None:
        """Of one pod."""
        if self.tpu:
            devices = self.tpu.chips * self.tpu.generation.devices_per_chip
            return Accelerators("tpu", self.tpu.generation.name, devices // self.pods)
        if not self.gpu_count:
            return None
        return Accelerators("gpu", self.gpu_type or "gpu", self.gpu_count)


def filled(run: RunSpec, spec: MachineSpec) -> MachineSpec:
    """With what its type implies, for the benchmarks that plan before there is a machine."""
    if spec.tpu:
        tpu = _slice(spec)
        devices = tpu.chips * tpu.generation.devices_per_chip
        gpus = OrderedGpus(tpu.generation.name, 0, tpu_devices=devices, hosts=_hosts(run, tpu))
        return replace(spec, gpus=gpus)
    if not (count := _gpus_asked_for(spec)):
        return spec
    known = gpus_of_type(spec.vm_spec.machine_type)
    return replace(
        spec,
        vm_spec=replace(spec.vm_spec, gpu_count=count),
        gpus=known and replace(known, number=count),
    )


def gpus_of_type(machine_type: str | None) -> OrderedGpus | None:
    """If it is one of GCP's or AWS's that comes with GPUs."""
    if of_gcp := gcp.GPU_MACHINES.get(machine_type or ""):
        memory = gcp.GPU_MEMORY_GIB.get(of_gcp.accelerator or "")
        return OrderedGpus(of_gcp.gpu, of_gcp.count, share=of_gcp.share, memory_gib=memory)
    if machine_type and (of_aws := aws.GPU_TYPES.get(machine_type)):
        memory = aws.GPU_MEMORY_GIB.get(machine_type.partition(".")[0])
        return OrderedGpus(of_aws.model, of_aws.gpus, share=of_aws.share, memory_gib=memory)
    return None


def _zones(run: RunSpec) -> tuple[str, ...]:
    machine, flags = run.machines[0], run.placement
    is_listed = flags.zone and not (machine.tpu and flags.tpu_zone)
    first = flags.zone if is_listed else tuple(filter(None, [machine.vm_spec.zone]))
    zones = tuple(dict.fromkeys((*first, *flags.failover_zones))) if first else ()
    for zone in zones:
        _check_label("zone", zone)
    return zones


def _check_label(flag: str, value: str | None) -> None:
    if value and not re.fullmatch(LABEL_VALUE, value):
        raise _Invalid(
            f"--{flag}: '{value}' cannot be the label of a node, which holds only letters, "
            "digits, -, _ and dots."
        )


def _gpus_asked_for(machine: MachineSpec) -> int:
    spec = machine.vm_spec
    known = gpus_of_type(spec.machine_type)
    if known and (spec.gpu_count or 0) > known.number:
        raise _Invalid(f"--gpu_count: {spec.machine_type} has only {known.number}.")
    if known and spec.gpu_type and not gpu_labels.is_of(known.model, spec.gpu_type):
        raise _Invalid(f"--gpu_type: {spec.machine_type} has the GPU {known.model}.")
    if spec.gpu_count is not None:
        return spec.gpu_count
    return known.number if known else int(bool(spec.gpu_type))


def _slice(machine: MachineSpec) -> Slice:
    assert machine.tpu is not None
    tpu = tpu_slice(machine.tpu.tpu_type or "", machine.tpu.tpu_topology)
    if (name := tpu.generation.name) not in _TPU_ACCELERATORS:
        raise _Invalid(f"On Kubernetes a TPU is one of {', '.join(_TPU_ACCELERATORS)}, not {name}.")
    if tpu.topology:
        return tpu
    for topology in (_FLAT if name in ("v5e", "v6e") else _CUBIC).split():
        if tpu_slice(name, topology).chips == tpu.chips:
            return replace(tpu, topology=topology)
    raise errors.Config.MissingOption(f"Give the --tpu_topology of {tpu.accelerator_type}.")


def _hosts(run: RunSpec, tpu: Slice) -> int:
    if not (chips := build(Options, run.flags).tpu_chips_per_node):
        return tpu.workers
    if tpu.chips % chips:
        raise _Invalid(f"--k8s_tpu_chips_per_node must divide the slice's {tpu.chips} chips.")
    return tpu.chips // chips
