"""ResNet v1.5."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from .initializers import he_normal
from .normalization import normalize, rescale
from .pooling import max_pool

BLOCKS_BY_DEPTH = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
IMAGENET_MEAN = (123.68, 116.78, 103.94)

_EXPANSION = 4
_Conv = partial(nn.Conv, use_bias=False, kernel_init=he_normal)
_MOMENTUM = 0.9


class BatchNorm(nn.Module):
    """Within equal groups of the batch. With one for each device, no layer waits for another."""

    groups: int
    training: bool

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        shape = inputs.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        usual_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        usual_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        if not self.training:
            return rescale(inputs, usual_mean.value, usual_variance.value, scale, bias)
        values, mean, variance = normalize(self.groups, inputs, scale, bias)
        for usual, now in ((usual_mean, mean), (usual_variance, variance)):
            usual.value = _MOMENTUM * usual.value + (1 - _MOMENTUM) * now.mean((0, 1, 2))
        return values


class Block(nn.Module):
    width: int
    stride: int
    is_bottleneck: bool
    dtype: DTypeLike
    norm_groups: int

    @nn.compact
    def __call__(self, inputs: jax.Array, *, training: bool) -> jax.Array:
        conv = partial(_Conv, dtype=self.dtype)
        norm = partial(BatchNorm, self.norm_groups, training)
        x = nn.relu(norm()(conv(self.width, (1, 1))(inputs))) if self.is_bottleneck else inputs
        # Striding here, and not in a bottleneck's first convolution, is what makes this v1.5.
        x = nn.relu(norm()(conv(self.width, (3, 3), self.stride, padding=1)(x)))
        if self.is_bottleneck:
            x = norm()(conv(self.width * _EXPANSION, (1, 1))(x))
        else:
            x = norm()(conv(self.width, (3, 3), padding=1)(x))
        if inputs.shape != x.shape:
            inputs = norm()(conv(x.shape[-1], (1, 1), self.stride)(inputs))
        return jnp.asarray(nn.relu(inputs + x))


class ResNet(nn.Module):
    """The defaults give ResNet-50. Images come as bytes, a quarter of the traffic of floats."""

    blocks_per_stage: tuple[int, ...] = BLOCKS_BY_DEPTH[50]
    is_bottleneck: bool = True
    width: int = 64
    classes: int = 1000
    mean: tuple[float, ...] = IMAGENET_MEAN
    deviation: tuple[float, ...] = (1,)
    dtype: DTypeLike = jnp.float32
    norm_groups: int = 1

    @nn.compact
    def __call__(self, images: jax.Array, *, training: bool) -> jax.Array:
        x = (images - jnp.array(self.mean, jnp.float32)) / jnp.array(self.deviation, jnp.float32)
        x = _Conv(self.width, (7, 7), 2, padding=3, dtype=self.dtype)(x)
        x = max_pool(nn.relu(BatchNorm(self.norm_groups, training)(x)))
        for stage, blocks in enumerate(self.blocks_per_stage):
            for block in range(blocks):
                stride = 2 if stage > 0 and block == 0 else 1
                layer = Block(
                    self.width << stage, stride, self.is_bottleneck, self.dtype, self.norm_groups
                )
                x = layer(x, training=training)
        dense = nn.Dense(self.classes, kernel_init=nn.initializers.normal(0.01))
        return dense(x.mean(axis=(1, 2), dtype=jnp.float32))
