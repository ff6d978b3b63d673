import gzip
import hashlib
import json

import platformdirs
import pytest

from accelbench.config.invocation import Invocation
from accelbench.results import records, uploads
from accelbench.results.history import bucket, bucket_objects, location
from accelbench.results.history.bucket_recorder import BucketRecorder
from accelbench.results.history.model import UNFINISHED, Run
from accelbench.results.history.store import History
from accelbench.results.recorder import Recorder
from tests.lab.gcp.server import LOSE_THE_REPLY, Gcp
from tests.providers.gcp.test_dead_controller import L4, kill_in_run
from tests.results.history import released
from tests.results.history.made import sample
from tests.results.history.test_migration import (
    POINTS,
    assert_only_what_was_hidden_is_open,
    points,
    released_samples,
)

PLACE = "gs://perf/history"
FLAGS = Invocation(history_db=PLACE)
SAMPLES = [sample(night, 100.0 + night) for night in range(7)]
VALUES = [each["value"] for each in SAMPLES]


def fill():
    with location.opened(FLAGS) as history:
        return history.add(SAMPLES)


def values():
    with location.opened(FLAGS) as history:
        return [point.value for _, points in history.series() for point in points]


def test_each_run_is_one_object_however_often_it_is_imported(cloud, new_runner):
    assert fill() == 7
    stored = dict(cloud.objects)
    new_runner()
    assert (fill(), values()) == (0, VALUES)
    assert (len(stored), cloud.objects) == (7, stored)


def test_a_cold_runner_reads_one_copy_and_not_every_run(cloud, new_runner, monkeypatch):
    monkeypatch.setattr(bucket, "COPY_AFTER", 5)
    fill()
    [copy] = cloud.names("history/cache")
    new_runner()
    cloud.calls.clear()
    assert values() == VALUES
    assert [name for call, name in cloud.calls if call == "download"] == [copy]
    cloud.put(copy, b"torn")
    new_runner()
    assert values() == VALUES


def test_the_last_releases_runs_give_points_and_its_caches_are_left_alone(cloud):
    folder = platformdirs.user_cache_path("accelbench", ensure_exists=True) / "history"
    folder.mkdir()
    cache = folder / f"{bucket_objects.HistoryBucket(PLACE).local_name}-0.1.0-1.db"
    released.unpack_history(cache)
    content = cache.read_bytes()
    cloud.put("history/cache/0.1.0-1.db.gz", gzip.compress(content))
    BucketRecorder(PLACE).add(released_samples(), "SUCCEEDED")
    stored = dict(cloud.objects)
    with location.opened(FLAGS) as history:
        assert points(history) == POINTS
    assert (cloud.objects, cache.read_bytes()) == (stored, content)
    assert folder.stat().st_mode & 0o777 == 0o700


def test_the_last_releases_accepted_alerts_stay_so(cloud, tmp_path):
    released.unpack_history(tmp_path / "nights.db", "nights")
    with History(tmp_path / "nights.db") as old:
        for note in old.notes():
            bucket_objects.HistoryBucket(PLACE).put(*bucket_objects.of_note(note))
    bucket_objects.HistoryBucket(PLACE).put(
        *bucket_objects.of_run(list(released.nights()), "IMPORTED")
    )
    with location.opened(FLAGS) as history:
        assert_only_what_was_hidden_is_open(history)


def test_the_cache_is_only_a_cache(cloud):
    fill()
    del cloud.objects[cloud.names()[0]]
    assert values() == VALUES[1:]
    with location.opened(FLAGS) as history:
        path = history.path
    path.write_bytes(b"torn" * 1000)
    assert values() == VALUES[1:]


@pytest.mark.parametrize(
    ("content", "why"),
    [(b"torn", "damaged"), (gzip.compress(b'{"format": 2}', mtime=0), "newer")],
    ids=["damaged", "newer"],
)
def test_an_unreadable_object_is_named_and_kept(cloud, content, why):
    cloud.put("history/runs/bad.json.gz", content)
    fill()
    with location.opened(FLAGS) as history:
        [problem] = history.problems
    assert "runs/bad.json.gz" in problem
    assert why in problem
    assert values() == VALUES
    assert cloud.objects["history/runs/bad.json.gz"].content == content


def test_of_two_runners_notes_the_first_stands(cloud, new_runner):
    faults = iter([LOSE_THE_REPLY])
    cloud.fault_for = lambda call, name: next(faults, None) if call == "upload" else None
    with location.opened(FLAGS) as one:
        new_runner()
        with location.opened(FLAGS) as other:
            assert one.note("alert", "a/b", {"by": "one"})
            assert not other.note("alert", "a/b", {"by": "other"})
            assert [note.content for note in other.notes()] == [{"by": "one"}]


def test_a_killed_runners_samples_are_kept_but_not_trusted(cloud, new_runner):
    Recorder(FLAGS).add([SAMPLES[0] | {"metadata": records.from_labels(SAMPLES[0]["labels"])}])
    new_runner()
    with location.opened(FLAGS) as history:
        [run] = history.runs()
        assert (run.status, len(list(history.samples(run)))) == (UNFINISHED, 1)
    assert values() == []


def test_a_run_that_the_bucket_refused_enters_later(cloud, new_runner):
    cloud.fault_for = lambda call, name: 403
    recorder = BucketRecorder(PLACE)
    recorder.add(SAMPLES[:1], UNFINISHED)
    recorder.finish(Run(SAMPLES[0]["run_uri"], "bench", 1e9, "SUCCEEDED", None, {}, {}))
    assert "waiting on this machine" in uploads.deliver(FLAGS, None)[0]
    cloud.fault_for = lambda call, name: None
    assert uploads.deliver(FLAGS, None) == []
    new_runner()
    assert values() == VALUES[:1]


def test_the_next_runner_sweeps_by_a_killed_ones_journal(pkb, cloud, lab, new_runner):
    with Gcp(lab) as gcp:
        pkb.common += [*gcp.flags, f"--history_db={PLACE}"]
        kill_in_run(pkb, gcp, L4, "--run_uri=killed")
        entries = [json.loads(cloud.objects[n].content) for n in cloud.names("history/journal")]
        assert {each["resource"]["kind"] for each in entries} == {"instance", "firewall"}
        new_runner()
        pkb("sweep", "--delete", "--run_uri=killed")
        assert (gcp.holdings(), cloud.names("history/journal")) == ([], [])

        cloud.fault_for = lambda call, name: 403 if "/journal/" in name else None
        gcp.creations.clear()
        assert "Cannot write the journal" in pkb(*pkb.module(), L4, status=1).stderr
        assert gcp.creations == []


@pytest.mark.parametrize("place", ["gs://perf/history", "gs://perf/history/", "gs://perf//history"])
def test_unsent_runs_are_looked_for_where_earlier_versions_left_them(place, monkeypatch):
    monkeypatch.delenv("STORAGE_EMULATOR_HOST", raising=False)
    released = hashlib.sha256(b" gs://perf/history/").hexdigest()[:16]
    assert bucket_objects.HistoryBucket(place)._waiting.name == released
