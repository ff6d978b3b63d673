"""Writes samples to the results files, at once and durably."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from accelbench import errors, files
from accelbench.config.invocation import Invocation
from accelbench.results import records
from accelbench.results.csv_file import CsvFile
from accelbench.results.destinations import path_of
from accelbench.results.json_file import RESULTS_FILE, JsonFile, lines_of
from accelbench.results.recorder import Recorder
from accelbench.results.records import Record

_log = logging.getLogger(__name__)


class NotSaved(errors.Setup.InvalidSetupError):
    """A file did not take samples that were sound."""


class Publisher:
    """Any number of processes may publish to the same files."""

    def __init__(self, run_folder: Path, flags: Invocation) -> None:
        self._flags = flags
        self._json_path = path_of(flags.json_path)
        # The run's folder always gets the results, so a bad --json_path cannot lose them.
        paths = {os.path.realpath(p): p for p in (run_folder / RESULTS_FILE, self._json_path) if p}
        self._json_files = list(map(JsonFile, paths.values()))
        csv_path = path_of(flags.csv_path)
        self._csv = CsvFile(csv_path) if csv_path else None
        self.recorder = Recorder(flags)
        self._incomplete: set[Path] = set()
        self._takes_no_drafts: set[Path] = set()

    @property
    def results_path(self) -> Path:
        """The user's own --json_path, unless it could not be written."""
        paths = [file.path for file in self._json_files]
        return ([path for path in paths if path not in self._incomplete] or paths)[-1]

    def begin(self) -> None:
        path = self._json_path
        if "w" in self._flags.json_write_mode and path and not files.is_stream(path):
            with contextlib.suppress(FileNotFoundError):
                os.truncate(path, 0)

    def saved(self) -> Iterator[Record]:
        """The samples in the run's folder, each with `metadata`."""
        return self._json_files[0].samples()

    def draft(self, batch: Sequence[Record]) -> None:
        """Keeps samples in the JSON files until the next `publish`, which reports any failure."""
        lines = self._lines(batch)
        for file in self._json_files:
            try:
                if file.path not in self._takes_no_drafts:
                    file.draft(lines)
            except OSError:  # It may have taken minutes, which the next sample must not wait again.
                self._takes_no_drafts.add(file.path)

    def take_over_drafts(self, is_draft: Callable[[Record], bool]) -> list[Record]:
        """Those of a process that was killed. The next `publish` replaces them."""
        own, *others = self._json_files
        if found := own.take_over_drafts(is_draft):
            for file in others:
                with contextlib.suppress(OSError):
                    file.take_over_drafts(is_draft)
        return found

    def publish(self, batch: Sequence[Record]) -> None:
        """Tries every destination, and then raises `NotSaved` if one failed."""
        lines = self._lines(batch)
        writers = {file.path: partial(file.add, lines) for file in self._json_files}
        if self._csv:
            writers[self._csv.path] = partial(self._csv.add, batch)
        failures = {path: why for path, write in writers.items() if (why := _failure(path, write))}
        is_recorded = self.recorder.add(batch)
        if not failures:
            return
        self._incomplete |= failures.keys()
        if kept := [file.path for file in self._json_files if file.path not in failures]:
            rescue = f"They are in {kept[0]}."
        elif is_recorded:
            rescue = "`pkb history export` has them."
        else:
            _log.error("No file took these samples. Save the lines:\n%s", lines.decode().rstrip())
            rescue = "They were printed instead."
        raise NotSaved(" ".join([*failures.values(), rescue]))

    def flush(self) -> None:
        """Does what was too slow to do while machines waited."""
        if self._csv and (why := _failure(self._csv.path, self._csv.flush)):
            raise NotSaved(f"{why} They are in {self.results_path}.")

    def _lines(self, batch: Sequence[Record]) -> bytes:
        shape = records.collapsed if self._flags.collapse_labels else records.jsonable
        return lines_of(map(shape, batch))


def _failure(path: Path, write: Callable[[], None]) -> str | None:
    try:
        write()
    except OSError as error:
        return f"Cannot write results to {path}: {error.strerror}."
    except errors.Error as error:
        return str(error)
    return None
