"""Exact evaluation in batches: the padding of the last one weighs nothing."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from . import devices
from .inputs.loader import Loader
from .task import Task, Variables
from .trainer import on_every_device, outline, place

Metrics = dict[str, tuple[jax.Array, jax.Array | float]]
"""For each example, what it adds to a metric's numerator and to its denominator."""


class InBatches:
    def __init__(self, metrics: Callable[[Any, jax.Array], Metrics], batch_size: int) -> None:
        self._metrics, self._size = metrics, batch_size

    def compile(self, task: Task, variables: Variables, mesh: Mesh) -> None:
        def sums(variables: Variables, inputs: Any, labels: Any, is_real: Any) -> Any:
            outputs: Any = task.model.apply(variables, inputs, training=False)
            return jax.tree.map(
                lambda each: jnp.where(is_real, each, 0).astype(jnp.float32).sum(),
                self._metrics(outputs, labels),
            )

        self._task, self._mesh = task, mesh
        self._size += -self._size % devices.batch_shares(mesh)
        self._sums = self._compiled(sums, variables)

    def _compiled(self, function: Callable[..., Any], variables: Variables) -> Any:
        parts = (*self._task.dataset.blank(), np.zeros((), bool))
        batch = [outline(self._mesh, self._size, part) for part in parts]
        whole = on_every_device(self._mesh)
        return jax.jit(function, out_shardings=whole).lower(variables, *batch).compile()

    def _over_batches(self, compiled: Any, variables: Variables, loader: Loader) -> list[Any]:
        results = []
        for batch in loader.evaluation(self._size, partial(place, self._mesh)):
            results.append(compiled(variables, *batch))
            # CPU devices share their threads, so the collectives of two batches can deadlock.
            if jax.default_backend() == "cpu":
                jax.block_until_ready(results[-1])
        return list(jax.device_get(results))

    def run(self, variables: Variables, loader: Loader) -> dict[str, float]:
        sums = self._over_batches(self._sums, variables, loader)
        return {
            name: math.fsum(s[name][0] for s in sums) / math.fsum(s[name][1] for s in sums)
            for name in sums[0]
        }


class Translating(InBatches):
    """Also translates each sentence greedily, for sacreBLEU."""

    def compile(self, task: Task, variables: Variables, mesh: Mesh) -> None:
        def translate(variables: Variables, inputs: Any, labels: Any, is_real: Any) -> Any:
            return task.model.apply(variables, inputs[:, 0], method="translate")

        super().compile(task, variables, mesh)
        self._translate = self._compiled(translate, variables)

    def run(self, variables: Variables, loader: Loader) -> dict[str, float]:
        import sacrebleu

        dataset: Any = self._task.dataset
        batches = self._over_batches(self._translate, variables, loader)
        rows = np.concatenate(batches)[: len(dataset.eval_keys)]
        references = [dataset.reference(key) for key in dataset.eval_keys]
        bleu = sacrebleu.corpus_bleu([dataset.text(row) for row in rows], [references], force=True)
        return super().run(variables, loader) | {"bleu": bleu.score}
