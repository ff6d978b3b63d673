"""Adds samples to the tables. An import brings millions, so labels are worked out once for all
the samples that share them."""

import hashlib
import json
import sqlite3
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from accelbench.metrics import DIRECTION_LABEL, sweep_options
from accelbench.results import records
from accelbench.results.history import labels as rules
from accelbench.results.history import relabelling
from accelbench.results.history.database import mark_relabelled, note_direction
from accelbench.results.history.model import IMPORTED, Series
from accelbench.results.records import Record

_RUN_FIELDS = ("product_name", "official", "owner")
_FINAL = "|final:True|"
"""Marks the end of a curve, which stands for all of it."""
_MOST_CACHED = 20_000
FACTS = ("lscpu", "proccpu", "proccpu_mapping", "cpu_vuln", "gcc_version", "glibc_version")
"""Samples that only carry labels."""


class _Labelled(NamedTuple):
    extras: int
    identity: frozenset[tuple[str, str]]
    is_main: bool
    is_valid: bool
    direction: str


@dataclass
class _Run:
    id: int
    uri: str
    labels: dict[str, str]
    context: dict[str, str]
    seen: dict[str, _Labelled] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.parts = frozenset(f"{key}:{value}" for key, value in self.labels.items())
        self.identity = rules.identity(self.labels, self.uri)
        self.is_invalid = rules.is_invalid(self.labels)


class Writer:
    """It must be dropped after a transaction that failed, since it remembers row ids."""

    def __init__(self, sql: sqlite3.Connection) -> None:
        self._sql = sql
        self._series: dict[tuple[object, ...], int] = {}
        self._extras: dict[tuple[frozenset[str], frozenset[str]], tuple[int, dict[str, str]]] = {}

    def add(self, batch: Iterable[Record], status: str) -> int:
        """Returns how many were new. `status` is for the runs that are."""
        by_run: dict[tuple[str, str], list[Record]] = defaultdict(list)
        for record in map(relabelling.corrected, batch):
            by_run[record["run_uri"], record["test"]].append(record)
        for cache in (self._series, self._extras):
            if len(cache) > _MOST_CACHED:
                cache.clear()
        return sum(self._add_to_run(each, status) for each in by_run.values())

    def _add_to_run(self, batch: list[Record], status: str) -> int:
        run, rows = self._run(batch, status), []
        directions: dict[tuple[str, str, str, str], float] = defaultdict(float)
        for record in batch:
            text, metric = record["labels"], record["metric"]
            labelled = run.seen.get(text)
            if labelled is None:
                labelled = run.seen[text] = self._label(run, text, is_fact=metric in FACTS)
            standing = (labelled.is_valid and metric not in FACTS) * (1 + (_FINAL in text))
            if not record["value"] and "|event_type:" in text:
                standing *= not rules.is_empty_event(record["value"], records.from_labels(text))
            series = self._series_of(record, labelled)
            sample = record["sample_uri"], series, record["timestamp"], record["value"]
            rows.append((run.id, *sample, standing, labelled.extras))
            if labelled.direction:
                said = record["test"], metric, record["unit"], labelled.direction
                directions[said] = max(directions[said], record["timestamp"])
            if metric == records.RUN_FAILED:
                self._sql.execute(
                    "UPDATE runs SET status = 'FAILED', detail = ? WHERE id = ? AND status = ?",
                    (records.from_labels(text).get("error_message"), run.id, IMPORTED),
                )
        for said, newest in directions.items():
            note_direction(self._sql, *said, newest)
        insert = "INSERT OR IGNORE INTO samples VALUES (?, ?, ?, ?, ?, ?, ?)"
        if added := self._sql.executemany(insert, rows).rowcount:
            self._sql.execute(
                "UPDATE runs SET time = min(time, ?), context = ? WHERE id = ?",
                (min(row[3] for row in rows), json.dumps(run.context), run.id),
            )
            self.update_points(run.id)
        return added

    def _run(self, batch: list[Record], status: str) -> _Run:
        first = next((each for each in batch if f"|{rules.MAIN}:" in each["labels"]), batch[0])
        key = first["run_uri"], first["test"]
        query = "SELECT id, labels, context FROM runs WHERE uri = ? AND test = ?"
        if not (row := self._sql.execute(query, key).fetchone()):
            fields = json.dumps({name: first.get(name) for name in _RUN_FIELDS})
            labels = records.from_labels(first["labels"])
            # The best of a sweep depends on which points it had.
            context = rules.context(labels) | sweep_options(first["test"], labels)
            texts = json.dumps(labels), json.dumps(context)
            cursor = self._sql.execute(
                "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, NULL, ?, ?, ?)",
                (*key, first["timestamp"], status, fields, *texts),
            )
            row = cursor.lastrowid, *texts
            mark_relabelled(self._sql, [cursor.lastrowid or 0])
        return _Run(row[0], key[0], json.loads(row[1]), json.loads(row[2]))

    def _label(self, run: _Run, text: str, *, is_fact: bool) -> _Labelled:
        parts = frozenset(text[1:-1].split("|,|")) if text else frozenset()
        difference = parts - run.parts, run.parts - parts
        extras, added = self._extras.get(difference) or self._new_extras(*difference)
        dropped = {part.partition(":")[0] for part in difference[1]}
        is_repeated = any(key in run.labels and key not in dropped for key in added)
        if is_repeated or len(added) < len(difference[0]) or "" in parts:
            # PKB does not escape a `|,|` in a value. Of a key's values, the last stands.
            plain = records.to_labels(records.from_labels(text))
            return self._label(run, plain, is_fact=is_fact)
        if not is_fact:
            run.context |= rules.context(added)
        if rules.SERIES_KEYS in run.labels or rules.SERIES_KEYS in added or run.is_invalid:
            whole = records.from_labels(text)
            identity, is_main = rules.identity(whole, run.uri), rules.is_main(whole)
            is_invalid, direction = rules.is_invalid(whole), whole.get(DIRECTION_LABEL, "")
        else:  # PKB's labels are judged one by one, so only those that differ need a look.
            identity = run.identity | rules.identity(added, run.uri)
            for key in dropped & run.identity.keys():
                if identity[key] is run.identity[key]:
                    del identity[key]
            is_main, is_invalid, direction = True, rules.is_invalid(added), ""
        named = frozenset(() if is_fact else identity.items())
        return _Labelled(extras, named, is_main, not is_invalid, direction)

    def _new_extras(
        self, added: frozenset[str], gone: frozenset[str]
    ) -> tuple[int, dict[str, str]]:
        labels = dict(part.partition(":")[::2] for part in sorted(added))
        found = self.extras_id(labels, (part.partition(":")[0] for part in gone))
        return self._extras.setdefault((added, gone), (found, labels))

    def extras_id(self, added: Mapping[str, str], dropped: Iterable[str]) -> int:
        texts = json.dumps(added, sort_keys=True), json.dumps(sorted(dropped))
        digest = hashlib.blake2b("".join(texts).encode(), digest_size=16).digest()
        return self._find_or_add("extras", "digest", digest, *texts)

    def _series_of(self, record: Record, labelled: _Labelled) -> int:
        name = record["test"], record["metric"], record["unit"]
        key = *name, labelled.identity, labelled.is_main
        if (found := self._series.get(key)) is None:
            series = Series(*name, dict(labelled.identity), labelled.is_main)
            found = self._series[key] = self.series_id(series)
        return found

    def series_id(self, series: Series) -> int:
        name = series.key, series.test, series.metric, series.unit
        labels = json.dumps(series.labels, sort_keys=True)
        found = self._find_or_add("series", "key", *name, labels, series.is_main)
        if series.is_main:
            self._sql.execute("UPDATE series SET is_main = 1 WHERE id = ?", (found,))
        return found

    def _find_or_add(self, table: str, column: str, *values: Any) -> int:
        row = self._sql.execute(f"SELECT id FROM {table} WHERE {column} = ?", values[:1]).fetchone()
        if row:
            return int(row[0])
        insert = f"INSERT INTO {table} VALUES (NULL{', ?' * len(values)})"
        return int(self._sql.execute(insert, values).lastrowid or 0)

    def update_points(self, run: int) -> None:
        by_standing: list[dict[int, list[float]]] = [defaultdict(list) for _ in range(3)]
        query = "SELECT standing, series, value FROM samples WHERE run = ? AND standing"
        for standing, series, value in self._sql.execute(query, (run,)):
            by_standing[standing][series].append(value)
        values = by_standing[1] | by_standing[2]
        points = ((series, run, statistics.median(each)) for series, each in values.items())
        self._sql.executemany("INSERT OR REPLACE INTO points VALUES (?, ?, ?)", points)
