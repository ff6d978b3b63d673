"""What every kind of storage offers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from accelbench import errors

MANIFEST = "manifest.json"
"""It lists a folder's files, so it is uploaded last, and stands in for a web server's listing."""
MAX_MANIFEST_BYTES = 16 << 20


class StorageError(errors.Error):
    """It may work later."""


class Refused(StorageError, errors.Config.InvalidValue):
    """It will not work until somebody changes a flag, a file or a permission."""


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
    def files(self, expected: Sequence[str] = ()) -> list[File]:
        """All of them. What cannot be listed is asked for the `expected` names."""

    @abstractmethod
    def read(self, file: File, offset: int, size: int) -> bytes: ...

    def file(self, name: str | None = None) -> File | None:
        """The one of that name at the top, or the one that the location itself names."""
        addresses = (self.location, name and f"{self.location}/{name}")
        return next((file for file in self.files() if file.address in addresses), None)

    def require_readable(self, files: Sequence[File]) -> None:
        """And fit for a disk, as not every object's name is."""
        counts = Counter(file.name for file in files)
        for name, count in counts.items():
            parts = name.split("/")
            folders = ("/".join(parts[:end]) for end in range(1, len(parts)))
            if not parts[0] or ".." in parts:
                raise unreadable(self, f"'{name}' would be written outside its folder")
            if count > 1 or any(folder in counts for folder in folders):
                raise unreadable(self, f"on a disk, '{name}' would clash with another name")
        if (largest := max(files, key=lambda file: file.size)).size:
            self.read(largest, 0, 1)  # The right to list is not the right to read.

    def with_checksums(self, files: Sequence[File]) -> list[File]:
        """Adds those that the listing did not give."""
        return list(files)

    def grant(self, files: Sequence[File], *, is_controller: bool = False) -> dict[str, Any]:
        """What a machine needs to read the files, for an hour at most. It may hold secrets.

        workloads/data/network.py reads it.
        """
        return {}

    def regions(self) -> list[str] | None:
        """Where in its `cloud` it lies. None if that is unknown."""
        return None


def unreadable(place: object, cause: object) -> Refused:
    return Refused(f"Cannot read {place}: {cause}.")


def is_hidden(name: str) -> bool:
    """Such as our own ledger, and the `._` files that macOS adds."""
    return any(part.startswith(".") and part not in (".", "..") for part in name.split("/"))
