"""torchtitan and MaxText from the command to the ranking, with a stand-in for each engine."""

import json
import re
import subprocess

import pytest

from accelbench import errors
from accelbench.benchmarks.training.llama.shape import MINI
from tests.driver import ROOT, read_json_lines
from tests.lab import engine_python, gpu_machine, replay


def here(pkb, *arguments, **options):
    text = engine_python.text(*arguments, calls=pkb.folder / "calls", **options)
    (python := pkb.write("bin/python3", text)).chmod(0o755)
    return ["--cloud=Local", f"--workload_python={python}"]


def planned(*flags):
    [(run, benchmark)] = replay.planned("--project=p", "--dry_run", *flags)
    benchmark.check(run)
    return run


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("torchtitan --tpu_type=v6e-8", "needs GPUs, and the run has 8 x v6e"),
        (
            "maxtext --machine_type=a3-highgpu-8g --scale=mini",
            "needs TPUs, and the run has 8 x h100",
        ),
        ("torchtitan --machine_type=n2-standard-8 --scale=short", "needs GPUs at --scale=short"),
        ("torchtitan --machine_type=a3-highgpu-2g", "84 GiB on each of 2 x h100, which has 80"),
        ("torchtitan --torchtitan_ranks_per_host=2", "84 GiB on each of 2 x h100"),
        ("torchtitan --torchtitan_ranks_per_host=9", "each of its 9 ranks, and the run has 8"),
        ("torchtitan --machine_type=a2-highgpu-4g", "54 GiB on each of 4 x a100, which has 40"),
        ("maxtext --tpu_type=v6e-4", "42 GiB on each of 4 x v6e, which has 32"),
        ("torchtitan --machine_type=a2-highgpu-8g --torchtitan_precision=fp8", "a100 has no fp8"),
        ("maxtext --maxtext_precision=fp8", "v6e has no fp8"),
        ("maxtext --num_vms=2", "one TPU slice, and the chips of 2 separate machines"),
        ("maxtext --scale=full", "no --scale=full. Give mini or short"),
        ("maxtext --maxtext_steps=5", "at least 10"),
        ("torchtitan --torchtitan_batch=two", "a whole number"),
    ],
)
def test_what_cannot_work_is_refused_before_renting(flags, cause):
    name, *rest = flags.split()
    with pytest.raises(errors.BadInput, match=cause):
        planned(f"--benchmarks={name}", *rest)


@pytest.mark.parametrize(
    ("flags", "model"),
    [
        ("torchtitan --torchtitan_precision=fp8", "h100"),
        ("torchtitan --cloud=AWS", "h100"),
        ("torchtitan --machine_type=a3-highgpu-1g --scale=mini", "h100"),
        ("maxtext", "v6e"),
        ("maxtext --tpu_type=v6e-16", "v6e"),
        ("maxtext --tpu_type=v5p-8", "v5p"),
    ],
)
def test_what_can_work_is_planned(flags, model):
    name, *rest = flags.split()
    assert [m.gpus.model for m in planned(f"--benchmarks={name}", *rest).machines] == [model]


@pytest.mark.slow
def test_both_toys_rank_together_without_their_warm_up(pkb):
    flags = ["--benchmarks=torchtitan,maxtext", "--torchtitan_ranks_per_host=2", "--run_uri=toys"]
    pkb(*flags, *here(pkb, 1500), "--hourly_price_usd=5.4")
    rows = json.loads(pkb("compare", "toys", "--format=json").stdout)["ranking"]
    assert [row["value"] for row in rows] == pytest.approx([3000, 1500])
    assert {row["task"] for row in rows} == {"llama31_8b (mini), layers=2, a million tokens"}
    assert pkb.values("cost_per_million_tokens") == pytest.approx([0.5, 1])
    common = {"scale": "mini", "comparable": "False", "parameters": str(MINI.parameters)}
    own = [("torchtitan", "0.3.0", "4"), ("maxtext", "0.2.5", "1")]
    for sample, values in zip(pkb.samples("tokens_per_second"), own, strict=True):
        expected = dict(zip(("engine", "engine_version", "train_batch_size"), values, strict=True))
        assert sample["labels"].items() >= (common | expected).items()
    [output] = pkb.run_folder.glob("maxtext0/*-host0.stdout")  # Where telemetry looks for steps.
    assert output.read_text().count("Tokens/s/device") == 30
    assert not pkb.samples("model_flop_utilization") + pkb.samples("projected_time_to_train")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "engine", "cause"),
    [
        ("torchtitan", {"loss": "nan"}, "metrics.loss: the last value is NaN"),
        ("maxtext", {"loss": "inf"}, "metrics.loss: the last value is NaN or infinite"),
        ("maxtext", {"devices": 4}, "trained on 4 of the run's 1 devices"),
    ],
)
def test_a_run_that_went_wrong_has_no_speed(pkb, name, engine, cause):
    assert cause in pkb(f"--benchmarks={name}", *here(pkb, 1500, **engine), status=1).stderr
    assert not pkb.samples("tokens_per_second")


@pytest.mark.slow
def test_a_copy_as_the_manual_makes_it_ranks_only_at_the_same_length(pkb):
    [command] = re.findall(r"^(sed .*) >", (ROOT / "docs/llm-engines.md").read_text(), re.MULTILINE)
    text = subprocess.check_output(["bash", "-c", command], cwd=ROOT, text=True)
    flags = ["--benchmark_modules=copy.yaml", *here(pkb, 1500)]
    pkb.write("copy.yaml", text.replace("-m titan", "-m titan --training.seq_len=32"))
    assert "sequence_length is 32, and `trains` ranks only" in pkb(*flags, status=1).stderr
    assert not pkb.samples("tokens_per_second")
    pkb.write("copy.yaml", text)
    assert "my_titan0  SUCCEEDED" in pkb(*flags).stdout


@pytest.mark.slow
def test_this_machines_cpu_gets_only_the_toy(pkb):
    said = pkb("--benchmarks=maxtext", "--cloud=Local", "--scale=short", status=1).stderr
    assert "maxtext needs TPUs at --scale=short, and the run has 1 x CPU" in said
    assert "Building" not in said


@pytest.mark.slow
def test_torchtitan_on_a_hosts_gpus_in_fp8(pkb, host):
    gpu_machine.equip(host, gpus=4, has_driver=True)
    engine_python.put(host, 8532, 4, pause=0.7)
    flags = ["--benchmarks=torchtitan", f"--workload_python={engine_python.PATH}"]
    flags += ["--torchtitan_precision=fp8", "--torchtitan_steps=25", "--telemetry_seconds=0.3"]
    pkb(*flags, pkb.on_hosts(host.static_vm(), name="torchtitan"))
    assert pkb.values("tokens_per_second") == [pytest.approx(4 * 8532)]
    assert pkb.values("model_flop_utilization") == [pytest.approx(22.2, abs=0.05)]
    assert pkb.values("joules_per_token") == [pytest.approx(400 / 8532)]
    calls = read_json_lines(host.path(engine_python.CALLS))
    expected = {"ACCELBENCH_SCALE": "short", "LLAMA_SEQUENCE_LENGTH": "8192", "precision": "fp8"}
    expected |= {"ACCELBENCH_DEVICE_KIND": "gpu", "ACCELBENCH_DEVICE_MEMORY_GIB": "79.6"}
    assert [call["env"].items() >= expected.items() for call in calls] == [True] * 4


@pytest.mark.slow
def test_a_later_stage_knows_the_devices_and_the_scale(pkb):
    pkb("--benchmarks=maxtext", *here(pkb, 1500), "--run_uri=a", "--run_stage=provision,prepare")
    pkb("--run_uri=a", "--run_stage=run,cleanup,teardown")
    [speed] = pkb.samples("tokens_per_second")
    assert (round(speed["value"]), speed["labels"]["scale"]) == (1500, "mini")
