"""`pkb history export --tidy_csv_path`, as pandas reads it."""

import tracemalloc

import pandas as pd
import pytest

from accelbench.cli.main import main
from accelbench.results.history import tidy
from accelbench.results.history.store import History
from tests.results.history.made import START, sample

TEXTS = ['a,"b"\nc\rd', "größe 数", "|x:y|"]


@pytest.fixture
def history(tmp_path):
    with History(tmp_path / "h.db") as opened:
        yield opened


def export(history, path, *words):
    flags = f"--history_db={history.path}", f"--tidy_csv_path={path}"
    return main(["history", "export", *words, *flags])


def test_pandas_reads_a_row_for_each_sample_with_its_status_series_and_run(history, tmp_path):
    history.add([sample(0, 0.1, run="a-1", batch=8), sample(0, -2e-9, "loss", "", "a-1", epoch=3)])
    history.add([sample(1, 7, run="b-1", batch=8, valid=False) | {"timestamp": START + 1e5 + 0.5}])
    history.add([sample(2, 9, run="c-1", batch=16)], "FAILED")
    path = tmp_path / "t.csv"
    assert export(history, path) == 0
    table = pd.read_csv(path, parse_dates=["time"])
    assert [*table.columns] == [*tidy.COLUMNS, "batch", "cloud", "epoch", "machine_type", "valid"]
    assert table[
        ["command", "run", "status", "metric", "value", "is_valid"]
    ].to_numpy().tolist() == [
        ["a", "a-1", "IMPORTED", "loss", -2e-9, True],
        ["a", "a-1", "IMPORTED", "speed", 0.1, True],
        ["b", "b-1", "IMPORTED", "speed", 7, False],
        ["c", "c-1", "FAILED", "speed", 9, False],
    ]
    assert table.time[2] == pd.Timestamp(START + 1e5 + 0.5, unit="s", tz="UTC")
    assert table.batch.fillna(0).tolist() == [0, 8, 8, 16]
    assert table.series[1] == table.series[2] != table.series[3]
    assert {*table[table.is_valid].series} == {series.key for series, _ in history.series()}

    assert export(history, path, "c", "c-1") == 0
    assert pd.read_csv(path).run.tolist() == ["c-1"]


def test_text_stays_text_and_no_label_hides_a_column(history, tmp_path):
    labels = {"status": "mine", "metadata_status": "too", "=key": "=1+1", "at": "@SUM(A1)"}
    history.add(sample(n, 1, "-cmd|x", note=text, **labels) for n, text in enumerate(TEXTS))
    path = tmp_path / "t.csv"
    assert export(history, path) == 0
    table = pd.read_csv(path)
    assert table.note.tolist() == TEXTS
    assert table.loc[0, ["metric", "'=key", "at"]].tolist() == ["'-cmd|x", "'=1+1", "'@SUM(A1)"]
    statuses = ["status", "metadata_status", "metadata_metadata_status"]
    assert table.loc[0, statuses].tolist() == ["IMPORTED", "too", "mine"]


def test_it_replaces_only_a_table_of_its_own_and_only_with_runs(history, tmp_path, capsys):
    history.add([sample()])
    (theirs := tmp_path / "theirs.csv").write_text("time,value\n")
    assert export(history, theirs) == 1
    assert "is not a tidy table" in capsys.readouterr().err
    assert theirs.read_text() == "time,value\n"
    ours = tmp_path / "t.csv"
    assert export(history, ours) == 0
    assert export(history, ours, "--benchmarks=other") == 1
    assert len(pd.read_csv(ours)) == 1


def test_standard_output_holds_only_the_table(history, capfd):
    history.add([sample()])
    assert export(history, "/dev/stdout") == 0
    assert len(capfd.readouterr().out.splitlines()) == 2


def test_memory_does_not_grow_with_a_runs_samples(history, tmp_path):
    def peak(name, count):
        history.add(sample(0, n, run=name, step=n) for n in range(count))
        tracemalloc.start()
        tidy.write(history, history.find(name), tmp_path / "t.csv")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak("large", 8000) < 1.3 * peak("small", 2000)
