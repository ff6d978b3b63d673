"""A Transformer for translation, in the sizes of Tensor2Tensor's `hparams_set`."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from .. import devices
from ..evaluation import Metrics, Translating
from ..inputs import sentences
from ..inputs.dataset import Dataset
from ..inputs.sentences import PAD
from ..inputs.synthetic import Synthetic
from ..models.transformer import Transformer
from ..request import Request
from ..task import Schedule, Task
from . import sizes

SIZES = {  # Layers on each side, width, filter size, heads and dropout.
    "mini": (2, 64, 128, 4, 0.0),
    "transformer_tiny": (2, 128, 512, 4, 0.1),
    "transformer_small": (2, 256, 1024, 4, 0.1),
    "transformer_base": (6, 512, 2048, 8, 0.1),
    "transformer_big": (6, 1024, 4096, 16, 0.3),
}
VOCABULARY = 32_768

_LENGTH = 64
_SMOOTHING = 0.1
_MOST_PAIRS = 512  # With 1,024, the logits would have 2**31 elements.


def _cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return jnp.asarray(optax.softmax_cross_entropy_with_integer_labels(logits, labels))


def loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """With a mask for a gather, the gradient is one pass over the logits."""
    wanted = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), _SMOOTHING)
    each = jax.nn.logsumexp(logits, -1) - (wanted * logits).sum(-1)
    return each.mean(where=labels != PAD)


def metrics(logits: jax.Array, labels: jax.Array) -> Metrics:
    is_token, is_right = labels != PAD, logits.argmax(-1) == labels
    better = (logits > jnp.take_along_axis(logits, labels[..., None], -1)).sum(-1)
    tokens = is_token.sum(-1)
    return {
        "accuracy": ((is_right & is_token).sum(-1), tokens),
        "top_5_accuracy": (((better < 5) & is_token).sum(-1), tokens),
        "accuracy_per_sequence": ((is_right | ~is_token).all(-1), 1.0),
        "loss": (_cross_entropy(logits, labels).sum(-1, where=is_token), tokens),
    }


def _batch_for_short(request: Request, layers: int, width: int, filter_size: int) -> int:
    """A token holds 8 numbers for each logit, and 64 for each unit of each layer, at most."""
    number_bytes = devices.float_type(request.precision).itemsize
    pair_bytes = _LENGTH * (8 * VOCABULARY + 64 * layers * width) * number_bytes
    parameters = width * (VOCABULARY + layers * (12 * width + 4 * filter_size))
    # In float32: the weights and Adam's two moments, their copy for the rehearsal, and gradients.
    state_bytes = 7 * 4 * parameters
    return sizes.batch_for_short(
        request, pair_bytes, most=_MOST_PAIRS, on_cpu=2, state_bytes=state_bytes
    )


def recipe(request: Request) -> Task:
    shape, target = SIZES[request.hparams_set or "transformer_base"], None
    top_rate, warmup_steps = 2 * (shape[1] * 8000) ** -0.5, 8000
    dataset: Dataset
    if request.scale == "mini":
        shape, top_rate, warmup_steps = SIZES["mini"], 5e-3, 100
        real = request.data and sentences.Corpus(request.data, 2000, 24, request.cache)
        dataset, target = (real, 0.25) if real else (sentences.Reversals(), 0.95)
        size = sizes.batch_for_mini(request, 64)
        schedule = Schedule(request.max_epochs or 20, request.steps or 100)
    elif request.scale == "short":
        size, schedule = _batch_for_short(request, *shape[:3]), sizes.short_schedule(request)
        dataset = Synthetic("wmt", sentences.example(_LENGTH), VOCABULARY, size)
    else:
        each = 2 if jax.default_backend() == "cpu" else 64
        size = request.batch_size or each * jax.device_count()
        dataset = sentences.Corpus(str(request.data), VOCABULARY, _LENGTH, request.cache)
        blocks = request.max_epochs or 10
        schedule = Schedule(blocks, request.steps or 100, first_evaluation=blocks)

    def rate(step: Any) -> jax.Array:
        share = (step + 1) / warmup_steps
        return jnp.asarray(top_rate * jnp.minimum(share, share**-0.5))

    vocabulary = getattr(dataset, "vocabulary", VOCABULARY)
    return Task(
        model=Transformer(vocabulary, *shape, dtype=devices.float_type(request.precision)),
        dataset=sizes.limited(dataset, request),
        optimizer=optax.adam(rate, b2=0.997, eps=1e-9),
        loss=loss,
        batch_size=size,
        schedule=schedule,
        evaluation=Translating(metrics, size) if len(dataset.eval_keys) else None,
        target=target,
        hyperparameters={
            "opt_name": "adam",
            "opt_base_learning_rate": top_rate,
            "opt_learning_rate_warmup_steps": warmup_steps,
            "max_sequence_length": dataset.blank()[1].size,
        },
    )
