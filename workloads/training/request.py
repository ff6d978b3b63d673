"""What the controller, or a cube, asks of the training workload."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Request:
    """None leaves a value to the recipe."""

    recipe: str
    scale: str
    seed: int = 1
    data: str | None = None
    cache: str | None = None
    """A folder that lasts: for compiled programs, and what is worked out from the data."""

    batch_size: int | None = None
    eval_batch_size: int | None = None
    max_epochs: int | None = None
    epochs_per_eval: int | None = None
    steps: int | None = None
    """In each epoch or block."""
    train_examples: int | None = None
    eval_examples: int | None = None
    evaluates: bool = True
    precision: str | None = None
    depth: int = 50
    patch_size: int = 128
    hparams_set: str | None = None
    llama: dict[str, Any] | None = None
    """The shape, layout and rates that the controller planned: `recipes.llama.Plan`."""
    input_workers: int | None = None
    decoded_cache: str | None = None
    trace_folder: str | None = None
    trace_steps: int = 20

    checkpoints: str | None = None
    """A folder or gs:// address of this run alone. It goes on from what is there."""
    checkpoint_seconds: float = 900
    keeps_checkpoint: bool = False
    """Otherwise the folder is removed at the end."""
    from_checkpoint: str | None = None
    """Such a folder of an earlier run, which is only read."""
    only_evaluates: bool = False

    caches_cleared: bool = False
    status: str = "onprem"
    platform: str | None = None
    devices: int | None = None
    """How many this host must have."""
    hosts: int = 1
    rank: int = 0
    coordinator: str | None = None
