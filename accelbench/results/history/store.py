"""The history, as the rest of accelbench reads and writes it."""

import itertools
import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

from accelbench.results import records
from accelbench.results.history import migration
from accelbench.results.history.database import Database, directions
from accelbench.results.history.model import (
    IMPORTED,
    TRUSTED,
    UNFINISHED,
    Note,
    Point,
    Run,
    Series,
    StoredSample,
)
from accelbench.results.history.writer import Writer
from accelbench.results.records import Record

_BATCH = 20_000
"""Samples in one transaction, so that an import holds up no other writer for long."""
_PAGE, _SPOOL_BYTES, _CACHED_SERIES = 500, 256 << 10, 1000
_RUNS = "SELECT uri, test, time, status, detail, labels, context FROM runs"
_SAMPLES = "runs JOIN samples ON samples.run = runs.id JOIN series ON series.id = samples.series"
_POINTS = "SELECT run, value FROM points WHERE series = ?"
_SOME_POINTS = f"{_POINTS} AND run IN (SELECT value FROM json_each(?))"
_RUNS_OF_SERIES = "SELECT json_group_array(run) FROM points WHERE series = ?"


class History:
    """Any number of processes may use one file. Every method may raise `HistoryError`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.problems: list[str] = []
        """What was left out of a history in a bucket, such as a damaged object."""
        self._database = Database(path)
        self.verify = self._database.verify
        try:
            migration.migrate(self._database)
        except BaseException:
            self._database.connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.connection.close()

    def add(self, samples: Iterable[Record], status: str = IMPORTED) -> int:
        """Takes samples with `labels` text. Returns how many it did not have."""
        writer, rest, added = Writer(self._database.connection), iter(samples), 0
        while batch := list(itertools.islice(rest, _BATCH)):
            with self._database.writing():
                added += writer.add(batch, status)
        return added

    def finish(self, run: Run) -> None:
        """Sets a run's status and detail. The rest is used only if it has no samples."""
        with self._database.writing() as sql:
            sql.execute(
                "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, '{}', ?, ?) ON CONFLICT (uri, test) "
                "DO UPDATE SET status = excluded.status, detail = excluded.detail",
                (
                    *(run.id, run.test, run.time, run.status, records.storable(run.detail)),
                    *map(json.dumps, (run.labels, run.context)),
                ),
            )

    def note(
        self, kind: str, key: str, content: Mapping[str, Any], when: float | None = None
    ) -> bool:
        """Returns whether it is new. The first of a kind and key stands."""
        row = kind, key, time.time() if when is None else when, json.dumps(content)
        with self._database.writing() as sql:
            return sql.execute("INSERT OR IGNORE INTO notes VALUES (?, ?, ?, ?)", row).rowcount > 0

    def notes(self, kind: str | None = None) -> list[Note]:
        query = "SELECT * FROM notes WHERE ?1 IS NULL OR kind = ?1 ORDER BY time"
        return [
            Note(k, key, when, json.loads(text)) for k, key, when, text in self._rows(query, kind)
        ]

    def runs(self, since: float = -1e18, limit: int = -1) -> Iterator[Run]:
        """Newest first."""
        query = f"{_RUNS} WHERE time >= ? ORDER BY time DESC, id DESC LIMIT ?"
        return map(_run, self._rows(query, since, limit))

    def find(self, name: str) -> list[Run]:
        """The run with that id, or else all of the command with that --run_uri, oldest first."""
        query = f"{_RUNS} WHERE uri = ?1 OR (uri > ?1 || '-' AND uri < ?1 || '.') ORDER BY time, id"
        return list(map(_run, self._rows(query, name)))

    def find_by_prefix(self, prefix: str) -> list[Run]:
        """Oldest first."""
        query = f"{_RUNS} WHERE substr(uri, 1, length(?1)) = ?1 ORDER BY time, id"
        return list(map(_run, self._rows(query, prefix)))

    def context(self, run_id: str, test: str) -> dict[str, str]:
        rows = self._rows("SELECT context FROM runs WHERE uri = ? AND test = ?", run_id, test)
        return dict(json.loads(rows[0][0])) if rows else {}

    def samples(self, run: Run, metrics: Collection[str] = ()) -> Iterator[Record]:
        """With `metadata`, whose values are text. Of all metrics, unless some are named."""
        return (each.record for each in self.stored_samples(run, metrics))

    def stored_samples(self, run: Run, metrics: Collection[str] = ()) -> Iterator[StoredSample]:
        """As `samples`, each with its series."""
        query = f"""
            SELECT samples.time, value, samples.uri, fields, added, dropped, standing,
                series.test, metric, unit, series.labels, is_main
            FROM {_SAMPLES} JOIN extras ON extras.id = samples.extras
            WHERE runs.uri = ?1 AND runs.test = ?2
                AND (?3 = '[]' OR metric IN (SELECT value FROM json_each(?3)))
            ORDER BY samples.time, metric"""
        series_of = lru_cache(_CACHED_SERIES)(partial(_series, said=self._directions()))
        for row in self._spooled(query, run.id, run.test, json.dumps([*metrics])):
            when, value, uri, fields, added, dropped, standing = row[:7]
            series, gone = series_of(row[7:]), json.loads(dropped)
            labels = {key: text for key, text in run.labels.items() if key not in gone}
            record = {
                **dict.fromkeys(records.FIELDS),
                "timestamp": when,
                "metric": series.metric,
                "value": value,
                "unit": series.unit,
                **json.loads(fields),
                "test": run.test,
                "run_uri": run.id,
                "sample_uri": uri,
                "metadata": labels | json.loads(added),
            }
            yield StoredSample(record, series, standing)

    def metric_names(self, run: Run) -> list[str]:
        query = f"SELECT DISTINCT metric FROM {_SAMPLES} WHERE runs.uri = ? AND runs.test = ?"
        return [name for [name] in self._rows(query, run.id, run.test)]

    def label_keys(self, run: Run) -> set[str]:
        """Of all its samples."""
        query = f"""
            SELECT DISTINCT label.key
            FROM {_SAMPLES} JOIN extras ON extras.id = samples.extras, json_each(added) AS label
            WHERE runs.uri = ? AND runs.test = ?"""
        return {*run.labels, *(key for [key] in self._rows(query, run.id, run.test))}

    def values(self, run: Run) -> list[tuple[Series, float]]:
        """Its point in each series, whatever its status."""
        query = """
            SELECT series.test, metric, unit, series.labels, is_main, value
            FROM points JOIN series ON series.id = points.series
            WHERE run = (SELECT id FROM runs WHERE uri = ?1 AND test = ?2) AND series IN (
                SELECT series FROM samples JOIN runs ON runs.id = run WHERE runs.uri = ?1)"""
        rows, said = self._rows(query, run.id, run.test), self._directions()
        return [(_series(row[:-1], said), row[-1]) for row in rows]

    def rejections(self, since: float) -> list[tuple[Run, list[Mapping[str, str]]]]:
        """The runs whose results did not count, newest first, with the labels of those series."""
        # Samples that only carry labels count for nothing either. They are 0, and have no points.
        query = f"""
            SELECT DISTINCT runs.id, series.labels
            FROM runs INDEXED BY runs_by_time CROSS JOIN samples ON samples.run = runs.id
            CROSS JOIN series ON series.id = samples.series
            WHERE runs.time >= ? AND status != '{UNFINISHED}' AND (value = 0 OR NOT standing) AND (
                value != 0 OR metric = 'valid' OR metric = 'threshold_met' AND status = 'FAILED'
                OR NOT standing AND EXISTS (SELECT 1 FROM points WHERE points.series = series.id))
            ORDER BY runs.time DESC"""
        found: dict[int, list[Mapping[str, str]]] = defaultdict(list)
        for number, labels in self._rows(query, since):
            found[number].append(json.loads(labels))
        return [(_run(*self._rows(f"{_RUNS} WHERE id = ?", n)), each) for n, each in found.items()]

    def series(
        self,
        *,
        ignoring: Collection[str] = (),
        tests: Collection[str] = (),
        pick: Callable[[list[int]], list[int]] | None = None,
    ) -> Iterator[tuple[Series, list[Point]]]:
        """The main ones, one at a time, each with its points, oldest first. Failed runs give none.

        Series that differ only in the labels of `ignoring` are joined. `pick` chooses among a
        series' runs, oldest first, and only those are read.
        """
        for series, read in self.series_on_demand(ignoring=ignoring, tests=tests, pick=pick):
            if points := read():
                yield series, points

    def series_on_demand(
        self,
        *,
        ignoring: Collection[str] = (),
        tests: Collection[str] = (),
        pick: Callable[[list[int]], list[int]] | None = None,
    ) -> list[tuple[Series, Callable[[], list[Point]]]]:
        """As `series`, but each has a function that reads its points. It may find none."""
        trusted = {
            number: (when, uri)
            for number, when, uri in self._rows(
                "SELECT id, time, uri FROM runs WHERE status IN (?, ?)", *TRUSTED
            )
        }
        query = "SELECT id, test, metric, unit, labels, is_main FROM series WHERE is_main"
        members: dict[str, list[tuple[int, Series]]] = defaultdict(list)
        said = self._directions()
        for number, *row in self._rows(f"{query} ORDER BY test, metric, unit, id"):
            if tests and row[0] not in tests:
                continue
            each = _series(row, said).without(ignoring)
            members[each.key].append((number, each))

        picked: dict[str, str] = {}  # The metrics of one set-up have the same runs.

        def rows(number: int) -> list[Any]:
            if not pick:
                return self._rows(_POINTS, number)
            [[runs]] = self._rows(_RUNS_OF_SERIES, number)
            if runs not in picked:
                known = sorted(trusted.keys() & json.loads(runs), key=trusted.__getitem__)
                picked[runs] = json.dumps(pick(known))
            return self._rows(_SOME_POINTS, number, picked[runs])

        def points(group: list[tuple[int, Series]]) -> list[Point]:
            return sorted(
                Point(found[0], value, found[1])
                for number, _ in group
                for run, value in rows(number)
                if (found := trusted.get(run))
            )

        return [(group[0][1], partial(points, group)) for group in members.values()]

    def _directions(self) -> dict[tuple[str, ...], str]:
        with self._database.explaining():
            return directions(self._database.connection)

    def _rows(self, query: str, *values: object) -> list[Any]:
        """All at once, since an open cursor would keep every writer out."""
        with self._database.explaining():
            return self._database.connection.execute(query, values).fetchall()

    def _spooled(self, query: str, *values: object) -> Iterator[Any]:
        """As `_rows`, but a great many wait in a temporary file, and not in memory."""
        with tempfile.SpooledTemporaryFile(_SPOOL_BYTES, "w+") as spool:
            with self._database.explaining():
                cursor = self._database.connection.execute(query, values)
                while rows := cursor.fetchmany(_PAGE):
                    spool.write(f"{json.dumps(rows)}\n")
            spool.seek(0)
            for page in spool:
                yield from map(tuple, json.loads(page))


def _run(row: Any) -> Run:
    uri, test, when, status, detail, labels, context = row
    return Run(uri, test, when, status, detail, json.loads(labels), json.loads(context))


def _series(row: Any, said: Mapping[tuple[str, ...], str]) -> Series:
    test, metric, unit, labels, is_main = row
    direction = said.get((test, metric, unit), "")
    return Series(test, metric, unit, json.loads(labels), bool(is_main), direction)
