"""Whether a machine's GPUs are fit to be measured."""

import time
from collections.abc import Sequence

from accelbench.accelerators import gpus, smi
from accelbench.packages import nvlink_fabric
from accelbench.remote.vm import Vm

_ECC = "ecc.errors.uncorrected.volatile.total"
_LEAVING_SECONDS = 5
"""A process that has just ended may be listed a moment longer."""
_DAEMONS = ("nvidia-cuda-mps-server",)


def problems(vm: Vm, expected: int | None, used: Sequence[str] | None) -> list[str]:
    found = []
    present = gpus.ours(vm, [_ECC])
    if expected is not None and len(present) != expected:
        found.append(f"it should have {expected} GPUs, and has {len(present)}")
    chosen = present if used is None else gpus.ours(vm, [_ECC], used)
    found += [
        f"GPU {gpu['index']} has had {gpu[_ECC]} uncorrected ECC errors, and needs a reset"
        for gpu in chosen
        if smi.number(gpu[_ECC])
    ]
    deadline = time.monotonic() + _LEAVING_SECONDS
    while (users := _users(vm, chosen)) and time.monotonic() < deadline:
        time.sleep(1)
    return found + users


def fabric_problems(vm: Vm, used: Sequence[str] | None, *, is_patient: bool) -> list[str]:
    indexes = [str(gpu["index"]) for gpu in gpus.ours(vm, [], used)]
    return nvlink_fabric.wait(vm, indexes, is_patient=is_patient)


def _users(vm: Vm, chosen: Sequence[smi.Row]) -> list[str]:
    """A desktop's graphics are not among them."""
    indexes = {gpu["uuid"]: gpu["index"] for gpu in chosen}
    return [
        f"GPU {indexes[app['gpu_uuid']]} is in use by process {app['pid']} "
        f"({app['process_name'] or 'name unknown'})"
        for app in gpus.query(vm, ("gpu_uuid", "pid", "process_name"), "compute-apps")
        if app["gpu_uuid"] in indexes and not str(app["process_name"]).endswith(_DAEMONS)
    ]
