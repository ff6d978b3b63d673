"""Brings files into a folder: in slices, side by side, verified, and resumed after a kill."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from . import checksums
from .reporting import Corrupt, DataError, Progress, shown
from .store import MANIFEST, Store

SLICE_BYTES = 32 << 20

_TRIES = 5
_LEAST_WORKERS, _MOST_WORKERS = 8, 48


class File(NamedTuple):
    name: str
    size: int
    address: str | None
    """None if the controller puts it in place."""
    version: str
    checksum: str | None = None
    generation: int | str | None = None
    has_ranges: bool = True

    @property
    def spans(self) -> list[range]:
        step = SLICE_BYTES if self.has_ranges else max(self.size, 1)
        return [range(at, min(at + step, self.size)) for at in range(0, max(self.size, 1), step)]

    @property
    def checksum_kind(self) -> str:
        return checksums.kind_of(self.checksum or "sha256")


class _Slice(NamedTuple):
    file: File
    span: range
    partial: Path


def missing(files: Sequence[Mapping[str, Any]], dest: str) -> dict[str, str | None]:
    """For each file that is not there yet: where to put it, or None if that has been done."""
    with Store.opened(dest, resumes=True) as store:
        due = _due(store, [File(**each) for each in files])
        places = {file: store.partial(file.name, file.version) for file in due}
        absent = {f for f, at in places.items() if not at.exists() or at.stat().st_size != f.size}
        store.drop_partials(keep=[at for file, at in places.items() if file not in absent])
        store.require_space(sum(file.size for file in absent))
        return {file.name: str(at) if file in absent else None for file, at in places.items()}


def stage(
    files: Sequence[Mapping[str, Any]],
    dest: str,
    access: Mapping[str, Any] | None = None,
    prune: bool = False,
    replaces: bool = False,
) -> dict[str, Any]:
    """`prune` removes what earlier jobs put there and this one does not name.

    Only with `replaces` does a file take the place of one that we did not put there.
    """
    wanted = [File(**each) for each in files]
    with Store.opened(dest, prune, replaces, resumes=True) as store:
        if prune:
            store.prune(keep=[file.name for file in wanted])
        due, fetched = _due(store, wanted), 0
        store.drop_partials(keep=[store.partial(file.name, file.version) for file in due])
        if due := list(_not_in_place(store, due)):
            if not replaces and all(file.name != MANIFEST for file in wanted):
                store.withdraw_manifest()
            fetched = _fetch(store, due, access or {})
        unsummed = (file.name for file in wanted if not file.checksum)
        return {
            "fetched_bytes": fetched,
            "fetched_files": len(due),
            "checksums": {name: store.checksum(name) for name in unsummed},
        }


def _due(store: Store, files: Sequence[File]) -> list[File]:
    known = ((file, store.checksum(file.name, file.version)) for file in files)
    due = [file for file, found in known if not found or file.checksum not in (None, found)]
    for file in due:
        store.path(file.name)  # Refuses a name that leads outside.
    return due


def _not_in_place(store: Store, files: Sequence[File]) -> Iterator[File]:
    """A file that got there some other way is kept if its checksum is right."""
    absent = dict.fromkeys(files)
    is_there = (f for f in files if f.checksum and os.path.isfile(os.path.join(store.root, f.name)))
    there = {file: store.path(file.name) for file in is_there}
    for file, found in _checksums({f: p for f, p in there.items() if p.stat().st_size == f.size}):
        if found == file.checksum:
            store.record(file.name, file.version, found)
            del absent[file]
    yield from absent


def _checksums(paths: Mapping[File, Path]) -> Iterator[tuple[File, str]]:
    if not paths:
        return
    from . import workers

    progress = Progress("verifying", sum(file.size for file in paths))
    for (file, _), found in workers.each(_checksum, paths.items()):
        progress.add(file.size)
        yield file, found


def _checksum(item: tuple[File, Path]) -> str:
    return checksums.of_file(item[1], item[0].checksum_kind)


def _fetch(store: Store, files: list[File], access: Mapping[str, Any]) -> int:
    """Returns the bytes that it moved."""
    from . import workers  # Slow to import, and a folder that is complete does without.

    granted = None
    if any(file.address for file in files):  # What the controller sent needs no client.
        from . import network

        granted = network.Access(**access)
    work = partial(_fetch_slice, granted)
    count = min(max(workers.cores(), _LEAST_WORKERS), _MOST_WORKERS)
    moved, wrong = 0, dict[File, str]()
    for _ in range(_TRIES):
        slices = [each for file in files for each in _slices_due(store, file)]
        needed = sum(len(each.span) for each in slices)
        store.require_space(_space_needed(slices))
        progress, unchecked = Progress("staging", needed), dict.fromkeys(files)
        for each, crc in workers.each(work, slices, count):
            progress.add(len(each.span))
            if found := _with_slice(store, each, crc):
                wrong |= _settle(store, each.file, found)
                del unchecked[each.file]
        for file, found in _checksums({f: store.partial(f.name, f.version) for f in unchecked}):
            wrong |= _settle(store, file, found)
        moved += needed
        files = _due(store, files)
        if not files or not all(file.address for file in files):
            break
    if files:
        file, others = files[0], f" So are {len(files) - 1} more." if files[1:] else ""
        origin = shown(file.address or file.name)
        raise Corrupt(
            f"{origin} is corrupt: expected {file.checksum}, got {wrong[file]}.{others}",
            [each.name for each in files],
        )
    return moved


def _slices_due(store: Store, file: File) -> list[_Slice]:
    place = store.partial(file.name, file.version)
    done = store.slices(place)
    return [_Slice(file, s, place) for s in file.spans if file.address and s.start not in done]


def _space_needed(slices: Sequence[_Slice]) -> int:
    """A slice that was cut short is written over, so the room that it took is used again."""
    needed = 0
    for (file, place), pieces in groupby(slices, lambda each: (each.file, each.partial)):
        taken = place.stat().st_blocks * 512 if place.exists() else 0
        needed += min(sum(len(each.span) for each in pieces), max(file.size - taken, 0))
    return needed


def _with_slice(store: Store, piece: _Slice, crc: int) -> str | None:
    """Notes it. Returns its file's checksum, once that is known without reading the file."""
    file, is_crc = piece.file, piece.file.checksum_kind == "crc32c"
    if is_crc and len(piece.span) == file.size:  # There will be nothing to resume.
        return checksums.as_text(crc)
    store.note_slice(piece.partial, piece.span.start, crc)
    crcs = store.slices(piece.partial)
    if not is_crc or len(crcs) * SLICE_BYTES < file.size:
        return None
    return checksums.of_slices((crcs[span.start], len(span)) for span in file.spans)


def _settle(store: Store, file: File, found: str) -> dict[File, str]:
    if file.checksum in (None, found):
        store.commit(file.name, file.version, found)
        return {}
    store.discard(store.partial(file.name, file.version))
    return {file: found}


def _fetch_slice(access: Any, piece: _Slice) -> int:
    """Returns its CRC32C."""
    from . import network

    file, span, address = piece.file, piece.span, str(piece.file.address)
    asked = span if len(span) < file.size else None

    def try_once() -> int:
        with open(os.open(piece.partial, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as target:
            target.seek(span.start)
            sink = network.Sink(target)
            if span:
                network.read(access, address, file.generation, asked, sink)
        if sink.size != len(span):
            raise DataError(
                f"{file.name} is cut short or has changed: expected {len(span):,} bytes from "
                f"offset {span.start:,}, got {sink.size:,}."
            )
        return sink.crc

    return network.with_retries(access, address, try_once)
