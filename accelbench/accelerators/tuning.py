"""Persistence mode, locked clocks and a power limit: set for a run, and put back after it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from accelbench import errors
from accelbench.accelerators import gpus, smi
from accelbench.config.settings import Gpus
from accelbench.packages import nvidia_smi
from accelbench.remote.vm import Vm

_FIELDS = (
    *("persistence_mode", "power.limit", "power.min_limit", "power.max_limit"),
    *("clocks.max.sm", "clocks.max.memory"),
)
_Change = tuple[list[str], list[str]]
"""nvidia-smi's arguments to make it, and to undo it."""


def apply(vm: Vm, flags: Gpus, used: Sequence[str] | None, save: Callable[[], None]) -> None:
    """`save` is called once a change's way back is noted on `vm`, and before it is made.

    It may be called again: `restore` goes backwards, so the first way back is taken last.
    """
    found = gpus.ours(vm, _FIELDS, used)
    changes = [
        ([f"--id={gpu['index']}", *change], [f"--id={gpu['index']}", *undoing])
        for gpu in found
        for change, undoing in _changes(gpu, flags, f"GPU {gpu['index']} of {vm.name}")
    ]
    for change, undoing in changes:
        earlier = vm.gpu_changes_to_undo
        if undoing not in earlier:
            _note(vm, [*earlier, undoing])
            save()
        answer = nvidia_smi.run(vm, *change, as_root=True)
        if answer.has_failed and answer.fault:
            raise answer.error(vm)
        if answer.has_failed or "not supported" in answer.output.lower():  # That may exit with 0.
            _note(vm, earlier)
            raise errors.Benchmarks.UnsupportedConfigError(
                f"On {vm.name}, `nvidia-smi {' '.join(change)}` had no effect: {answer.output}"
            )


def restore(vm: Vm) -> None:
    """Tries each, and raises for those that failed."""
    left = list(vm.gpu_changes_to_undo)
    with contextlib.suppress(nvidia_smi.Hung):  # Each of the others would hang as long.
        for undoing in reversed(vm.gpu_changes_to_undo):
            if not nvidia_smi.run(vm, *undoing, as_root=True).has_failed:
                left.remove(undoing)
    _note(vm, left)
    if failed := [["nvidia-smi", *undoing] for undoing in reversed(left)]:
        raise errors.Resource.CleanupError(
            f"The GPUs of {vm.name} keep the run's settings. As root there, run: "
            + "; ".join(map(" ".join, failed))
        )


def _note(vm: Vm, undoings: list[list[str]]) -> None:
    """On the machine too, for whoever finds that the run was killed."""
    vm.gpu_changes_to_undo = undoings
    vm.set_undo("GPU settings", *(vm.as_root(["nvidia-smi", *each]) for each in reversed(undoings)))


def _changes(gpu: smi.Row, flags: Gpus, subject: str) -> Iterator[_Change]:
    def require(flag: str, value: float, least: float | None, most_field: str) -> None:
        if (most := smi.number(gpu[most_field])) is None:
            raise errors.Config.InvalidValue(f"--{flag}: {subject} does not let that be set.")
        if not (least or 0) <= value <= most:
            lower = f"from {least:g} " if least else ""
            raise errors.Config.InvalidValue(
                f"--{flag}: {subject} takes {lower}up to {most:g}, not {value:g}."
            )

    was_persistent = gpu["persistence_mode"] == "Enabled"
    wants = flags.persistence_mode
    if wants is None and (flags.clock_speeds or flags.power_limit):
        wants = True  # Without it, the driver forgets the others whenever the GPU falls idle.
    if wants not in (None, was_persistent):
        yield [f"--persistence-mode={wants:d}"], [f"--persistence-mode={was_persistent:d}"]
    if watts := flags.power_limit:
        if gpu["power.limit"] is None:  # As on laptops. There would be no way back.
            raise errors.Config.InvalidValue(f"--gpu_power_limit: {subject} does not tell its own.")
        require("gpu_power_limit", watts, smi.number(gpu["power.min_limit"]), "power.max_limit")
        yield [f"--power-limit={watts:g}"], [f"--power-limit={gpu['power.limit']}"]
    if flags.clock_speeds:
        *memory, graphics = flags.clock_speeds
        require("gpu_clock_speeds", graphics, None, "clocks.max.sm")
        yield [f"--lock-gpu-clocks={graphics},{graphics}"], ["--reset-gpu-clocks"]
        # HBM runs at its one speed, and most such GPUs refuse a lock on it.
        if memory and memory[0] != smi.number(gpu["clocks.max.memory"]):
            require("gpu_clock_speeds", memory[0], None, "clocks.max.memory")
            yield [f"--lock-memory-clocks={memory[0]},{memory[0]}"], ["--reset-memory-clocks"]
