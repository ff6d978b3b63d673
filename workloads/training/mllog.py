"""Writes MLPerf's `:::MLLOG` lines to standard output."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator

_copies: list[list[str]] = []


def event(key: str, value: object = None, **metadata: object) -> None:
    _write(_line("POINT_IN_TIME", key, value, metadata))


def start(key: str, **metadata: object) -> None:
    _write(_line("INTERVAL_START", key, None, metadata))


def end(key: str, **metadata: object) -> None:
    _write(_line("INTERVAL_END", key, None, metadata))


def line(key: str, **metadata: object) -> str:
    """An event of this moment, to be written later or never."""
    return _line("POINT_IN_TIME", key, None, metadata)


@contextlib.contextmanager
def copied_to(lines: list[str]) -> Iterator[None]:
    _copies.append(lines)
    try:
        yield
    finally:
        _copies.pop()


def _write(text: str) -> None:
    print(text, end="", flush=True)  # In one piece, from any thread.
    for lines in _copies:
        lines.append(text)


def _line(event_type: str, key: str, value: object, metadata: dict[str, object]) -> str:
    caller = sys._getframe(2)  # The official check of seeds wants to know where each was logged.
    place = {"file": os.path.basename(caller.f_code.co_filename), "lineno": caller.f_lineno}
    record = {
        "namespace": "",
        "time_ms": time.time_ns() // 1_000_000,
        "event_type": event_type,
        "key": key,
        "value": value,
        "metadata": place | metadata,
    }
    return f":::MLLOG {json.dumps(record)}\n"
