"""Sorts the runs that accelbench 0.1.0 put into a history file into today's series.

The schema's version stays as it is, so that release can go on using the file. The runs that it adds
are not marked as relabelled, and are taken up when the file is next opened.
"""

import functools
import json
import sqlite3

from accelbench.results.history import labels as rules
from accelbench.results.history import relabelling
from accelbench.results.history.database import (
    RELABELLED,
    Database,
    HistoryError,
    has_marks,
    mark_relabelled,
)
from accelbench.results.history.model import UNFINISHED, Series
from accelbench.results.history.writer import FACTS, Writer


def migrate(database: Database) -> None:
    """A file that cannot be written is read through a migrated copy."""
    with database.explaining():
        if not _unmarked(database.connection):
            return
        try:
            _migrate(database)
        except HistoryError:
            if _due(database.connection):
                with database.moving_to_a_copy():
                    _migrate(database)


def _migrate(database: Database) -> None:
    with database.writing() as sql:  # Only now is it certain that no other process has done it.
        sorter = _Sorter(sql)
        for run in _due(sql):
            sorter.sort(run)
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


class _Sorter:
    """It reads only the labels that bear on a series, and so meets few different samples."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql, self._writer = sql, Writer(sql)
        self._place = functools.lru_cache(1 << 16)(self._new_place)

    def sort(self, run: int) -> None:
        sql = self._sql
        test, text = sql.execute("SELECT test, labels FROM runs WHERE id = ?", (run,)).fetchone()
        labels = json.loads(text)
        bearing = frozenset(pair for pair in labels.items() if _bears_on_series(pair[0]))
        query = "SELECT uri, series, extras, standing FROM samples WHERE run = ?"
        samples = sql.execute(query, (run,)).fetchall()
        sql.executemany(
            "DELETE FROM points WHERE series = ? AND run = ?", {(each[1], run) for each in samples}
        )
        sql.executemany(
            "UPDATE samples SET series = ?, extras = ?, standing = ? WHERE run = ? AND uri = ?",
            [(*self._place(bearing, *place), run, uri) for uri, *place in samples],
        )
        text = json.dumps(relabelling.corrected_labels(test, "", labels))
        sql.execute("UPDATE runs SET labels = ? WHERE id = ?", (text, run))
        self._writer.update_points(run)

    def _new_place(
        self, of_run: frozenset[tuple[str, str]], series: int, extras: int, standing: int
    ) -> tuple[int, int, int]:
        query = "SELECT test, metric, unit, labels FROM series WHERE id = ?"
        test, metric, unit, text = self._sql.execute(query, (series,)).fetchone()
        query = "SELECT added, dropped FROM extras WHERE id = ?"
        added, dropped = map(json.loads, self._sql.execute(query, (extras,)).fetchone())

        given = {key: value for key, value in of_run if key not in dropped}
        given |= {key: value for key, value in added.items() if _bears_on_series(key)}
        labels = relabelling.corrected_labels(test, metric, given)
        base = relabelling.corrected_labels(test, "", dict(of_run))
        extras = self._writer.extras_id(
            {k: v for k, v in added.items() if not _bears_on_series(k)}
            | dict(labels.items() - base.items()),
            {k for k in dropped if not _bears_on_series(k)}
            | {k for k, _ in base.items() - labels.items()},
        )
        if metric in FACTS:
            return series, extras, standing

        if rules.SERIES_KEYS in labels:
            identity = rules.identity(json.loads(text) | labels, "")
        else:
            identity = {k: v for k, v in json.loads(text).items() if not rules.is_incidental(k)}
        if standing or (rules.is_invalid(given) and not rules.is_invalid(labels)):
            standing = 1 + (labels.get("final") == "True")
        sorted_anew = Series(test, metric, unit, identity, rules.is_main(labels))
        return self._writer.series_id(sorted_anew), extras, standing


@functools.lru_cache(1 << 14)
def _bears_on_series(key: str) -> bool:
    return key in relabelling.KEYS or rules.is_equipment(key) or rules.is_outcome(key)
