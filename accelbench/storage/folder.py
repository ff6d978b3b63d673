"""A folder, or a single file, on the controller."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from accelbench.storage.base import File, Source, is_hidden, unreadable


class Folder(Source):
    def __init__(self, location: str, leaving_out: str | None = None) -> None:
        super().__init__(location)
        self._left_out = {os.path.realpath(leaving_out)} if leaving_out else set()
        self._left_out -= {os.path.realpath(location)}

    def files(self, expected: Sequence[str] = ()) -> list[File]:
        try:
            if os.path.isfile(self.location):
                return [self._file(os.path.basename(self.location), self.location)]
            return list(self._walk(self.location, "", self._left_out))
        except OSError as error:
            place = "" if error.filename == self.location else f"{error.filename}: "
            raise unreadable(self, f"{place}{error.strerror}") from None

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
            raise unreadable(self, f"{file.name}: {error.strerror}") from None


def crc32c_of(path: str) -> str:
    import google_crc32c

    checksum = google_crc32c.Checksum()
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                checksum.update(block)
    except OSError as error:
        raise unreadable(path, error.strerror) from None
    return f"crc32c:{checksum.digest().hex()}"
