"""Reads the header of a classic NetCDF file (CDF-1, 2 or 5), and holds it to MNIST's layout."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from accelbench.config.spelling import some
from accelbench.datasets.layouts import Incomplete

OFFICIAL_IMAGES = {"train": 60_000, "test": 10_000}

_TYPES = {
    1: ("byte", 1),
    2: ("char", 1),
    3: ("short", 2),
    4: ("int", 4),
    5: ("float", 4),
    6: ("double", 8),
    7: ("ubyte", 1),
    8: ("ushort", 2),
    9: ("uint", 4),
    10: ("int64", 8),
    11: ("uint64", 8),
}
_WANTED = [f"{split}_{part}" for split in OFFICIAL_IMAGES for part in ("samples", "labels")]
_LONGEST_HEADER = 1 << 20


class Variable(NamedTuple):
    type: str
    shape: tuple[int, ...]
    end: int
    """The file must be at least this long to hold it."""


def count_images(read: Callable[[int], bytes], size: int) -> dict[str, int]:
    """In each split of a file of `size` bytes, which `read` gives from its start."""
    found = variables(read)
    if missing := [name for name in _WANTED if name not in found]:
        raise Incomplete(
            f"lacks the variables {some(missing)}; it has {some(list(found)) or 'none'}"
        )
    counts = {split: math.prod(found[f"{split}_samples"].shape[:1]) for split in OFFICIAL_IMAGES}
    for name in _WANTED:
        (split, part), variable = name.split("_"), found[name]
        shape = (counts[split], 28, 28) if part == "samples" else (counts[split],)
        if (variable.type, variable.shape) != ("ubyte", shape):
            raise Incomplete(
                f"has {name} as {variable.type} of shape {variable.shape}; expected ubyte of "
                f"shape {shape}"
            )
        if not counts[split]:
            raise Incomplete(f"has no images in {name}")
    if (end := max(found[name].end for name in _WANTED)) > size:  # PnetCDF would read zeros.
        raise Incomplete(f"is cut short: expected {end:,} bytes, got {size:,}")
    return counts


def variables(read: Callable[[int], bytes]) -> dict[str, Variable]:
    magic = read(4)
    if magic == b"\x89HDF":
        raise Incomplete("is NetCDF-4, which PnetCDF cannot read. `nccopy -k cdf5` converts it")
    if magic not in (b"CDF\x01", b"CDF\x02", b"CDF\x05"):
        raise Incomplete("is no NetCDF file")
    try:
        return _Header(read, version=magic[3]).variables()
    except LookupError:
        raise Incomplete("has a header that is corrupt or cut short") from None


class _Header:
    def __init__(self, read: Callable[[int], bytes], version: int) -> None:
        self._read = read
        self._left = _LONGEST_HEADER
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8

    def variables(self) -> dict[str, Variable]:
        records = self._count()
        lengths = [self._count() for _ in self._names()]
        self._skip_attributes()
        found, slabs = {}, {}
        for name in self._names():
            shape = [lengths[self._count()] for _ in range(self._count())]
            self._skip_attributes()
            kind, item = _TYPES[self._number(4)]
            self._count()  # Its size, which the shape tells better.
            if shape[:1] == [0]:  # The unlimited dimension.
                shape[0] = records
                size = slabs[name] = item * math.prod(shape[1:])
            else:
                size = item * math.prod(shape)
            found[name] = Variable(kind, tuple(shape), self._number(self._offset_bytes) + size)

        # Those along the unlimited dimension take turns, with a slab in each record.
        record = sum(slab + (-slab % 4 if len(slabs) > 1 else 0) for slab in slabs.values())
        for name in slabs:
            found[name] = found[name]._replace(end=found[name].end + (records - 1) * record)
        return found

    def _names(self) -> Iterator[str]:
        """Of a list's entries. The caller reads the rest of each."""
        self._number(4)  # What it is a list of, which its place has told.
        for _ in range(self._count()):
            yield self._bytes(self._count()).decode(errors="replace")

    def _skip_attributes(self) -> None:
        for _ in self._names():
            _, item = _TYPES[self._number(4)]
            self._bytes(item * self._count())

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _number(self, size: int) -> int:
        return int.from_bytes(self._bytes(size))

    def _bytes(self, size: int) -> bytes:
        padded = size + -size % 4
        self._left -= padded
        if self._left < 0 or len(content := self._read(padded)) < padded:
            raise IndexError
        return content[:size]
