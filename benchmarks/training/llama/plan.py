"""Chooses the batch, and how the model is laid out on the devices, from their memory."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from accelbench import errors
from accelbench.benchmarks.training.llama import reference
from accelbench.benchmarks.training.llama.shape import LLAMA31_8B, MINI, Shape

MEMORY_SHARE = 0.9
"""Of a device's memory, what JAX is given. The driver and the collectives need the rest."""
EASY_SHARE = 0.75
"""Beyond it, XLA's compiler for GPUs starts to recompute parts of the step as it sees fit."""
KEPT = ("products", "attention", "context", "inputs")
"""What each layer may keep for the backward pass, fastest first. The rest is computed again."""

_LOSS_CHUNK = 2048
_MINI_BATCH, _MINI_RATE, _MINI_WARMUP_STEPS = 32, 6e-3, 30
_BATCH_OF_FEWER_LAYERS = 2


class Hardware(NamedTuple):
    devices: int
    per_host: int
    memory_bytes: int
    """Of one device, in all."""


@dataclass(frozen=True)
class Plan:
    shape: Shape
    devices: int
    batch_size: int
    tensor_parallelism: int = 1
    accumulation: int = 1
    keeps: str = KEPT[0]

    @property
    def data_parallelism(self) -> int:
        return self.devices // self.tensor_parallelism

    @property
    def shards(self) -> int:
        """How many data-parallel devices share one copy of the state. It must divide evenly."""
        shape = self.shape
        most = math.gcd(shape.width, shape.feed_forward_width, shape.vocabulary)
        return math.gcd(self.data_parallelism, most // self.tensor_parallelism)

    @property
    def micro_batch_size(self) -> int:
        return self.batch_size // self.data_parallelism // self.accumulation

    @property
    def device_bytes(self) -> int:
        """The most that a step holds on one device, in bfloat16 or FP8."""
        shape, split = self.shape, self.tensor_parallelism
        # In float32: the weights, Adam's two moments, the gradients, and perhaps their sum so far.
        copies = 4 + (self.accumulation > 1)
        state = 4 * copies * shape.parameters // (self.shards * split)
        tokens = self.micro_batch_size * shape.sequence_length // split
        kept = 2 * tokens * shape.layers * _numbers_kept(shape, self.keeps)
        layer = 2 * shape.matrix_weights_per_layer + 4 * tokens * _numbers_kept(shape, KEPT[0])
        logits = 4 * _LOSS_CHUNK * shape.vocabulary
        # The whole output layer in bfloat16, and its gradient in that and in float32.
        head = 8 * shape.vocabulary * shape.width if self.shards * split > 1 else 0
        return state + kept + layer + logits + head

    def settings(self) -> dict[str, Any]:
        """The fields of the workload's `Request`."""
        rate, warmup_steps = _MINI_RATE, _MINI_WARMUP_STEPS
        if self.shape != MINI:
            point = reference.nearest(self.batch_size)
            rate = point.learning_rate
            warmup_steps = math.ceil(point.warmup_samples / self.batch_size)
        layout = ("tensor_parallelism", "shards", "accumulation", "keeps")
        return {
            "batch_size": self.batch_size,
            "llama": {
                "shape": asdict(self.shape),
                "flops_per_token": self.shape.flops_per_token,
                "learning_rate": rate,
                "warmup_steps": warmup_steps,
                **{name: getattr(self, name) for name in layout},
            },
        }


def _numbers_kept(shape: Shape, keeps: str) -> int:
    """For each token, in each layer."""
    attention = 4 * shape.width + 2 * shape.key_value_width
    return {
        "products": attention + 2 * shape.feed_forward_width,
        "attention": attention,
        "context": 2 * shape.width,
        "inputs": shape.width,
    }[keeps]


def choose(
    scale: str,
    hardware: Hardware,
    batch_size: int | None = None,
    tensor_parallelism: int | None = None,
) -> Plan:
    """Raises for what cannot fit. The devices' memory does not bear on `mini`."""
    shape = MINI if scale == "mini" else LLAMA31_8B
    splits = _tensor_splits(shape, hardware, tensor_parallelism)
    plans = list(_layouts(scale, shape, hardware.devices, splits, batch_size))
    if scale == "mini":
        return plans[0]
    if scale == "short" and hardware.devices == 1:
        plans += _with_fewer_layers(shape, batch_size or _BATCH_OF_FEWER_LAYERS)
    easy = hardware.memory_bytes * EASY_SHARE
    # Where no layout is easy, the smallest is the safest.
    plans.sort(key=lambda p: (p.shape != shape, p.tensor_parallelism, max(p.device_bytes, easy)))
    usable = hardware.memory_bytes * MEMORY_SHARE
    if fitting := next((plan for plan in plans if plan.device_bytes <= usable), None):
        return fitting
    least = min(plans, key=lambda plan: plan.device_bytes)
    subject = "Llama 3.1 8B" if least.shape == shape else "Even one layer of Llama 3.1 8B"
    where = "the one device" if hardware.devices == 1 else f"each of {hardware.devices} devices"
    advice = "Choose a machine with more or larger devices."
    if hardware.devices.bit_count() > 1:
        advice = "Only a power of two of them can share the weights, so use such a number."
    raise errors.Config.InvalidValue(
        f"{subject} needs {least.device_bytes / 2**30:.1f} GiB on {where}, which has "
        f"{usable / 2**30:.1f} GiB to give. {advice}"
    )


def _tensor_splits(shape: Shape, hardware: Hardware, asked: int | None) -> list[int]:
    """A layer is split by whole key and value heads, and only within a host."""
    most = math.gcd(shape.key_value_heads, hardware.per_host)
    possible = [split for split in range(1, most + 1) if most % split == 0]
    if asked and asked not in possible:
        raise errors.Config.InvalidValue(
            f"A tensor parallelism of {asked} must divide both the model's {shape.key_value_heads} "
            f"key and value heads and the {hardware.per_host} devices of a host. "
            f"Use {' or '.join(map(str, possible))}."
        )
    return [asked] if asked else possible


def _layouts(
    scale: str, shape: Shape, devices: int, splits: list[int], batch_size: int | None
) -> Iterator[Plan]:
    """For each split, best first: the least recomputation, and then the least accumulation."""
    batches = {split: batch_size or _batch(scale, devices // split) for split in splits}
    even = {n: size for n, size in batches.items() if size and size % (devices // n) == 0}
    if not even and batch_size:
        raise errors.Config.InvalidValue(
            f"A batch of {batch_size} does not divide among {devices} devices. "
            f"Give a multiple of {devices // splits[-1]}."
        )
    if not even and scale == "full":
        raise errors.Config.InvalidValue(
            f"No batch size with a reference convergence point divides among {devices} devices. "
            "Give one of your own."
        )
    for split, size in (even or {split: devices // split for split in splits}).items():
        share = size // (devices // split)
        for keeps in KEPT:
            for parts in (n for n in range(1, share + 1) if share % n == 0):
                yield Plan(shape, devices, size, split, parts, keeps)


def _batch(scale: str, data_parallelism: int) -> int | None:
    """The smallest with a reference convergence point, as it needs the fewest sequences."""
    if scale == "mini":
        return math.lcm(_MINI_BATCH, data_parallelism)
    return next((size for size in reference.points() if size % data_parallelism == 0), None)


def _with_fewer_layers(shape: Shape, batch_size: int) -> Iterator[Plan]:
    """They recompute no product, so that the figure is the device's best."""
    parts = batch_size // math.gcd(batch_size, _BATCH_OF_FEWER_LAYERS)
    for layers in range(shape.layers - 1, 0, -1):
        yield Plan(replace(shape, layers=layers), 1, batch_size, accumulation=parts)
