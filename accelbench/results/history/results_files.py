"""Reads PKB's results files, and ours: JSON lines with `labels` text or a `metadata` object."""

import hashlib
import itertools
import json
import math
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from accelbench.mlperf import text
from accelbench.results import records
from accelbench.results.records import Record

_LAST_TIME = 4102444800
"""The year 2100. Anything later is in milliseconds, or no time at all."""
_decode = msgspec.json.Decoder().decode
_REFORMATTED = re.compile(rb'\s*(?:\[\s*\{|\{ *\n\s+")')
"""The start of an array or of an indented object, as jq and BigQuery's console write them."""
_CSV = re.compile(rb'"?timestamp"?[,;\t]"?test')
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")


def read(path: Path, on_bad_line: Callable[[int, str], None]) -> Iterator[Record]:
    """Each with `labels`. Raises `text.Unreadable`, perhaps after some samples."""
    for number, line in _lines(path):
        try:
            yield _record(line)
        except ValueError as error:
            if line.strip(b" \t\x1a"):
                on_bad_line(number, str(error))


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    blocks = text.blocks(path)
    if _REFORMATTED.match(first := next(blocks, b"")):
        try:
            return _objects(text.read(path, "strict"))
        except UnicodeDecodeError:
            raise text.Unreadable(text.NOT_UTF8) from None
    if _CSV.match(first):
        raise text.Unreadable("it is CSV. Import the run's JSON file of results")
    lines = (line for block in itertools.chain([first], blocks) for line in block.splitlines())
    return enumerate(lines, 1)


def _objects(content: str) -> Iterator[tuple[int, bytes]]:
    """Each as one line, after the number of the line that it starts on."""
    decoder, number, start, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN_OBJECTS.match(content, end)) and gap.end() < len(content):
        number += content.count("\n", start, gap.end())
        try:
            row, end = decoder.raw_decode(content, start := gap.end())
        except (ValueError, RecursionError):
            raise text.Unreadable(f"its JSON is cut short or damaged from line {number}") from None
        yield number, json.dumps(row).encode()


def _record(line: bytes) -> Record:
    try:
        row = _decode(line)
    except (ValueError, msgspec.DecodeError, RecursionError):
        row = _leniently(line)
    if not isinstance(row, dict):
        raise ValueError("it is not a JSON object")
    for name in ("test", "metric", "run_uri"):
        if not (isinstance(row.get(name), str) and row[name]):
            raise ValueError(f"it has no {name}")
    row["value"], row["timestamp"] = _value(row.get("value")), _time(row.get("timestamp"))
    row["unit"] = str(row.get("unit") or "")
    row["sample_uri"] = str(row.get("sample_uri") or hashlib.sha256(line.strip()).hexdigest()[:32])
    labels = row.get("labels")
    if not labels:
        if not isinstance(metadata := row.get("metadata") or {}, dict):
            raise ValueError("its metadata is not an object")
        row["labels"] = records.to_labels(metadata)
    elif not (isinstance(labels, str) and labels[0] == labels[-1] == "|"):
        raise ValueError("its labels are not of the form |key:value|,|key:value|")
    return row


def _leniently(line: bytes) -> Any:
    """PKB writes a bare NaN, and files that were joined may have a byte order mark on any line."""
    try:
        row = json.loads(line.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        is_text = b"\0" not in line and not isinstance(error, UnicodeDecodeError)
        raise ValueError("it is not JSON" if is_text else text.NOT_UTF8) from None
    return {k: records.storable(v) for k, v in row.items()} if isinstance(row, dict) else row


def _value(value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"its value is not a number: {str(value)[:40]}")


def _time(stamp: Any) -> float:
    """BigQuery exports it as text."""
    try:
        seconds = _value(stamp)
    except ValueError:
        try:
            when = datetime.fromisoformat(str(stamp).removesuffix(" UTC"))
            seconds = when.replace(tzinfo=when.tzinfo or UTC).timestamp()
        except ValueError:
            seconds = -1
    if not 0 <= seconds < _LAST_TIME:
        raise ValueError(f"its timestamp is not a time in Unix seconds: {str(stamp)[:40]}")
    return seconds
