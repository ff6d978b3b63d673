"""Choices that every recipe makes in the same way."""

import math
from collections.abc import Collection

import jax

from .. import devices
from ..inputs.dataset import Dataset
from ..request import Request
from ..task import Schedule

BLOCKS = 5


def batch_for_mini(request: Request, size: int) -> int:
    return request.batch_size or math.lcm(size, jax.device_count())


def batch_for_short(
    request: Request, bytes_per_example: float, *, most: int, on_cpu: int, state_bytes: float = 0
) -> int:
    """Each device gets the largest power of two that fits its memory, up to `most`.

    Powers of two suit the matrix units, and keep the batch the same from night to night.
    """
    each = on_cpu
    if jax.local_devices()[0].platform != "cpu":
        memory = devices.memory_bytes() or devices.ASSUMED_MEMORY_BYTES
        fitting = max((memory - state_bytes) // bytes_per_example, 1)
        each = min(2 ** int(math.log2(fitting)), most)
    return request.batch_size or each * jax.device_count()


def short_schedule(request: Request) -> Schedule:
    steps = request.steps or (2 if jax.default_backend() == "cpu" else 50)
    return Schedule(request.max_epochs or BLOCKS, steps)


def reference_batch(request: Request, points: Collection[int], least_share: int) -> int:
    """The smallest with a reference convergence point that gives each device enough to do."""
    count = jax.device_count()
    fitting = [size for size in sorted(points) if size % count == 0]
    busy = [size for size in fitting if size >= least_share * count]
    if size := request.batch_size or next(iter(busy or fitting[-1:]), None):
        return size
    raise SystemExit(
        f"No batch size with a reference convergence point divides among {count} devices. "
        "Give one of your own."
    )


def limited(dataset: Dataset, request: Request) -> Dataset:
    dataset.train_keys = dataset.train_keys[: request.train_examples]
    dataset.eval_keys = dataset.eval_keys[: request.eval_examples]
    return dataset


def steps_per_epoch(request: Request, dataset: Dataset, batch_size: int) -> int:
    return request.steps or math.ceil(len(dataset.train_keys) / batch_size)
