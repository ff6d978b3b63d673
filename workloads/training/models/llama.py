"""Llama, written as the program of one device, so that every transfer between devices is in sight.

A device holds its own sequences of the batch, and with tensor parallelism a stretch of each. The
weights are split along the mesh's `shard` axis, and gathered one layer at a time. The gradient of
that gathering sums and splits the weights' gradients again.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from ..devices import BATCH_AXES
from . import attention, fp8

TOKENS = P(BATCH_AXES, "tensor")
ROWS = ("tensor", "shard")
"""The axes along which the rows of a table of tokens are split."""

_EPSILON = 1e-5
_DEVIATION = 0.02
_KEPT = {
    "inputs": (),
    "context": (attention.CONTEXT,),
    "attention": (attention.CONTEXT, "attention"),
    "products": (attention.CONTEXT, "attention", "feed_forward"),
}

Weights = dict[str, Any]


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    feed_forward_width: int
    heads: int
    key_value_heads: int
    vocabulary: int
    sequence_length: int

    @property
    def head_size(self) -> int:
        return self.width // self.heads


class Rope(NamedTuple):
    """Rotary position embeddings. The defaults are Llama 3.1's."""

    base: float = 500_000
    stretch: float = 8
    """For waves of over 8,192 tokens. Those of under a quarter of that stay as they are."""

    def rotate(self, x: jax.Array) -> jax.Array:
        length, half = x.shape[1], x.shape[-1] // 2
        frequencies = self.base ** -(np.arange(half) / half)
        waves = 8192 * frequencies / (2 * np.pi)
        frequencies *= np.interp(waves, (1, 4), (1 / self.stretch, 1))
        angles = jnp.arange(length, dtype=jnp.float32)[:, None, None] * np.float32(frequencies)
        cos, sin = jnp.cos(angles), jnp.sin(angles)
        first, second = jnp.split(x.astype(jnp.float32), 2, -1)
        turned = first * cos - second * sin, second * cos + first * sin
        return jnp.concatenate(turned, -1).astype(x.dtype)


class Prediction(NamedTuple):
    """The logits are `hidden @ head.T`, and too many to hold at once."""

    hidden: jax.Array
    head: jax.Array


class Llama(nn.Module):
    shape: Shape
    mesh: Mesh
    dtype: Any = jnp.float32
    keeps: str = "products"
    """What each layer keeps for the backward pass. The rest is computed again."""
    uses_fp8: bool = False
    """For the layers' products. Attention and the output layer stay in `dtype`."""
    rope: Rope = Rope()

    @property
    def attention_kernel(self) -> str:
        return attention.kernel_for(self.mesh, self.dtype, self.shape.sequence_length)

    @nn.compact
    def __call__(self, tokens: jax.Array, *, training: bool) -> Prediction | None:
        weights: Weights = {}
        splits = {}
        for name, (draw, size, axes) in self._weights().items():
            weights[name] = self.param(name, nn.with_partitioning(draw, axes), size)
            splits[name] = P(*axes)
        if self.is_initializing():  # Its one example does not divide among the devices.
            return None
        on_each_device = jax.shard_map(
            self._decode,
            mesh=self.mesh,
            in_specs=(splits, TOKENS),
            out_specs=TOKENS,
            check_vma=False,  # The attention kernels do not say along which axes they vary.
        )
        return Prediction(on_each_device(weights, tokens), weights["head"])

    @nn.nowrap
    def _weights(self) -> dict[str, tuple[Any, tuple[int, ...], tuple[Any, ...]]]:
        """How each is drawn, its size, and the axes that split it. The layers' are stacked."""
        shape, ones = self.shape, nn.initializers.ones
        layers, width, inner = shape.layers, shape.width, shape.feed_forward_width
        narrow = shape.key_value_heads * shape.head_size
        normal = nn.initializers.normal(_DEVIATION)
        # As in Megatron, what is added to the residual stream starts smaller in a deeper model.
        small = nn.initializers.normal(_DEVIATION / math.sqrt(2 * layers))
        by_columns, by_rows = (None, "shard", "tensor"), (None, ROWS, None)
        return {
            "embedding": (normal, (shape.vocabulary, width), (ROWS, None)),
            "attention_norm": (ones, (layers, width), ()),
            "query": (normal, (layers, width, width), by_columns),
            "key": (normal, (layers, width, narrow), by_columns),
            "value": (normal, (layers, width, narrow), by_columns),
            "output": (small, (layers, width, width), by_rows),
            "feed_forward_norm": (ones, (layers, width), ()),
            "gate": (normal, (layers, width, inner), by_columns),
            "up": (normal, (layers, width, inner), by_columns),
            "down": (small, (layers, inner, width), by_rows),
            "final_norm": (ones, (width,), ()),
            "head": (normal, (shape.vocabulary, width), (ROWS, None)),
        }

    @nn.nowrap
    def _decode(self, weights: Weights, tokens: jax.Array) -> jax.Array:
        # In float32, as the gradient of a common token is a sum of thousands.
        table = jax.lax.all_gather(weights["embedding"], ROWS, tiled=True)
        layers = {k: v for k, v in weights.items() if k not in ("embedding", "final_norm", "head")}
        layer = jax.checkpoint(
            self._layer, prevent_cse=False, policy=attention.keeping(_KEPT[self.keeps])
        )
        x, _ = jax.lax.scan(layer, table[tokens].astype(self.dtype), layers)
        return _norm(x, weights["final_norm"])

    @nn.nowrap
    def _layer(self, x: jax.Array, weights: Weights) -> tuple[jax.Array, None]:
        def times(x: jax.Array, name: str) -> jax.Array:
            whole = jax.lax.all_gather(weights[name].astype(self.dtype), "shard", tiled=True)
            return fp8.matmul(x, whole) if self.uses_fp8 else x @ whole

        def heads(x: jax.Array) -> jax.Array:
            return x.reshape(*x.shape[:2], -1, self.shape.head_size)

        whole_sequences = partial(jax.lax.all_gather, axis_name="tensor", axis=1, tiled=True)
        own_stretch = partial(
            jax.lax.psum_scatter, axis_name="tensor", scatter_dimension=1, tiled=True
        )

        y = whole_sequences(_norm(x, weights["attention_norm"]))
        query, key, value = (heads(times(y, name)) for name in ("query", "key", "value"))
        parts = self.rope.rotate(query), self.rope.rotate(key), value
        y = attention.causal(self.attention_kernel, *checkpoint_name(parts, "attention"))
        x += own_stretch(times(y.reshape(*y.shape[:2], -1), "output"))
        x = checkpoint_name(x, "attention")

        y = whole_sequences(_norm(x, weights["feed_forward_norm"]))
        gate, up = checkpoint_name((times(y, "gate"), times(y, "up")), "feed_forward")
        return x + own_stretch(times(jax.nn.silu(gate) * up, "down")), None


def _norm(x: jax.Array, scale: jax.Array) -> jax.Array:
    exact = x.astype(jnp.float32)
    exact *= jax.lax.rsqrt(jnp.square(exact).mean(-1, keepdims=True) + _EPSILON)
    return (exact * scale).astype(x.dtype)
