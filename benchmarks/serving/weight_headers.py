"""Reads the headers of safetensors and GGUF files, wherever they lie, and none of the weights.

The libraries of both formats want a whole file on this machine, and NumPy. Each function raises
ValueError with the reason.
"""

import struct
from typing import Any

import msgspec

from accelbench.benchmarks.serving.model import Shape
from accelbench.storage.base import File, Source

_MOST_HEADER_BYTES = 100_000_000
_FIRST_READ_BYTES = 1 << 17
_LFS_POINTER = b"version https://git-lfs."
_NUMBERS = {
    kind: struct.Struct(f"<{code}")
    for kind, code in zip((*range(8), 10, 11, 12), "BbHhIif?Qqd", strict=True)
}
_UINT32, _STRING, _ARRAY, _UINT64 = 4, 8, 9, 10
_MOST_KEPT_ITEMS = 1024  # One for each layer. Longer arrays are the tokenizer's.
_FILE_TYPES = {
    0: "float32", 1: "float16", 32: "bfloat16",
    2: "q4_0", 3: "q4_1", 7: "q8_0", 8: "q5_0", 9: "q5_1", 10: "q2_k", 11: "q3_k_s",
    12: "q3_k_m", 13: "q3_k_l", 14: "q4_k_s", 15: "q4_k_m", 16: "q5_k_s", 17: "q5_k_m",
    18: "q6_k", 19: "iq2_xxs", 20: "iq2_xs", 21: "q2_k_s", 22: "iq3_xs", 23: "iq3_xxs",
    24: "iq1_s", 25: "iq4_nl", 26: "iq3_s", 27: "iq3_m", 28: "iq2_s", 29: "iq2_m",
    30: "iq4_xs", 31: "iq1_m", 36: "tq1_0", 37: "tq2_0", 38: "mxfp4", 39: "nvfp4", 40: "q1_0",
}  # fmt: skip


class Tensor(msgspec.Struct):
    dtype: str
    shape: list[int]
    data_offsets: tuple[int, int]

    @property
    def size(self) -> int:
        return self.data_offsets[1] - self.data_offsets[0]


class _Reader:
    """Asks for ever larger pieces, since each may be a request over the network."""

    def __init__(self, source: Source, file: File) -> None:
        self._source, self._file = source, file
        self._content = b""
        self.offset = 0
        refuse_pointer(self.take(min(file.size, len(_LFS_POINTER))))
        self.offset = 0

    def take(self, size: int) -> bytes:
        start, end, held = self.offset, self.offset + size, len(self._content)
        if end > held:
            if end > min(self._file.size, _MOST_HEADER_BYTES):
                raise ValueError("it is cut short or damaged")
            wanted = min(max(end, 4 * held, _FIRST_READ_BYTES), self._file.size)
            self._content += self._source.read(self._file, held, wanted - held)
            if end > len(self._content):
                raise ValueError("it changed while it was read")
        self.offset = end
        return self._content[start:end]

    def value(self, kind: int) -> Any:
        """By GGUF's number for its type."""
        if number := _NUMBERS.get(kind):
            return number.unpack(self.take(number.size))[0]
        if kind == _STRING:
            return self.take(self.value(_UINT64)).decode(errors="replace")
        if kind != _ARRAY or (inner := self.value(_UINT32)) == _ARRAY:
            raise ValueError("its header is damaged")
        if (count := self.value(_UINT64)) <= _MOST_KEPT_ITEMS:
            return [self.value(inner) for _ in range(count)]
        if inner in _NUMBERS:
            self.take(count * _NUMBERS[inner].size)
        else:
            for _ in range(self.bounded(count)):
                self.take(self.value(_UINT64))
        return None

    def bounded(self, count: int) -> int:
        """Of entries that each take eight bytes or more."""
        if 8 * count > min(self._file.size, _MOST_HEADER_BYTES):
            raise ValueError("it is cut short or damaged")
        return count


def refuse_pointer(start: bytes) -> None:
    if start.startswith(_LFS_POINTER):
        raise ValueError("it is only a pointer of Git LFS. Run `git lfs pull` in its clone")


def safetensors(source: Source, file: File) -> dict[str, Tensor]:
    reader = _Reader(source, file)
    text = reader.take(reader.value(_UINT64))
    try:
        entries = msgspec.json.decode(text, type=dict[str, Any])
        entries.pop("__metadata__", None)
        tensors = msgspec.convert(entries, dict[str, Tensor])
    except (msgspec.MsgspecError, UnicodeError, RecursionError):
        raise ValueError("its header is damaged") from None
    size = reader.offset + max((each.data_offsets[1] for each in tensors.values()), default=0)
    if size != file.size:
        raise ValueError(f"it has {file.size:,} bytes, and its header says {size:,}")
    return tensors


def gguf(source: Source, file: File) -> dict[str, Any]:
    """Its keys and values, without the long arrays."""
    reader = _Reader(source, file)
    if reader.take(4) != b"GGUF" or reader.value(_UINT32) not in (2, 3):
        raise ValueError("it is not a GGUF file of version 2 or 3")
    tensors, keys = reader.bounded(reader.value(_UINT64)), reader.bounded(reader.value(_UINT64))
    fields = {reader.value(_STRING): reader.value(reader.value(_UINT32)) for _ in range(keys)}
    last_start = 0
    for _ in range(tensors):
        reader.value(_STRING)
        reader.take(8 * reader.value(_UINT32) + 4)  # Its dimensions and type.
        last_start = max(last_start, reader.value(_UINT64))
    if tensors and reader.offset + last_start >= file.size:
        raise ValueError("it is cut short")
    return fields


def gguf_shape(fields: dict[str, Any]) -> Shape:
    architecture = str(fields.get("general.architecture"))

    def each_layer(key: str) -> list[int]:
        found = fields.get(f"{architecture}.{key}")
        return [n for n in (found if isinstance(found, list) else [found]) if isinstance(n, int)]

    def number(key: str) -> int:
        return max([0, *each_layer(key)])

    layers, heads = number("block_count"), number("attention.head_count")
    if not (layers and "tokenizer.ggml.tokens" in fields):
        raise ValueError("it holds no language model with a tokenizer")
    kv_heads = number("attention.head_count_kv") or heads
    size = number("attention.key_length") or number("embedding_length") // max(heads, 1)
    by_layer = each_layer("attention.head_count_kv")
    values = 2 * size * (sum(by_layer) if by_layer[1:] else layers * kv_heads)
    if number("attention.sliding_window"):  # Which layers have one is not in the file.
        values = 0
    context = number("context_length") or None
    return Shape(architecture, layers, heads or 1, kv_heads or 1, size, context, values)


def gguf_quantization(fields: dict[str, Any]) -> str:
    kind = fields.get("general.file_type")
    return _FILE_TYPES.get(kind, f"gguf-type-{kind}") if isinstance(kind, int) else "unknown"
