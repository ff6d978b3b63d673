"""A machine's NVIDIA GPUs, as its driver shows them."""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

from accelbench import errors
from accelbench.accelerators import smi
from accelbench.packages import nvidia_driver, nvidia_smi
from accelbench.packages.nvidia_smi import Answer
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)
_Gpu = TypeVar("_Gpu", bound=Mapping[str, str | None])

_REFUSED = re.compile(r'Field "(.+?)" is not a valid field')
_LABELS = {
    "gpu_memory_mib": "memory.total",
    "gpu_graphics_clock": "clocks.max.sm",
    "gpu_memory_clock": "clocks.max.memory",
    "gpu_power_limit": "power.limit",
    "gpu_persistence_mode": "persistence_mode",
    "gpu_vbios_version": "vbios_version",
    "gpu_name": "name",
    "nvidia_driver_version": "driver_version",
}


def ask(vm: Vm, fields: Sequence[str], subject: str = "gpu") -> tuple[Answer, list[smi.Cells]]:
    """A driver refuses a whole query for one field that it does not know, so that is left out."""
    known = list(fields)
    while True:
        query = f"--query-{subject}={','.join(known)}"
        answer = nvidia_smi.run(vm, query, "--format=csv,noheader,nounits")
        refused = _REFUSED.search(answer.output) if answer.has_failed else None
        if not (refused and refused[1] in known[1:]):
            return answer, smi.parse_cells("\n".join(answer.rows), known)
        known.remove(refused[1])


def query(vm: Vm, fields: Sequence[str], subject: str = "gpu") -> list[smi.Row]:
    answer, rows = ask(vm, fields, subject)
    if answer.has_failed:
        raise answer.error(vm)
    return [{field: smi.value(row.get(field, "")) for field in fields} for row in rows]


def ours(vm: Vm, fields: Sequence[str], used: Sequence[str] | None = None) -> list[smi.Row]:
    """Those that CUDA_VISIBLE_DEVICES leaves to the run, and of these the ones that it `used`.

    Both name GPUs by position or by UUID. Each row also has `index` and `uuid`.
    """
    found = query(vm, list(dict.fromkeys(("index", "uuid", *fields))))
    return chosen(visible(vm, found), used)


def visible(vm: Vm, found: Sequence[_Gpu]) -> list[_Gpu]:
    names = nvidia_driver.visible_names(vm)
    return chosen(found, None if nvidia_driver.are_mig_instances(names or ()) else names)


def chosen(found: Sequence[_Gpu], names: Sequence[str] | None) -> list[_Gpu]:
    if names is None:
        return list(found)
    uuids = [str(gpu["uuid"]) for gpu in found]
    return [found[position] for position in nvidia_driver.positions(uuids, names)]


def record(vm: Vm, used: Sequence[str] | None, locked_clocks: Sequence[int]) -> None:
    """Labels the samples with what may explain a difference between two machines of one type.

    A call that fails costs only its own labels.
    """

    def label(**facts: str | None) -> None:
        vm.labels |= {name: value for name, value in facts.items() if value}

    found: list[smi.Row] = []
    try:
        try:
            found = ours(vm, list(_LABELS.values()), used)
        except errors.Setup.InvalidSetupError as error:
            _log.debug("No labels from the query: %s", error)
        label(**{name: gpu[field] for gpu in found[:1] for name, field in _LABELS.items()})
        clocks = ("gpu_graphics_clock", "gpu_memory_clock")  # No query tells of a lock.
        label(**dict(zip(clocks, map(str, reversed(locked_clocks)), strict=False)))
        label(cuda_driver_version=smi.parse_cuda_version(nvidia_smi.run(vm).stdout))
        if len(found) > 1:
            links = smi.parse_links(nvidia_smi.run(vm, "topo", "-m").stdout)
            indexes = {smi.number(gpu["index"]) for gpu in found}
            label(gpu_links=",".join(smi.link_kinds(links, indexes)))
    except errors.Benchmarks.KnownIntermittentError as error:  # The health check judges that.
        _log.debug("No more labels for the GPUs: %s", error)
