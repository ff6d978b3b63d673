"""Checkpoints, from the command to the samples."""

import json
import os
import re
import shutil
import signal
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench.benchmarks import mnist
from accelbench.benchmarks.training import checkpoint_folder, checkpoints
from accelbench.benchmarks.training.report import Report
from accelbench.mlperf import log
from accelbench.runtimes.python_packages import PACKAGES
from tests.datasets import made
from tests.lab.replay import planned
from tests.lab.waiting import wait_until
from tests.mlperf.logs import line, save

LOCAL = ["--benchmarks=mlperf", "--cloud=Local"]
GCP = ["--benchmarks=mlperf", "--cloud=GCP", "--project=p", "--dry_run"]
BUCKET = "--checkpoint_dir=gs://data/saved"
ACCESS = ["--gcp_service_account=a@p.iam.gserviceaccount.com", "--gcloud_scopes=storage-rw"]
OFTEN = "--checkpoint_minutes=0.005"


def wait_for(process, path, key):
    wait_until(lambda: process.poll() or (path.exists() and key in path.read_text()), 400)
    assert process.poll() is None, process.communicate()[1]


def kill_training(folder):
    """Only this test's workload has its folder in its request."""
    for each in psutil.process_iter(["cmdline"]):
        words = each.info["cmdline"] or [""]
        if "-m" in words and f'"checkpoints": "{folder}/' in words[-1]:
            return each.send_signal(signal.SIGKILL)
    raise AssertionError("It is not training.")


def by_run(pkb, metric, run_number):
    return [s for s in pkb.samples(metric) if s["labels"]["run_number"] == str(run_number)]


@pytest.mark.slow
def test_a_run_that_is_killed_goes_on_to_the_losses_of_one_that_is_not(pkb):
    saved = pkb.folder / "saved"
    pkb.write("saved/step_1/theirs", "kept")
    flags = [f"--checkpoint_dir={saved}", OFTEN, "--run_stage_retries=1", "--run_uri=killed"]
    process = pkb.start(*LOCAL, *flags, "--run_stage_iterations=2")
    wait_for(process, pkb.temp_dir / "runs/killed/mlperf0/result_0.txt", "checkpoint_saved")
    kill_training(saved)
    said = pkb.finish(process).stderr
    assert f"Checkpoints may remain in {saved}/accelbench-" in said
    assert [path.name for path in saved.rglob("*")] == ["step_1", "theirs"]

    # Call 0 was killed, call 1 went on from it, and call 2 began anew and was left alone.
    for metric in ("tracked_stats_loss", "eval_accuracy"):
        resumed, whole = ([s["value"] for s in by_run(pkb, metric, n)] for n in (1, 2))
        assert resumed == whole != []
    resumed, whole = pkb.samples("time_to_train")
    assert resumed["labels"]["not_comparable_reason"].startswith("it was resumed from a check")
    assert int(resumed["labels"]["resumed_from_step"]) > 0
    assert "resumed" not in str(whole["labels"])
    path = pkb.run_folder / "mlperf0/result_1.txt"
    last = {event.key: event for event in log.events(path)}
    assert resumed["value"] > last["run_stop"].time - last["attempt_start"].time + 0.29
    assert (by_run(pkb, "Time", 1), pkb.values("compliant")) == ([], [0, 1])
    verdict = json.loads(pkb("score", path, "--format=json", status=1).stdout)
    [run] = verdict["runs"]
    assert (run["minutes"], run["problems"][0]) == (None, "it was resumed from a checkpoint")


@pytest.mark.slow
def test_resnet_evaluates_a_checkpoint_to_the_accuracy_that_training_gave(pkb):
    resnet = ["--benchmarks=resnet", "--cloud=Local"]
    said = pkb(*resnet, "--resnet_mode=train", f"--checkpoint_dir={pkb.folder}/saved").stderr
    folder = re.search(r"is kept in (\S+) until", said)[1]
    trained = [pkb.samples(name)[-1] for name in ("Top 1 Accuracy", "Eval Loss")]
    shutil.rmtree(pkb.run_folder)
    pkb(*resnet, "--resnet_mode=eval", f"--from_checkpoint={folder}")
    for before in trained:
        [after] = pkb.samples(before["metric"])
        assert after["value"] == before["value"]
        assert [after["labels"][k] for k in ("step", "epoch", "mode")] == [
            *(before["labels"][k] for k in ("step", "epoch")),
            "eval",
        ]
    assert not pkb.samples("Examples Per Second") + pkb.samples("Loss")


@pytest.mark.slow
@pytest.mark.long
def test_a_later_command_goes_on_but_cannot_know_the_whole_cost(pkb):
    saved = pkb.folder / "saved"
    process = pkb.start(*LOCAL, f"--checkpoint_dir={saved}", OFTEN, "--run_uri=first")
    wait_for(process, pkb.temp_dir / "runs/first/mlperf0/result_0.txt", "checkpoint_saved")
    kill_training(saved)
    folder = re.search(r"may remain in (\S+)\. ", pkb.finish(process, status=1).stderr)[1]
    again = [*LOCAL, f"--from_checkpoint={folder}", "--hourly_price_usd=1"]
    assert "its seed is 1, not 2" in pkb(*again, "--mlperf_seed=2", status=1).stderr
    shutil.rmtree(pkb.temp_dir)
    pkb(*again)
    assert pkb.samples("time_to_train")[0]["labels"]["resumed_from_step"]
    assert (len(pkb.values("cost")), pkb.values("cost_per_converged_result")) == (1, [])
    assert os.listdir(folder)


@pytest.mark.slow
def test_a_folder_that_cannot_be_made_fails_before_training(pkb):
    pkb.write("file", "")
    done = pkb(*LOCAL, f"--checkpoint_dir={pkb.folder}/file/saved", status=1)
    assert re.search(
        "prepare failed: --checkpoint_dir: .*Not a directory", done.stderr, re.S | re.I
    )


@pytest.mark.slow
def test_a_folder_without_a_checkpoint_fails_before_any_data_is_staged(pkb):
    pkb.write("saved/step_5.orbax-checkpoint-tmp/notes/metadata", "{}")
    done = pkb(*LOCAL, f"--from_checkpoint={pkb.folder}/saved", status=1)
    assert re.search(
        "prepare failed: --from_checkpoint: .*no whole checkpoint", done.stderr, re.S | re.I
    )


def test_the_next_run_of_a_set_does_not_take_over_what_a_diverged_one_left():
    options = checkpoints.Options(checkpoint_dir="/saved")
    spec = SimpleNamespace(options=options, progress={}, run_labels={}, uuid="u", run_number=0)

    def fail(seed):
        saved = checkpoint_folder.OfRun(spec, seed)
        with pytest.raises(RuntimeError), saved.in_use():
            raise RuntimeError
        spec.run_number += 1
        return saved.settings["checkpoints"]

    assert fail(seed=1) == fail(seed=1) != fail(seed=2)


@pytest.mark.parametrize(("resumed", "scores"), [(1, 1), (2, 0)])
def test_a_set_can_drop_only_one_resumed_run(replay, monkeypatch, caplog, resumed, scores):
    real, turns = replay._training_log, iter(range(5))

    def training_log(*request):
        turn = next(turns)
        start = line(1, "attempt_start", step=1, clock=9, is_given=False)
        lines = [
            start if "run_start" in each and turn < resumed else each for each in real(*request)
        ]
        return [line(0, "seed", turn), *(each.replace("0.9601", f"0.96{turn}") for each in lines)]

    monkeypatch.setattr(replay, "_training_log", training_log)
    [(run, benchmark)] = planned(*LOCAL, "--mlperf_runs=5")
    names = [s.metric for samples, _ in replay.measure(run, benchmark).calls for s in samples]
    assert (names.count("time_to_train"), names.count("score")) == (5, scores)
    assert ("2 of the runs were resumed" in caplog.text) == (not scores)


def test_a_users_python_needs_orbax_only_for_checkpoints():
    def needed(*flags):
        [(run, _)] = planned("--benchmarks=mnist", "--cloud=Local", *flags)
        return mnist._JOB._needs_here(run, False)

    [extra] = needed("--checkpoint_dir=/saved") - needed()
    assert PACKAGES[extra].distribution == "orbax-checkpoint"


def test_the_time_of_a_resumed_run_is_that_of_the_work_that_was_kept(tmp_path):
    def start(time, clock):
        return line(time, "attempt_start", step=clock, clock=clock, is_given=False)

    lines = [line(9000, "init_start"), line(9000, "eval_target", 0.9)]
    lines += [start(10, 0), start(5000, 900), start(9100, 1500)]
    lines += [line(9300, "eval_accuracy", 0.95), line(9300, "run_stop", status="success")]
    report = Report(save(tmp_path / "log", lines))
    assert [(s.metric, s.value) for s in report.results()] == [("time_to_train", 1700)]
    timed = report.timed
    assert (timed.end - timed.start, timed.energy_metric) == (200, "energy")
    assert [report.clock(each.time + 5) for each in report.attempts] == [5, 905, 1505]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([*LOCAL, "--checkpoint_dir=saved"], "must start with /"),
        ([*LOCAL, "--checkpoint_dir=s3://data"], "only gs:// and folders"),
        ([*LOCAL, "--checkpoint_dir=/saved[1]"], "for a pattern"),
        ([*LOCAL, "--checkpoint_dir=gs://me:hunter2@data"], "expected gs://BUCKET/PATH"),
        ([*LOCAL, "--keep_checkpoint"], "needs a --checkpoint_dir"),
        ([*LOCAL, "--from_checkpoint=/no/such"], "there is no folder /no/such"),
        ([*LOCAL, "--from_checkpoint=/", "--mlperf_runs=2"], "goes on with one run"),
        (["--benchmarks=resnet", "--cloud=Local", "--resnet_mode=eval"], "takes --from_checkpoint"),
        ([*GCP, BUCKET], "may not use a bucket"),
        ([*GCP, BUCKET, ACCESS[0], "--gcloud_scopes=storage-ro"], "may not use a bucket"),
        ([*GCP, "--checkpoint_dir=/scratch", "--num_vms=2"], "new ones share none"),
        ([*GCP, "--from_checkpoint=/scratch"], "a new machine will not have /scratch"),
        (["--benchmarks=mnist", "--cloud=AWS", "--dry_run", BUCKET], "no credentials for gs://"),
    ],
)
def test_what_cannot_work_is_refused(pkb, flags, message):
    said = pkb.refusal(*flags)
    assert message in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    ("flags", "caveat"),
    [
        (["--retries=2"], "starts again from its first step. To go on"),
        (["--retries=2", "--checkpoint_dir=/scratch"], "are deleted with the machines."),
        ([BUCKET, *ACCESS], "Without --retries"),
        ([BUCKET, *ACCESS, "--retries=2", "--mlperf_runs=5"], "does not count towards"),
        ([BUCKET, *ACCESS, "--retries=2"], None),
        ([BUCKET, "--tpu_type=v6e-8", "--retries=2"], None),
    ],
)
def test_a_dry_run_says_what_a_preemption_would_lose(pkb, flags, caveat):
    source = f"--imagenet_data_dir={made.write(pkb.folder / 'shards', made.shards())}"
    done = pkb(*GCP, source, "--gce_preemptible_vms", *flags)
    said = " ".join((done.stdout + done.stderr).split())
    assert caveat in said if caveat else "preemption" not in said


@given(st.text("ab/.*?[#@ ").map("gs://data".__add__))
def test_an_address_that_is_accepted_names_one_place(place):
    try:
        checkpoints._check_place(place)
    except ValueError:
        return
    parts = place.removeprefix("gs://").removesuffix("/").split("/")
    assert all(part.strip(".") and not set(part) & set("*?[#@ ") for part in parts)
