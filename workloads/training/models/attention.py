"""Causal attention with grouped queries, by the device's fused kernel where it has one."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh

CONTEXT = "context"
"""Names the kernel's results, for `keeping`."""

_SPLASH_BLOCK, _SPLASH_STEP = 1024, 512
_CUDNN_FORWARD = "dot_product_attention_fwd"


def kernel_for(mesh: Mesh, dtype: Any, length: int) -> str:
    """`xla` is not fused: it holds a score for every pair of tokens."""
    platform = mesh.devices.flat[0].platform
    if platform == "gpu" and dtype == jnp.bfloat16:
        return "cudnn"
    return "splash" if platform == "tpu" and length % _SPLASH_BLOCK == 0 else "xla"


def causal(kernel: str, query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    """Each has the axes: sequence, position, head, and within the head."""
    if kernel == "splash":
        return _splash(query, key, value)
    if kernel == "cudnn":
        return jax.nn.dot_product_attention(
            query, key, value, is_causal=True, implementation="cudnn"
        )
    context = jax.nn.dot_product_attention(query, key, value, is_causal=True)
    return jnp.asarray(checkpoint_name(context, CONTEXT))


def keeping(names: Collection[str]) -> Callable[..., bool]:
    """A policy for `jax.checkpoint`. cuDNN's results cannot be named, so its call is matched."""
    is_named = jax.checkpoint_policies.save_only_these_names(*names)

    def is_kept(primitive: Any, *operands: Any, **parameters: Any) -> bool:
        if primitive.name.startswith(_CUDNN_FORWARD):
            return CONTEXT in names
        return bool(is_named(primitive, *operands, **parameters))

    return is_kept


def _splash(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, length, heads, head_size = query.shape
    blocks: dict[str, Any] = {
        f"block_{side}{kernel}": _SPLASH_BLOCK
        for side in ("q", "kv")
        for kernel in ("", "_dkv", "_dq")
    }
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([splash.CausalMask((length, length))] * heads),
        block_sizes=splash.BlockSizes(
            **blocks,
            block_kv_compute=_SPLASH_STEP,
            block_kv_dkv_compute=_SPLASH_STEP,
        ),
        residual_checkpoint_name=CONTEXT,
    )
    heads_first = (each.swapaxes(1, 2) for each in (query * head_size**-0.5, key, value))
    return jnp.asarray(jax.vmap(kernel)(*heads_first)).swapaxes(1, 2)
