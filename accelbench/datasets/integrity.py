"""Holds files to their checksums where they lie, and prepared ones to the official ones."""

from collections.abc import Sequence

from accelbench import errors
from accelbench.config.spelling import some
from accelbench.datasets import catalogue, jobs
from accelbench.datasets.inventory import IF_ON_PURPOSE, Inventory
from accelbench.remote.vm import Vm
from accelbench.storage.base import MANIFEST


def checksum_cache(vm: Vm, found: Inventory) -> str:
    """The file in which the machine remembers what it has read."""
    return f"{vm.transport.cache_folder}/checked/{found.dataset.whole}.jsonl"


def require_intact(vm: Vm, found: Inventory, *, travels: bool = False) -> None:
    """For a source on that machine. If its disk `travels`, the disk itself remembers."""
    if found.unlisted:  # The benchmark would read them too.
        remedy = f"Move them away. {IF_ON_PURPOSE}" if found.manifest else "Move them away"
        raise errors.Config.InvalidValue(
            f"{found.source} has {some(found.unlisted)}, which {found.list_of_files} does "
            f"not list. {remedy}."
        )
    required = {file.address: file.checksum for file in found.layout.files if file.checksum}
    if not required:
        return
    corrupt = jobs.run(
        vm,
        "checking.check",
        required=required,
        compared={},
        folder=found.source.location,
        memory=None if travels else checksum_cache(vm, found),
    )["corrupt"]
    if corrupt:
        names = sorted(file.name for file in found.layout.files if file.address in corrupt)
        first = min(corrupt)
        standard = f"its {MANIFEST}" if found.manifest else "the publisher's checksums"
        remedy = "Download them again"
        if found.manifest:
            remedy = f"Restore them, or prepare the data again from its source. {IF_ON_PURPOSE}"
        raise errors.Config.InvalidValue(
            f"{found.source} is corrupt, by {standard}: {some(names)} (for the first, "
            f"expected {required[first]}, got {corrupt[first]}). {remedy}."
        )


def unofficial_cases(
    vm: Vm, found: Inventory, folder: str | None = None, *, travels: bool = False
) -> list[str]:
    """Those that differ from MLPerf's. `folder` has a copy of the source's files."""
    official = found.dataset.official_checksums(found.manifest or {})
    if found.layout.action or not official:
        return []
    names = {
        f"{folder}/{file.name}" if folder else file.address: file.name
        for file in found.layout.files
        if file.name in official
    }
    different = jobs.run(
        vm,
        "checking.check",
        required={},
        compared={path: official[name] for path, name in names.items()},
        folder=folder or found.source.location,
        memory=None if travels else checksum_cache(vm, found),
    )["different"]
    return sorted({names[path].rpartition("_")[0] for path in different})


def describe(dataset: str, cases: Sequence[str], *, all_of_them: bool = False) -> str:
    named = ", ".join(cases) if all_of_them else some(cases)
    title = catalogue.named(dataset).title.partition(":")[0]
    return f"{title} differs from the official md5s in {named}"
