"""Makes a data set ready to read on each machine of a run."""

import logging
import os
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from accelbench.config.settings import SNAPSHOT, SNAPSHOT_MOUNTS
from accelbench.config.specs import RunSpec
from accelbench.datasets import catalogue, integrity, inventory, jobs, transfer
from accelbench.datasets.inventory import Inventory
from accelbench.datasets.on_machine import OnMachine
from accelbench.parallel import in_parallel
from accelbench.remote.vm import Vm
from accelbench.sample import Sample
from accelbench.storage import ON_MACHINE
from accelbench.storage.folder import Folder

_log = logging.getLogger(__name__)

METRICS = ("staging_time", "staging_rate")

_MOST_ON_A_BOOT_DISK = 10 * catalogue.GB
_MAKE_DATA_FOLDER = """
test -e /data || if [ -n "$2" ]; then ln -s "$2" /data; else install -d -o "$1" /data; fi
"""


class Staged(NamedTuple):
    folders: list[str]
    """On each machine."""
    is_partial: bool
    unofficial_cases: Sequence[str]

    def labels(self, name: str) -> dict[str, Any]:
        return {"dataset": catalogue.named(name).whole, **self.extent_labels}

    @property
    def extent_labels(self) -> dict[str, Any]:
        cases = ",".join(self.unofficial_cases)
        return {"partial_data": self.is_partial} | ({"unofficial_cases": cases} if cases else {})

    def why_not_comparable(self, name: str) -> str | None:
        reasons = [f"only a part of {name}"] if self.is_partial else []
        if self.unofficial_cases:
            reasons.append(integrity.describe(name, self.unofficial_cases))
        return "; ".join(reasons) or None


def path_on_machine(run: RunSpec, name: str) -> str | None:
    """Where the data set already lies on the run's machines, if it does."""
    location = run.datasets[name] or ""
    if location.startswith(SNAPSHOT):
        whole = catalogue.named(catalogue.named(name).whole)
        return f"{SNAPSHOT_MOUNTS}/{whole.name}/{whole.folder}"
    return as_path_on_machine(run, location)


def as_path_on_machine(run: RunSpec, location: str) -> str | None:
    if location.startswith(ON_MACHINE):
        return location.removeprefix(ON_MACHINE)
    is_own = all(machine.host for machine in run.machines)
    # A rented machine would be billed for a mistyped folder, so there it takes `vm:`.
    return location if is_own and location[:1] == "/" and not os.path.exists(location) else None


def look(vm: Vm, run: RunSpec, name: str) -> Inventory:
    """What `stage` will bring to the machine, or find there."""
    if path := path_on_machine(run, name):
        return inventory.take(catalogue.named(name), OnMachine(vm, path))
    return inventory.at(name, run.datasets[name])


def stage(vms: Sequence[Vm], run: RunSpec, name: str, *, raw_root: str | None = None) -> Staged:
    """On all the machines at the same time. `raw_root` is for what has yet to be converted."""
    dataset = catalogue.named(name)

    def on(vm: Vm) -> tuple[str, bool, list[str]]:
        started = time.monotonic()
        found = look(vm, run, name)
        found.require_whole()
        root = root_on(vm, run)
        folder, moved = provide(
            vm, found, f"{root}/{dataset.folder}", f"{raw_root or root}/{name}/raw"
        )
        ready = inventory.take(dataset, OnMachine(vm, folder)) if found.layout.action else found
        cases = integrity.unofficial_cases(vm, ready, folder)
        seconds = time.monotonic() - started
        note(vm, moved, seconds, dataset=dataset.whole, data_source=str(found.source))
        return folder, ready.is_partial, cases

    _log.info("Staging %s.", name)
    # A cluster's nodes may share the data and their home folder. The first then checks for all.
    groups = (
        (vms[:1], vms[1:])
        if vms[0].abilities.shares_folders and path_on_machine(run, name)
        else (vms,)
    )
    results = (result for group in groups for result in in_parallel(on, group))
    folders, are_partial, cases = zip(*results, strict=True)
    staged = Staged(list(folders), any(are_partial), sorted(set().union(*cases)))
    if reason := staged.why_not_comparable(name):
        _log.warning("Results will not be comparable: %s.", reason)
    return staged


def provide(vm: Vm, found: Inventory, dest: str, raw: str) -> tuple[str, transfer.Moved]:
    """Returns the folder of the prepared files, which is not `dest` if they can stay put."""
    layout, source = found.layout, found.source
    is_there = isinstance(source, OnMachine) or (
        isinstance(source, Folder) and vm.abilities.is_controller
    )
    if is_there:
        integrity.require_intact(vm, found)
    if layout.action:
        return dest, convert(vm, found, dest, None if is_there else raw, prune=True)[0]
    if not is_there:
        return dest, transfer.fetch(vm, source, layout.files, dest, prune=True)
    tops = {file.address.removesuffix(f"/{file.name}") for file in layout.files}
    if len(tops) == 1 and not tops & {file.address for file in layout.files}:
        return tops.pop(), transfer.Moved(0, 0)
    jobs.run(vm, "links.gather", files={f.name: f.address for f in layout.files}, dest=dest)
    return dest, transfer.Moved(0, 0)


def convert(
    vm: Vm, found: Inventory, dest: str, raw: str | None, *, prune: bool
) -> tuple[transfer.Moved, dict[str, Any]]:
    """Fetches into `raw` first, unless that is None."""
    layout, moved = found.layout, transfer.Moved(0, 0)
    assert layout.action is not None
    if raw:
        moved = transfer.fetch(vm, found.source, layout.files, raw, prune=True)
    addresses = {file.name: file.address for file in layout.files}

    def place(name: str) -> str:
        return f"{raw}/{name}" if raw else addresses.get(name, f"{found.source.location}/{name}")

    facts = jobs.run(vm, layout.action, **layout.arguments(place), dest=dest, prune=prune)
    return moved, facts


def note(vm: Vm, moved: transfer.Moved, seconds: float, **labels: str) -> None:
    facts = {
        **labels,
        "vm_name": vm.name,
        "fetched_bytes": moved.size,
        "fetched_files": moved.files,
    }
    vm.pending_samples.append(Sample("staging_time", seconds, "seconds", facts))
    if moved.size:
        vm.pending_samples.append(Sample("staging_rate", moved.size / seconds / 1e6, "MB/s", facts))


def needs_scratch_disk(run: RunSpec) -> bool:
    """Whether it stages more than a boot disk should be asked to hold."""
    staged = (
        name
        for name in run.datasets
        if catalogue.named(name).whole not in run.snapshots and not path_on_machine(run, name)
    )
    return sum(catalogue.named(name).raw_bytes for name in staged) > _MOST_ON_A_BOOT_DISK


def root_on(vm: Vm, run: RunSpec) -> str:
    """On the user's own machines it is a place that lasts, so that tomorrow's run finds it full."""
    if run.data.root:
        return run.data.root
    mounted = next((disk.mount_point for disk in vm.declared_disks if disk.mount_point), None)
    if not vm.abilities.is_rented:
        return f"{mounted}/accelbench-data" if mounted else f"{vm.transport.cache_folder}/data"
    script = ["sh", "-c", _MAKE_DATA_FOLDER, "data-folder", vm.user_name, mounted or ""]
    vm.RemoteCommand(vm.as_root(script))
    return "/data"
