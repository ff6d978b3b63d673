"""What batch norm and instance norm share. Their time goes to reading the activations."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

_EPSILON = 1e-5


class Normalized(NamedTuple):
    values: jax.Array
    mean: jax.Array
    """This and the variance are for running averages. No gradient passes through them."""
    variance: jax.Array


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def normalize(groups: int, x: jax.Array, scale: jax.Array, bias: jax.Array) -> Normalized:
    """Each channel by itself, within so many equal groups of the batch. The channels come last."""
    exact = x.astype(jnp.float32)
    mean, square = (_mean_of_group(groups, each) for each in (exact, exact * exact))
    variance = jnp.maximum(square - mean * mean, 0)
    return Normalized(rescale(x, mean, variance, scale, bias), mean, variance)


def rescale(
    x: jax.Array, mean: jax.Array, variance: jax.Array, scale: jax.Array, bias: jax.Array
) -> jax.Array:
    factor = jax.lax.rsqrt(variance + _EPSILON) * scale
    return ((x.astype(jnp.float32) - mean) * factor + bias).astype(x.dtype)


def _mean_of_group(groups: int, x: jax.Array) -> jax.Array:
    """For each example. Reshaping `x` itself would keep XLA from fusing this with what is next."""
    own = x.mean(tuple(range(1, x.ndim - 1)), keepdims=True)
    grouped = own.reshape(groups, -1, x.shape[-1])
    return jnp.broadcast_to(grouped.mean(1, keepdims=True), grouped.shape).reshape(own.shape)


def _forward(groups: int, x: jax.Array, scale: jax.Array, bias: jax.Array) -> Any:
    result = normalize(groups, x, scale, bias)
    return result, (x, result.mean, jax.lax.rsqrt(result.variance + _EPSILON), scale)


def _backward(groups: int, kept: Any, gradients: Normalized) -> Any:
    """Two passes over the activations. JAX's own gradient takes three, and writes one more copy."""
    x, mean, inverse_deviation, scale = kept
    gradient = gradients.values.astype(jnp.float32)
    standard = (x.astype(jnp.float32) - mean) * inverse_deviation
    slope, shift = (_mean_of_group(groups, each) for each in (gradient * standard, gradient))
    of_x = (gradient - shift - slope * standard) * (inverse_deviation * scale)
    pixels = x.size // mean.size
    of_scale, of_bias = (pixels * each.reshape(len(x), -1).sum(0) for each in (slope, shift))
    return of_x.astype(x.dtype), of_scale, of_bias


normalize.defvjp(_forward, _backward)
