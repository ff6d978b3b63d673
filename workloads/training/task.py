"""What the training loop needs to know about a model and its data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import flax.linen as nn
import jax
import optax
from jax.sharding import Mesh

from . import devices
from .inputs.dataset import Dataset
from .inputs.loader import Loader

Variables = dict[str, Any]


class Evaluation(Protocol):
    def compile(self, task: "Task", variables: Variables, mesh: Mesh) -> None:
        """Called before the clock starts, with only the shapes. It must not touch the data."""

    def run(self, variables: Variables, loader: Loader) -> dict[str, float]:
        """Over every held-out example, once. `accuracy` is what the target is about."""


@dataclass(frozen=True)
class Schedule:
    epochs: int
    steps_per_epoch: int
    first_evaluation: int = 1
    epochs_per_evaluation: int = 1
    numbered_by: int = 1
    """From round 3.1 on, unet3d's `epoch_num` counts samples."""
    in_blocks: bool = False
    """It never gets through its data, so its log has blocks and `samples_count` for epochs."""

    def evaluates_after(self, epoch: int) -> bool:
        since = epoch - self.first_evaluation
        return epoch == self.epochs or (since >= 0 and since % self.epochs_per_evaluation == 0)


@dataclass(frozen=True)
class Task:
    model: nn.Module
    dataset: Dataset
    optimizer: optax.GradientTransformation
    loss: Callable[[Any, jax.Array], jax.Array]
    """From a batch's outputs and labels to its mean loss."""
    batch_size: int
    schedule: Schedule
    evaluation: Evaluation | None = None
    target: float | None = None
    """Training stops there. Without one it goes through all its epochs."""
    accumulation: int = 1
    hyperparameters: Mapping[str, object] = field(default_factory=dict)
    """What the optimizer was built from, under MLPerf's log keys."""
    accuracy_is_loss: bool = False
    mesh: Mesh = field(default_factory=devices.mesh)
    flops_per_example: int | None = None
    """None has them counted from the model's program."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """For the run's samples."""
    gpu_options: Mapping[str, bool] = field(default_factory=dict)
    """For XLA's compiler."""

    @property
    def compiler_options(self) -> dict[str, Any]:
        return dict(self.gpu_options) if self.mesh.devices.flat[0].platform == "gpu" else {}

    def is_met_by(self, accuracy: float) -> bool:
        if self.target is None:
            return False
        return accuracy <= self.target if self.accuracy_is_loss else accuracy >= self.target

    def position(self, epochs: int) -> dict[str, int]:
        """How the log says that so many are done."""
        if self.schedule.in_blocks:
            return {"samples_count": epochs * self.schedule.steps_per_epoch * self.batch_size}
        return {"epoch_num": epochs * self.schedule.numbered_by}
