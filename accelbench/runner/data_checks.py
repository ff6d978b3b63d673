"""Looks at each run's data before any machine is billed."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from accelbench import errors, providers
from accelbench.config.invocation import Invocation
from accelbench.config.options import build
from accelbench.config.settings import Software, Ssh
from accelbench.config.specs import RunSpec
from accelbench.providers.base import Order
from accelbench.remote.transport import Timeouts
from accelbench.runner import orders
from accelbench.runner.catalog import Benchmark

if TYPE_CHECKING:
    from accelbench.datasets.inventory import Inventory
    from accelbench.storage.base import File, Source

_log = logging.getLogger(__name__)

_TO_ANOTHER_CLOUD = "far"


class Egress(NamedTuple):
    cloud: str
    """The one that holds the data, and so bills."""
    item: str
    """A line of the price table."""
    size: int


class _Load(NamedTuple):
    """What each machine must take in."""

    subject: str
    size: int
    room: int
    cloud: str | None
    """The one that holds it. None if taking it in is free."""
    regions: Sequence[str] | None
    """Where in that cloud, if that is known."""


def survey(
    runs: Sequence[RunSpec], benchmarks: Mapping[str, Benchmark], flags: Invocation
) -> dict[str, list[Egress]]:
    """Raises for data that is absent, incomplete or too big. Returns each run's egress."""
    found: dict[str, list[Egress]] = {}
    for run in runs:
        placed = orders.billed_in(run)
        if listed := getattr(benchmarks[run.name].module, "BENCHMARK_DATA", None):
            _look_for_files(run, benchmarks[run.name], list(listed), flags, bool(placed))
        keeps = getattr(benchmarks[run.name].module, "KEEPS_PREPARED_DATA", False)
        loads = [load for name in run.datasets if (load := _load(run, name, placed, keeps))]
        if other_data := getattr(benchmarks[run.name].module, "OtherData", None):
            loads += [_load_of(source, files, 0, placed) for source, files in other_data(run)]
        found[run.uid] = [each for order in placed for each in _fit(order, loads)]
    return found


def _look_for_files(
    run: RunSpec, benchmark: Benchmark, names: list[str], flags: Invocation, is_billed: bool
) -> None:
    """A module lists every file that it might want, so only finding none is surely a mistake."""
    from accelbench.runner.services import preprovisioned
    from accelbench.storage.base import StorageError

    files = preprovisioned(run, benchmark, flags.data_search_paths)
    failures: list[errors.Error] = []
    for name in names:
        try:
            source, file = files.find(run.name, name)
            source.require_readable([file])
        except (errors.Setup.BadPreprovisionedDataError, StorageError) as error:
            failures.append(error)
    if is_billed and len(failures) == len(names):
        raise failures[0]
    for failure in failures:
        _log.warning("%s", failure)


def _load(run: RunSpec, name: str, placed: Sequence[Order], keeps: bool) -> _Load | None:
    """A run that `keeps` its prepared data is there to convert, and has the raw files elsewhere."""
    from accelbench.datasets import catalogue, inventory, staging
    from accelbench.storage.folder import Folder

    if snapshot := run.snapshots.get(whole := catalogue.named(name).whole):
        if not placed or any(m.host for m in run.machines):
            raise errors.Config.InvalidValue(f"Only a rented machine can attach {snapshot}.")
        kept = providers.billing(placed[0].cloud).kept_disks(run.flags)
        for disk in kept:
            if (disk.name, disk.dataset) == (snapshot, whole):
                subject = f"The snapshot {snapshot}"
                return _Load(subject, disk.size, 0, placed[0].cloud, disk.regions)
        others = ", ".join(disk.name for disk in kept if disk.dataset == whole) or "none"
        raise errors.Config.InvalidValue(
            f"There is no snapshot {snapshot} of {whole}. There is: {others}. See `pkb data disk`."
        )
    if staging.path_on_machine(run, name):
        return None
    found = inventory.at(name, run.datasets[name])
    found.require_whole()
    if placed and isinstance(found.source, Folder):
        _require_intact(run, found)
    if found.layout.action and placed and not keeps:
        _log.warning(
            "%s will be converted on the rented machines. `pkb data prepare` or `pkb data disk` "
            "does that once.",
            found.source,
        )
    converted = found.prepared_size if found.layout.action else 0
    load = _load_of(found.source, found.layout.files, converted, placed)
    return load._replace(room=found.prepared_size) if keeps else load


def _require_intact(run: RunSpec, found: "Inventory") -> None:
    """The machines would find the damage too, but only after they were paid for."""
    from accelbench.datasets import integrity
    from accelbench.runner import this_machine

    if any(file.checksum for file in found.layout.files):
        with this_machine.as_vm(Software(), Timeouts.of(build(Ssh, run.flags))) as vm:
            integrity.require_intact(vm, replace(found, unlisted=()))  # Those stay here.


def _load_of(
    source: "Source", files: Sequence["File"], more_room: int, placed: Sequence[Order]
) -> _Load:
    source.require_readable(files)
    size = sum(file.size for file in files)
    regions = source.regions() if any(order.cloud == source.cloud for order in placed) else None
    return _Load(str(source), size, size + more_room, source.cloud, regions)


def _fit(order: Order, loads: Sequence[_Load]) -> Iterator[Egress]:
    cloud, needed, hosts = providers.billing(order.cloud), sum(load.room for load in loads), 0
    for slot in order.slots if loads else ():
        room = cloud.disk_capacity(order.run, slot.spec)
        hosts += room.hosts
        if needed > room.size and not order.run.data.root:
            raise errors.Config.InvalidValue(
                f"The data needs {math.ceil(needed / 1e9):,} GB, and the machines have "
                f"{room.size // 10**9:,} GB for it. {room.remedy}"
            )
    regions = sorted({cloud.region_of(zone) for zone in orders.allowed_zones(order)})
    for load in loads:
        if not load.cloud:
            continue
        if load.cloud == order.cloud:
            place = " and ".join(load.regions or ["a region that we may not ask for"])
            items = {region: cloud.egress_item(load.regions, region) for region in regions}
        else:
            place, items = load.cloud, dict.fromkeys(regions, _TO_ANOTHER_CLOUD)
        if elsewhere := [region for region, item in items.items() if item]:
            size = load.size * (hosts if load.room else len(order.slots))
            _log.warning(
                "%s is in %s, so moving %.3g GB to %s costs egress, which counts towards the cost.",
                load.subject,
                place,
                size / 1e9,
                " or ".join(elsewhere),
            )
            yield Egress(load.cloud, min(filter(None, items.values())), size)
