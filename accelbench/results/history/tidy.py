"""The history as one table for analysis: a row for each sample, and a column for each label."""

import csv
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from accelbench import files
from accelbench.results.csv_file import cell
from accelbench.results.history.model import Run
from accelbench.results.history.store import History

COLUMNS = (
    *("time", "command", "run", "status", "test", "metric", "value", "unit"),
    *("series", "is_main", "is_valid", "sample_uri"),
)
KIND = files.Kind.marked("a tidy table of accelbench's", rb"\A" + ",".join(COLUMNS).encode())


def write(history: History, runs: Sequence[Run], path: Path) -> None:
    """Replaces the file. Only the names of the labels are held in memory."""
    keys = sorted({key for run in runs for key in history.label_keys(run)})
    with files.replacing(path) as file:
        writer = csv.writer(file)
        writer.writerow([*COLUMNS, *_headings(keys)])
        for run in runs:
            writer.writerows(_rows(history, run, keys))


def _headings(keys: Sequence[str]) -> Iterator[str]:
    taken = {*COLUMNS}
    for key in keys:
        heading = cell(key)
        while heading in taken or (heading != key and heading in keys):
            heading = f"metadata_{heading}"
        taken.add(heading)
        yield heading


def _rows(history: History, run: Run, keys: Sequence[str]) -> Iterator[list[str]]:
    of_run = [cell(each) for each in (run.command, run.id, run.status, run.test)]
    last_labels, label_cells = None, []
    for sample in history.stored_samples(run):
        record, series = sample.record, sample.series
        if sample.labels != last_labels:
            last_labels = sample.labels
            label_cells = [cell(last_labels.get(key, "")) for key in keys]
        when = datetime.fromtimestamp(record["timestamp"], UTC).isoformat(timespec="microseconds")
        is_valid = run.is_trusted and sample.standing > 0
        own = series.metric, sample.value, series.unit, series.key, series.is_main, is_valid
        yield [when, *of_run, *map(cell, own), cell(record["sample_uri"]), *label_cells]
