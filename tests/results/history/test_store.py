import multiprocessing
import os
import signal
import sqlite3

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench.results import records
from accelbench.results.history import labels
from accelbench.results.history.database import HistoryError
from accelbench.results.history.store import History
from accelbench.results.report import summaries
from tests.results.history.made import sample

FORK = multiprocessing.get_context("fork")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.db"


def values(history, **options):
    return [[point.value for point in points] for _, points in history.series(**options)]


def test_pkbs_runs_form_one_series_whatever_else_changes(path):
    nights = [
        sample(
            n,
            100 + n,
            zone=f"us-central1-{'ab'[n]}",
            nvidia_driver_version=f"5{n}0",
            vm_names=f"pkb-night000{n}-0",
            output=f"gs://bucket/night000{n}/",
            loss=f"0.1234{n}",
            batch_size=64,
        )
        for n in range(2)
    ]
    with History(path) as history:
        history.add([*nights, sample(1, 7, batch_size=128), sample(1, 8, machine_type="g2")])
        assert values(history) == [[100, 101], [7], [8]]
        assert values(history, ignoring=["batch_size"]) == [[100, 7, 101], [8]]
        assert next(history.runs()).context == {
            "zone": "us-central1-b",
            "nvidia_driver_version": "510",
        }


def test_a_point_is_the_median_of_a_trusted_runs_valid_samples(path):
    steps = [sample(0, value, step=n) for n, value in enumerate((1, 50, 3))]
    failed = [sample(1, 9), sample(1, 1, "Run Failed", error_message="no quota")]
    with History(path) as history:
        history.add([*steps, *failed, sample(2, 9, **{"Result is ": " INVALID"})])
        history.add([sample(3, 9)], "UNFINISHED")
        assert values(history) == [[3]]
        assert history.find("night0001")[0].detail == "no quota"


def test_pkbs_log_events_are_kept_but_their_zeros_are_no_measurement(path):
    event = sample(0, 0.0, "eval_accuracy", "")
    event["labels"] += ",|event_type:POINT_IN_TIME|,|value:0.759|"
    with History(path) as history:
        history.add([sample(0, 5), event, sample(0, 0.0, "errors", "")])
        [run] = history.runs()
        assert {series.metric: v for series, v in history.values(run)} == {"speed": 5, "errors": 0}
        assert len(list(history.samples(run))) == 3
        assert "eval_accuracy" not in summaries.of_sides(history, [[run]], ())[0].samples


def test_a_curve_counts_by_its_end(path):
    with History(path) as history:
        history.add([sample(0, 0.3, epoch=1), sample(0, 0.5, epoch=2), sample(0, 0.9, final=True)])
        assert values(history) == [[0.9]]


def test_a_small_setting_is_not_taken_for_a_measurement():
    found = labels.identity({"rate": "0.00001", "took": "12.345", "loss": "0.0012345"}, "r")
    assert found == {"rate": "0.00001"}


@pytest.mark.parametrize(
    ("key", "splits"),
    [
        *((key, True) for key in ("data_disk_0_type", "clients_data_disk_0_iops", "nic_type")),
        *((key, True) for key in ("boot_disk_type", "gce_local_ssd_count", "config_name")),
        *((key, False) for key in ("verdict", "status", "comparable", "not_comparable_reason")),
    ],
)
def test_what_was_set_up_names_a_series_and_how_it_went_does_not(path, key, splits):
    listed = {"series_keys": "verdict,status,comparable,not_comparable_reason", "main_metric": 1}
    with History(path) as history:
        for test, more in (("ours", listed), ("pkbs", {})):
            history.add([sample(n, test=test, **{key: n}, **more) for n in range(2)])
        assert len(values(history, tests=["ours"])) == 1 + splits
        assert len(values(history, tests=["pkbs"])) == 1 + (splits and key != "config_name")


@pytest.mark.parametrize("key", ["/dev/loop0", "vm_1_/dev/nvme1n1", "retry_packet_count", "rtt"])
def test_pkbs_incidental_labels_split_nothing(key):
    assert labels.identity({key: "66000000", "cloud": "GCP"}, "r") == {"cloud": "GCP"}


TEXT = st.text(st.characters(codec="utf-8"), max_size=8)


@given(
    st.lists(st.dictionaries(st.sampled_from(["a", "b'", "zone", "step"]) | TEXT, TEXT), min_size=1)
)
def test_every_sample_comes_back_whole_and_lands_in_its_own_series(tmp_path_factory, label_sets):
    added = [sample(value=n) | {"labels": records.to_labels(s)} for n, s in enumerate(label_sets)]
    with History(tmp_path_factory.mktemp("h") / "h.db") as history:
        assert (history.add(added), history.add(added)) == (len(added), 0)
        [run] = history.runs()
        back = sorted(history.samples(run), key=lambda each: each["value"])
        given_labels = [records.from_labels(each["labels"]) for each in added]
        assert [each["metadata"] for each in back] == given_labels
        assert [each["sample_uri"] for each in back] == [each["sample_uri"] for each in added]
        wanted = {frozenset(labels.identity(each, run.id).items()) for each in given_labels}
        assert {frozenset(series.labels.items()) for series, _ in history.values(run)} == wanted


def test_writers_at_the_same_time_lose_nothing(path):
    def write(writer):
        for night in range(15):
            with History(path) as history:
                history.add([sample(night, run=f"w{writer}-{night}")])

    writers = [FORK.Process(target=write, args=(n,)) for n in range(4)]
    for each in writers:
        each.start()
    for each in writers:
        each.join()
    with History(path) as history:
        assert list(map(len, values(history))) == [60]


def test_a_kill_in_mid_write_leaves_what_was_there(path):
    def die_writing():
        with History(path) as history, history._database.writing() as sql:
            sql.execute("PRAGMA cache_size = 1")  # So that it spills into the file.
            sql.execute("DELETE FROM points")
            sql.executemany(
                "INSERT INTO notes VALUES ('a', ?, 0, ?)", ((n, "x" * 4000) for n in range(500))
            )
            os.kill(os.getpid(), signal.SIGKILL)

    with History(path) as history:
        history.add([sample()])
    size = path.stat().st_size
    writer = FORK.Process(target=die_writing)
    writer.start()
    writer.join()
    assert path.stat().st_size > size
    with History(path) as history:
        history.verify()
        assert (values(history), history.notes()) == ([[100]], [])


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: path.write_bytes(b"x"), "not a history"),
        (lambda path: path.write_bytes(b"my notes\n" * 50), "is damaged"),
        (lambda path: os.truncate(path, 9000), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9000] + b"\xff" * 9000), "is damaged"),
        (
            lambda path: sqlite3.connect(path).execute("PRAGMA user_version = 9"),
            "a newer accelbench",
        ),
        (lambda path: sqlite3.connect(path).execute("PRAGMA application_id = 0"), "not a history"),
    ],
)
def test_a_file_that_is_damaged_or_not_ours_is_reported_and_left_alone(path, harm, cause):
    with History(path) as history:
        history.add([sample()])
    harm(path)
    before = path.read_bytes()
    with pytest.raises(HistoryError, match=cause), History(path) as history:
        history.verify()
    assert path.read_bytes() == before
