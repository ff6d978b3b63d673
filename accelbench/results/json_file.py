"""Results as JSON lines. A draft keeps a sample safe until its last labels are known."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from accelbench import files
from accelbench.results import records
from accelbench.results.records import Record

RESULTS_FILE = "perfkitbenchmarker_results.json"


class JsonFile:
    """Any number of processes may add to one file. None ever moves another's lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._drafts: list[tuple[int, bytes]] = []
        """Each with its offset."""

    def draft(self, lines: bytes) -> None:
        """A stream gets none, since it could not be taken back."""
        if not files.is_stream(self.path):
            with files.appending(self.path, syncs=False) as file:
                self._drafts.append((file.tell(), lines))  # First, as a signal may come next.
                file.write(lines)

    def take_over_drafts(self, is_draft: Callable[[Record], bool]) -> list[Record]:
        """Those of a process that was killed."""
        found = [(at, line, row) for at, line, row in self._rows() if is_draft(row)]
        self._drafts = [(at, line) for at, line, _ in found]
        return [row for *_, row in found]

    def add(self, lines: bytes) -> None:
        """They take the place of our drafts."""
        drafts, self._drafts = self._drafts, []
        if not drafts:
            with files.appending(self.path) as file:
                file.write(lines)
            return
        with files.appending(self.path) as file, self.path.open("r+b") as editor:
            end, descriptor = file.tell(), editor.fileno()
            # The file may have been emptied or rotated meanwhile.
            holes = _joined(
                (at, at + len(old))
                for at, old in drafts
                if os.pread(descriptor, len(old), at) == old
            )
            start = holes.pop()[0] if holes and holes[-1][1] == end else end
            fillings, used = [], 0
            for at, until in holes:  # Others have written since. JSON allows spaces before a line.
                most = min(used + until - at, len(lines) - 1)  # The last line ends the file.
                fitting = lines.rfind(b"\n", used, most) + 1 or used
                fillings.append((at, lines[used:fitting].ljust(until - at)))
                used = fitting
            rest = lines[used:]
            file.write(rest[end - start :])  # First what needs room, as the disk may be full.
            file.flush()
            for at, content in [(start, rest[: end - start]), *reversed(fillings)]:
                editor.seek(at)
                editor.write(content)
            editor.truncate(start + len(rest))

    def samples(self) -> Iterator[Record]:
        """Each with `metadata`."""
        return (row for *_, row in self._rows())

    def _rows(self) -> Iterator[tuple[int, bytes, Record]]:
        if files.is_stream(self.path) or not self.path.exists():
            return
        with self.path.open("rb") as file:
            offset = 0
            for line in file:
                # Half a line from a writer that was killed is passed over.
                with contextlib.suppress(ValueError, KeyError, AttributeError):
                    row = json.loads(line)
                    metadata = row.get("metadata") or records.from_labels(row.pop("labels"))
                    yield offset, line, row | {"metadata": metadata}
                offset += len(line)


def _joined(spans: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    for start, end in spans:
        found.append((found.pop()[0] if found and found[-1][1] == start else start, end))
    return found


def lines_of(objects: Iterable[Any]) -> bytes:
    return "".join(f"{json.dumps(each, allow_nan=False)}\n" for each in objects).encode()
