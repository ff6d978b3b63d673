"""Checks files where they lie. Each is read once, and again only after it has changed."""

import contextlib
import json
import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from . import checksums
from .reporting import DataError, Progress
from .store import OWN_FOLDER, Store

_FORMAT = 1
_BESIDE_THE_DATA = f"{OWN_FOLDER}/checked.jsonl"
_TICK_SECONDS, _COARSE_TICK_SECONDS = 0.02, 2.0


class _Stamp(NamedTuple):
    size: int
    modified_ns: int
    changed_ns: int
    """Unlike the time of modification, no program can put it back."""

    @classmethod
    def of(cls, file: str | int) -> "_Stamp":
        status = os.stat(file)
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class ChecksumCache:
    """The checksums of files as they were when read. It is only a cache, so it never raises.

    It is kept apart from the data, whose folder may be read-only. Machines may share it.
    """

    def __init__(self, path: str, root: str = "/") -> None:
        self._path, self._root = Path(path), os.path.realpath(root)
        self._known: dict[tuple[str, _Stamp], dict[str, str]] = {}
        with contextlib.suppress(OSError):
            for line in self._path.read_bytes().split(b"\n"):
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    entry = json.loads(line)
                    if entry["format"] == _FORMAT:
                        key = (entry["path"], _Stamp(*entry["stamp"]))
                        self._known[key] = dict(entry["checksums"])

    def _name(self, path: str) -> str:
        return os.path.relpath(os.path.realpath(path), self._root)

    def recall(self, path: str, stamp: _Stamp) -> dict[str, str]:
        """By kind."""
        return self._known.get((self._name(path), stamp), {}) if self._known else {}

    def keep(self, path: str, stamp: _Stamp, found: Mapping[str, str]) -> None:
        entry = {"format": _FORMAT, "path": self._name(path), "stamp": stamp, "checksums": found}
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write(f"\n{json.dumps(entry)}")  # A kill may have cut the last line short.

    def forget(self, path: str) -> None:
        with contextlib.suppress(OSError):
            self.keep(path, _Stamp.of(path), {})


def check(
    required: Mapping[str, str], compared: Mapping[str, str], folder: str, memory: str | None
) -> dict[str, Any]:
    """Each maps paths to checksums. Files that lack the `required` one are corrupt.

    Without `memory`, what is read is remembered in the data's `folder`, for a disk that travels.
    """
    wanted: dict[str, set[str]] = {}
    for path, checksum in (*required.items(), *compared.items()):
        wanted.setdefault(path, set()).add(checksums.kind_of(checksum))
    beside = ChecksumCache(f"{folder}/{_BESIDE_THE_DATA}", folder)
    caches = [ChecksumCache(memory), beside] if memory else [beside]
    found, read_bytes = _checksums(wanted, caches)

    def differing(expected: Mapping[str, str]) -> dict[str, str]:
        got = {path: found[path][checksums.kind_of(each)] for path, each in expected.items()}
        return {path: each for path, each in got.items() if each != expected[path]}

    corrupt = differing(required)
    for path in corrupt:  # It may have been the reading that failed.
        caches[0].forget(path)
    return {"corrupt": corrupt, "different": list(differing(compared)), "read_bytes": read_bytes}


def write_manifest(
    dataset: str, paths: Mapping[str, str], dest: str, memory: str, facts: dict[str, Any]
) -> None:
    """For files that needed no converting. `paths` holds where each name's lies."""
    found, _ = _checksums({path: {"crc32c"} for path in paths.values()}, [ChecksumCache(memory)])
    files = {name: (os.path.getsize(at), found[at]["crc32c"]) for name, at in paths.items()}
    with Store.opened(dest) as store:
        store.write_manifest_of(dataset, files, **facts)


def _checksums(
    wanted: Mapping[str, Collection[str]], caches: list[ChecksumCache]
) -> tuple[dict[str, dict[str, str]], int]:
    """Of each path, in the kinds wanted, and the bytes that took. The first cache learns."""
    found: dict[str, dict[str, str]] = {}
    due = []
    for path, kinds in wanted.items():
        stamp = _Stamp.of(path)
        found[path] = {k: v for each in caches for k, v in each.recall(path, stamp).items()}
        if lacking := [kind for kind in kinds if kind not in found[path]]:
            due.append((path, stamp, lacking))
    if not due:
        return found, 0
    from . import workers  # Slow to import.

    due.sort(key=lambda item: -item[1].size)  # So that no core is left with a big one.
    progress = Progress("checking", sum(stamp.size for _, stamp, _ in due))
    for (path, stamp, _), read in workers.each(_read, due):
        found[path] |= read
        caches[0].keep(path, stamp, found[path])
        progress.add(stamp.size)
    return found, progress.done


def _read(item: tuple[str, _Stamp, list[str]]) -> dict[str, str]:
    path, stamp, kinds = item
    # A change within the same tick of the file system's clock would leave the stamp as it is.
    tick = _TICK_SECONDS if stamp.changed_ns % 10**9 else _COARSE_TICK_SECONDS
    if 0 <= (age := time.time() - stamp.changed_ns / 1e9) < tick:
        time.sleep(tick - age)
    with open(path, "rb") as file, contextlib.suppress(OSError):
        os.fdatasync(file)  # What is only in the page cache would not outlast a crash.
    try:
        found = {kind: checksums.of_file(Path(path), kind) for kind in kinds}
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if _Stamp.of(path) != stamp:
        raise DataError(f"{path} changed while it was checked. Wait for what is writing to it.")
    return found
