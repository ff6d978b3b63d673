"""ResNet's pooling: the largest of each 3 x 3 pixels, at every second one."""

from itertools import product
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp


def max_pool(images: jax.Array) -> jax.Array:
    """Their sides must be even."""
    if jax.default_backend() == "gpu":
        return without_scatter(images)
    return jnp.asarray(nn.max_pool(images, (3, 3), (2, 2), padding=((1, 1), (1, 1))))


@jax.custom_vjp
def without_scatter(images: jax.Array) -> jax.Array:
    """For a GPU, XLA's own gradient keeps 16 bytes for each result, and adds with atomics."""
    return _forward(images)[0]


def _forward(images: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Also says in one byte which of the nine pixels was the first to be the largest."""
    _, height, width, _ = images.shape
    padded = jnp.pad(images, ((0, 0), (1, 0), (1, 0), (0, 0)), constant_values=-jnp.inf)
    largest, *others = (
        jax.lax.slice(
            padded,
            (0, top, left, 0),
            (len(images), top + height - 1, left + width - 1, images.shape[-1]),
            (1, 2, 2, 1),
        )
        for top, left in product(range(3), repeat=2)
    )
    winners = jnp.zeros(largest.shape, jnp.int8)
    for place, pixel in enumerate(others, 1):
        winners, largest = jnp.where(pixel > largest, place, winners), jnp.maximum(pixel, largest)
    return largest, winners


def _backward(winners: jax.Array, gradient: jax.Array) -> Any:
    """Each 2 x 2 pixels collect from the four windows that reach into them."""
    count, height, width, channels = gradient.shape
    shape = count, height, 2, width, 2, channels
    row, column = (jax.lax.broadcasted_iota(jnp.int8, shape, axis) for axis in (2, 4))
    winners, gradient = (
        jnp.pad(each, ((0, 0), (0, 1), (0, 1), (0, 0)))[:, :, None, :, None]
        for each in (winners, gradient)
    )
    total = jnp.zeros(shape, gradient.dtype)
    for down, right in product(range(2), repeat=2):
        window = jnp.s_[:, down : down + height, :, right : right + width]
        top, left = row + 1 - 2 * down, column + 1 - 2 * right
        has_won = (top >= 0) & (left >= 0) & (winners[window] == 3 * top + left)
        total += jnp.where(has_won, gradient[window], 0)
    return (total.reshape(count, 2 * height, 2 * width, channels),)


without_scatter.defvjp(_forward, _backward)
