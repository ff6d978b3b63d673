"""Frames between controller and agent. Many calls share one byte stream, told apart by number."""

from __future__ import annotations

import json
import struct
from typing import Any, Callable

GREETING = b"\0accelbench agent ready\0"
CHUNK = 256 * 1024

# From the controller.
REQUEST = 1
CANCEL = 2
# From the agent. DONE or FAILED ends a call.
STDOUT = 3
STDERR = 4
STARTED = 5
DONE = 6
FAILED = 7
HEARTBEAT = 8
# Files, in either direction.
ENTRY = 9
DATA = 10
END = 11

Emit = Callable[[int, bytes], None]

_HEADER = struct.Struct("!IBI")


def frame(call: int, kind: int, payload: bytes = b"") -> bytes:
    return _HEADER.pack(call, kind, len(payload)) + payload


def read_frame(receive: Callable[[int], bytes]) -> tuple[int, int, bytes]:
    """Returns the call, the kind and the payload. Raises EOFError when the stream ends."""
    call, kind, size = _HEADER.unpack(read_exactly(receive, _HEADER.size))
    return call, kind, read_exactly(receive, size)


def read_exactly(receive: Callable[[int], bytes], size: int) -> bytes:
    parts = []
    while size:
        part = receive(size)
        if not part:
            raise EOFError("the connection was closed")
        parts.append(part)
        size -= len(part)
    return b"".join(parts)


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode()


def decode(payload: bytes) -> dict[str, Any]:
    return dict(json.loads(payload))
