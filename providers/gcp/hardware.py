"""The machines and TPUs that GCP offers, as tables."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from accelbench import errors
from accelbench.config.spelling import suggest

PERSISTENT = ("pd-balanced", "pd-ssd", "pd-standard")
HYPERDISK = ("hyperdisk-balanced",)
EITHER = ("hyperdisk-balanced", "pd-balanced", "pd-ssd")


DEFAULT_ZONE = "us-central1-b"
"""It has the most kinds of GPU."""


@dataclass(frozen=True)
class MachineType:
    accelerator: str | None = None
    """The id of the GPU that comes with it."""
    count: int = 0
    disk_types: tuple[str, ...] = ()
    """The first is the default. Empty if we do not know."""
    vcpus: int | None = None
    local_ssds: int = 0
    share: float = 1
    """Less, if it has only a part of one GPU."""
    models: tuple[str, ...] = ("STANDARD", "SPOT", "FLEX_START", "RESERVATION_BOUND")
    """The provisioning models that it is sold under."""
    zone: str = DEFAULT_ZONE
    is_compact: bool = True
    """Whether it takes a compact placement policy."""
    is_known: bool = True
    """Otherwise only Compute Engine and the machine can tell what it holds."""

    @property
    def gpu(self) -> str:
        """Its model, or the empty string."""
        return gpu_model(self.accelerator or "")


def _by_vcpus(name: str, gpus: Mapping[int, int], one: MachineType) -> dict[str, MachineType]:
    return {name.format(n): replace(one, count=count, vcpus=n) for n, count in gpus.items()}


def _by_gpus(name: str, counts: Iterable[int], one: MachineType) -> dict[str, MachineType]:
    """`one` has the vCPUs and SSDs that go with each GPU."""
    return {
        name.format(n): replace(
            one, count=n, vcpus=(one.vcpus or 0) * n, local_ssds=one.local_ssds * n
        )
        for n in counts
    }


_UNRESERVED = ("SPOT", "FLEX_START")
_SCARCE = (*_UNRESERVED, "RESERVATION_BOUND")
_L4 = MachineType("nvidia-l4", 1, PERSISTENT[:2])
_RTX_PRO = MachineType("nvidia-rtx-pro-6000", 1, HYPERDISK)
_A100 = MachineType("nvidia-tesla-a100", 1, PERSISTENT, 12)
_A100_80GB = MachineType("nvidia-a100-80gb", 1, PERSISTENT, 12, 1, zone="us-central1-a")
_H100 = MachineType("nvidia-h100-80gb", 1, EITHER, 26, 2)
_H200 = MachineType("nvidia-h200-141gb", 1, HYPERDISK, 28, 4, models=_SCARCE)
_GB200 = MachineType("nvidia-gb200", 1, HYPERDISK, 35, 1, models=_SCARCE[2:])

GPU_MACHINES = {
    **_by_vcpus("g2-standard-{}", {4: 1, 8: 1, 12: 1, 16: 1, 32: 1, 24: 2, 48: 4, 96: 8}, _L4),
    **_by_vcpus("g4-standard-{}", {48: 1, 96: 2, 192: 4, 384: 8}, _RTX_PRO),
    **{f"g4-standard-{n}": replace(_RTX_PRO, vcpus=n, share=n / 48) for n in (6, 12, 24)},
    **_by_gpus("a2-highgpu-{}g", (1, 2, 4, 8), _A100),
    **_by_gpus("a2-megagpu-{}g", [16], replace(_A100, vcpus=6)),
    **_by_gpus("a2-ultragpu-{}g", (1, 2, 4, 8), _A100_80GB),
    **_by_gpus("a3-highgpu-{}g", (1, 2, 4), replace(_H100, models=_UNRESERVED)),
    **_by_gpus("a3-highgpu-{}g", [8], _H100),
    **_by_gpus("a3-edgegpu-{}g", [8], replace(_H100, zone="northamerica-northeast2-c")),
    **_by_gpus("a3-megagpu-{}g", [8], replace(_H100, accelerator="nvidia-h100-mega-80gb")),
    **_by_gpus("a3-ultragpu-{}g", [8], _H200),
    **_by_gpus("a4-highgpu-{}g", [8], replace(_H200, accelerator="nvidia-b200")),
    **_by_gpus("a4x-highgpu-{}g", [4], _GB200),
}
GPU_MEMORY_GIB = {"nvidia-tesla-a100": 40, "nvidia-a100-80gb": 80, "nvidia-tesla-v100": 16}
"""Of the models that come in several sizes."""
NCCL_P2P_LEVELS = {"g4-standard-96": "PHB", "g4-standard-192": "PHB", "g4-standard-384": "SYS"}
"""Without these, NCCL copies between G4's GPUs through the host's memory."""
_WHOLLY_LISTED = ("g2", "g4", "a2", "a3", "a4")
_ARM_FAMILY = re.compile(r"(t2a|c4a|n4a|a4x)-")
_CPU_MACHINE = re.compile(
    r"(?:[cefhmntxz]\d[a-z]?|g1)-(?:micro|small|medium)"
    r"|(?:[cefhmntxz]\d[a-z]?-)?(?:standard|highcpu|(?:high|hyper|mega|ultra)mem|custom)"
    r"-(?P<vcpus>1|\d*[02468])(?:-\d+|-ext|-[a-z]*lssd|-metal)*"
)
_CPU_FAMILIES = {
    "n1": MachineType(disk_types=PERSISTENT, is_compact=False),
    "e2": MachineType(disk_types=PERSISTENT, is_compact=False),
    **dict.fromkeys(("n2", "n2d", "c2", "c2d"), MachineType(disk_types=PERSISTENT)),
    **dict.fromkeys(("c3", "c3d"), MachineType(disk_types=EITHER)),
    **dict.fromkeys(("c4", "c4d"), MachineType(disk_types=HYPERDISK)),
    "n4": MachineType(disk_types=HYPERDISK, is_compact=False),
}


@dataclass(frozen=True)
class AttachedGpu:
    """One that an N1 machine can be given."""

    accelerator: str
    most_vcpus: dict[int, int]
    """For each allowed number of GPUs."""
    zone: str = DEFAULT_ZONE


ATTACHED_GPUS = {
    "t4": AttachedGpu("nvidia-tesla-t4", {1: 48, 2: 48, 4: 96}),
    "v100": AttachedGpu("nvidia-tesla-v100", {1: 12, 2: 24, 4: 48, 8: 96}),
    "p4": AttachedGpu("nvidia-tesla-p4", {1: 96, 2: 96, 4: 96}, "us-central1-a"),
}
WITHDRAWN_GPUS = {"p100": "2026-09-15"}
ENDING_GPUS = {"t4": "2027-08-01", "p4": "2027-08-01"}


def is_arm(machine_type: str) -> bool:
    return bool(_ARM_FAMILY.match(machine_type))


def gpu_model(accelerator: str) -> str:
    """PKB's name for the GPU, such as a100."""
    return re.sub(r"^nvidia-(tesla-)?|(-mega)?-\d+gb$", "", accelerator)


def machines_with(gpu: str) -> list[str]:
    return [name for name, kind in GPU_MACHINES.items() if kind.gpu == gpu]


def price_line(name: str) -> str | None:
    """What the price table calls a machine type, a GPU to attach or a TPU, if we know it."""
    tpu = slice_of_instance_type(name)
    prefix = name.removeprefix("tpu-").partition("-")[0]
    if generation := tpu.generation if tpu else _BY_SPELLING.get(prefix):
        return f"tpu-{generation.name}"
    if re.fullmatch(r"n1-standard-\d+", name):
        return "n1-standard-vcpu"
    is_attached = any(name == gpu.accelerator for gpu in ATTACHED_GPUS.values())
    return name if is_attached or name in GPU_MACHINES or _CPU_MACHINE.fullmatch(name) else None


def machine_type(name: str) -> MachineType:
    if name in GPU_MACHINES:
        return GPU_MACHINES[name]
    family, _, size = name.partition("-")
    gpu = gpu_model(name.lower())
    if having := machines_with(gpu):
        hint = f" These have that GPU: {', '.join(having)}."
    elif gpu in ATTACHED_GPUS:
        hint = f" For that GPU, give --machine_type=n1-standard-8 --gpu_type={gpu} --gpu_count=1."
    elif family in _BY_SPELLING and size.isdecimal():
        hint = f" Did you mean '--tpu_type={name}'?"
    elif family.lower() in _WHOLLY_LISTED or not size:
        hint = suggest(name, GPU_MACHINES)
    else:
        traits = _CPU_FAMILIES.get(family, MachineType(is_compact=False))
        known = _CPU_MACHINE.fullmatch(name)
        vcpus = int(known["vcpus"]) if known and known["vcpus"] else None
        return replace(traits, vcpus=vcpus, is_known=bool(known))
    raise errors.Config.InvalidValue(f"GCP has no machine type '{name}'.{hint}")


@dataclass(frozen=True)
class Generation:
    name: str
    type_prefix: str
    counted_per_chip: int
    """What the N of an accelerator type counts: 2 for cores, 1 for chips."""
    devices_per_chip: int
    single_host_chips: tuple[int, ...]
    zone: str
    runtime: str | None = None
    """None if the TPU API does not offer it."""
    config_type: str | None = None


_BASE = "tpu-ubuntu2204-base"
_V5E = "v2-alpha-tpuv5-lite"
GENERATIONS = (
    Generation("v2", "v2", 2, 2, (4,), "us-central1-b", _BASE, "V2"),
    Generation("v3", "v3", 2, 2, (4,), "us-central1-a", _BASE, "V3"),
    Generation("v4", "v4", 2, 1, (4,), "us-central2-b", _BASE, "V4"),
    Generation("v5e", "v5litepod", 1, 1, (1, 4, 8), "us-west4-a", _V5E, "V5LITE_POD"),
    Generation("v5p", "v5p", 2, 1, (4,), "us-east5-a", "v2-alpha-tpuv5", "V5P"),
    Generation("v6e", "v6e", 1, 1, (1, 4, 8), "us-east5-b", "v2-alpha-tpuv6e", "V6E"),
    Generation("7x", "tpu7x", 2, 2, (4,), "us-central1-c"),
)


class TpuInstance(NamedTuple):
    """How Compute Engine offers a single host of a generation."""

    machine_type: str
    image_family: str = "ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"
    disk_types: tuple[str, ...] = HYPERDISK


_TPU_INSTANCES = {
    "v5p": TpuInstance("ct5p-hightpu-{}t", disk_types=PERSISTENT[:1]),
    "v6e": TpuInstance("ct6e-standard-{}t"),
    "7x": TpuInstance("tpu7x-standard-{}t", "ubuntu-accel-2404-amd64-tpu-tpu7x"),
}
_VCPUS_PER_CHIP = {"v2": 24, "v3": 24, "v4": 60, "v5e": 28, "v5p": 52, "v6e": 45, "7x": 56}
_BY_SPELLING = {
    spelling.lower(): generation
    for generation in GENERATIONS
    for spelling in (generation.name, generation.type_prefix, generation.config_type or "v7x")
}
_CHIPS_PER_WORKER = 4


@dataclass(frozen=True)
class Slice:
    generation: Generation
    chips: int
    topology: str | None = None

    @property
    def accelerator_type(self) -> str:
        return f"{self.generation.type_prefix}-{self.chips * self.generation.counted_per_chip}"

    @property
    def is_single_host(self) -> bool:
        return self.chips in self.generation.single_host_chips

    @property
    def instance(self) -> TpuInstance | None:
        """If Compute Engine offers it."""
        return _TPU_INSTANCES.get(self.generation.name) if self.is_single_host else None

    @property
    def vcpus(self) -> int:
        """On all its workers. The smallest slices have a few less."""
        return self.chips * _VCPUS_PER_CHIP[self.generation.name]

    @property
    def workers(self) -> int:
        return 1 if self.is_single_host else self.chips // _CHIPS_PER_WORKER


def tpu_slice(tpu_type: str, topology: str | None) -> Slice:
    """From `v6e-8`, or from `v6e` and `2x4`."""
    prefix, _, size = tpu_type.lower().partition("-")
    generation = _BY_SPELLING.get(prefix)
    if generation is None or not re.fullmatch(r"([1-9][0-9]{0,4})?", size):
        known = [f"{each.type_prefix}-8" for each in GENERATIONS]
        raise errors.Config.InvalidValue(
            f"Unknown TPU type '{tpu_type}'.{suggest(tpu_type, known)}"
        )
    if topology and not re.fullmatch(r"[1-9][0-9]?(x[1-9][0-9]?){1,2}", topology):
        raise errors.Config.InvalidValue(f"A TPU topology looks like 2x4, not '{topology}'.")
    sizes = {int(size) / generation.counted_per_chip} if size else set()
    sizes |= {math.prod(map(int, topology.split("x")))} if topology else set()
    if len(sizes) > 1:
        raise errors.Config.InvalidValue(f"The topology {topology} does not fit {tpu_type}.")
    if not sizes and generation.runtime:
        raise errors.Config.MissingOption(
            f"Give the TPU's size, as in {generation.type_prefix}-8, or a tpu_topology."
        )
    chips = sizes.pop() if sizes else _CHIPS_PER_WORKER
    is_cube = generation.name in ("v4", "v5p", "7x")
    if topology and topology.count("x") != 1 + is_cube:
        example = "2x2x4" if is_cube else "4x4"
        raise errors.Config.InvalidValue(f"A {generation.name} topology looks like {example}.")
    is_pod = chips % (2 * _CHIPS_PER_WORKER) == 0 and (is_cube or math.log2(chips).is_integer())
    if chips not in generation.single_host_chips and not is_pod:
        raise errors.Config.InvalidValue(f"There is no {generation.name} slice of {chips:g} chips.")
    return Slice(generation, int(chips), topology)


def slice_of_instance_type(name: str) -> Slice | None:
    for generation in GENERATIONS:
        for chips in generation.single_host_chips:
            tpu = Slice(generation, chips)
            if tpu.instance and name == tpu.instance.machine_type.format(chips):
                return tpu
    return None
