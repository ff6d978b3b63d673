"""The TPUs that GCP offers, as tables."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from accelbench import errors
from accelbench.config.spelling import suggest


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
    """How Compute Engine offers a host of a generation."""

    machine_type: str
    image_family: str = "ubuntu-accel-2204-amd64-tpu-v5e-v5p-v6e"
    disk_types: tuple[str, ...] = ("hyperdisk-balanced",)


_TPU_INSTANCES = {
    "v5p": TpuInstance("ct5p-hightpu-{}t", disk_types=("pd-balanced",)),
    "v6e": TpuInstance("ct6e-standard-{}t"),
    "7x": TpuInstance("tpu7x-standard-{}t", "ubuntu-accel-2404-amd64-tpu-tpu7x"),
}
_VCPUS_PER_CHIP = {"v2": 24, "v3": 24, "v4": 60, "v5e": 28, "v5p": 52, "v6e": 45, "7x": 56}
BY_SPELLING = {
    spelling.lower(): generation
    for generation in GENERATIONS
    for spelling in (generation.name, generation.type_prefix, generation.config_type or "v7x")
}
_CHIPS_PER_WORKER = 4
_TPU7X_TOPOLOGIES = {
    8: "2x2x2",
    16: "2x2x4",
    32: "2x4x4",
    64: "4x4x4",
    128: "4x4x8",
    256: "4x8x8",
    512: "8x8x8",
    1024: "8x8x16",
    2048: "8x16x16",
}
"""By chips. Any other is made of whole cubes of 4x4x4."""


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
        """If we ask Compute Engine for it. The TPU API gets the larger slices that it has."""
        is_offered = self.is_single_host or self.generation.runtime is None
        return _TPU_INSTANCES.get(self.generation.name) if is_offered else None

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
    generation = BY_SPELLING.get(prefix)
    if generation and re.fullmatch(r"[0-9]+(x[0-9]+)+", size):  # As xpk spells it.
        raise errors.Config.InvalidValue(f"Give --tpu_type={prefix} --tpu_topology={size}.")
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
    if generation.runtime is None and is_pod:
        topology = _tpu7x_topology(int(chips), topology)
    return Slice(generation, int(chips), topology)


def _tpu7x_topology(chips: int, given: str | None) -> str:
    """Compute Engine takes no size, only a topology."""
    usual = _TPU7X_TOPOLOGIES.get(chips)
    topology = given or usual
    if topology and (topology == usual or all(int(n) % 4 == 0 for n in topology.split("x"))):
        return topology
    raise errors.Config.InvalidValue(
        f"There is no TPU7x slice of {given or f'{chips} chips'}. Give a tpu_topology of 2x2x2, "
        "2x2x4 or 2x4x4, or one whose sides are multiples of 4."
    )


def slice_of_instance_type(name: str) -> Slice | None:
    for generation in GENERATIONS:
        for chips in generation.single_host_chips:
            tpu = Slice(generation, chips)
            if tpu.instance and name == tpu.instance.machine_type.format(chips):
                return tpu
    return None
