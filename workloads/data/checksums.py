"""Checksums, written as `KIND:HEX`.

`KIND/SIZE:HEX` is S3's for an upload in parts: the checksum of those of each SIZE bytes.
"""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import BinaryIO

_POLYNOMIAL = 0x82F63B78  # Castagnoli's, with the lowest power in the highest bit.
_ONE = 1 << 31


def crc32c(data: bytes, so_far: int = 0) -> int:
    import google_crc32c

    return int(google_crc32c.extend(so_far, data))


def as_text(crc: int) -> str:
    return f"crc32c:{crc:08x}"


def kind_of(checksum: str) -> str:
    return checksum.partition(":")[0]


def of_file(path: Path, kind: str = "crc32c") -> str:
    name, _, part_size = kind.partition("/")
    size = path.stat().st_size
    with path.open("rb") as file:
        if not part_size:
            return f"{kind}:{_digest(name, _blocks(file, size)).hex()}"
        step = int(part_size)
        parts = (_digest(name, _blocks(file, step)) for _ in range(0, size, step))
        return f"{kind}:{_digest(name, parts).hex()}"


def matches(path: Path, checksum: str) -> bool:
    return of_file(path, kind_of(checksum)) == checksum


def _blocks(file: BinaryIO, size: int) -> Iterator[bytes]:
    while block := file.read(min(size, 1 << 20)):
        size -= len(block)
        yield block


def _digest(name: str, blocks: Iterable[bytes]) -> bytes:
    if name in ("crc32", "crc32c"):
        crc = 0
        for block in blocks:
            crc = crc32c(block, crc) if name == "crc32c" else zlib.crc32(block, crc)
        return crc.to_bytes(4, "big")
    digest = hashlib.new(name)
    for block in blocks:
        digest.update(block)
    return digest.digest()


def of_slices(slices: Iterable[tuple[int, int]]) -> str:
    """The CRC32C of a file from that of each slice and its length, without reading it again."""
    whole = 0
    for crc, length in slices:
        whole = (_multiply(whole, _power_of_x(8 * length)) if whole else 0) ^ crc
    return as_text(whole)


def _multiply(left: int, right: int) -> int:
    product = 0
    for power in range(32):
        if left & (_ONE >> power):
            product ^= right
        right = (right >> 1) ^ (_POLYNOMIAL if right & 1 else 0)
    return product


@cache
def _power_of_x(exponent: int) -> int:
    if exponent < 32:
        return _ONE >> exponent
    return _multiply(_power_of_x(exponent // 2), _power_of_x(exponent - exponent // 2))
