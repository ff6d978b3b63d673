"""A history whose truth is in a bucket. The SQLite file is a cache, brought up to date on opening.

A copy of the cache is kept in the bucket too, so that a runner with no disk downloads one file and
the newest runs, and not years of objects.
"""

import contextlib
import gzip
import itertools
import logging
import operator
import shutil
import sqlite3
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import platformdirs

import accelbench
from accelbench import files
from accelbench.parallel import in_parallel
from accelbench.results.history import bucket_objects, database, privacy, relabelling
from accelbench.results.history.database import HistoryError
from accelbench.results.history.model import IMPORTED, UNFINISHED, Note, Run
from accelbench.results.history.store import History
from accelbench.results.records import Record
from accelbench.storage.base import StorageError
from accelbench.storage.gcs import CONNECTIONS

COPY_AFTER = 200
"""Objects that the bucket's copy of the cache may be behind."""
_EDITION = f"{accelbench.__version__}-{database.VERSION}-{relabelling.VERSION}"
"""Another release may sort the same samples into other series."""
_COPY = f"cache/{_EDITION}.db.gz"
_TABLE = """
CREATE TABLE IF NOT EXISTS objects (
    name TEXT PRIMARY KEY, ends TEXT, is_copied INTEGER NOT NULL) WITHOUT ROWID"""
_INDEX = "CREATE INDEX IF NOT EXISTS objects_by_run ON objects (ends)"
_OBJECTS_AT_ONCE = 2 * CONNECTIONS
_SAMPLES_AT_ONCE = 20_000
_run_of = operator.itemgetter("run_uri", "test")
_log = logging.getLogger(__name__)


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except StorageError as error:
        raise HistoryError(f"--history_db: {error}") from None
    except (OSError, sqlite3.Error) as error:
        raise HistoryError(f"Cannot keep a cache of the history: {error}.") from None


class BucketHistory(History):
    """A write goes to the bucket first, and to the cache only if that worked."""

    def __init__(self, place: str) -> None:
        self._bucket = bucket_objects.HistoryBucket(place)
        folder = platformdirs.user_cache_path("accelbench") / "history"
        path = folder / f"{self._bucket.local_name}-{_EDITION}.db"
        with _explaining():
            privacy.own_folder(folder)
            self._bucket.send_waiting()
            with files.appending(path.with_suffix(".lock")):
                try:
                    self._open(path)
                except HistoryError as error:
                    _log.debug("Making the cache anew: %s", error)
                    path.unlink(missing_ok=True)
                    self._open(path)

    def _open(self, path: Path) -> None:
        super().__init__(path)
        try:
            self._catch_up()
        except BaseException:
            self._database.connection.close()
            raise

    def _known(self) -> set[str]:
        with self._database.writing() as sql:
            sql.execute(_TABLE)
            sql.execute(_INDEX)
        return {name for (name,) in self._rows("SELECT name FROM objects")}

    def _catch_up(self) -> None:
        if not (known := self._known()):
            self._restore_copy()
            known = self._known()
        # Parts first: one that is deleted meanwhile is in a run's object by then.
        folders = bucket_objects.PARTS, bucket_objects.RUNS, bucket_objects.NOTES
        listed = {name for folder in folders for name in self._bucket.names(folder)}
        if any(not name.startswith(bucket_objects.PARTS) for name in known - listed):
            with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
                self._replace_cache(Path(folder) / "empty.db")
            known = self._known()
        missing = sorted(listed - known)
        for start in range(0, len(missing), _OBJECTS_AT_ONCE):
            names = missing[start : start + _OBJECTS_AT_ONCE]
            self._apply(zip(names, in_parallel(self._bucket.get, names, CONNECTIONS), strict=True))
        if self._rows("SELECT count(*) FROM objects WHERE NOT is_copied")[0][0] >= COPY_AFTER:
            self._save_copy()

    def _apply(self, objects: Iterable[tuple[str, bytes | None]]) -> int:
        """Returns how many samples were new."""
        contents = {}
        for name, packed in objects:
            try:
                if packed is not None:
                    contents[name] = bucket_objects.decode(packed)
            except ValueError as error:
                self.problems.append(f"The history goes without {self._bucket}/{name}: {error}.")
                _log.warning("%s", self.problems[-1])
        by_status: dict[str, list[Record]] = defaultdict(list)
        for content in contents.values():
            by_status[content.status] += cast(list[Record], content.samples)
        with self._database.writing() as sql:
            added = sum(History.add(self, rows, status) for status, rows in by_status.items())
            for name, content in contents.items():
                ends = None
                if run := content.ending:
                    ends = f"{run.id} {run.test}"
                    # An object that was held back may come after that of the run's next stage.
                    if not self._rows(
                        "SELECT 1 FROM objects WHERE ends = ? AND name > ?", ends, name
                    ):
                        super().finish(run)
                if note := content.note:
                    super().note(note.kind, note.key, note.content, note.time)
                sql.execute("INSERT OR IGNORE INTO objects VALUES (?, ?, 0)", (name, ends))
        return added

    def _replace_cache(self, path: Path) -> None:
        """Through SQLite and not by renaming, since other processes may have the cache open."""
        with History(path) as other:
            other.verify()
            other._database.connection.backup(self._database.connection)

    def _restore_copy(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            packed, plain = Path(folder) / "copy.db.gz", Path(folder) / "copy.db"
            with packed.open("wb") as file:
                if not self._bucket.download(_COPY, file):
                    return
            try:
                with gzip.open(packed) as source, plain.open("wb") as target:
                    shutil.copyfileobj(source, target)
                self._replace_cache(plain)
            except (gzip.BadGzipFile, EOFError, zlib.error, HistoryError):
                _log.warning("%s/%s is damaged, so all runs are read.", self._bucket, _COPY)

    def _save_copy(self) -> None:
        with self._database.writing() as sql:
            sql.execute("UPDATE objects SET is_copied = 1")
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            packed, plain = Path(folder) / "copy.db.gz", Path(folder) / "copy.db"
            with contextlib.closing(sqlite3.connect(plain)) as copy:
                self._database.connection.backup(copy)
            with plain.open("rb") as source, gzip.open(packed, "wb", 1) as target:
                shutil.copyfileobj(source, target)
            # Somebody who may only read the bucket does without.
            with packed.open("rb") as file, contextlib.suppress(StorageError):
                self._bucket.put(_COPY, file, replaces=True)

    def add(self, samples: Iterable[Record], status: str = IMPORTED) -> int:
        added = sum(self._add_runs(runs, status) for runs in _whole_runs(samples))
        if added:
            with _explaining():
                self._catch_up()  # So that the next runner finds a copy of a large import.
        return added

    def _add_runs(self, runs: Iterable[list[Record]], status: str) -> int:
        query = """
            SELECT samples.uri FROM runs JOIN samples ON samples.run = runs.id
            WHERE runs.uri = ? AND test = ?"""
        objects = []
        for run in runs:
            known = {uri for (uri,) in self._rows(query, *_run_of(run[0]))}
            if new := [each for each in run if each["sample_uri"] not in known]:
                objects.append(bucket_objects.of_run(new, status))
        return self._store(objects)

    def _store(self, objects: Sequence[tuple[str, bytes]]) -> int:
        with _explaining():
            in_parallel(lambda each: self._bucket.put(*each), objects, CONNECTIONS)
        return self._apply(objects)

    def finish(self, run: Run) -> None:
        self._store([bucket_objects.of_run([], UNFINISHED, run)])

    def note(
        self, kind: str, key: str, content: Mapping[str, Any], when: float | None = None
    ) -> bool:
        if self._rows("SELECT 1 FROM notes WHERE kind = ? AND key = ?", kind, key):
            return False
        name, ours = bucket_objects.of_note(
            Note(kind, key, time.time() if when is None else when, {**content})
        )
        with _explaining():
            first = ours if self._bucket.put(name, ours) else self._bucket.get(name)
        self._apply([(name, first)])
        return first == ours


def _whole_runs(samples: Iterable[Record]) -> Iterator[list[list[Record]]]:
    """Batches, cut only where one run's samples give way to another's."""
    runs: dict[tuple[str, str], list[Record]] = defaultdict(list)
    count = 0
    for key, stretch in itertools.groupby(samples, _run_of):
        rows = list(stretch)
        runs[key] += rows
        if (count := count + len(rows)) >= _SAMPLES_AT_ONCE:
            yield list(runs.values())
            runs, count = defaultdict(list), 0
    yield list(runs.values())
