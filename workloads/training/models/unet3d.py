"""The 3D-UNet of MLPerf Training, initialised as PyTorch would."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from .initializers import uniform
from .normalization import normalize


class InstanceNorm(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.param("scale", nn.initializers.ones, x.shape[-1:])
        bias = self.param("bias", nn.initializers.zeros, x.shape[-1:])
        return normalize(len(x), x, scale, bias).values


class Stage(nn.Module):
    width: int
    stride: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        conv = partial(nn.Conv, self.width, (3, 3, 3), padding=1, use_bias=False, dtype=self.dtype)
        for stride in (self.stride, 1):
            x = conv(strides=stride, kernel_init=uniform(27 * x.shape[-1]))(x)
            x = nn.relu(InstanceNorm()(x))
        return x


class Enlarge(nn.Module):
    """A transposed convolution whose kernel and stride are both 2, which is a plain product."""

    width: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        start, (count, *sides, channels) = uniform(8 * self.width), x.shape
        kernel = self.param("kernel", start, (channels, 2, 2, 2, self.width), jnp.float32)
        bias = self.param("bias", start, (self.width,), jnp.float32)
        # With einsum, XLA moves the channels to the front for the product, and then back.
        x = x.reshape(-1, channels) @ kernel.reshape(channels, -1).astype(self.dtype)
        x = (x + jnp.tile(bias, 8).astype(self.dtype)).reshape(count, *sides, 2, 2, -1)
        return jnp.reshape(x.transpose(0, 1, 4, 2, 5, 3, 6), (count, *(2 * n for n in sides), -1))


class UNet3D(nn.Module):
    widths: tuple[int, ...] = (32, 64, 128, 256, 320, 320)
    classes: int = 3
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, x: jax.Array, *, training: bool) -> jax.Array:
        skipped = []
        for level, width in enumerate(self.widths):
            x = Stage(width, 2 if level else 1, self.dtype)(x)
            skipped.append(x)
        for skip in reversed(skipped[:-1]):
            x = jnp.concatenate([Enlarge(skip.shape[-1], self.dtype)(x), skip], axis=-1)
            x = Stage(skip.shape[-1], 1, self.dtype)(x)
        start = uniform(x.shape[-1])
        logits = nn.Dense(self.classes, kernel_init=start, bias_init=start, dtype=self.dtype)(x)
        return logits.astype(jnp.float32)
