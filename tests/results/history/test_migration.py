"""What accelbench 0.1.0 stored with labels that kept it out of its series."""

import contextlib
import multiprocessing
import os
import sqlite3
import tempfile
from pathlib import Path

import pytest

from accelbench.cli.main import main
from accelbench.results.history import migration, relabelling, results_files
from accelbench.results.history.database import HistoryError
from accelbench.results.history.store import History
from accelbench.results.regressions.analysis import analyse
from accelbench.results.report import rankings, summaries, unranked
from tests.results.history import released
from tests.results.history.made import DAY, START

FORK = multiprocessing.get_context("fork")
POINTS = {
    ("mlperf", "short", "speed"): [1000],
    ("mlperf", "mini", "speed"): [1000],
    ("mlperf", "mini", "time_to_train"): [600],
    ("mlperf", "mini", "eval_accuracy"): [0.9601],  # Not the 0.5 of the run that missed.
    ("mlcube", "short", "speed"): [1000],
    ("mlcube", "short", "task_time"): [700],
    ("dlio", "mini", "throughput"): [100],
    ("dlio", "mini", "accelerator_utilization"): [95],
    ("pnetcdf_mnist", "mini", "Accuracy"): [96.4],
    ("pnetcdf_mnist", "mini", "Loss"): [0.3333],
    ("pnetcdf_mnist", "mini", "Examples Per Second"): [1000],
}


@pytest.fixture
def path(tmp_path):
    released.unpack_history(tmp_path / "history.db")
    return tmp_path / "history.db"


def points(history):
    found = [
        ((series.test, series.labels["scale"], series.metric), [round(p.value, 4) for p in each])
        for series, each in history.series()
    ]
    assert len(found) == len(dict(found)), "A series has forked."
    return dict(found)


def stored(path, query):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as sql:
        return sql.execute(query).fetchall()


def released_samples():
    return list(results_files.read(released.RESULTS, pytest.fail))


def test_a_history_file_gains_its_points_and_loses_nothing(path):
    kept = (
        "SELECT run, uri, time, value FROM samples",
        "SELECT id, uri, test, time, status, detail, fields, context FROM runs",
        "SELECT * FROM notes",
        "PRAGMA user_version",
    )
    before = [stored(path, query) for query in kept]
    with History(path) as history:
        assert points(history) == POINTS
        runs = summaries.collect(history, ())
        assert not unranked.of(runs, rankings.of(runs))
        assert history.add(released_samples()) == 0
    assert [stored(path, query) for query in kept] == before
    migrated = path.read_bytes()
    with History(path):
        assert path.read_bytes() == migrated


@pytest.mark.parametrize("name", ["history", "nights"])
def test_a_migrated_file_holds_what_an_import_of_its_samples_would(path, tmp_path, name):
    def content(history):
        return {
            (run.id, run.test): (
                sorted(
                    (s["metric"], s["value"], sorted(s["metadata"].items()))
                    for s in history.samples(run)
                ),
                sorted(
                    (series.key, series.is_main, value) for series, value in history.values(run)
                ),
            )
            for run in history.runs()
        }

    released.unpack_history(path, name)
    with History(path) as migrated, History(tmp_path / "new.db") as imported:
        imported.add(released_samples() if name == "history" else released.nights())
        assert content(migrated) == content(imported)


@pytest.mark.parametrize("source", ["history", "results"])
def test_new_runs_join_the_old_ones(source, replay, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path(replay.flags.history_db)
    if source == "history":
        released.unpack_history(path)
    else:
        assert main(["history", "import", str(released.RESULTS), f"--history_db={path}"]) == 0
    released.record(replay, START + DAY, pace=0.5)
    with History(path) as history:
        found = points(history)
    assert {key: values[:-1] for key, values in found.items()} == POINTS


def assert_only_what_was_hidden_is_open(history):
    found = analyse(history, now=START + 20 * DAY)
    assert [(alert.kind, alert.test) for alert in found.alerts] == [("regression", "loops")]
    accepted = [s.series.test for each in found.assessments for s in each.steps if s.is_accepted]
    assert accepted == ["disks", "disks", "early", "steady"]
    assert sorted(each.nights for each in found.assessments) == [10, *[20] * 5]


def test_accepted_alerts_stay_so_when_their_series_are_sorted_anew(path):
    released.unpack_history(path, "nights")
    with History(path) as history:
        assert_only_what_was_hidden_is_open(history)


def test_a_run_that_the_old_release_finishes_later_is_taken_up(path):
    stored(path, "UPDATE runs SET status = 'UNFINISHED' WHERE uri LIKE 'short-%'")
    with History(path) as history:
        assert ("mlperf", "short", "speed") not in points(history)
    stored(path, "UPDATE runs SET status = 'SUCCEEDED'")
    with History(path) as history:
        assert points(history) == POINTS


def test_processes_that_open_it_at_once_all_see_it_whole(path):
    def look():
        start.wait()
        with History(path) as history:
            assert points(history) == POINTS

    start = FORK.Barrier(3)
    processes = [FORK.Process(target=look) for _ in range(start.parties)]
    for each in processes:
        each.start()
    for each in processes:
        each.join()
    assert [each.exitcode for each in processes] == [0] * 3


def test_an_interrupted_migration_changes_nothing(path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr(migration, "mark_relabelled", interrupt)  # It is the last step.
    with pytest.raises(KeyboardInterrupt):
        History(path)
    assert path.read_bytes() == before


@contextlib.contextmanager
def without_root():
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_file_that_cannot_be_written_shows_its_points_and_refuses_writes():
    with tempfile.NamedTemporaryFile() as file:  # Only its owner may enter pytest's own folder.
        released.unpack_history(path := Path(file.name))
        path.chmod(0o444)
        content = path.read_bytes()
        with without_root(), History(path) as history:
            assert points(history) == POINTS
            with pytest.raises(HistoryError, match="readonly"):
                history.note("accepted", "another", {})
        assert path.read_bytes() == content


def test_a_flag_that_dlio_never_heeded_names_no_series():
    given = {"series_keys": "cpu_stand_in,scale", "cpu_stand_in": "True", "scale": "mini"}
    assert relabelling.corrected_labels("dlio", "throughput", given)["series_keys"] == "scale"
