"""Follows the steps as the devices finish them, so that the loop itself never has to wait."""

import math
import queue
import threading
import time
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import mllog
from .inputs.dataset import Array
from .task import Task

_WARM_UP_STEPS = 10


class Diverged(SystemExit):
    """Its own exit status lets the controller count the run as one that did not converge."""

    STATUS = 65


class Watcher:
    """It logs each epoch's start and end, with its throughput and loss."""

    def __init__(self, task: Task, earlier: Sequence[Sequence[float]] | None = None) -> None:
        """`earlier` is what `as_json` gave in an attempt before this one."""
        self._task = task
        self._steps: queue.Queue[tuple[Any, float, bool]] = queue.Queue()
        self._series = [array("d", each) for each in earlier or [()] * 4]
        self._seconds, self._idle_seconds, self._losses, self._are_disturbed = self._series
        self._warm_from = self.steps_done and self.steps_done + _WARM_UP_STEPS
        self._last_end = time.perf_counter()
        self.failure: BaseException | None = None
        threading.Thread(target=self._follow, daemon=True).start()

    @property
    def steps_done(self) -> int:
        return len(self._losses)

    def as_json(self) -> list[list[float]]:
        return [each.tolist() for each in self._series]

    def resume(self) -> None:
        """The time since the last step went to something other than training."""
        self._last_end = time.perf_counter()

    def add(self, loss: Any, input_ready: float, *, is_disturbed: bool = False) -> None:
        """A step is disturbed if it shares the host with the writing of a checkpoint."""
        self._steps.put((loss, input_ready, is_disturbed))

    def catch_up(self) -> None:
        """Waits for the steps under way, and raises if one has failed."""
        self._steps.join()
        if self.failure:
            raise self.failure

    def _follow(self) -> None:
        while True:
            step = self._steps.get()
            try:
                if not self.failure:
                    self._note(*step)
            except BaseException as failure:
                self.failure = failure
            self._steps.task_done()

    def _note(self, future_loss: Any, input_ready: float, is_disturbed: bool) -> None:
        schedule = self._task.schedule
        epochs_done, step = divmod(len(self._losses), schedule.steps_per_epoch)
        kind, position = "block" if schedule.in_blocks else "epoch", self._task.position
        if step == 0:  # A block starts at the samples so far, and an epoch with its own number.
            mllog.start(f"{kind}_start", **position(epochs_done + (not schedule.in_blocks)))
        loss, end = float(future_loss), time.perf_counter()
        if not math.isfinite(loss):
            raise Diverged(f"Training diverged: the loss is {loss} in {kind} {epochs_done + 1}.")
        self._seconds.append(end - self._last_end)
        self._idle_seconds.append(max(input_ready - self._last_end, 0))
        self._are_disturbed.append(is_disturbed or self.steps_done < self._warm_from)
        self._losses.append(loss)
        self._last_end = end
        if (steps := step + 1) == schedule.steps_per_epoch:
            rate = 1 / float(self._undisturbed(self._seconds, -steps).mean())
            stats = {
                "throughput": rate * self._task.batch_size,
                "steps_per_second": rate,
                "loss": math.fsum(self._losses[-steps:]) / steps,
            }
            mllog.end(f"{kind}_stop", **position(epochs_done + 1))
            mllog.event("tracked_stats", stats, **position(epochs_done + 1), step=len(self._losses))

    def _undisturbed(self, series: Sequence[float], first: int) -> Array:
        """Of the steps from that one on. If all were disturbed, all have to do."""
        values, are_calm = np.array(series[first:]), np.array(self._are_disturbed[first:]) == 0
        return values[are_calm] if are_calm.any() else values

    def summary(self) -> dict[str, float]:
        """Without the first steps, in which caches fill and kernels are tuned."""
        skipped = min(_WARM_UP_STEPS, len(self._seconds) // 2)
        seconds = self._undisturbed(self._seconds, skipped)
        return {
            "throughput": self._task.batch_size / float(seconds.mean()),
            "input_wait": float(
                self._undisturbed(self._idle_seconds, skipped).sum() / seconds.sum()
            ),
            **{f"step_p{p}": float(np.percentile(seconds, p)) for p in (50, 90, 99)},
        }
