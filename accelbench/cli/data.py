"""`pkb data list|fetch|prepare|verify|upload|disk`. Each returns what to print, and the status."""

import math
import os
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from accelbench import errors, providers
from accelbench.cli import reports, request, run
from accelbench.cli.console import Console
from accelbench.cli.request import Request
from accelbench.config.options import build
from accelbench.config.settings import SNAPSHOT, Machines, Software, Ssh
from accelbench.config.spelling import suggest
from accelbench.datasets import catalogue, integrity, inventory, tasks
from accelbench.datasets.catalogue import GB, DataSet
from accelbench.remote.transport import Timeouts
from accelbench.runner import data_disk, polling, rates, this_machine
from accelbench.storage import ON_MACHINE
from accelbench.storage.base import Source
from accelbench.storage.folder import Folder

_ACTIONS = ("list", "fetch", "prepare", "verify", "upload", "disk")
_SYSTEM_GB = 30


def data(
    words: Sequence[str], asked: Request, argv: Sequence[str], console: Console
) -> tuple[str, int]:
    if _sizes(asked):
        sized = [f"prepare {name}" for name, each in catalogue.every().items() if each.takes_sizes]
        if " ".join(words).lower() not in sized:
            commands = " or ".join(f"`pkb data {each}`" for each in sized)
            raise errors.Config.InvalidValue(f"--train_size and --test_size are for {commands}.")
    match words:
        case [] | ["list"]:
            return _catalogue(asked.invocation.format), 0
        case ["disk"]:
            return _disks(asked), 0
        case ["disk", name] if asked.invocation.delete:
            return _delete_disk(asked, name.removeprefix(SNAPSHOT)), 0
        case ["disk", name]:
            return _make_disk(catalogue.named(name), asked, argv, console)
        case ["fetch" | "prepare" | "verify" | "upload" as action, name]:
            return _task(action, catalogue.named(name), asked)
    hint = "" if words[0] in _ACTIONS else suggest(words[0], _ACTIONS)
    raise errors.Config.UnrecognizedOption(
        f"expected pkb data {'|'.join(_ACTIONS)}, and but for list the name of a data set.{hint}"
    )


def _catalogue(output_format: str) -> str:
    if output_format == "json":
        sets = [
            asdict(each) | {"downloads": [download._asdict() for download in each.downloads]}
            for each in catalogue.every().values()
        ]
        return reports.as_json({"datasets": sets})
    return "\n\n".join(map(_entry, catalogue.every().values()))


def _entry(dataset: DataSet) -> str:
    pinned, count = sum(bool(each.checksum) for each in dataset.downloads), len(dataset.downloads)
    facts = {
        "Size": f"{_size(dataset.raw_bytes)} raw, {_size(dataset.prepared_bytes)} prepared",
        "Layout": dataset.layout,
        "Accepts": dataset.accepts,
        "Source": dataset.source,
        "Terms": dataset.licence,
        "Checksums": "pinned"
        if pinned == count
        else f"{pinned} of {count} files pinned; the others recorded at first fetch",
    }
    rows = (
        textwrap.fill(text, 100, initial_indent=f"  {name:11}", subsequent_indent=" " * 13)
        for name, text in facts.items()
    )
    return "\n".join([f"{dataset.name}: {dataset.title}", *rows])


def _size(size: float) -> str:
    return f"{size / GB:,.3g} GB" if size >= GB else f"{size / 1e6:,.3g} MB"


def _location(dataset: DataSet, asked: Request) -> str | None:
    return asked.invocation.source or dataset.location(asked.planner.flags)


def _sizes(asked: Request) -> dict[str, int]:
    sizes = {"train": asked.invocation.train_size, "test": asked.invocation.test_size}
    return {split: size for split, size in sizes.items() if size}


def _task(action: str, dataset: DataSet, asked: Request) -> tuple[str, int]:
    flags, location = asked.planner.flags, _location(dataset, asked)
    if action in ("verify", "upload") and not location:
        raise errors.Config.MissingOption(f"pkb data {action} needs --source.")
    if (location or "").startswith((ON_MACHINE, SNAPSHOT)):
        raise errors.Config.InvalidValue(
            f"pkb data {action} works on this machine, and cannot reach {location}. Run it on the "
            "machine that has the data, with the folder as --source."
        )
    source = inventory.source_of(dataset, location)
    if isinstance(source, Folder) and (dest := asked.invocation.dest):  # It may lie inside.
        source = Folder(source.location, leaving_out=os.path.expanduser(dest))
    if asked.invocation.dry_run and not isinstance(source, Folder):
        return _plan(asked, f"{source} was not looked at, as a dry run uses no network.", source), 0
    found = inventory.take(dataset, source)
    if sizes := _sizes(asked):
        found = tasks.with_sizes(found, sizes)
    if asked.invocation.dry_run:
        text = f"{source} holds {found.layout.form}, {_size(found.size)}."
        return _plan(asked, text, source, found.layout.form, found.size), 0
    with this_machine.as_vm(build(Software, flags), Timeouts.of(build(Ssh, flags))) as vm:
        arguments = [] if action == "verify" else [asked.invocation.dest]
        facts = getattr(tasks, action)(vm, found, *arguments)
    status = int(bool(facts.get("problems")))
    if asked.invocation.format == "json":
        return reports.as_json(facts), status
    return "\n".join([_summary(facts, str(found.source)), *facts.get("problems", ())]), status


def _plan(
    asked: Request, text: str, source: Source, form: str | None = None, size: int | None = None
) -> str:
    if asked.invocation.format == "json":
        return reports.as_json({"source": str(source), "form": form, "bytes": size})
    return f"{text} Nothing was done."


def _summary(facts: dict[str, Any], source: str) -> str:
    extent = "a partial set" if facts["partial"] else "the set"
    text = (
        f"{facts.get('dest', source)} holds {extent} of {facts['dataset']} as {facts['form']}: "
        f"{facts['files']:,} files, {_size(facts['bytes'])}."
    )
    for verb in ("fetched", "sent"):
        if f"{verb}_files" in facts:
            text += f" {facts[f'{verb}_files']:,} had to be {verb}."
    if "read" in facts and not facts["problems"]:
        text += " All are sound." if facts["read"] else " Their listing is sound; none was read."
    if cases := facts.get("unofficial_cases"):
        difference = integrity.describe(facts["dataset"], cases, all_of_them=True)
        text += f"\n{difference}, so runs on it are not comparable."
    return text


def kept_disks(asked: Request) -> list[dict[str, Any]]:
    flags, prices = asked.planner.flags, rates.load_prices(asked.invocation.price_file, [])
    cloud = build(Machines, flags).cloud
    price = prices.per_gb(cloud, "monthly", "snapshot")
    return [
        disk._asdict() | {"monthly_usd": None if price is None else price * disk.size / 2**30}
        for disk in providers.billing(cloud).kept_disks(flags)
    ]


def disk_table(disks: Sequence[dict[str, Any]]) -> str:
    rows = [
        (
            *(disk["name"], disk["status"], ",".join(disk["regions"]), disk["created"]),
            _size(disk["size"]),
            "unknown" if disk["monthly_usd"] is None else f"${disk['monthly_usd']:,.2f}",
        )
        for disk in disks
    ]
    table = reports.table([("SNAPSHOT", "STATE", "REGION", "MADE", "SIZE", "A MONTH"), *rows])
    return f"{table}\nEach is kept until `pkb data disk SNAPSHOT --delete`."


def _disks(asked: Request) -> str:
    disks = kept_disks(asked)
    if asked.invocation.format == "json":
        return reports.as_json({"disks": disks})
    return disk_table(disks) if disks else "No data set is kept as a snapshot."


def _delete_disk(asked: Request, name: str) -> str:
    flags, known = asked.planner.flags, [disk["name"] for disk in kept_disks(asked)]
    if name not in known:
        raise errors.Config.InvalidValue(f"We keep no snapshot '{name}'.{suggest(name, known)}")
    if not asked.invocation.dry_run:
        step = partial(
            providers.billing(build(Machines, flags).cloud).delete_kept_disk, flags, name
        )
        polling.until(step, build(Ssh, flags).outage_seconds, f"the deletion of {name}")
    deleted = [] if asked.invocation.dry_run else [name]
    if asked.invocation.format == "json":
        return reports.as_json({"deleted": deleted})
    return f"Deleted {name}." if deleted else f"Would delete {name}."


def _make_disk(
    dataset: DataSet, asked: Request, argv: Sequence[str], console: Console
) -> tuple[str, int]:
    if dataset.part_of:
        raise errors.Config.InvalidValue(
            f"{dataset.name} is read from a snapshot of the whole: `pkb data disk {dataset.whole}`."
        )
    if not providers.billing(cloud := build(Machines, asked.planner.flags).cloud).keeps_disks:
        raise errors.Config.InvalidValue(
            f"accelbench keeps no snapshots of data sets on {cloud}. Use `pkb data prepare`."
        )
    location = _location(dataset, asked)
    raw, prepared = dataset.raw_bytes, dataset.prepared_bytes
    if not asked.invocation.dry_run:
        found = inventory.at(dataset.name, location)
        raw, prepared = found.size if found.layout.action else 0, found.prepared_size
    defaults = [
        f"--data_disk_size={max(math.ceil(prepared * 1.2 / 2**30), 10)}",
        f"--boot_disk_size={math.ceil(raw / 2**30) + _SYSTEM_GB}",
    ]
    fixed = [
        f"--benchmark_modules={data_disk.__file__}",
        f"--benchmarks={data_disk.BENCHMARK_NAME}",
        f"--metadata=dataset:{dataset.name}",
        *([f"--{dataset.flag}={location}"] if location else []),
    ]
    return run.run(request.read([*defaults, *argv, *fixed]), console)
