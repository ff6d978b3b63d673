"""A folder of data. A file gets its name only once whole, and a ledger says it is verified."""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from . import checksums
from .reporting import RESUMES, DataError, say

MANIFEST = "manifest.json"
OWN_FOLDER = ".accelbench"

_FORMAT = 1
_LOCK_SECONDS = 3600.0
_SECONDS_BETWEEN_NOTICES = 300
_SPARE_BYTES = 1 << 20


class Store:
    """A `version` is any text that changes when a file's source does."""

    def __init__(self, root: Path, ledger: BinaryIO, is_ours: bool, replaces: bool) -> None:
        self._replaces = replaces
        self._is_ours = is_ours
        self.root = root
        self._ledger = ledger
        self._partials = root / OWN_FOLDER / "partial"
        self._boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self._files: dict[str, dict[str, Any]] = {}
        self._slices: dict[str, dict[int, int]] = {}

    @classmethod
    @contextlib.contextmanager
    def opened(
        cls, folder: str, is_ours: bool = False, replaces: bool = False, *, resumes: bool = False
    ) -> Iterator["Store"]:
        """Waits for any other job there. Only a folder that `is_ours` is pruned.

        No file of the user's is lost, unless the job is one that `replaces` what it names.
        What earlier jobs left unfinished is dropped, unless this one `resumes` it.
        """
        own = Path(folder, OWN_FOLDER)
        (own / "partial").mkdir(parents=True, exist_ok=True)
        with (own / "ledger").open("a+b", buffering=0) as ledger:
            _lock(ledger, folder)
            store = cls(Path(folder), ledger, is_ours, replaces)
            store._load()
            if not resumes:
                store.drop_partials()
            yield store

    def _load(self) -> None:
        self._ledger.seek(0)
        content = self._ledger.read()
        for line in content.decode(errors="replace").splitlines():
            # A kill or a full disk can cut a line short.
            with contextlib.suppress(ValueError, KeyError, TypeError):
                if (entry := json.loads(line))["format"] == _FORMAT:
                    self._take(entry)
        if content[-1:] not in (b"", b"\n"):
            self._ledger.write(b"\n")

    def _take(self, entry: dict[str, Any]) -> None:
        if "name" in entry and entry["version"] is None:
            self._files.pop(entry["name"], None)
        elif "name" in entry:
            self._files[entry["name"]] = entry
        elif entry["crc"] is None:
            self._slices.pop(entry["partial"], None)
        elif entry["boot"] == self._boot:
            self._slices.setdefault(entry["partial"], {})[entry["offset"]] = entry["crc"]

    def _note(self, **entry: Any) -> None:
        entry |= {"format": _FORMAT, "boot": self._boot}
        self._ledger.write(json.dumps(entry).encode() + b"\n")
        self._take(entry)

    def path(self, name: str) -> Path:
        parts = set(name.split("/")) - {"", "."}
        if name.startswith("/") or not parts or {"..", OWN_FOLDER} & parts:
            raise DataError(f"The entry '{name}' would be written outside {self.root}.")
        return self.root / name

    def checksum(self, name: str, version: str | None = None) -> str | None:
        """Of the file, if it is there, verified and unchanged since."""
        entry = self._files.get(name)
        if not entry or version not in (None, entry["version"]):
            return None
        if not (status := self._status_if_untouched(name)):
            return None
        checksum = str(entry["checksum"])
        # Nothing waits for the disk, so what was written before a restart may not have reached it.
        # A program can put back the time of modification, and not that of the last change.
        if checksum and (entry["boot"], entry.get("changed")) != (self._boot, status.st_ctime_ns):
            if not checksums.matches(self.path(name), checksum):
                return None
            self.record(name, entry["version"], checksum)
        return checksum

    def _status_if_untouched(self, name: str) -> os.stat_result | None:
        try:
            status = os.stat(os.path.join(self.root, name))
        except OSError:
            return None
        return status if [status.st_size, status.st_mtime_ns] == self._files[name]["stat"] else None

    def _is_users(self, name: str) -> bool:
        """One that we found in place stays theirs, even if it is just what we would have made."""
        return name not in self._files or bool(self._files[name].get("found"))

    def partial(self, name: str, version: str) -> Path:
        """Where the file is while it is being made."""
        key = hashlib.sha256(f"{name}\0{version}".encode(errors="surrogateescape")).hexdigest()
        return self._partials / key[:32]

    def slices(self, partial: Path) -> dict[int, int]:
        """The CRC32C of each slice that has been written, by its offset."""
        if partial.name in self._slices and not partial.exists():
            self.discard(partial)
        return self._slices.get(partial.name, {})

    def note_slice(self, partial: Path, offset: int, crc: int) -> None:
        self._note(partial=partial.name, offset=offset, crc=crc)

    def discard(self, partial: Path) -> None:
        self._note(partial=partial.name, crc=None)
        partial.unlink(missing_ok=True)

    def commit(self, name: str, version: str, checksum: str) -> None:
        path, partial = self.path(name), self.partial(name, version)
        if self._is_users(name) and os.path.lexists(path) and not self._replaces:
            if not _holds(path, partial, checksum):
                raise DataError(
                    f"{path} exists, and differs. Remove it, or choose another destination."
                )
            self.record(name, version, checksum)
            partial.unlink()
            return
        if not self._replaces:
            self.remove(name)
        if "/" in name:
            path.parent.mkdir(parents=True, exist_ok=True)
        self._record(name, version, checksum, partial)  # First, so that a kill leaves it ours.
        partial.replace(path)
        self._record(name, version, checksum, path)  # That changed its time.

    def record(self, name: str, version: str, checksum: str) -> None:
        """A file that is in place has been read."""
        self._record(name, version, checksum, self.path(name), found=self._is_users(name))

    def _record(self, name: str, version: str, checksum: str, path: Path, **more: bool) -> None:
        status = path.stat()
        stat = {"stat": [status.st_size, status.st_mtime_ns], "changed": status.st_ctime_ns}
        self._note(name=name, version=version, checksum=checksum, **stat, **more)

    def remove(self, name: str) -> None:
        """If we put it there. One that has been changed since may be somebody's work."""
        if self._is_users(name):
            return
        path = self.path(name)
        is_our_link = not self._files[name]["checksum"] and path.is_symlink()
        if is_our_link or self._status_if_untouched(name):
            path.unlink()
        elif os.path.lexists(path):
            (folder := self.root / OWN_FOLDER / "changed").mkdir(exist_ok=True)
            place = path.rename(Path(tempfile.mkdtemp(prefix="", dir=folder), path.name))
            say(notice=f"{path} has changed since we wrote it, and is now kept as {place}.")
        self._note(name=name, version=None)

    def require_space(self, needed: float) -> None:
        free = shutil.disk_usage(self.root).free
        if needed and needed + _SPARE_BYTES > free:
            raise DataError(
                f"{self.root} needs {needed / 1e6:,.0f} MB more, and its disk has "
                f"{free / 1e6:,.0f} MB free. {RESUMES}"
            )

    def drop_partials(self, keep: Collection[Path] = ()) -> None:
        for partial in set(self._partials.iterdir()).difference(keep):
            partial.unlink()

    def prune(self, keep: Collection[str]) -> None:
        """In a folder of ours, removes the files that earlier jobs put here, but for these."""
        for name in self._files.keys() - set(keep) if self._is_ours else ():
            self.remove(name)

    def write_manifest(self, dataset: str, names: Collection[str], **facts: object) -> None:
        """Says what the prepared data set is, and travels with it."""
        files = {n: (self._files[n]["stat"][0], self._files[n]["checksum"]) for n in names}
        self.write_manifest_of(dataset, files, **facts)

    def write_manifest_of(
        self, dataset: str, files: Mapping[str, tuple[int, str]], **facts: object
    ) -> None:
        """`files` holds each one's size and checksum."""
        listed = {name: {"size": s, "checksum": c} for name, (s, c) in sorted(files.items())}
        content = {"format": _FORMAT, "dataset": dataset, **facts, "files": listed}
        text = json.dumps(content, indent=1)
        version = hashlib.sha256(text.encode()).hexdigest()
        if not self.checksum(MANIFEST, version):
            self.withdraw_manifest()
            self.partial(MANIFEST, version).write_text(text)
            self.commit(MANIFEST, version, f"sha256:{version}")

    def withdraw_manifest(self) -> None:
        """While files change, it must not vouch for them. One that the user has written stays."""
        if MANIFEST not in self._files:
            return
        path, checksum = self.path(MANIFEST), self._files[MANIFEST]["checksum"]
        if path.is_file() and checksums.matches(path, checksum):
            path.unlink()
        self._note(name=MANIFEST, version=None)


def _holds(path: Path, partial: Path, checksum: str) -> bool:
    """A link has no checksum."""
    if not path.is_file():
        return False
    return checksums.matches(path, checksum) if checksum else path.samefile(partial)


def _lock(ledger: BinaryIO, folder: str) -> None:
    """Waits for as long as the job that has it goes on writing to it."""
    size, deadline, next_word = None, 0.0, 0.0
    while True:
        try:
            fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > next_word:  # Or this job would be taken for one that hangs.
                next_word = time.monotonic() + _SECONDS_BETWEEN_NOTICES
                say(notice=f"Waiting for another job that writes to {folder}.")
            if size != (size := os.fstat(ledger.fileno()).st_size):
                deadline = time.monotonic() + _LOCK_SECONDS
            if time.monotonic() > deadline:
                raise DataError(
                    f"Another job has held {folder} for {_LOCK_SECONDS / 60:g} minutes without "
                    "finishing a file. End it, and try again."
                ) from None
            time.sleep(0.05)
        else:
            return


def version_of(*paths: str | Path) -> str:
    """For what is made from these files."""
    states = [(str(path), (status := os.stat(path)).st_size, status.st_mtime_ns) for path in paths]
    return hashlib.sha256(repr(states).encode()).hexdigest()[:32]
