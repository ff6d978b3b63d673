import io
import json
import os
import re
import tarfile

import pytest

from accelbench import errors
from accelbench.config.invocation import Invocation
from accelbench.results import uploads
from accelbench.results.json_file import RESULTS_FILE
from accelbench.storage.gcs import GcsBucket
from tests.driver import Pkb, read_json_lines
from tests.lab.gcp.credentials import federated_without_a_token
from tests.lab.gcp.server import LOSE_THE_REPLY
from tests.lab.waiting import wait_until
from tests.results.history.made import lines, sample

TABLE = "lab:results.samples"


def add_rows(folder, *nights):
    rows = [sample(night) for night in nights]
    with (folder / RESULTS_FILE).open("a") as file:
        file.write(lines(rows))
    return rows


def test_a_run_reaches_every_place(pkb, cloud):
    pkb(
        *(*pkb.module(), "--cloud=Local", f"--bigquery_table={TABLE}"),
        *("--cloud_storage_bucket=perf", "--hourly_partitioned_cloud_storage_bucket=perf/hourly"),
        *("--archive_bucket=gs://perf/logs", "--history_db=gs://perf/history"),
    )
    rows = read_json_lines(pkb.run_folder / RESULTS_FILE)
    assert cloud.rows == rows
    plain, run, hourly, archive = cloud.names()
    assert re.fullmatch(r"\d{12}_[0-9a-f]{7}", plain)
    assert re.fullmatch(r"hourly/20\d\d(/\d\d){3}/\d{12}_[0-9a-f]{7}", hourly)
    assert run.startswith("history/runs/")
    for name in (plain, hourly):
        assert list(map(json.loads, cloud.objects[name].content.splitlines())) == rows
    with tarfile.open(fileobj=io.BytesIO(cloud.objects[archive].content)) as files:
        assert f"{pkb.run_folder.name}/pkb.log" in files.getnames()
    [listed] = json.loads(pkb("history", "--history_db=gs://perf/history", "--format=json").stdout)[
        "runs"
    ]
    assert listed["status"] == "SUCCEEDED"


def test_a_run_without_these_flags_imports_no_cloud_client(tmp_path):
    pkb, environment = Pkb(tmp_path), os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    imports = pkb(*pkb.module(), "--cloud=Local", env=environment).stderr
    assert "accelbench.runner.journal" in imports
    assert not re.search(r"google\.(auth|api_core|cloud\.)", imports)


def test_an_archive_holds_no_key(cloud, tmp_path):
    (tmp_path / "run.key").write_text("secret")
    (tmp_path / "pkb.log").write_text("log")
    assert uploads.deliver(Invocation(archive_bucket="gs://perf"), tmp_path) == []
    [stored] = cloud.objects.values()
    with tarfile.open(fileobj=io.BytesIO(stored.content)) as files:
        assert files.getnames() == [tmp_path.name, f"{tmp_path.name}/pkb.log"]


def test_a_later_stage_sends_only_its_own_rows(cloud, tmp_path):
    flags, rows = Invocation(bigquery_table=TABLE), []
    for nights in ([0, 1], [], [2]):
        rows += add_rows(tmp_path, *nights)
        assert uploads.deliver(flags, tmp_path) == []
    assert cloud.rows == rows


@pytest.mark.parametrize("history", [None, "gs://perf/history"])
@pytest.mark.parametrize("failure", ["refused", "job fails", "outcome unseen", "reply lost"])
def test_a_failed_load_arrives_once(cloud, tmp_path, new_runner, history, failure):
    flags, rows = Invocation(bigquery_table=TABLE, history_db=history), add_rows(tmp_path, 0, 1)
    cloud.fails_jobs = failure == "job fails"
    cloud.fault_for = lambda call, name: {
        ("refused", "load"): 403,
        ("outcome unseen", "job"): 403 if cloud.jobs else None,
        ("reply lost", "load"): LOSE_THE_REPLY,
    }.get((failure, call))
    problems = uploads.deliver(flags, tmp_path)
    # After a lost reply the client asks again, and is told that the job exists.
    assert ("The next run tries again" in "".join(problems)) == (failure != "reply lost")
    cloud.fails_jobs, cloud.fault_for = False, lambda call, name: None
    if history:
        new_runner()
    assert uploads.deliver(flags, None) == uploads.deliver(flags, None) == []
    assert cloud.rows == rows
    assert cloud.names() == []


def test_a_damaged_upload_is_named_and_stops_no_other(cloud, tmp_path):
    cloud.put("history/outbox/0.gz", b"torn")
    rows = add_rows(tmp_path, 0)
    flags = Invocation(bigquery_table=TABLE, history_db="gs://perf/history")
    [problem] = uploads.deliver(flags, tmp_path)
    assert "gs://perf/history/outbox/0.gz" in problem
    assert (cloud.rows, cloud.names()) == (rows, ["history/outbox/0.gz"])


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("cloud_storage_bucket", "typo", "no such bucket"),
        ("archive_bucket", "gs://perf", "may not create"),
        ("history_db", "gs://typo/history", "no such bucket"),
        ("bigquery_table", "lab:typo.samples", "Not Found"),
        ("bigquery_table", "results.samples", "Give --bq_project"),
        ("bigquery_table", "lab.results.other", "has no column labels"),
        ("bigquery_table", "lab.results.wider", "requires team"),
    ],
)
def test_a_place_that_cannot_work_is_refused(cloud, flag, value, message):
    cloud.may_create = False
    cloud.schemas["other"] = {"fields": [{"name": "value", "type": "FLOAT"}]}
    wider = [{"name": name, "type": "STRING", "mode": "REQUIRED"} for name in (*sample(), "team")]
    cloud.schemas["wider"] = {"fields": wider}
    with pytest.raises(errors.BadInput, match=f"--{flag}: .*{message}"):
        uploads.check(Invocation(**{flag: value}))


def test_a_limit_is_not_taken_for_a_missing_role(cloud, caplog):
    cloud.fault_for = lambda call, name: (403, "quotaExceeded")
    uploads.check(Invocation(bigquery_table=TABLE))
    assert "for now" in caplog.text
    assert "roles/" not in caplog.text


def test_credentials_that_cannot_be_exchanged_lose_no_rows(cloud, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("google.auth.default", federated_without_a_token)
        patch.setenv("BIGQUERY_EMULATOR_HOST", "https://127.0.0.1:1")
        rows = add_rows(tmp_path, 0)
        [problem] = uploads.deliver(Invocation(bigquery_table=TABLE), tmp_path)
    assert "no-token" in problem
    assert uploads.deliver(Invocation(bigquery_table=TABLE), None) == []
    assert cloud.rows == rows


def test_a_large_object_repeats_only_the_chunk_that_failed(cloud):
    content, faults = os.urandom(9 << 20), iter([None, 503, LOSE_THE_REPLY, None])
    cloud.fault_for = lambda call, name: next(faults) if call == "chunk" else None
    assert GcsBucket("gs://perf").put("large", content)
    assert cloud.objects["large"].content == content
    assert cloud.chunk_sizes == [8 << 20, *[1 << 20] * 3]
    cloud.fault_for = lambda call, name: None
    assert not GcsBucket("gs://perf").put("large", content[::-1])


def test_a_large_load_arrives_once(cloud, tmp_path):
    rows = [sample(night, note="x" * (1 << 20)) for night in range(6)]
    (tmp_path / RESULTS_FILE).write_text(lines(rows))
    assert uploads.deliver(Invocation(bigquery_table=TABLE), tmp_path) == []
    assert (cloud.rows, len(cloud.sessions)) == (rows, 1)


def test_the_next_night_sends_what_a_killed_one_measured(pkb, cloud):
    module, _ = pkb.module("""
        def Cleanup(spec):
            if FLAGS.run_uri == "killed":
                note("waiting")
                time.sleep(300)
        """)
    config = pkb.write("suite.yaml", {"flags": {"cloud": "Local"}, "benchmarks": ["probe"]})
    flags = ["nightly", module, f"--benchmark_config_file={config}", f"--bigquery_table={TABLE}"]
    first = pkb.start(*flags, "--run_uri=killed")
    wait_until(lambda: "waiting" in pkb.notes())
    first.kill()
    first.communicate()
    pkb(*flags, "--run_uri=next", status=1)
    sent = [row["run_uri"].partition("-")[0] for row in cloud.rows if row["metric"] == "answer"]
    assert sorted(sent) == ["killed", "next"]
