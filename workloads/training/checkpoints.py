"""When a run saves itself, and what it may go on from.

The log of a run that went on from a checkpoint repeats the events up to there, and has an
`attempt_start` for each attempt. It has no `run_start`, so nothing can take the last attempt's time
for that of the run.
"""

import hashlib
import math
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from . import mllog
from .request import Request
from .task import Task
from .trainer import Trainer
from .watcher import Watcher

if TYPE_CHECKING:
    from .checkpoint_store import Store

_FORMAT = 1
_EXAMPLES_COMPARED = 8


class Checkpoints:
    """Without a folder in the request it does nothing, and imports no Orbax."""

    def __init__(self, task: Task, request: Request, trainer: Trainer) -> None:
        """Refuses a checkpoint that is not of this run, before any time goes to compiling."""
        self._task, self._request, self._trainer = task, request, trainer
        self._own = _open(request.checkpoints, writes=True) if request.checkpoints else None
        self._source = self._own if self._own and self._own.step is not None else None
        if request.from_checkpoint and not self._source:
            self._source = _open(request.from_checkpoint, writes=False)
        self._earlier = self._notes_of(self._source) if self._source else {}
        self.first_step: int = self._earlier.get("step", 0)
        self.first_epoch: int = self._earlier.get("epoch", 0)
        self.is_met: bool = self._earlier.get("is_met", False)
        """The checkpoint is of a run that had reached its target."""
        has_ended = self.is_met or self.first_epoch == task.schedule.epochs
        if has_ended and self._source is not self._own and not request.only_evaluates:
            raise SystemExit(f"The run of {request.from_checkpoint} has ended: no step is left.")
        if self._own:
            self._own.require_room(trainer.outline)
        self._next_look = self.first_step + 1
        self.is_writing = False

    def _notes_of(self, store: "Store") -> dict[str, Any]:
        notes = store.notes()
        if notes.get("format") != _FORMAT or "run" not in notes:
            raise SystemExit(f"{store.folder} was not written by this version of accelbench.")
        ours = self._model if self._request.only_evaluates else self._run
        theirs = notes["run"]
        if others := [
            f"{key} is {theirs.get(key, 'not set')}, not {ours[key]}"
            for key in ours
            if theirs.get(key) != ours[key]
        ]:
            raise SystemExit(
                f"The checkpoint in {store.folder} is of another run: its "
                f"{'; its '.join(others[:3])}. Give the flags that it was made with."
            )
        return notes

    @cached_property
    def _model(self) -> dict[str, str]:
        """What must be the same for the weights to make sense."""
        leaves = jax.tree_util.tree_leaves_with_path(self._trainer.outline)
        shapes = [(jax.tree_util.keystr(path), leaf.shape) for path, leaf in leaves]
        return {
            "benchmark": self._request.recipe,
            "scale": self._request.scale,
            "number of parameters": f"{self._trainer.parameter_count:,}",
            "model's fingerprint": _digest(repr(shapes).encode()),
        }

    @cached_property
    def _run(self) -> dict[str, str]:
        """And for training to go on as it would have. This reads data, so not before the clock."""
        task, keys = self._task, self._task.dataset.train_keys
        some = keys[:: math.ceil(len(keys) / _EXAMPLES_COMPARED)]
        # Labels are whole numbers, so unlike images they are the same on any processor.
        labels = (np.asarray(task.dataset.load(key, 0)[1]).tobytes() for key in some)
        facts = {
            "seed": self._request.seed,
            "batch size": task.batch_size,
            "data": task.dataset.name,
            "number of examples": len(keys),
            "data's fingerprint": _digest(np.asarray(some).tobytes(), *labels),
            "number of epochs": task.schedule.epochs,
            "number of steps in an epoch": task.schedule.steps_per_epoch,
            "precision": jax.numpy.dtype(task.model.dtype).name,
            "hardware": f"{jax.device_count()} x {jax.local_devices()[0].device_kind}",
            **task.hyperparameters,
            **task.labels,
        }
        return self._model | {key: str(value) for key, value in facts.items()}

    def restore(self) -> bool:
        """Puts the state on the devices, if there is a checkpoint."""
        if self._source:
            self._trainer.state = self._source.state(self._trainer.outline)
        return self._source is not None

    def start_clock(self) -> Watcher:
        """Returns the watcher, which knows the steps of earlier attempts."""
        clock = self._earlier.get("clock", 0.0)
        is_given = self._source not in (None, self._own)
        attempt = mllog.line("attempt_start", step=self.first_step, clock=clock, is_given=is_given)
        self._log: list[str] = [*self._earlier.get("log", ()), attempt]
        if self._source:
            print("".join(self._log), end="", flush=True)
        else:
            mllog.start("run_start")
        self._started = self._last_saved = time.monotonic()
        self._clock_zero = self._started - clock
        self._watcher = Watcher(self._task, self._earlier.get("steps"))
        return self._watcher

    def recording(self) -> AbstractContextManager[None]:
        """Around the events that a later attempt is to repeat."""
        return mllog.copied_to(self._log) if self._own else nullcontext()

    def before(self, step: int) -> None:
        """Saves, if that is due. Hosts' clocks differ, so they agree on a step to look again."""
        if not self._own:
            return
        if self.is_writing and not self._own.is_writing:
            self._wait(self._own)
        if step < self._next_look:
            return
        self._watcher.catch_up()  # Weights that have diverged must not replace good ones.
        steps_left = int(multihost_utils.broadcast_one_to_all(self._steps_until_due(step)))
        if not steps_left:
            self._save(self._own, step)
        self._next_look = step + (steps_left or 1)
        self._watcher.resume()

    def _steps_until_due(self, step: int) -> int:
        now, interval = time.monotonic(), self._request.checkpoint_seconds
        seconds = self._last_saved + interval - now
        if self.is_writing:  # Training does not wait for slow storage.
            seconds = max(seconds, interval / 10)
        pace = (now - self._started) / (step - self.first_step)
        # The first steps say little about the pace of later ones.
        return min(max(math.ceil(seconds / pace), 0), 10 * (step - self.first_step))

    def _save(self, store: "Store", step: int, *, is_met: bool = False) -> None:
        self._wait(store)
        notes = {
            "format": _FORMAT,
            "step": step,
            "epoch": step // self._task.schedule.steps_per_epoch,
            "is_met": is_met,
            "clock": time.monotonic() - self._clock_zero,
            "steps": self._watcher.as_json(),
            "log": list(self._log),
            "run": self._run,
        }
        store.save(step, self._trainer.state, notes)
        self._last_saved, self.is_writing = time.monotonic(), True

    def _wait(self, store: "Store") -> None:
        if self.is_writing:
            store.wait()
            self.is_writing = False
            mllog.event("checkpoint_saved", step=store.step)

    def finish(self, *, is_met: bool) -> None:
        """Leaves the last state if that was asked for, and else nothing."""
        if not (self._own and self._request.keeps_checkpoint):
            self.discard()
            return
        with _only_reported():
            if self._own.step != self._watcher.steps_done:
                self._save(self._own, self._watcher.steps_done, is_met=is_met)
            self._wait(self._own)
            mllog.event("checkpoint_kept")

    def discard(self) -> None:
        if not self._own:
            return
        with _only_reported():
            self._wait(self._own)
        with _only_reported():
            self._own.remove()
            mllog.event("checkpoints_removed")


@contextmanager
def _only_reported() -> Iterator[None]:
    """Once the run has ended, its result stands. The controller misses an event, and warns."""
    try:
        yield
    except SystemExit as failure:
        print(failure, file=sys.stderr)


def _open(folder: str, *, writes: bool) -> "Store":
    from .checkpoint_store import Store

    return Store(folder, writes=writes)


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
