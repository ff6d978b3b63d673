"""MLPerf's 3D-UNet."""

import math

import jax
import jax.numpy as jnp
import optax

from .. import devices
from ..inputs import shapes
from ..inputs.dataset import Dataset
from ..inputs.synthetic import Synthetic
from ..models.unet3d import UNet3D
from ..request import Request
from ..sliding_window import CLASSES, SMOOTHING, SlidingWindow
from ..task import Schedule, Task
from . import sizes

REFERENCE_POINTS = {28: (2.0, 168_000), 56: (2.0, 168_000), 64: (2.0, 168_000), 84: (1.5, 252_000)}
"""By global batch size, the rate and the samples of warm-up of MLPerf Training v4.0's points."""

_FIRST_RATE = 1e-4
_MOMENTUM = 0.9
_FIRST_EVALUATION, _BETWEEN_EVALUATIONS, _MOST = 168_000, 3360, 1_680_000  # In samples.
_BYTES_PER_VOXEL = 1900  # Of activations in bfloat16, with room to spare.
_MOST_PATCHES = 8  # With 16, the largest activation would have 2**31 elements.


def loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The mean of the cross-entropy and the Dice loss of the classes but the background."""
    wanted, log_said = jax.nn.one_hot(labels, CLASSES), jax.nn.log_softmax(logits)
    said, true, voxels = jnp.exp(log_said[..., 1:]), wanted[..., 1:], (1, 2, 3)
    dice = (2 * (said * true).sum(voxels) + SMOOTHING) / ((said + true).sum(voxels) + SMOOTHING)
    return ((1 - dice).mean() - (wanted * log_said).sum(-1).mean()) / 2


def recipe(request: Request) -> Task:
    model, target = UNet3D(dtype=devices.float_type(request.precision)), None
    dataset: Dataset
    if request.scale == "mini":
        model, dataset, target = model.clone(widths=(8, 16, 32)), _volumes(request), 0.8
        size, rate, warmup_samples = sizes.batch_for_mini(request, 4), 0.2, 100
        schedule = Schedule(request.max_epochs or 20, request.steps or 25)
    elif request.scale == "short":
        need = _bytes_per_patch(model, request.patch_size)
        size = sizes.batch_for_short(request, need, most=_MOST_PATCHES, on_cpu=1)
        rate, warmup_samples = 2.0, 168_000
        dataset = Synthetic("kits19", shapes.volume(request.patch_size), CLASSES, size)
        schedule = sizes.short_schedule(request)
    else:
        dataset, target = _volumes(request), 0.908
        size = sizes.reference_batch(request, REFERENCE_POINTS, least_share=1)
        rate, warmup_samples = REFERENCE_POINTS[min(REFERENCE_POINTS, key=lambda n: abs(n - size))]
        steps = sizes.steps_per_epoch(request, dataset, size)
        counts = (_FIRST_EVALUATION, _BETWEEN_EVALUATIONS, _MOST)
        first, between, most = (math.ceil(samples / (steps * size)) for samples in counts)
        schedule = Schedule(request.max_epochs or most, steps, first, between, steps * size)

    steps, side = schedule.steps_per_epoch, dataset.blank()[1].shape[0]
    warmup = optax.linear_schedule(_FIRST_RATE, rate, math.ceil(warmup_samples / (steps * size)))
    return Task(
        model=model,
        dataset=dataset,
        # The rate changes once an epoch.
        optimizer=optax.sgd(
            lambda step: warmup(jnp.asarray(step) // steps + 1), _MOMENTUM, nesterov=True
        ),
        loss=loss,
        batch_size=size,
        schedule=schedule,
        evaluation=SlidingWindow() if target else None,
        target=target,
        accumulation=devices.accumulation(size, _bytes_per_patch(model, side)),
        hyperparameters={
            "opt_name": "sgd",
            "opt_base_learning_rate": rate,
            "opt_initial_learning_rate": _FIRST_RATE,
            "opt_learning_rate_warmup_epochs": warmup_samples,
            "opt_learning_rate_decay_boundary_epochs": [],
            "opt_learning_rate_decay_factor": 1.0,
            "opt_weight_decay": 0.0,
            "opt_momentum": _MOMENTUM,
            "oversampling": getattr(dataset, "oversampling", 0),
            "samples_per_epoch": steps * size,
            "training_input_shape": [side] * 3,
            "validation_input_shape": [side] * 3,
            "validation_overlap": 0.5,
        },
        # In 3D, XLA would put the channels first, and cuDNN move them for its tensor cores.
        gpu_options={"xla_gpu_force_conv_nhwc": model.dtype == jnp.bfloat16},
    )


def _bytes_per_patch(model: UNet3D, side: int) -> float:
    return _BYTES_PER_VOXEL * side**3 * jnp.dtype(model.dtype).itemsize / 2


def _volumes(request: Request) -> Dataset:
    from ..inputs import volumes  # It needs SciPy, which synthetic volumes do without.

    if request.scale == "mini":
        return volumes.Brain(16)
    return volumes.Kits19(str(request.data), request.patch_size)
