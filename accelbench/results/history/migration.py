"""Sorts the runs that accelbench 0.1.0 put into a history file into today's series.

The schema's version stays as it is, so that release can go on using the file. The runs that it adds
are not marked as relabelled, and are taken up when the file is next opened.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable

from accelbench.results import records
from accelbench.results.history import labels as rules
from accelbench.results.history import relabelling
from accelbench.results.history.database import (
    RELABELLED,
    Database,
    HistoryError,
    has_marks,
    mark_relabelled,
)
from accelbench.results.history.model import UNFINISHED, Run
from accelbench.results.history.writer import Writer
from accelbench.results.records import Record

_Reader = Callable[[Run], Iterable[Record]]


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
    marked = f"SELECT run FROM {RELABELLED}" if has_marks(sql) else ""
    # The inner query reads an index, and not every run's labels.
    query = f"""
        SELECT id FROM runs WHERE status != ? AND id IN (
            SELECT id FROM runs INDEXED BY runs_by_time WHERE id NOT IN ({marked}))"""
    return [run for (run,) in sql.execute(query, (UNFINISHED,)).fetchall()]


def _due(sql: sqlite3.Connection) -> list[int]:
    """All of our own runs, and those of PKB's that an incidental label kept apart."""
    every = sql.execute("SELECT id, labels FROM series")
    split = [number for number, text in every if any(map(rules.is_incidental, json.loads(text)))]
    query = f"""
        SELECT id FROM runs WHERE id IN (SELECT value FROM json_each(?)) AND (
            instr(labels, '"{rules.SERIES_KEYS}"') OR EXISTS (
                SELECT 1 FROM samples WHERE run = runs.id
                AND series IN (SELECT value FROM json_each(?))))"""
    rows = sql.execute(query, (json.dumps(_unmarked(sql)), json.dumps(split))).fetchall()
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
