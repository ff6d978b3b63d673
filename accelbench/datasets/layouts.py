"""The form that a data set is in, and what helps to tell it from a listing."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from accelbench.config.spelling import some
from accelbench.storage.base import File, Source

Place = Callable[[str], str]
"""From a file's name to its path on the machine."""


class Incomplete(Exception):
    """The message follows the source's name."""


@dataclass(frozen=True)
class Layout:
    form: str
    files: Sequence[File]
    """Those that are needed, each under the name that it is to have."""
    lacking: Sequence[str] = ()
    """What a subset is short of. It can be prepared, but is no match for the whole."""
    is_partial: bool = False
    action: str | None = None
    """The function of workloads/data that makes what a benchmark reads. None if it is that."""
    arguments: Callable[[Place], dict[str, Any]] = lambda place: {}


def matching(files: Iterable[File], pattern: str) -> dict[str, File]:
    """By the part of their names that matches, which is also the name that they get."""
    found: dict[str, File] = {}
    for file in sorted(files, key=lambda file: file.name):
        if match := re.search(pattern, file.name):
            if match[0] in found:
                raise Incomplete(
                    f"has {match[0]} twice: {found[match[0]].address} and {file.address}"
                )
            found[match[0]] = replace(file, name=match[0])
    return found


def require(wanted: Iterable[str], found: Iterable[str]) -> None:
    if missing := sorted(set(wanted) - set(found)):
        raise Incomplete(f"lacks {some(missing)}")


def unpacking(form: str, dataset: str, files: Sequence[File], pattern: str) -> Layout:
    def arguments(place: Place) -> dict[str, Any]:
        return {"dataset": dataset, "paths": [place(f.name) for f in files], "pattern": pattern}

    return Layout(form, files, action="archives.unpack", arguments=arguments)


class Window:
    """As much of a file as is needed to list what is in it."""

    _BYTES = 4096

    def __init__(self, source: Source, file: File) -> None:
        self._source, self._file = source, file
        self._position, self._start, self._content = 0, 0, b""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        start, end = self._position, min(self._position + size, self._file.size)
        if start < end and not self._start <= start < end <= self._start + len(self._content):
            length = min(max(size, self._BYTES), self._file.size - start)
            self._start, self._content = start, self._source.read(self._file, start, length)
        self._position = max(start, end)
        return self._content[start - self._start : end - self._start] if start < end else b""
