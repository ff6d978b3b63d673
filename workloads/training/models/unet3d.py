"""The 3D-UNet of MLPerf Training, initialised as PyTorch would."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from .initializers import uniform


class Stage(nn.Module):
    width: int
    stride: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        conv = partial(nn.Conv, self.width, (3, 3, 3), padding=1, use_bias=False, dtype=self.dtype)
        for stride in (self.stride, 1):
            x = conv(strides=stride, kernel_init=uniform(27 * x.shape[-1]))(x)
            x = nn.relu(nn.InstanceNorm(epsilon=1e-5, dtype=self.dtype)(x))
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
        x = jnp.einsum("ndhwc,cijko->ndihjwko", x, kernel.astype(self.dtype))
        return x.reshape(count, *(2 * side for side in sides), -1) + bias.astype(self.dtype)  # type: ignore[no-any-return]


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
