"""Results as CSV. Rows are added to those that the file has, as a spreadsheet has laid them out."""

import csv
import io
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO, TextIO

from accelbench import errors, files
from accelbench.results import records
from accelbench.results.records import Record

Row = dict[str, str]

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")
_IN_EVERY_HEADER = {"test", "metric", "value"}
_LINES_ABOVE_HEADER = 20
_NUMBERS = ("timestamp", "value")
_DECIMAL_COMMA = re.compile(r"-?\d+,\d+(E[-+]?\d+)?", re.IGNORECASE)
_LONGEST_CELL = 2**31 - 1
_QUICK_TO_REWRITE_BYTES = 256 << 10


@dataclass(frozen=True)
class _Layout:
    """How a file is written. A new one is PKB's."""

    columns: tuple[str, ...] = ()
    delimiter: str = ","
    newline: str = "\r\n"
    above: str = ""
    """All that comes before the header: a byte order mark, a title, or Excel's `sep=;`."""
    has_decimal_comma: bool = False

    def lacks(self, names: Iterable[str]) -> set[str]:
        return {*names} - {*map(_name, self.columns)}

    def widened(self, names: Iterable[str]) -> "_Layout":
        """PKB's order is kept, unless the user has chosen another."""
        columns = [*self.columns, *sorted(self.lacks({*names, *records.FIELDS}))]
        is_pkbs = not self.columns or self.columns == _in_pkbs_order(self.columns)
        return replace(self, columns=_in_pkbs_order(columns) if is_pkbs else tuple(columns))

    def cells(self, rows: Iterable[Row]) -> Iterator[list[str]]:
        names = list(map(_name, self.columns))
        for row in rows:
            if self.has_decimal_comma:
                row = row | {name: row[name].replace(".", ",") for name in _NUMBERS}
            yield [row.get(name, "") for name in names]

    def write(self, file: BinaryIO, lines: Iterable[Sequence[str]]) -> None:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.delimiter)  # With CRLF, it quotes CR and LF alike.
        for cells in lines:
            writer.writerow(cells)
            line = text.getvalue().removesuffix("\r\n") + self.newline
            file.write(line.encode(errors="backslashreplace"))
            text.seek(0)
            text.truncate()


class CsvFile:
    """Any number of processes may add to one file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._waiting: list[Row] = []

    def add(self, batch: Iterable[Record]) -> None:
        """Takes no longer as the file grows. Rows that need it written anew wait for `flush`."""
        if self._waiting or files.is_stream(self.path):
            self._waiting += map(row_of, batch)
            return
        rows = list(map(row_of, batch))
        if not _write(self.path, lambda: rows, _QUICK_TO_REWRITE_BYTES):
            self._waiting = rows

    def flush(self) -> None:
        rows, self._waiting = self._waiting, []
        if rows:
            extend(self.path, lambda: rows)


def extend(path: Path, rows: Callable[[], Iterable[Row]]) -> None:
    """Goes through the rows twice, first for their columns."""
    if not files.is_stream(path):
        _write(path, rows, None)
        return
    layout = _Layout().widened({name for row in rows() for name in row})
    with files.appending(path) as file:
        layout.write(file, itertools.chain([layout.columns], layout.cells(rows())))


def require_utf8(path: Path) -> None:
    """Our rows would spoil a file that a spreadsheet has saved in another encoding."""
    if not files.is_stream(path) and path.is_file() and os.access(path, os.R_OK):
        with _opened(path) as file:
            while file.read(files.HEAD_BYTES):
                pass


def sample_uris(path: Path) -> set[str]:
    if files.is_stream(path) or not path.exists():
        return set()
    with files.locked(path):
        layout = _layout_of(path)
        if layout.lacks(["sample_uri"]):
            return set()
        at = list(map(_name, layout.columns)).index("sample_uri")
        return {cells[at] for cells in _lines(path, layout) if len(cells) > at}


def row_of(record: Record) -> Row:
    labels = {
        f"metadata_{k}" if _name(k) in records.FIELDS else k: v
        for k, v in record["metadata"].items()
    }
    row = labels | {field: record[field] for field in records.FIELDS}
    return {_name(cell(column)): cell(value) for column, value in row.items()}


def cell(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = str(value)
    if not text.isascii():
        text = records.storable(text)
    if not text.startswith(_STARTS_A_FORMULA):
        return text
    try:
        float(text)
    except ValueError:
        return f"'{text}"
    return text


@lru_cache(1 << 12)
def _name(column: str) -> str:
    """A heading such as `Sample URI` still names its field."""
    field = column.strip().lower().replace(" ", "_")
    return field if field in records.FIELDS else column.strip()


def _in_pkbs_order(columns: Iterable[str]) -> tuple[str, ...]:
    return (*records.FIELDS, *sorted({*columns} - {*records.FIELDS}))


def _write(path: Path, rows: Callable[[], Iterable[Row]], most_rewritten: int | None) -> bool:
    """Returns False, with nothing written, if that would take rewriting more bytes than allowed."""
    names = {name for row in rows() for name in row}
    with files.locked(path) as file:
        layout = _layout_of(path)
        if layout.columns and not layout.lacks(names):
            _append(file, layout, rows())
        elif most_rewritten is None or file.seek(0, os.SEEK_END) <= most_rewritten:
            _rewrite(path, layout, layout.widened(names), rows())
        else:
            return False
    return True


def _append(file: BinaryIO, layout: _Layout, rows: Iterable[Row]) -> None:
    size, descriptor = file.seek(0, os.SEEK_END), file.fileno()
    is_open = os.pread(descriptor, 1, size - 1) not in b"\r\n"
    try:
        with open(descriptor, "ab", closefd=False) as end:
            layout.write(end, itertools.chain([[]] if is_open else [], layout.cells(rows)))
        os.fsync(descriptor)
    except BaseException:  # Half a row could leave a quote open, which would swallow the next rows.
        os.ftruncate(descriptor, size)
        raise


def _rewrite(path: Path, old: _Layout, new: _Layout, rows: Iterable[Row]) -> None:
    count = len(old.columns)
    is_reordered = new.columns[:count] != old.columns
    places = {name: at for at, name in enumerate(old.columns)}
    sources = (
        [places.get(name, count) for name in new.columns]
        if is_reordered
        else [min(at, count) for at in range(len(new.columns))]
    )

    def moved(cells: list[str]) -> list[str]:
        padded = cells[:count] + [""] * (count + 1 - min(len(cells), count))
        return [padded[at] for at in sources] + cells[count:] if cells else []

    earlier = map(moved, _lines(path, old)) if old.columns else ()
    with files.replacing(path) as file:
        file.buffer.write(new.above.encode())
        new.write(file.buffer, itertools.chain([new.columns], earlier, new.cells(rows)))


def _lines(path: Path, layout: _Layout) -> Iterator[list[str]]:
    """Those below the header."""
    csv.field_size_limit(_LONGEST_CELL)
    with _opened(path) as file:
        file.read(len(layout.above))
        yield from itertools.islice(csv.reader(file, delimiter=layout.delimiter), 1, None)


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    """A byte order mark stays, as a character, since Excel needs it."""
    try:
        with path.open(encoding="utf-8", newline="") as file:
            yield file
    except UnicodeDecodeError:
        raise errors.Config.InvalidValue(
            f"--csv_path: {path} is not UTF-8 text, so it was left as it is. Save it as UTF-8 (in "
            "Excel, as CSV UTF-8), or choose another name."
        ) from None


def _layout_of(path: Path) -> _Layout:
    with _opened(path) as file:
        head = file.read(files.HEAD_BYTES)
    if not head.removeprefix("\ufeff").strip():
        return _Layout()
    if layout := _parse(head):
        return layout
    raise errors.Config.InvalidValue(f"--csv_path: {path} is no longer {KIND.name}.")


def _parse(head: str) -> _Layout | None:
    csv.field_size_limit(_LONGEST_CELL)
    text = io.StringIO(head, newline="")
    if text.read(1) != "\ufeff":
        text.seek(0)
    for _ in range(_LINES_ABOVE_HEADER):
        start, line = text.tell(), text.readline()
        for delimiter in ",;\t":
            text.seek(start)
            reader = csv.reader(text, delimiter=delimiter)
            columns = tuple(next(reader, ()))
            if {*map(_name, columns)} >= _IN_EVERY_HEADER:
                header = text.getvalue()[start : text.tell()]
                newline = header[len(header.rstrip("\r\n")) :] or "\r\n"
                numbers = [at for at, name in enumerate(columns) if _name(name) in _NUMBERS]
                rows = itertools.islice(reader, 20)
                shown = (cells[at] for cells in rows for at in numbers if at < len(cells))
                has_comma = delimiter != "," and any(map(_DECIMAL_COMMA.fullmatch, shown))
                above = text.getvalue()[:start]
                return _Layout(columns, delimiter, newline, above, has_comma)
        text.seek(start + len(line))
    return None


KIND = files.Kind(
    "a CSV file of results in UTF-8, with the columns test, metric and value",
    lambda head: _parse(head.decode(errors="replace")),
)
