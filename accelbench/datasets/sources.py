"""Where files lie: here, on a machine, on the web or in a bucket."""

import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from accelbench import errors
from accelbench.config.addresses import without_secrets
from accelbench.datasets.access import Access
from accelbench.datasets.catalogue import Download
from accelbench.files import absolute
from accelbench.remote.vm import Vm

MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 16 << 20
ON_MACHINE = "vm:"
BUCKETS = ("gs://", "s3://")

_LISTING_SECONDS = 3600  # ImageNet's loose images, on a cold network file system.
_READING_SECONDS = 300


@dataclass(frozen=True)
class File:
    name: str
    """Below the source's top."""
    size: int
    address: str
    version: str
    """Changes when the file does."""
    checksum: str | None = None
    generation: int | str | None = None
    """What a bucket calls this content of the object."""
    has_ranges: bool = True

    @property
    def base_name(self) -> str:
        return self.name.rpartition("/")[2]


class Source(ABC):
    cloud: ClassVar[str | None] = None
    """The one that bills for what is taken out."""

    def __init__(self, location: str) -> None:
        self.location = location

    def __str__(self) -> str:
        return self.location

    @abstractmethod
    def files(self, expected: Sequence[Download] = ()) -> list[File]:
        """All of them. What cannot be listed is asked for the `expected` names."""

    @abstractmethod
    def read(self, file: File, offset: int, size: int) -> bytes: ...

    def try_reading(self, file: File) -> None:
        """The right to list is not the right to read."""
        if file.size:
            self.read(file, 0, 1)

    def require_readable(self, files: Sequence[File]) -> None:
        """And fit for a disk, as not every object's name is."""
        counts = Counter(file.name for file in files)
        for name, count in counts.items():
            parts = name.split("/")
            folders = ("/".join(parts[:end]) for end in range(1, len(parts)))
            if not parts[0] or ".." in parts:
                raise self._unreadable(f"'{name}' would be written outside its folder")
            if count > 1 or any(folder in counts for folder in folders):
                raise self._unreadable(f"on a disk, '{name}' would clash with another name")
        self.try_reading(max(files, key=lambda file: file.size))

    def with_checksums(self, files: Sequence[File]) -> list[File]:
        """Adds those that the listing did not give."""
        return list(files)

    def opened_to(self, vm: Vm, files: Sequence[File]) -> contextlib.AbstractContextManager[Access]:
        """Lets the machine read the files, for as long as this lasts and at most an hour beyond."""
        return contextlib.nullcontext({})

    def regions(self) -> list[str] | None:
        """Where in its `cloud` it lies. None if that is unknown."""
        return None

    def _unreadable(self, cause: object) -> errors.Error:
        return errors.Config.InvalidValue(f"Cannot read {self}: {cause}.")


def at(location: str) -> Source:
    """Anywhere but on a machine."""
    if re.match(r"(gs|s3)://[^/]*@", location):
        raise errors.Config.InvalidValue(
            f"Cannot read {without_secrets(location)}: a bucket's address takes no user or "
            "password. The cloud's own credentials are used."
        )
    if location.startswith("gs://"):
        from accelbench.datasets.bucket import Bucket

        return Bucket(location)
    if location.startswith("s3://"):
        from accelbench.datasets.s3 import S3Bucket

        return S3Bucket(location)
    if re.match("https?://", location):
        from accelbench.datasets.web import Web

        return Web(location)
    if re.match(r"\w+://", location):
        raise errors.Config.InvalidValue(
            f"Cannot read {without_secrets(location)}: expected gs://, s3://, https://, a folder "
            f"or, for a run, {ON_MACHINE}PATH."
        )
    return Folder(absolute(location))


def is_hidden(name: str) -> bool:
    """Such as our own ledger, and the `._` files that macOS adds."""
    return any(part.startswith(".") and part not in (".", "..") for part in name.split("/"))


class Folder(Source):
    """On the controller. It may also be a single file."""

    def __init__(self, location: str, leaving_out: str | None = None) -> None:
        super().__init__(location)
        self._left_out = {os.path.realpath(leaving_out)} if leaving_out else set()
        self._left_out -= {os.path.realpath(location)}

    def files(self, expected: Sequence[Download] = ()) -> list[File]:
        try:
            if os.path.isfile(self.location):
                return [self._file(os.path.basename(self.location), self.location)]
            return list(self._walk(self.location, "", self._left_out))
        except OSError as error:
            place = "" if error.filename == self.location else f"{error.filename}: "
            raise self._unreadable(f"{place}{error.strerror}") from None

    def _walk(self, folder: str, prefix: str, above: set[str]) -> Iterator[File]:
        if (real := os.path.realpath(folder)) in above:  # Left out, or a link in a circle.
            return
        for entry in os.scandir(folder):
            if entry.is_dir() and not is_hidden(entry.name):
                yield from self._walk(entry.path, f"{prefix}{entry.name}/", above | {real})
            elif entry.is_file() and not is_hidden(entry.name):
                yield self._file(prefix + entry.name, entry.path)

    @staticmethod
    def _file(name: str, path: str) -> File:
        status = os.stat(path)
        return File(name, status.st_size, path, f"{path} {status.st_size} {status.st_mtime_ns}")

    def read(self, file: File, offset: int, size: int) -> bytes:
        try:
            with Path(file.address).open("rb") as opened:
                opened.seek(offset)
                return opened.read(size)
        except OSError as error:
            raise self._unreadable(f"{file.name}: {error.strerror}") from None


class OnMachine(Source):
    def __init__(self, vm: Vm, path: str) -> None:
        super().__init__(path.rstrip("/") or "/")
        self._vm = vm

    def __str__(self) -> str:
        return f"{self.location} on {self._vm.name}"

    def files(self, expected: Sequence[Download] = ()) -> list[File]:
        hidden = ["-name", ".?*", "-prune", "-o"]
        find = ["find", "-L", self.location, *hidden, "-type", "f", "-printf", r"%s %T@ %P\0"]
        found, said, code = self._vm.RemoteCommandWithReturnCode(
            find, ignore_failure=True, timeout=_LISTING_SECONDS
        )
        if code:
            raise self._unreadable(said.strip().rpartition(": ")[2])
        files = []
        for size, changed, name in (row.split(" ", 2) for row in found.split("\0")[:-1]):
            path = f"{self.location}/{name}" if name else self.location
            files.append(File(name or os.path.basename(path), int(size), path, changed))
        return files

    def read(self, file: File, offset: int, size: int) -> bytes:
        script = 'tail -c "+$2" -- "$1" | head -c "$3" | od -A n -v -t x1'
        command = ["sh", "-c", script, "read", file.address, str(offset + 1), str(size)]
        said, _ = self._vm.RemoteCommand(command, timeout=_READING_SECONDS, suppress_logging=True)
        return bytes.fromhex(said)
