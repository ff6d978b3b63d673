"""The accelerators: proof that all are there and work, and what they can do."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

ASSUMED_MEMORY_BYTES = 8 << 30
"""Of a CPU, and of a device whose allocator does not tell."""
BATCH_AXES = ("replica", "shard")


def prove(platform: str, per_host: int | None, hosts: int) -> None:
    wanted = f"{per_host or 'at least one'} {platform} devices on each of {hosts} hosts"
    try:
        local = jax.local_devices()
    except (RuntimeError, AssertionError) as error:  # The second is how JAX says it has no plug-in.
        raise SystemExit(f"Expected {wanted}, but JAX cannot use them: {error!r}") from None
    is_complete = (
        len(local) == (per_host or len(local)) and jax.device_count() == len(local) * hosts
    )
    if local[0].platform != platform or not is_complete:
        raise SystemExit(
            f"Expected {wanted}, but JAX sees {len(local)} {local[0].platform} devices here and "
            f"{jax.device_count()} in all."
        )
    for device in local:
        # A convolution, because that needs cuDNN, which supports fewer GPUs than CUDA does.
        ones = jax.device_put(jnp.ones((1, 1, 8, 8)), device)
        if float(jax.lax.conv(ones, ones, (1, 1), "VALID").sum()) != 8 * 8:
            raise SystemExit(f"{device} computes wrong results.")


def mesh(shards: int = 1, tensor_parallelism: int = 1) -> Mesh:
    """Each replica holds the whole state. The last axis, the busiest, stays within a host."""
    by_host = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    grid = np.array(by_host).reshape(-1, shards, tensor_parallelism)
    return Mesh(grid, (*BATCH_AXES, "tensor"))


def batch_shares(mesh: Mesh) -> int:
    return math.prod(mesh.shape[axis] for axis in BATCH_AXES)


def memory_bytes() -> int | None:
    """That a program may use on the smallest device of any host. None for a CPU."""
    return min(_memory_of_each("bytes_limit"), default=None)


def peak_memory_bytes() -> int | None:
    return max(_memory_of_each("peak_bytes_in_use"), default=None)


def _memory_of_each(statistic: str) -> list[int]:
    """Every host must ask at the same point, and all get the same answer."""
    own = [(device.memory_stats() or {}).get(statistic) for device in jax.local_devices()]
    if not all(own):
        return []
    mib = multihost_utils.process_allgather(np.array(own) >> 20)  # Bytes would overflow int32.
    return [int(each) << 20 for each in np.ravel(mib)]


def float_type(asked: str | None) -> Any:
    """GPUs before Ampere have no bfloat16 units, and float16 would need loss scaling."""
    device = jax.local_devices()[0]
    is_fast = device.platform == "tpu" or float(getattr(device, "compute_capability", 0)) >= 8
    return jnp.dtype(asked or ("bfloat16" if is_fast else "float32"))


def accumulation(batch_size: int, bytes_per_example: float) -> int:
    """Into how many parts a step must be split for each device's share to fit its memory."""
    share = max(batch_size // jax.device_count(), 1)
    fitting = max((memory_bytes() or ASSUMED_MEMORY_BYTES) // bytes_per_example, 1)
    return next(n for n in range(1, share + 1) if share % n == 0 and share // n <= fitting)
