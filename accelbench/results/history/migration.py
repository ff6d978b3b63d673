"""Relabels the runs that accelbench 0.1.0 put into a history file.

The schema's version stays as it is, so that release can go on using the file. The runs that it adds
are missing from the table `relabelled`, and are taken up when the file is next opened.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable

from accelbench.results import records
from accelbench.results.history import relabelling
from accelbench.results.history.database import Database, HistoryError, mark_relabelled
from accelbench.results.history.model import UNFINISHED, Run
from accelbench.results.history.writer import Writer
from accelbench.results.records import Record

_Reader = Callable[[Run], Iterable[Record]]
_TESTS = json.dumps(sorted(relabelling.BENCHMARKS))
_OF_THOSE_TESTS = "test IN (SELECT value FROM json_each(?))"


def migrate(database: Database, samples_of: _Reader) -> None:
    """A file that cannot be written is read through a migrated copy."""
    with database.explaining():
        if not _unmarked(database.connection):
            return
        try:
            _migrate(database, samples_of)
        except HistoryError:
            if _due(database.connection):
                with database.moving_to_a_copy():
                    _migrate(database, samples_of)


def _migrate(database: Database, samples_of: _Reader) -> None:
    with database.writing() as sql:  # Only now is it certain that no other process has done it.
        writer = Writer(sql)
        for number in _due(sql):
            _relabel(sql, writer, number, samples_of)
        mark_relabelled(sql, _unmarked(sql))


def _unmarked(sql: sqlite3.Connection) -> list[int]:
    """Without the unfinished runs, which may still be getting samples."""
    has_table = sql.execute("SELECT 1 FROM sqlite_master WHERE name = 'relabelled'").fetchall()
    marked = "SELECT run FROM relabelled" if has_table else ""
    # The inner query reads an index, and not every run's labels.
    query = f"""
        SELECT id FROM runs WHERE status != ? AND id IN (
            SELECT id FROM runs WHERE {_OF_THOSE_TESTS} AND id NOT IN ({marked}))"""
    return [run for (run,) in sql.execute(query, (UNFINISHED, _TESTS)).fetchall()]


def _due(sql: sqlite3.Connection) -> list[int]:
    every = sql.execute(f"SELECT id, test, labels FROM series WHERE {_OF_THOSE_TESTS}", (_TESTS,))
    series = [n for n, test, labels in every if relabelling.may_change(test, json.loads(labels))]
    query = """
        SELECT DISTINCT run FROM samples WHERE run IN (SELECT value FROM json_each(?))
        AND series IN (SELECT value FROM json_each(?))"""
    rows = sql.execute(query, (json.dumps(_unmarked(sql)), json.dumps(series))).fetchall()
    return [run for (run,) in rows]


def _relabel(sql: sqlite3.Connection, writer: Writer, number: int, samples_of: _Reader) -> None:
    query = "SELECT uri, test, time, status, labels, context FROM runs WHERE id = ?"
    uri, test, time, status, labels, context = sql.execute(query, (number,)).fetchone()
    run = Run(uri, test, time, status, None, json.loads(labels), {})
    samples = [records.collapsed(each) for each in samples_of(run)]
    its_series = "SELECT series FROM samples WHERE run = ?1"
    sql.execute(f"DELETE FROM points WHERE run = ?1 AND series IN ({its_series})", (number,))
    sql.execute("DELETE FROM samples WHERE run = ?", (number,))
    labels = json.dumps(relabelling.corrected_labels(test, "", run.labels))
    sql.execute("UPDATE runs SET labels = ? WHERE id = ?", (labels, number))
    writer.add(samples, status)
    sql.execute("UPDATE runs SET context = ? WHERE id = ?", (context, number))
