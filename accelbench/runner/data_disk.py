"""The run behind `pkb data disk`. As a benchmark it gets the journal, a deadline and teardown."""

import contextlib
import logging
import time
from functools import partial

from accelbench import errors, providers
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.config import text_files
from accelbench.config.settings import SNAPSHOT, Data
from accelbench.config.specs import RunSpec
from accelbench.datasets import catalogue, integrity, inventory, staging
from accelbench.datasets.on_machine import OnMachine
from accelbench.packages.scratch_disks import SCRATCH
from accelbench.runner import polling
from accelbench.sample import Sample

_log = logging.getLogger("accelbench.data_disk")

BENCHMARK_NAME = "data_disk"
BENCHMARK_CONFIG = text_files.read(text_files.SHIPPED_CONFIGS / "data_disk.yaml")
MAIN_METRICS = ("staging_time", "snapshot_time")
KEEPS_PREPARED_DATA = True
"""Only that has to fit the data disk, and converting on the clock is what was asked for."""

_SNAPSHOT_SECONDS = 7200


def DataSets(config: RunSpec) -> list[str]:
    return [config.flags["metadata"][-1].removeprefix("dataset:")]


def ExpectedMinutes(config: RunSpec) -> float:
    return 15 + (config.placement.data_disk_size or 0) / 2


def Prepare(spec: BenchmarkSpec[None]) -> None:
    [vm], [name] = spec.vms, spec.config.datasets
    # What has to be converted first stays on the boot disk, and out of the snapshot.
    [folder] = staging.stage([vm], spec.config, name, raw_root=f"{vm.transport.folder}/raw").folders
    if folder != f"/data/{catalogue.named(name).folder}":
        raise errors.Config.InvalidValue("The data must come from outside the machine.")
    # Every run gets a new machine, which would otherwise read all of it again while it is billed.
    found = inventory.take(catalogue.named(name), OnMachine(vm, folder))
    integrity.require_intact(vm, found, travels=True)
    integrity.unofficial_cases(vm, found, travels=True)


def Run(spec: BenchmarkSpec[None]) -> list[Sample]:
    [vm], [dataset], started = spec.vms, spec.config.datasets, time.monotonic()
    cloud, flags = providers.billing(vm.cloud), spec.config.flags
    # Its size is in its name, so that a plan can be priced without asking the cloud.
    size = spec.config.placement.data_disk_size
    name = f"accelbench-{Data.in_names(dataset)}-{size}gb-{spec.uuid[-8:]}"
    vm.RemoteCommand(vm.as_root(["umount", SCRATCH]))
    try:
        step = partial(cloud.keep_disk, flags, name, dataset, vm.name, vm.zone or "")
        polling.until(step, _SNAPSHOT_SECONDS, f"the snapshot {name}")
    except BaseException:
        with contextlib.suppress(errors.Error):  # If it stays, `pkb data disk` lists it.
            polling.until(partial(cloud.delete_kept_disk, flags, name), 30, name)
        raise
    _log.info("Kept. Runs attach it with --%s_data_dir=%s%s", dataset, SNAPSHOT, name)
    return [Sample("snapshot_time", time.monotonic() - started, "seconds", {"snapshot": name})]


def Cleanup(spec: BenchmarkSpec[None]) -> None:
    pass
