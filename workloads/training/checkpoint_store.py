"""One run's checkpoints in a folder or a bucket, through Orbax. Every host makes the same calls.

A checkpoint is the state, and notes as JSON. It has its final name, or in a bucket its mark, only
once all hosts have written their parts. The one before it is deleted after that.
"""

import contextlib
import shutil
from collections.abc import Iterator
from typing import Any

import jax
import orbax.checkpoint as ocp  # type: ignore[import-untyped]
from etils import epath  # type: ignore[import-untyped]

from .trainer import State

_WRITE_SECONDS = 4 * 3600  # Orbax's own limit is too short for 100 GB to a slow disk.


@contextlib.contextmanager
def explained(action: str, folder: str) -> Iterator[None]:
    """Orbax passes on whatever TensorStore, gcsfs and the system raise."""
    try:
        yield
    except Exception as error:
        cause = " ".join(str(error).partition("[source locations")[0].split())[:400]
        raise SystemExit(f"Cannot {action} {folder}: {cause or type(error).__name__}") from None


class Store:
    def __init__(self, folder: str, *, writes: bool) -> None:
        """Only a folder that was made for this run may be opened with `writes`. Any other must
        hold a checkpoint."""
        self.folder = folder
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1 if writes else None,
            step_prefix="step",
            create=writes,
            cleanup_tmp_directories=writes,
            save_root_metadata=False,
            async_options=ocp.AsyncOptions(timeout_secs=_WRITE_SECONDS),
        )
        with explained("open", folder):
            self._manager = ocp.CheckpointManager(folder, options=options)
            self.step: int | None = self._manager.latest_step()
            """Of the newest whole checkpoint, or of the one that is being written."""
        if self.step is None and not writes:
            raise SystemExit(
                f"There is no whole checkpoint in {folder}. Give the folder of one run, whose name "
                "starts with accelbench-, and which that run printed."
            )

    def notes(self) -> dict[str, Any]:
        return dict(self._read("notes", ocp.args.JsonRestore()))

    def state(self, outline: State) -> State:
        """Each device reads its own part."""
        return State(**self._read("state", ocp.args.StandardRestore(outline._asdict())))

    def _read(self, item: str, how: Any) -> Any:
        with explained("read the checkpoint in", self.folder):
            return self._manager.restore(self.step, args=ocp.args.Composite(**{item: how}))[item]

    def require_room(self, outline: State) -> None:
        if "://" in self.folder:
            return
        size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(outline))
        needed, free = size * (2 if self.step is None else 1), shutil.disk_usage(self.folder).free
        if needed > free:
            raise SystemExit(
                f"{self.folder} has {free / 1e9:,.1f} GB free, and needs room for two checkpoints "
                f"of {size / 1e9:,.1f} GB. Give another --checkpoint_dir."
            )

    def save(self, step: int, state: State, notes: dict[str, Any]) -> None:
        """Returns once the state is in the hosts' memory. Threads then write it."""
        items = {"state": ocp.args.StandardSave(state._asdict()), "notes": ocp.args.JsonSave(notes)}
        with explained("write a checkpoint to", self.folder):
            self._manager.save(step, args=ocp.args.Composite(**items), force=True)
        self.step = step

    @property
    def is_writing(self) -> bool:
        return bool(self._manager.is_saving_in_progress())

    def wait(self) -> None:
        with explained("write a checkpoint to", self.folder):
            self._manager.wait_until_finished()

    def remove(self) -> None:
        if jax.process_index() == 0:
            with explained("remove", self.folder):
                remove(self.folder)


def remove(folder: str) -> None:
    # In a bucket, what stands for the folders themselves may outlast the first round.
    for _ in range(2):
        epath.Path(folder).rmtree(missing_ok=True)
