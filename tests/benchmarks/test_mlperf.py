"""Real training, end to end."""

import contextlib
import json
import statistics
import subprocess
import sys
from types import SimpleNamespace

import google_crc32c
import numpy as np
import pytest
from mlperf_logging.compliance_checker import mlp_parser

from accelbench import errors
from accelbench.benchmarks.training import ours
from tests.datasets import made

MLPERF = "--benchmarks=mlperf"


def official_reading(pkb):
    lines, failures = mlp_parser.parse_file(pkb.run_folder / "mlperf0/result_0.txt", "4.0.0")
    assert not failures
    return lines, {line.key: line for line in lines}


@pytest.mark.slow
def test_mini_learns_and_its_samples_agree_with_its_log(pkb):
    done = pkb(MLPERF, "--cloud=Local")
    lines, last = official_reading(pkb)
    accuracies = [line.value["value"] for line in lines if line.key == "eval_accuracy"]
    assert accuracies[0] < 0.95 <= accuracies[-1]
    assert pkb.values("eval_accuracy") == accuracies
    seconds = (last["run_stop"].timestamp - last["run_start"].timestamp) / 1000
    assert pkb.values("time_to_train") == [pytest.approx(seconds)]
    assert pkb.values("Time")[0] > seconds
    assert pkb.values("speed")[0] > 4000 * len(accuracies) / seconds / 3
    assert (pkb.values("compliant"), pkb.values("score")) == ([1], [])
    assert last["cache_clear"].value["value"] is False
    for sample in pkb.samples():
        assert (sample["labels"]["scale"], sample["labels"]["comparable"]) == ("mini", "False")
    labels = pkb.samples("time_to_train")[0]["labels"]
    assert labels.keys() >= {"jax_version", "not_comparable_reason", "mlperf_seed", "cpu_model"}
    assert "training: 1/20" in done.stderr
    [p50], [p99] = pkb.values("step_time_p50"), pkb.values("step_time_p99")
    assert 0 < p50 <= p99
    assert pkb.values("throughput") == [pytest.approx(64_000 / p50, rel=0.7)]
    assert pkb.values("compile_time")[0] < pkb.values("Time")[0] - seconds
    assert 0 <= pkb.values("input_wait")[0] <= 100
    assert len((done.stdout + done.stderr).splitlines()) < 50

    cut = pkb.folder / "cut.txt"
    cut.write_text("\n".join(line.full_string for line in lines if line.key != "run_stop"))
    assert "no run_stop" in pkb("score", cut, status=1).stdout


@pytest.mark.slow
@pytest.mark.long
def test_a_set_has_a_seed_for_each_run_a_score_and_the_layout_of_a_submission(pkb):
    pkb(MLPERF, "--cloud=Local", "--mlperf_runs=official", "--mlperf_seed=7")
    times = pkb.samples("time_to_train")
    assert [sample["labels"]["seed"] for sample in times] == ["7", "8", "9", "10", "11"]
    [score] = pkb.samples("score")
    middle = sorted(sample["value"] for sample in times)[1:-1]
    assert (score["value"], score["unit"]) == (pytest.approx(sum(middle) / 180, 1e-4), "minutes")
    assert score["labels"]["comparable"] == "False"

    submission = pkb.run_folder / "mlperf0/submission_0/accelbench"
    checker = [sys.executable, "-m", "mlperf_logging.package_checker", submission, "training"]
    said = subprocess.run([*checker, "4.0.0"], capture_output=True, text=True, cwd=pkb.folder)
    assert "FOUND NO ERRORS" in said.stderr, said.stderr
    system = json.loads((submission / "systems/Local_cpu_n1.json").read_text())
    assert system["host_processor_model_name"] == score["labels"]["cpu_model"]
    verdict = json.loads(pkb("score", pkb.run_folder, "--format=json").stdout)
    assert verdict["score"] == score["value"]


@pytest.mark.slow
def test_a_set_stops_once_too_many_runs_have_missed(pkb):
    flags = ["--mlperf_runs=5", "--mlperf_max_epochs=1", "--mlperf_resnet_batch_size=500"]
    done = pkb(MLPERF, "--cloud=Local", *flags, status=1)
    assert "No score: 2 runs did not converge" in done.stderr
    assert (pkb.values("seed"), pkb.values("score")) == ([1, 2], [])


@pytest.mark.slow
def test_a_run_that_misses_its_target_over_ssh_has_no_time(pkb, sshd):
    sshd.put_program("sync", "exit 1")  # Or the caches of whoever runs the tests would be dropped.
    hosts = pkb.on_hosts(sshd.static_vm(install_packages=False), name="mlperf")
    done = pkb(MLPERF, hosts, "--mlperf_max_epochs=1", "--mlperf_resnet_batch_size=500", status=1)
    _, last = official_reading(pkb)
    assert last["run_stop"].value["metadata"]["status"] == "aborted"
    assert "short of the target of 0.95" in done.stderr
    assert pkb.values("global_batch_size") == [500]
    assert pkb.samples("eval_accuracy")[0]["labels"]["cloud"] == "Static"
    assert not {"time_to_train", "Time", "speed", "compliant"} & {
        s["metric"] for s in pkb.samples()
    }


@pytest.mark.slow
@pytest.mark.long
def test_short_is_the_full_resnet_50_on_two_hosts_and_claims_only_a_speed(pkb):
    done = pkb(
        MLPERF,
        "--cloud=Local",
        "--scale=short",
        "--num_vms=2",
        "--mlperf_steps=1",
        "--mlperf_resnet_batch_size=2",
    )
    assert pkb.values("parameter_count") == [25_557_032]
    [speed] = pkb.samples("speed")
    expected = {"synthetic_data": "True", "comparable": "False", "device_count": "2"}
    assert speed["labels"].items() >= expected.items()
    assert speed["value"] == statistics.median(pkb.values("tracked_stats_throughput"))
    assert not pkb.samples("time_to_train") + pkb.samples("eval_accuracy")
    assert "ImageNet" in done.stderr


@pytest.mark.slow
def test_a_trace_is_brought_back(pkb):
    profile = ["--mlperf_profiler=xprof", "--mlperf_profile_steps=2"]
    pkb(MLPERF, "--cloud=Local", *profile)
    assert list(pkb.run_folder.glob("mlperf0/*/trace_0/**/*.xplane.pb"))


@pytest.mark.slow
@pytest.mark.long
def test_mini_unet3d_learns_a_real_brain(pkb):
    pkb(MLPERF, "--cloud=Local", "--mlperf_benchmark=unet3d")
    scores = pkb.values("eval_accuracy")
    assert scores[0] < 0.8 <= scores[-1]
    assert pkb.samples("time_to_train")[0]["labels"]["dataset"] == "icbm152"


def objections(pkb):
    """Of the official checker, to a run in the closed division."""
    log = pkb.run_folder / "mlperf0/result_0.txt"
    verdict = json.loads(pkb("score", log, "--round=4.0", "--format=json", status=1).stdout)
    assert verdict["division"] == "closed"
    said = (problem.partition("rejects it: ")[2] for problem in verdict["runs"][0]["problems"])
    return sorted(filter(None, said))


@pytest.mark.slow
def test_the_full_resnet_recipe_shortened_is_faulted_only_for_that(pkb):
    source = made.write(pkb.folder / "raw", made.imagenet_archives())
    shortened = ["--mlperf_max_epochs=1", "--mlperf_resnet_batch_size=4"]
    pkb(
        MLPERF,
        "--cloud=Local",
        "--scale=full",
        f"--imagenet_data_dir={source}",
        *shortened,
        status=1,
    )
    assert "\0" not in (pkb.run_folder / "pkb.log").read_text()
    assert pkb.values("parameter_count") == [25_557_032]
    assert pkb.values("tracked_stats_loss") == [pytest.approx(6.9, rel=0.3)]
    assert (
        pkb.samples("eval_accuracy")[0]["labels"]["not_comparable_reason"]
        == "only a part of imagenet"
    )
    assert objections(pkb) == ["no eval_accuracy has value >= 0.7590 and value < 1.0"]


def cut_down(folder, case):
    """A prepared case has sides of 128 or more. Evaluation then takes 27 windows, and now 2."""
    manifest = json.loads((folder / "manifest.json").read_text())
    for path in folder.glob(f"{case}_?.npy"):
        np.save(path, np.load(path)[:, :96, 32:96, 32:96])
        checksum = f"crc32c:{google_crc32c.value(path.read_bytes()):08x}"
        manifest["files"][path.name] = {"size": path.stat().st_size, "checksum": checksum}
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.slow
@pytest.mark.long
def test_the_full_unet3d_recipe_shortened_is_faulted_only_for_that(pkb):
    for number in (0, 1):
        made.kits19_case(pkb.folder / "raw", number, made.blobs((60, 60, 60)))
    pkb("data", "prepare", "kits19", "--source=raw", "--dest=npy")
    cut_down(pkb.folder / "npy", "case_00000")
    flags = ["--mlperf_benchmark=unet3d", "--scale=full", "--kits19_data_dir=npy"]
    shortened = ["--mlperf_max_epochs=1", "--mlperf_unet3d_batch_size=1"]
    shortened += ["--mlperf_unet3d_patch_size=64"]  # One step on 128 takes a CPU minutes.
    process = pkb.start(MLPERF, "--cloud=Local", *flags, *shortened)
    assert "short of the target of 0.908" in process.communicate(timeout=580)[1]
    assert pkb.values("parameter_count") == [31_190_243]
    assert objections(pkb) == [
        "eval_samples breaks the rule: value == 42",
        "no eval_accuracy has value >= 0.908",
        "train_samples breaks the rule: value == 168",
    ]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--scale=full", "Make an account at https://image-net.org"),
        ("--mlperf_benchmark=bert", "'bert' is not allowed"),
        ("--mlperf_unet3d_patch_size=100", "expected a multiple of 32"),
        ("--mlperf_runs=0", "expected `official` or a number"),
        ("--workload_wheels=absent", "there are no wheels in absent"),
        ("--workload_wheels=~no-such-user", "there are no wheels in ~no-such-user"),
    ],
)
def test_what_it_cannot_do_is_refused(pkb, flag, message):
    assert message in pkb.refusal(MLPERF, "--cloud=Local", flag)


@pytest.mark.parametrize(("runs", "status", "is_raised"), [("3", 65, 0), ("3", 1, 1), ("1", 65, 1)])
def test_only_in_a_set_does_a_run_that_diverged_count_as_a_miss(runs, status, is_raised):
    def fail(*_, **__):
        raise errors.VirtualMachine.RemoteCommandError("Training diverged", exit_status=status)

    options = SimpleNamespace(**vars(ours.Options()), runs=runs)
    spec = SimpleNamespace(options=options, run_labels={"scale": "mini"})
    trainer = SimpleNamespace(_job=SimpleNamespace(run=fail), _model_settings=lambda _: {})
    with pytest.raises(errors.CommandError) if is_raised else contextlib.nullcontext():
        ours.Ours.train(trainer, spec, 1, None, rejoins=False)
