"""The gradients that are written by hand, against JAX's own of the plain formulas."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from accelbench.workloads.training.models.normalization import normalize
from accelbench.workloads.training.models.pooling import without_scatter
from accelbench.workloads.training.recipes import transformer

pytestmark = pytest.mark.slow


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(1, 2, shape).astype(np.float32)


def assert_agree(ours, plain, *inputs):
    def value_and_gradients(function):
        value, pull_back = jax.vjp(function, *inputs)
        return value, *pull_back(jnp.asarray(normal(9, *value.shape)))

    both = (jax.jit(value_and_gradients, static_argnums=0)(each) for each in (ours, plain))
    for found, wanted in zip(*both, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("groups", "shape"), [(1, (6, 4, 5, 3)), (2, (6, 4, 5, 3)), (2, (2, 3, 4, 5, 6))]
)
def test_batch_norm_and_instance_norm(groups, shape):
    def plain(x, scale, bias):
        standard = jax.nn.standardize(x.reshape(groups, -1, shape[-1]), 1, epsilon=1e-5)
        return standard.reshape(shape) * scale + bias

    inputs = normal(0, *shape), normal(1, shape[-1]), normal(2, shape[-1])
    assert_agree(lambda *each: normalize(groups, *each).values, plain, *inputs)


@pytest.mark.parametrize("with_ties", [False, True])
def test_max_pooling(with_ties):
    images = normal(0, 2, 8, 6, 3) - 3
    assert_agree(
        without_scatter,
        lambda x: nn.max_pool(x, (3, 3), (2, 2), padding=((1, 1), (1, 1))),
        np.round(images / 2) if with_ties else images,
    )


def test_the_transformers_loss():
    labels = np.array([[3, 1, 0], [6, 0, 0]])

    def plain(logits):
        wanted = 0.9 * jax.nn.one_hot(labels, 7) + 0.1 / 7
        return optax.softmax_cross_entropy(logits, wanted)[labels > 0].mean()

    assert_agree(lambda logits: transformer.loss(logits, labels), plain, normal(0, 2, 3, 7))
