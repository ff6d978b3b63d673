"""MLPerf's pre-training of Llama 3.1 8B. The controller plans its shape and layout."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import optax

from .. import devices, next_token
from ..evaluation import InBatches
from ..inputs.dataset import Dataset
from ..inputs.synthetic import Synthetic
from ..inputs.text import PythonReference
from ..inputs.tokens import Tokens
from ..models.llama import Llama, Shape
from ..request import Request
from ..task import Schedule, Task
from . import sizes

_TARGET, _MINI_TARGET = 3.3, 1.7
_MAX_STEPS = 1_200_000
_EVALUATION_INTERVAL = 12_288
_MOST_BLOCKS = 48  # The slowest of the reference's runs, at its largest batch, took 33.
_SHORT_STEPS = 5
_ADAMW = {"beta_1": 0.9, "beta_2": 0.95, "epsilon": 1e-5, "weight_decay": 0.1}
_CLIP_NORM = 1.0
_MLPERF_FORMATS = {"float32": "fp32"}


@dataclass(frozen=True)
class Plan:
    shape: dict[str, int]
    flops_per_token: int
    learning_rate: float
    warmup_steps: int
    tensor_parallelism: int
    shards: int
    accumulation: int
    keeps: str


def recipe(request: Request) -> Task:
    assert request.llama
    assert request.batch_size
    plan, size = Plan(**request.llama), request.batch_size
    shape, mesh = Shape(**plan.shape), devices.mesh(plan.shards, plan.tensor_parallelism)
    uses_fp8 = request.precision == "fp8"
    dtype = devices.float_type("bfloat16" if uses_fp8 else request.precision)
    model = Llama(shape, mesh, dtype, plan.keeps, uses_fp8)
    dataset, schedule, target = _course(request, shape, size)
    optimizer, logged = _optimizer(plan)
    precision = "fp8" if uses_fp8 else dtype.name
    formats = {"linear": precision, "attn": dtype.name, "comm": dtype.name}
    metrics = partial(next_token.metrics, mesh)
    return Task(
        model=model,
        dataset=sizes.limited(dataset, request),
        optimizer=optimizer,
        loss=partial(next_token.loss, mesh),
        batch_size=size,
        schedule=schedule,
        evaluation=InBatches(metrics, size // plan.accumulation) if target else None,
        target=target,
        accumulation=plan.accumulation,
        hyperparameters={
            **logged,
            "max_sequence_length": shape.sequence_length,
            "micro_batch_size": size // devices.batch_shares(mesh) // plan.accumulation,
            "tensor_parallelism": plan.tensor_parallelism,
            **{f"{kind}_parallelism": 1 for kind in ("pipeline", "context", "expert")},
            **{
                f"lowest_numerical_precision_in_{part}": _MLPERF_FORMATS.get(name, name)
                for part, name in formats.items()
            },
            "config_filename": "workloads/training/recipes/llama.py",
        },
        accuracy_is_loss=True,
        mesh=mesh,
        flops_per_example=plan.flops_per_token * shape.sequence_length,
        labels={"precision": precision, "attention": model.attention_kernel},
    )


def _course(request: Request, shape: Shape, size: int) -> tuple[Dataset, Schedule, float | None]:
    def blocks(count: int, steps: int) -> Schedule:
        return Schedule(request.max_epochs or count, request.steps or steps, in_blocks=True)

    if request.scale == "mini":
        return PythonReference(shape.sequence_length), blocks(20, 50), _MINI_TARGET
    if request.scale == "short":
        blank = np.zeros(shape.sequence_length, np.int32)
        noise = Synthetic("c4", (blank, blank), shape.vocabulary, size)
        return noise, blocks(sizes.BLOCKS, _SHORT_STEPS), None
    tokens = Tokens(str(request.data), shape.sequence_length, shape.vocabulary)
    return tokens, blocks(_MOST_BLOCKS, math.ceil(_EVALUATION_INTERVAL / size)), _TARGET


def _decays(weights: Any) -> dict[str, bool]:
    return {name: not name.endswith("_norm") for name in weights}


def _optimizer(plan: Plan) -> tuple[optax.GradientTransformation, dict[str, Any]]:
    """With what it was built from, under MLPerf's log keys."""
    top, warmup = plan.learning_rate, plan.warmup_steps
    rate = optax.warmup_cosine_decay_schedule(top / (warmup + 1), top, warmup, _MAX_STEPS, top / 10)
    adamw = optax.adamw(
        rate,
        b1=_ADAMW["beta_1"],
        b2=_ADAMW["beta_2"],
        eps=_ADAMW["epsilon"],
        weight_decay=_ADAMW["weight_decay"],
        mask=_decays,
    )
    return optax.chain(optax.clip_by_global_norm(_CLIP_NORM), adamw), {
        "opt_name": "adamw",
        **{f"opt_adamw_{name}": value for name, value in _ADAMW.items()},
        "opt_gradient_clip_norm": _CLIP_NORM,
        "opt_base_learning_rate": top,
        "opt_end_learning_rate": top / 10,
        "opt_learning_rate_warmup_steps": warmup,
        "opt_learning_rate_decay_steps": _MAX_STEPS - warmup,
        "opt_learning_rate_decay_schedule": "cosine with linear warmup",
        "max_steps": _MAX_STEPS,
    }
