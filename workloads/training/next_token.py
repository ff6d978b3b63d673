"""The cross-entropy of a language model, a chunk of tokens at a time.

The logits of one sequence of Llama 3.1 would take 4 GiB in float32, and their gradient as much.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from .evaluation import Metrics
from .models.llama import ROWS, TOKENS, Prediction

CHUNK = 2048


def loss(mesh: Mesh, prediction: Prediction, labels: jax.Array) -> jax.Array:
    def own_sum(hidden: jax.Array, head: jax.Array, labels: jax.Array) -> jax.Array:
        return jnp.reshape(_sum(hidden, head, labels), (1, 1))

    return _on_each_device(mesh, own_sum, prediction, labels).sum() / labels.size


def metrics(mesh: Mesh, prediction: Prediction, labels: jax.Array) -> Metrics:
    """MLPerf logs the mean loss as this model's accuracy."""
    each = _on_each_device(mesh, _losses, prediction, labels).reshape(labels.shape)
    return {"accuracy": (each.mean(-1), 1.0)}


def _on_each_device(
    mesh: Mesh, function: Callable[..., jax.Array], prediction: Prediction, labels: jax.Array
) -> jax.Array:
    def with_whole_head(hidden: jax.Array, head: jax.Array, labels: jax.Array) -> jax.Array:
        return function(
            hidden, jax.lax.all_gather(head.astype(hidden.dtype), ROWS, tiled=True), labels
        )

    mapped = jax.shard_map(
        with_whole_head,
        mesh=mesh,
        in_specs=(TOKENS, P(ROWS), TOKENS),
        out_specs=TOKENS,
        check_vma=False,
    )
    return mapped(*prediction, labels)


def _chunks(hidden: jax.Array, labels: jax.Array) -> tuple[jax.Array, jax.Array]:
    size = math.gcd(labels.size, CHUNK)
    return hidden.reshape(-1, size, hidden.shape[-1]), labels.reshape(-1, size)


def _cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """With a mask for a gather, the gradient is one pass over the logits."""
    logits = logits.astype(jnp.float32)
    is_label = labels[:, None] == jnp.arange(logits.shape[-1])
    return jax.nn.logsumexp(logits, -1) - logits.sum(-1, where=is_label)


def _losses(hidden: jax.Array, head: jax.Array, labels: jax.Array) -> jax.Array:
    each = jax.lax.map(lambda c: _cross_entropy(c[0] @ head.T, c[1]), _chunks(hidden, labels))
    return jnp.reshape(each, labels.shape)


@jax.custom_vjp
def _sum(hidden: jax.Array, head: jax.Array, labels: jax.Array) -> jax.Array:
    return _losses(hidden, head, labels).sum()


def _sum_and_gradients(hidden: jax.Array, head: jax.Array, labels: jax.Array) -> Any:
    """The gradients are taken while a chunk's logits are at hand, so none is computed twice."""

    def add(of_head: jax.Array, chunk: Any) -> tuple[jax.Array, Any]:
        differentiate = jax.value_and_grad(lambda logits: _cross_entropy(logits, chunk[1]).sum())
        total, of_logits = differentiate(chunk[0] @ head.T)
        of_head += jnp.matmul(of_logits.T, chunk[0], preferred_element_type=jnp.float32)
        return of_head, (total, of_logits @ head)

    start = jnp.zeros(head.shape, jnp.float32)
    of_head, (totals, of_hidden) = jax.lax.scan(add, start, _chunks(hidden, labels))
    return totals.sum(), (of_hidden.reshape(hidden.shape), of_head.astype(head.dtype))


def _scaled(gradients: Any, factor: jax.Array) -> Any:
    return *((each * factor).astype(each.dtype) for each in gradients), None


_sum.defvjp(_sum_and_gradients, _scaled)
