"""The SQLite file: its schema and version, its transactions, and its failures in plain words."""

import contextlib
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

from accelbench import errors
from accelbench.results.history import privacy, relabelling

VERSION = 1
RELABELLED = f"relabelled_{relabelling.VERSION}"
"""The table of the runs that have nothing left for `migration` to do."""
_APPLICATION = int.from_bytes(b"acbh")
_WAIT_SECONDS = 120
# A sample's labels are its run's, less `extras.dropped`, plus `extras.added`.
# Its `standing` is 0 if it counts towards no point, 2 if it is the end of a curve, and else 1.
_SCHEMA = """
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, uri TEXT NOT NULL, test TEXT NOT NULL, time REAL NOT NULL,
    status TEXT NOT NULL, detail TEXT, fields TEXT NOT NULL, labels TEXT NOT NULL,
    context TEXT NOT NULL, UNIQUE (uri, test));
CREATE INDEX runs_by_time ON runs (time);
CREATE TABLE series (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, test TEXT NOT NULL, metric TEXT NOT NULL,
    unit TEXT NOT NULL, labels TEXT NOT NULL, is_main INTEGER NOT NULL);
CREATE TABLE extras (
    id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, added TEXT NOT NULL,
    dropped TEXT NOT NULL);
CREATE TABLE samples (
    run INTEGER NOT NULL, uri TEXT NOT NULL, series INTEGER NOT NULL, time REAL NOT NULL,
    value REAL NOT NULL, standing INTEGER NOT NULL, extras INTEGER NOT NULL,
    PRIMARY KEY (run, uri)) WITHOUT ROWID;
CREATE TABLE points (
    series INTEGER NOT NULL, run INTEGER NOT NULL, value REAL NOT NULL,
    PRIMARY KEY (series, run)) WITHOUT ROWID;
CREATE TABLE notes (
    kind TEXT NOT NULL, key TEXT NOT NULL, time REAL NOT NULL, content TEXT NOT NULL,
    PRIMARY KEY (kind, key))
"""
_DIRECTIONS = """
CREATE TABLE IF NOT EXISTS directions (
    test TEXT NOT NULL, metric TEXT NOT NULL, unit TEXT NOT NULL, direction TEXT NOT NULL,
    time REAL NOT NULL, PRIMARY KEY (test, metric, unit))
"""


def mark_relabelled(sql: sqlite3.Connection, runs: Iterable[int]) -> None:
    sql.execute(f"CREATE TABLE IF NOT EXISTS {RELABELLED} (run INTEGER PRIMARY KEY)")
    sql.executemany(f"INSERT OR IGNORE INTO {RELABELLED} VALUES (?)", ((run,) for run in runs))


def has_marks(sql: sqlite3.Connection) -> bool:
    """False for a file that only accelbench 0.1.0 has written to."""
    return _has_table(sql, RELABELLED)


def note_direction(
    sql: sqlite3.Connection, test: str, metric: str, unit: str, direction: str, time: float
) -> None:
    """The newest sample decides, in whatever order they are added."""
    sql.execute(_DIRECTIONS)
    sql.execute(
        "INSERT INTO directions VALUES (?, ?, ?, ?, ?) ON CONFLICT (test, metric, unit) DO UPDATE "
        "SET direction = excluded.direction, time = excluded.time WHERE excluded.time > time",
        (test, metric, unit, direction, time),
    )


def directions(sql: sqlite3.Connection) -> dict[tuple[str, ...], str]:
    """By test, metric and unit."""
    query = "SELECT test, metric, unit, direction FROM directions"
    rows = sql.execute(query).fetchall() if _has_table(sql, "directions") else ()
    return {row[:3]: row[3] for row in rows}


def _has_table(sql: sqlite3.Connection, name: str) -> bool:
    return bool(sql.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchall())


class HistoryError(errors.Error):
    """The history cannot be used. It has been left as it was."""


class Database:
    """It keeps SQLite's rollback journal, since a write-ahead log is unsafe in a home on NFS."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.explaining():
            privacy.create(path)
            self.connection = sqlite3.connect(
                path, timeout=_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self.connection.execute("PRAGMA cache_size = -32768")
                if self._is_empty():
                    self._create()
                self._check_version()
                privacy.close(path, unless_shared=has_marks(self.connection))
            except BaseException:
                self.connection.close()
                raise

    def _pragma(self, name: str) -> int:
        return int(self.connection.execute(f"PRAGMA {name}").fetchone()[0])

    def _is_empty(self) -> bool:
        # SQLite takes a file of one byte for an empty database, too.
        return not self._pragma("schema_version") and self.path.stat().st_size != 1

    def _create(self) -> None:
        with self.writing() as sql:
            if self._is_empty():  # Or else another process was quicker.
                privacy.close(self.path)
                for statement in _SCHEMA.split(";"):
                    sql.execute(statement)
                mark_relabelled(sql, ())
                sql.execute(f"PRAGMA application_id = {_APPLICATION}")
                sql.execute(f"PRAGMA user_version = {VERSION}")

    def _check_version(self) -> None:
        if self._pragma("application_id") != _APPLICATION:
            raise HistoryError(f"{self.path} is not a history. Choose another --history_db.")
        if self._pragma("user_version") > VERSION:
            raise HistoryError(f"{self.path} was written by a newer accelbench.")

    def verify(self) -> None:
        """Reads the whole file, and raises if it is damaged."""
        with self.explaining():
            if (said := self.connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(" ".join(said.split()))

    @contextlib.contextmanager
    def moving_to_a_copy(self) -> Iterator[None]:
        """The copy is a temporary file. Writes after this block would be lost, so they fail."""
        with contextlib.closing(self.connection) as original:
            self.connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
            original.backup(self.connection)
        yield
        self.connection.execute("PRAGMA query_only = ON")

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        if self.connection.in_transaction:  # The outer one commits.
            yield self.connection
            return
        with self.explaining():
            self.connection.execute("BEGIN IMMEDIATE")
            with self.connection:
                yield self.connection

    @contextlib.contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise HistoryError(f"Cannot use the history {self.path}: {error.strerror}.") from None
        except sqlite3.OperationalError as error:
            raise HistoryError(f"Cannot use the history {self.path}: {error}.") from None
        except sqlite3.DatabaseError as error:
            raise HistoryError(
                f"The history {self.path} is damaged ({error}), and was left as it is. Restore it, "
                "or move it away and `pkb history import` your results files."
            ) from None
