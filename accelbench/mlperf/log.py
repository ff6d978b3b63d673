"""The events of a log, in any of MLPerf's three dialects."""

import ast
import json
import re
from collections.abc import Container, Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from accelbench.mlperf import text

_MAX_LITERAL_CHARACTERS = 10_000
_V05 = re.compile(
    r"(?P<model>\S+) (?P<time>\d+(?:\.\d*)?) \([^()]*\) (?P<key>\w+)(?:: (?P<rest>.*))?"
)
_V06 = re.compile(r"(?P<time>\d+(?:\.\d*)?) (?P<key>\w+) ?:\s+(?P<rest>.+)")
_json = json.JSONDecoder()


class Dialect(StrEnum):
    """By its marker, newest first. Code that was carried over can write an older one as well."""

    MLLOG = ":::MLLOG "
    V06 = ":::MLL "
    V05 = ":::MLPv0.5.0 "


class Event(NamedTuple):
    key: str
    value: Any
    time: float
    """Unix seconds."""
    metadata: dict[str, Any]
    event_type: str = ""
    namespace: str = ""


class Line(NamedTuple):
    number: int
    text: str
    """From its marker to the end of the event."""
    event: Event | None
    """None if it was cut short or garbled."""


class _Outline(msgspec.Struct, gc=False):
    """Checks a whole record without building its contents."""

    key: str
    time_ms: float
    value: msgspec.Raw
    metadata: msgspec.Raw


_outline = msgspec.json.Decoder(_Outline).decode


def number(value: object) -> float | None:
    """The value, if it is a finite number."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return float(value) if abs(value) < 1e300 else None


def number_or_numeral(value: object) -> float | None:
    """As `number`, but it may be written as text."""
    try:
        return number(float(value) if isinstance(value, str) else value)
    except ValueError:
        return None


def dialect_of(path: Path) -> Dialect | None:
    found: set[Dialect] = set()
    for block in text.blocks(path):
        found |= {dialect for dialect in Dialect if dialect.encode() in block}
        if Dialect.MLLOG in found:
            break
    return next((dialect for dialect in Dialect if dialect in found), None)


def scan(path: Path, dialect: Dialect, keys: Container[str] | None = None) -> Iterator[Line]:
    """The marked lines. Given `keys`, sound `:::MLLOG` events of any other key are passed over."""
    marker, line_number = dialect.encode(), 0
    wanted = keys if dialect is Dialect.MLLOG else None
    for block in text.blocks(path):
        if marker not in block:
            line_number += block.count(b"\n")
            continue
        for line in block.removesuffix(b"\n").split(b"\n"):
            line_number += 1
            _, found, payload = line.partition(marker)
            if not found:
                continue
            if wanted is not None:
                try:
                    if _outline(payload).key not in wanted:
                        continue
                except (msgspec.DecodeError, UnicodeError, RecursionError):
                    pass  # Bare NaN, or other output on the same line: take the long way.
            for record, event in _records(payload.decode(errors="replace"), dialect):
                yield Line(line_number, dialect + record, event)


def events(path: Path, keys: Container[str] | None = None) -> Iterator[Event]:
    lines = scan(path, dialect_of(path) or Dialect.MLLOG, keys)
    return (line.event for line in lines if line.event)


def parse_line(line: str) -> Event | None:
    """The last `:::MLLOG` event of a line. None for other output, and for a garbled line."""
    _, found, payload = line.partition(Dialect.MLLOG)
    return list(_records(payload, Dialect.MLLOG))[-1][1] if found else None


def parse(lines: Iterable[str]) -> Iterator[Event]:
    return filter(None, map(parse_line, lines))


def _records(payload: str, dialect: Dialect) -> Iterator[tuple[str, Event | None]]:
    """Processes that share a stream can leave several events, or half of one, on a line."""
    *earlier, last = payload.split(dialect)
    if earlier and dialect is not Dialect.V05:  # The event's own text may hold the marker.
        record, event = _parse(payload, dialect)
        if event and record.count(dialect) == len(earlier):
            yield record, event
            return
    parsed = (_parse(each, dialect) for each in earlier)
    yield from (each for each in parsed if each[1])
    yield _parse(last, dialect)


def _parse(payload: str, dialect: Dialect) -> tuple[str, Event | None]:
    """Returns the payload without what follows the event, and the event."""
    payload = payload.strip()
    parser = {Dialect.MLLOG: _parse_mllog, Dialect.V06: _parse_v06, Dialect.V05: _parse_v05}
    try:
        length, event = parser[dialect](payload)
    except (ValueError, TypeError, KeyError, SyntaxError, RecursionError, MemoryError):
        return payload, None
    return payload[:length], event


def _parse_mllog(payload: str) -> tuple[int, Event]:
    record, length = _json.raw_decode(payload)
    if not isinstance(record["key"], str):
        raise ValueError
    about = str(record.get("event_type", "")), str(record.get("namespace", ""))
    # The first v0.7 logs count in seconds.
    seconds = _time(record["time_s"]) if "time_s" in record else _time(record["time_ms"]) / 1000
    return length, Event(record["key"], record.get("value"), seconds, _metadata(record), *about)


def _parse_v06(payload: str) -> tuple[int, Event]:
    if not (match := _V06.match(payload)):
        raise ValueError
    record, length = _decode_loosely(match["rest"])
    event = Event(match["key"], record["value"], _time(match["time"]), _metadata(record))
    return match.start("rest") + length, event


def _parse_v05(payload: str) -> tuple[int, Event]:
    if not (match := _V05.match(payload)):
        raise ValueError
    value = _decode_loosely(match["rest"])[0] if match["rest"] else None
    return len(payload), Event(match["key"], value, _time(match["time"]), {}, "", match["model"])


def _decode_loosely(source: str) -> tuple[Any, int]:
    """Some early submitters printed a Python dict where JSON belongs."""
    try:
        return _json.raw_decode(source)
    except ValueError:
        if len(source) > _MAX_LITERAL_CHARACTERS:
            raise
        return ast.literal_eval(re.sub(r"\bnull\b", "None", source)), len(source)


def _time(value: object) -> float:
    if (time := number_or_numeral(value)) is None:
        raise ValueError
    return time


def _metadata(record: dict[str, Any]) -> dict[str, Any]:
    metadata = record.get("metadata")
    return metadata if isinstance(metadata, dict) else {}
