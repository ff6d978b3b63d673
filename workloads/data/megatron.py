"""Megatron's token files: NAME.bin has the documents end to end, and NAME.idx says where each is.

After its header, an index has each document's length in tokens (int32), each one's offset in bytes
(int64), and the bounds of groups of them (int64), which training does not use.
"""

import os
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .reporting import DataError

_HEADER = struct.Struct("<9sQBQQ")
_MAGIC = b"MMIDIDX\0\0"
_TOKEN_TYPES = {4: "<i4", 8: "<u2"}
"""By their codes. These are the two that Megatron chooses between, by the vocabulary's size."""
_AT_ONCE = 1 << 20


class TokenFile:
    """Opening one reads the two ends of its index, and no token.

    Nothing is mapped, since every page that was touched would count as the process's memory.
    """

    def __init__(self, stem: str, vocabulary: int) -> None:
        self.path, self._index, self._vocabulary = f"{stem}.bin", f"{stem}.idx", vocabulary
        try:
            index_bytes, token_bytes = os.path.getsize(self._index), os.path.getsize(self.path)
        except OSError as error:
            raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from None
        self._type, self._documents = self._read_header(index_bytes)
        [length], [offset] = self._entries(self._documents - 1, 1)
        if (end := int(offset) + int(length) * self._type.itemsize) != token_bytes:
            raise DataError(
                f"{self.path} is cut short, or is not the one that {self._index} describes: "
                f"expected {end:,} bytes, got {token_bytes:,}."
            )
        self.tokens = token_bytes // self._type.itemsize

    def read(self, start: int, count: int) -> NDArray[np.int32]:
        tokens = _read(self.path, start * self._type.itemsize, count, self._type)
        # An embedding would quietly take another row for an id that it lacks.
        if tokens.min() < 0 or tokens.max() >= self._vocabulary:
            first = int(np.argmax((tokens < 0) | (tokens >= np.int64(self._vocabulary))))
            raise DataError(
                f"{self.path} is corrupt, or is another tokenizer's: token {start + first:,} has "
                f"the id {tokens[first]:,}, and the vocabulary has {self._vocabulary:,}."
            )
        return tokens.astype(np.int32, copy=False)

    def read_through(self) -> None:
        """Checks every entry of the index, and every token."""
        end = 0
        for first in range(0, self._documents, _AT_ONCE):
            lengths, offsets = self._entries(first, min(_AT_ONCE, self._documents - first))
            sizes = lengths.astype(np.int64) * self._type.itemsize
            ends = end + np.cumsum(sizes)
            if (is_wrong := (sizes < 0) | (offsets != ends - sizes)).any():
                raise DataError(
                    f"{self._index} is corrupt: its lengths and offsets disagree at document "
                    f"{first + int(is_wrong.argmax()):,}."
                )
            end = int(ends[-1])
        for start in range(0, self.tokens, _AT_ONCE):
            self.read(start, min(_AT_ONCE, self.tokens - start))

    def _read_header(self, size: int) -> tuple[np.dtype[Any], int]:
        """Returns the tokens' type and the number of documents."""
        header = _read(self._index, 0, min(size, _HEADER.size), np.dtype("u1")).tobytes()
        if size < _HEADER.size or not header.startswith(_MAGIC):
            raise DataError(f"{self._index} is no Megatron index: it starts with {header!r}.")
        _, version, code, documents, groups = _HEADER.unpack(header)
        if version != 1:
            raise DataError(f"{self._index} is of version {version}, and only 1 can be read.")
        if code not in _TOKEN_TYPES:
            raise DataError(f"{self._index} is not an index of tokens: its type is {code}.")
        if np.iinfo(dtype := np.dtype(_TOKEN_TYPES[code])).max < self._vocabulary - 1:
            raise DataError(
                f"{self._index} is another tokenizer's: its {dtype.name} tokens cannot hold a "
                f"vocabulary of {self._vocabulary:,}."
            )
        if size != (expected := _HEADER.size + 12 * documents + 8 * groups):
            raise DataError(
                f"{self._index} is corrupt or cut short: expected {expected:,} bytes, got {size:,}."
            )
        if not documents:
            raise DataError(f"{self._index} lists no documents.")
        return dtype, documents

    def _entries(self, first: int, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """The lengths and offsets of some documents."""
        offsets = _HEADER.size + 4 * self._documents
        return (
            _read(self._index, _HEADER.size + 4 * first, count, np.dtype("<i4")),
            _read(self._index, offsets + 8 * first, count, np.dtype("<i8")),
        )


def _read(path: str, offset: int, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    try:
        with open(path, "rb") as file:
            file.seek(offset)
            content = file.read(count * dtype.itemsize)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) < count * dtype.itemsize:
        raise DataError(f"{path} was cut short while it was in use.")
    return np.frombuffer(content, dtype)
