"""The state on the devices, and the compiled step that advances it.

A batch is split along `devices.BATCH_AXES`. Weights are on every device, unless the model names
the axes that each is split along. The optimizer's state is split as the weights are.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from . import devices
from .inputs.dataset import Array
from .task import Task, Variables


class State(NamedTuple):
    parameters: Any
    statistics: Any
    """The model's variables that are not trained, such as batch-norm averages."""
    optimizer: Any
    key: jax.Array

    @property
    def variables(self) -> Variables:
        return {"params": self.parameters, **self.statistics}


def on_every_device(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def outline(mesh: Mesh, size: int, example: Array) -> jax.ShapeDtypeStruct:
    """Of a batch that is split among the devices."""
    sharding = NamedSharding(mesh, PartitionSpec(devices.BATCH_AXES))
    return jax.ShapeDtypeStruct((size, *example.shape), example.dtype, sharding=sharding)


def place(mesh: Mesh, share: Sequence[Array]) -> tuple[jax.Array, ...]:
    """From this host's share of a batch to the whole. Afterwards its buffers are free again."""
    sharding = NamedSharding(mesh, PartitionSpec(devices.BATCH_AXES))
    if jax.default_backend() == "cpu":  # There a device would use the very same memory.
        share = [array.copy() for array in share]
    placed = tuple(jax.make_array_from_process_local_data(sharding, array) for array in share)
    jax.block_until_ready(placed)
    return placed


class Trainer:
    state: State
    """There is none until `initialize`, or until one is put here."""

    def __init__(self, task: Task, seed: int) -> None:
        self.mesh = task.mesh
        if task.batch_size % (shares := devices.batch_shares(self.mesh)):
            raise SystemExit(
                f"A batch of {task.batch_size} does not divide among {shares} devices."
            )
        self._task, self._key, blank = task, jax.random.key(seed), task.dataset.blank()
        self._one_input = jax.ShapeDtypeStruct((1, *blank[0].shape), blank[0].dtype)
        annotated = jax.eval_shape(self._initial_state, self._key)
        self._shardings: State = nn.get_sharding(annotated, self.mesh)
        self.outline: State = jax.tree.map(
            lambda leaf, sharding: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            nn.unbox(annotated),
            self._shardings,
        )
        """The state's shapes and shardings."""
        self.batch = [outline(self.mesh, task.batch_size, part) for part in blank]
        results = self._shardings, on_every_device(self.mesh)
        options = task.compiler_options
        self.step_function = jax.jit(
            self._step, out_shardings=results, donate_argnums=0, compiler_options=options
        )
        self._draw: Any = jax.jit(
            lambda key: nn.unbox(self._initial_state(key)), out_shardings=self._shardings
        )
        self._compiled: Any = None
        # CPU devices share their threads, so the collectives of two programs can deadlock.
        self._takes_turns = jax.default_backend() == "cpu" and jax.local_device_count() > 1

    def compile(self) -> None:
        self._compiled = self.step_function.lower(self.outline, *self.batch).compile()
        self._draw = self._draw.lower(self._key).compile()

    def initialize(self) -> None:
        self.state = jax.block_until_ready(self._draw(self._key))

    def rehearse(self) -> None:
        """A step on zeros, which loads kernels and which all hosts end together.

        It draws a state of its own, so it comes before the real one: two may not fit.
        """
        rows = self._task.batch_size // jax.process_count()
        zeros = [np.zeros((rows, *part.shape[1:]), part.dtype) for part in self.batch]
        jax.block_until_ready(self._compiled(self._draw(self._key), *place(self.mesh, zeros)))

    def step(self, inputs: jax.Array, labels: jax.Array) -> jax.Array:
        """Returns the loss that it will have, without waiting for it."""
        self.state, loss = self._compiled(self.state, inputs, labels)
        if self._takes_turns:
            jax.block_until_ready(self.state)
        return loss  # type: ignore[no-any-return]

    @property
    def parameter_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.outline.parameters))

    def flops_per_example(self) -> int:
        """Of the products and convolutions. The backward pass counts as twice the forward."""

        def forward(variables: Variables, inputs: jax.Array) -> Any:
            return self._task.model.apply(variables, inputs, training=False)

        return 3 * _flops(jax.make_jaxpr(forward)(self.outline.variables, self._one_input).jaxpr)

    def _initial_state(self, key: jax.Array) -> State:
        for_weights, for_dropout = jax.random.split(key)
        inputs = jnp.zeros(self._one_input.shape, self._one_input.dtype)
        statistics = dict(self._task.model.init(for_weights, inputs, training=False))
        parameters = statistics.pop("params")
        return State(parameters, statistics, self._task.optimizer.init(parameters), for_dropout)

    def _step(self, state: State, inputs: jax.Array, labels: jax.Array) -> tuple[State, jax.Array]:
        task, parts = self._task, self._task.accumulation
        keys = jax.random.split(state.key, parts + 1)

        def loss_of(parameters: Any, statistics: Any, part: Any) -> tuple[jax.Array, Any]:
            outputs, statistics = task.model.apply(
                {"params": parameters, **statistics},
                part[0],
                training=True,
                mutable=list(statistics),
                rngs={"dropout": part[2]},
            )
            return task.loss(outputs, part[1]) / parts, dict(statistics)

        def add(carried: Any, part: Any) -> tuple[Any, jax.Array]:
            differentiate = jax.value_and_grad(loss_of, has_aux=True)
            (loss, statistics), gradients = differentiate(state.parameters, carried[1], part)
            return (jax.tree.map(jnp.add, carried[0], gradients), statistics), loss

        start = jax.tree.map(jnp.zeros_like, state.parameters), state.statistics
        if parts == 1:
            (gradients, statistics), losses = add(start, (inputs, labels, keys[1]))
        else:  # Every part takes from each device's own share, so nothing moves between them.
            split = (a.reshape(-1, parts, *a.shape[1:]).swapaxes(0, 1) for a in (inputs, labels))
            (gradients, statistics), losses = jax.lax.scan(add, start, (*split, keys[1:]))
        updates, optimizer = task.optimizer.update(gradients, state.optimizer, state.parameters)
        parameters = optax.apply_updates(state.parameters, updates)
        return State(parameters, statistics, optimizer, keys[0]), losses.sum()


def _flops(jaxpr: Any) -> int:
    total = 0
    for equation in jaxpr.eqns:
        name, shapes = equation.primitive.name, [each.aval.shape for each in equation.invars]
        outputs = equation.outvars[0].aval.size if equation.outvars else 0
        if name == "dot_general":
            (summed, _), _ = equation.params["dimension_numbers"]
            total += 2 * outputs * math.prod(shapes[0][axis] for axis in summed)
        elif name == "conv_general_dilated":
            channels = shapes[1][equation.params["dimension_numbers"].rhs_spec[0]]
            total += 2 * outputs * math.prod(shapes[1]) // channels
        total += sum(_flops(p.jaxpr) for p in equation.params.values() if hasattr(p, "jaxpr"))
    return total
