"""TFRecord files and the `tf.train.Example` messages in them, without TensorFlow."""

import contextlib
import os
import struct
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from .checksums import crc32c
from .reporting import DataError

Features = dict[str, list[bytes] | list[int] | list[float]]

_HEADER = struct.Struct("<QI")
_CRC = struct.Struct("<I")
_BYTES, _FLOATS, _INTEGERS = 1, 2, 3  # The fields of a Feature.
_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5  # Wire types.
_FIXED_SIZES = {_FIXED64: 8, _FIXED32: 4}
_UNPACKED = {_BYTES: _SIZED, _FLOATS: _FIXED32, _INTEGERS: _VARINT}


def _masked_crc(data: bytes) -> int:
    crc = crc32c(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def write(file: BinaryIO, record: bytes) -> None:
    length = struct.pack("<Q", len(record))
    file.writelines(
        (length, _CRC.pack(_masked_crc(length)), record, _CRC.pack(_masked_crc(record)))
    )


def index(path: str) -> Iterator[tuple[int, int]]:
    """The offset and length of each record. It reads only their headers."""
    with open(path, "rb", buffering=0) as file:
        size, offset = os.fstat(file.fileno()).st_size, 0
        while offset < size:
            header = os.pread(file.fileno(), _HEADER.size, offset)
            length, crc = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
            if len(header) == _HEADER.size and crc != _masked_crc(header[:8]):
                raise DataError(
                    f"{path} is corrupt, or no TFRecord file: bad header at {offset:,}."
                )
            end = offset + _HEADER.size + length + _CRC.size
            if end > size:
                raise DataError(
                    f"{path} is cut short: expected {end:,} bytes or more, got {size:,}."
                )
            yield offset + _HEADER.size, length
            offset = end


def read_at(descriptor: int, offset: int, length: int, path: str) -> bytes:
    content = os.pread(descriptor, length + _CRC.size, offset)
    record = content[:length]
    if content[length:] != _CRC.pack(_masked_crc(record)):
        raise DataError(f"{path} is corrupt: the record at {offset:,} does not match its CRC32C.")
    return record


def read_image(path: str, offset: int, length: int, mode: int) -> tuple[Any, int]:
    """One of ImageNet's, decoded in that mode of OpenCV's, and its label from 0."""
    import cv2
    import numpy as np

    with open(path, "rb", buffering=0) as file:
        record = read_at(file.fileno(), offset, length, path)
    with contextlib.suppress(ValueError, KeyError, TypeError, cv2.error):
        features: Any = decode(record, "image/encoded", "image/class/label")
        [content], [label] = features["image/encoded"], features["image/class/label"]
        image = cv2.imdecode(np.frombuffer(content, np.uint8), mode)
        if image is not None and 1 <= label <= 1000:
            return image, label - 1
    raise DataError(f"{path}: expected an image and a label from 1 to 1000 at {offset:,}.")


def records(path: str) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        yield from (read_at(file.fileno(), *place, path) for place in index(path))


def encode(features: Mapping[str, bytes | int]) -> bytes:
    entries = []
    for name, value in features.items():
        if isinstance(value, bytes):
            feature = _field(_BYTES, _field(1, value))
        else:
            feature = _field(_INTEGERS, _field(1, _varint(value % 2**64)))
        entries.append(_field(1, _field(1, name.encode()) + _field(2, feature)))
    return _field(1, b"".join(entries))


def _field(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | _SIZED) + _varint(len(content)) + content


def _varint(number: int) -> bytes:
    digits = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(digit | 0x80 for digit in digits[:-1]), digits[-1]])


def decode(record: bytes, *names: str) -> Features:
    """All its features, or those named. Raises ValueError for what is not an Example."""
    wanted, found = {name.encode() for name in names}, {}
    try:
        for features in _contents(memoryview(record), 1):
            for entry in _contents(features, 1):
                name = bytes([b"", *_contents(entry, 1)][-1])
                if name in wanted or not wanted:
                    found[name.decode()] = _values(_contents(entry, 2))
    except (IndexError, TypeError, struct.error) as error:
        raise ValueError("not a tf.train.Example") from error
    return found


def _values(feature: list[memoryview]) -> list[bytes] | list[int] | list[float]:
    """By protobuf's rules: a message may come in parts, and of several kinds the last stands."""
    kind, items = _BYTES, list[memoryview]()
    for number, wire, holder in (field for part in feature for field in _fields(part)):
        if number in _UNPACKED and wire == _SIZED:
            if number != kind:
                kind, items = number, []
            items += _contents(holder, 1, _UNPACKED[kind])
    if kind == _BYTES:
        return [bytes(item) for item in items]
    packed = memoryview(b"".join(items))  # Packed or not, they follow each other.
    if kind == _FLOATS:
        return [value for (value,) in struct.iter_unpack("<f", packed)]
    numbers, at = [], 0
    while at < len(packed):
        number, at = _read_varint(packed, at)
        numbers.append((number + 2**63) % 2**64 - 2**63)
    return numbers


def _contents(message: memoryview, field: int, wire: int = _SIZED) -> list[memoryview]:
    """Of one field. Any other is passed over, as one of a later version would be."""
    return [each for n, w, each in _fields(message) if n == field and w in (wire, _SIZED)]


def _fields(message: memoryview) -> Iterator[tuple[int, int, memoryview]]:
    """The number, wire type and content of each."""
    at = 0
    while at < len(message):
        tag, at = _read_varint(message, at)
        if tag & 7 == _SIZED:
            length, at = _read_varint(message, at)
        elif tag & 7 == _VARINT:
            length = _read_varint(message, at)[1] - at
        else:
            length = _FIXED_SIZES.get(tag & 7, len(message))
        if at + length > len(message):
            raise IndexError
        yield tag >> 3, tag & 7, message[at : at + length]
        at += length


def _read_varint(message: memoryview, at: int) -> tuple[int, int]:
    number = 0
    for shift in range(0, 70, 7):
        number |= (message[at] & 0x7F) << shift
        at += 1
        if message[at - 1] < 0x80:
            return number, at
    raise IndexError
