"""Image classification: MLPerf's ResNet-50, ResNets of other depths, and MNIST."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from .. import devices
from ..evaluation import InBatches, Metrics
from ..inputs import mnist as digits
from ..inputs import shapes
from ..inputs.dataset import Dataset
from ..inputs.synthetic import Synthetic
from ..lars import lars
from ..models.digit_net import DigitNet
from ..models.resnet import BLOCKS_BY_DEPTH, ResNet
from ..request import Request
from ..task import Schedule, Task
from . import sizes

_SMOOTHING = 0.1
_END_RATE = 1e-4
_DECAY_POWER = 2
_EPOCHS_PER_EVALUATION = 4
_MINI_TARGET = 0.95
_BYTES_PER_IMAGE = 100e6  # Of ResNet-50's activations in bfloat16, with room to spare.
_BYTES_PER_DIGIT = 0.5e6


class Lars(NamedTuple):
    rate: float
    warmup_epochs: int
    epochs: int
    """Until the rate has decayed."""
    weight_decay: float = 2e-4
    momentum: float = 0.9
    usual_last_epoch: int = 1
    """An evaluation is made to fall there."""


REFERENCE_POINTS = {
    1632: Lars(7.4, 2, 37, 5e-5, usual_last_epoch=35),
    3264: Lars(10.5, 2, 37, 5e-5, usual_last_epoch=35),
    4096: Lars(10, 5, 42, usual_last_epoch=40),
    8192: Lars(17, 5, 44, usual_last_epoch=42),
    13056: Lars(12.8, 9, 48, 2.5e-5, usual_last_epoch=46),
    32768: Lars(21.2, 16, 58, 2.5e-5, 0.94, usual_last_epoch=56),
}
"""By global batch size, from MLPerf Training v4.0's reference convergence points."""


def loss(logits: jax.Array, labels: jax.Array, smoothing: float = _SMOOTHING) -> jax.Array:
    wanted = optax.smooth_labels(jax.nn.one_hot(labels, logits.shape[-1]), smoothing)
    return jnp.mean(optax.softmax_cross_entropy(logits, wanted))


def metrics(logits: jax.Array, labels: jax.Array) -> Metrics:
    return {
        "accuracy": (logits.argmax(-1) == labels, 1.0),
        "top_5_accuracy": ((jax.lax.top_k(logits, 5)[1] == labels[:, None]).any(-1), 1.0),
        "loss": (optax.softmax_cross_entropy_with_integer_labels(logits, labels), 1.0),
    }


def mlperf_resnet(request: Request) -> Task:
    if request.scale != "full":
        return resnet(request)
    size = sizes.reference_batch(request, REFERENCE_POINTS, least_share=64)
    nearest = min(REFERENCE_POINTS, key=lambda point: max(point / size, size / point))
    point = REFERENCE_POINTS[nearest]
    point = point._replace(rate=point.rate * (size / nearest) ** 0.5)
    dataset = _imagenet(request)
    schedule = Schedule(
        request.max_epochs or point.epochs + _EPOCHS_PER_EVALUATION,
        sizes.steps_per_epoch(request, dataset, size),
        (point.usual_last_epoch - 1) % _EPOCHS_PER_EVALUATION + 1,
        _EPOCHS_PER_EVALUATION,
    )
    return _with_lars(_task(request, _network(request), dataset, size, schedule, 0.759), point)


def resnet(request: Request) -> Task:
    model = _network(request)
    if request.scale == "mini":
        small: dict[str, Any] = {"width": 16, "classes": 10, "mean": (0,), "deviation": (255,)}
        task = _on_digits(request, model.clone(blocks_per_stage=(1, 1), **small))
        return _with_lars(task, Lars(2.0, 1, task.schedule.epochs))
    if request.scale == "short":
        size = sizes.batch_for_short(request, _bytes_per_image(request, model), most=1024, on_cpu=4)
        dataset = Synthetic("imagenet", shapes.IMAGE, 1000, size)
        task = _task(request, model, dataset, size, sizes.short_schedule(request))
        return _with_lars(task, Lars(1.0, task.schedule.epochs, task.schedule.epochs))

    task = _in_full(request, model, _imagenet(request), epochs=90, epochs_per_eval=2)
    steps, top = task.schedule.steps_per_epoch, 0.1 * task.batch_size / 256
    drops = optax.piecewise_constant_schedule(top, {(n - 5) * steps: 0.1 for n in (30, 60, 80)})
    rate = optax.join_schedules([optax.linear_schedule(0, top, 5 * steps), drops], [5 * steps])
    decay = optax.add_decayed_weights(1e-4, partial(jax.tree.map, lambda leaf: leaf.ndim > 1))
    optimizer = optax.chain(decay, optax.sgd(rate, 0.9, nesterov=True))
    facts = {"opt_name": "sgd", "opt_base_learning_rate": top}
    return replace(task, optimizer=optimizer, hyperparameters=facts)


def mnist(request: Request) -> Task:
    dataset: Dataset
    model = DigitNet(dtype=devices.float_type(request.precision))
    if request.scale == "mini":
        task = _on_digits(request, model.clone(width=8))
    elif request.scale == "short":
        size = sizes.batch_for_short(request, _BYTES_PER_DIGIT, most=8192, on_cpu=64)
        dataset = Synthetic("mnist", digits.EXAMPLE, 10, size)
        task = _task(request, model, dataset, size, sizes.short_schedule(request))
    else:
        dataset = sizes.limited(digits.Mnist(str(request.data)), request)
        task = _in_full(request, model, dataset, epochs=37, epochs_per_eval=37)
    facts = {"opt_name": "sgd", "opt_base_learning_rate": 0.05}
    plain = partial(loss, smoothing=0)
    return replace(task, optimizer=optax.sgd(0.05, 0.9), loss=plain, hyperparameters=facts)


def _network(request: Request) -> ResNet:
    dtype = devices.float_type(request.precision)
    # The reference points were found with batch norm over about one device's share.
    groups = 1 if request.scale == "mini" else jax.device_count()
    blocks = BLOCKS_BY_DEPTH[request.depth]
    return ResNet(blocks, request.depth >= 50, dtype=dtype, norm_groups=groups)


def _bytes_per_image(request: Request, model: ResNet) -> float:
    return _BYTES_PER_IMAGE * request.depth / 50 * jnp.dtype(model.dtype).itemsize / 2


def _imagenet(request: Request) -> Dataset:
    from ..inputs import imagenet  # It needs OpenCV, which the other scales do without.

    dataset = imagenet.ImageNet(str(request.data), request.cache, request.decoded_cache)
    return sizes.limited(dataset, request)


def _on_digits(request: Request, model: nn.Module) -> Task:
    dataset, size = digits.Digits(), sizes.batch_for_mini(request, 64)
    schedule = Schedule(request.max_epochs or 20, sizes.steps_per_epoch(request, dataset, size))
    return _task(request, model, dataset, size, schedule, _MINI_TARGET)


def _in_full(
    request: Request, model: nn.Module, dataset: Dataset, *, epochs: int, epochs_per_eval: int
) -> Task:
    size, every = request.batch_size or 1024, request.epochs_per_eval or epochs_per_eval
    steps = sizes.steps_per_epoch(request, dataset, size)
    return _task(
        request, model, dataset, size, Schedule(request.max_epochs or epochs, steps, every, every)
    )


def _task(
    request: Request,
    model: Any,
    dataset: Dataset,
    size: int,
    schedule: Schedule,
    target: float | None = None,
) -> Task:
    """Still without its optimizer."""
    parts = 1
    if isinstance(model, ResNet) and request.scale != "mini":
        parts = devices.accumulation(size, _bytes_per_image(request, model))
    evaluates = len(dataset.eval_keys) and (request.evaluates or target)
    evaluation = InBatches(metrics, request.eval_batch_size or size // parts) if evaluates else None
    return Task(model, dataset, optax.identity(), loss, size, schedule, evaluation, target, parts)


def _with_lars(task: Task, point: Lars) -> Task:
    warmup_steps = point.warmup_epochs * task.schedule.steps_per_epoch
    decay_steps = max(point.epochs * task.schedule.steps_per_epoch - warmup_steps, 0) + 1
    warmup = optax.linear_schedule(0, point.rate, warmup_steps)
    decay = optax.polynomial_schedule(point.rate, _END_RATE, _DECAY_POWER, decay_steps)
    rate = optax.join_schedules([warmup, decay], [warmup_steps])
    hyperparameters = {
        "opt_name": "lars",
        "lars_epsilon": 0,
        "lars_opt_base_learning_rate": point.rate,
        "lars_opt_end_learning_rate": _END_RATE,
        "lars_opt_learning_rate_decay_poly_power": _DECAY_POWER,
        "lars_opt_learning_rate_decay_steps": decay_steps,
        "lars_opt_learning_rate_warmup_epochs": point.warmup_epochs,
        "lars_opt_momentum": point.momentum,
        "lars_opt_weight_decay": point.weight_decay,
        "label_smoothing": _SMOOTHING,
        "model_bn_span": task.batch_size // task.accumulation // task.model.norm_groups,
    }
    optimizer = lars(rate, point.weight_decay, point.momentum)
    return replace(task, optimizer=optimizer, hyperparameters=hyperparameters)
