"""Gets files from a source into a folder of a machine."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from accelbench import progress
from accelbench.config.addresses import without_secrets
from accelbench.datasets import access, first_fetch, jobs
from accelbench.parallel import in_parallel
from accelbench.remote.vm import Vm
from accelbench.storage.base import File, Source
from accelbench.storage.folder import Folder, crc32c_of

_PUSHES_AT_ONCE = 4


class Moved(NamedTuple):
    files: int
    size: int


def fetch(
    vm: Vm,
    source: Source,
    files: Sequence[File],
    dest: str,
    *,
    prune: bool = False,
    replaces: bool = False,
) -> Moved:
    """Verified files are left alone. `prune` removes any others that we once put there."""
    if isinstance(source, Folder) and not vm.abilities.is_controller:
        return _push(vm, files, dest, prune=prune, replaces=replaces)
    files = source.with_checksums(files)
    unsummed = (file for file in files if not file.checksum and file.address.startswith("http"))
    on_web = {file.name: without_secrets(file.address) for file in unsummed}
    recorded = first_fetch.recorded() if on_web else {}
    files = [replace(f, checksum=f.checksum or recorded.get(on_web.get(f.name, ""))) for f in files]
    try:
        with access.granted(vm, source, files) as granted:
            job = {"files": list(map(vars, files)), "prune": prune, "replaces": replaces}
            result = jobs.run(vm, "download.stage", dest=dest, access=granted, **job)
    except jobs.Corrupt as error:
        if any(on_web.get(name) in recorded for name in error.names):
            error.add_note(f"If it was meant to change, drop its line in {first_fetch.path()}.")
        raise
    first_fetch.record({on_web[n]: c for n, c in result["checksums"].items() if n in on_web})
    return Moved(result["fetched_files"], result["fetched_bytes"])


def _push(vm: Vm, files: Sequence[File], dest: str, **rights: bool) -> Moved:
    """The machine cannot reach the controller's disk, so the files go down the connection."""
    by_name = {file.name: file for file in files}
    listed = {file.name: vars(file) | {"address": None} for file in files}
    places = jobs.run(vm, "download.missing", files=list(listed.values()), dest=dest)
    total = sum(by_name[name].size for name, place in places.items() if place)
    sent: list[int] = []

    def send(name: str) -> None:
        file = by_name[name]
        listed[name]["checksum"] = file.checksum or crc32c_of(file.address)
        if places[name]:
            vm.PushFile(Path(file.address).resolve(), places[name])
            sent.append(file.size)
            progress.report("sending", round(sum(sent) / 1e6, 1), round(total / 1e6, 1), "MB")

    in_parallel(send, places, _PUSHES_AT_ONCE)
    jobs.run(vm, "download.stage", files=list(listed.values()), dest=dest, **rights)
    return Moved(len(sent), total)
