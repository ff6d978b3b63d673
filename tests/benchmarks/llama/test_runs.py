"""Llama from the command to its samples: `mini` for real, and `short` on stand-in GPUs."""

import json
import statistics

import pytest

from accelbench.benchmarks.training.llama.shape import MINI
from tests.lab import gpu_machine, llama_python

pytestmark = pytest.mark.slow

LLAMA = "--mlperf_benchmark=llama31_8b"


def test_mini_learns_real_text_and_is_ranked_and_reported(pkb):
    flags = "--cloud=Local", "--hourly_price_usd=3.6", "--run_uri=one"
    assert "checker rejects" not in pkb("--benchmarks=mlperf", LLAMA, *flags).stderr
    losses, [target] = pkb.values("eval_accuracy"), pkb.values("eval_target")
    assert losses[0] > target >= losses[-1]
    [rate] = pkb.samples("tokens_per_second")
    sequences = statistics.median(pkb.values("tracked_stats_throughput"))
    assert rate["value"] == pytest.approx(sequences * MINI.sequence_length)
    assert pkb.values("parameter_count") == [int(rate["labels"]["parameters"])]
    expected = {"scale": "mini", "comparable": "False", "converged": "True", "precision": "float32"}
    assert rate["labels"].items() >= expected.items()
    assert pkb.values("cost_per_million_tokens") == [pytest.approx(1000 / rate["value"])]
    assert not pkb.samples("model_flop_utilization") + pkb.samples("projected_time_to_train")
    assert not pkb.samples("compliant")

    [row] = json.loads(pkb("compare", "one", "--metric=eval_accuracy", "--format=json").stdout)[
        "ranking"
    ]
    assert (row["value"], row["higher_is_better"]) == (losses[-1], False)
    pkb("report", "--report_path=report.html")
    page = (pkb.folder / "report.html").read_text()
    assert "llama31_8b (mini), layers=2, a million tokens" in page
    assert 'aria-label="eval_accuracy by samples"' in page


@pytest.fixture
def one_gpu(pkb, host):
    gpu_machine.equip(host, gpus=1, has_driver=True)
    llama_python.put(host, 30_000)
    return [*llama_python.FLAGS, LLAMA, pkb.on_hosts(host.static_vm(), name="mlperf")]


def test_one_gpu_trains_the_layers_that_fit_and_says_so(pkb, host, one_gpu):
    said = pkb(*one_gpu, "--mlperf_precision=fp8").stderr
    request = llama_python.last_request(host)
    layers = request["llama"]["shape"]["layers"]
    assert (1 < layers < 32, request["precision"]) == (True, "fp8")
    assert f"only the {layers} of Llama 3.1 8B's 32 layers" in said
    [use] = pkb.samples("model_flop_utilization")
    expected = {"layers": str(layers), "precision": "fp8", "peak_tflops": "1979", "scale": "short"}
    assert use["labels"].items() >= expected.items()
    flops = 6 * (layers * 218_103_808 + 525_336_576) + 6 * layers * 4096 * 8192
    assert use["value"] == pytest.approx(100 * 30_000 * flops / 1979e12)
    assert pkb.values("joules_per_token") == [pytest.approx(400 / 30_000)]
    for metric in ("speed", "step_time_p50", "joules_per_token"):
        assert "layers" in pkb.samples(metric)[0]["labels"]["series_keys"].split(",")
    assert not pkb.samples("projected_time_to_train") + pkb.samples("cost_per_million_tokens")


@pytest.mark.parametrize(
    ("gpu", "flag", "message"),
    [
        ({"memory.total": "8192 MiB"}, "--scale=short", "Even one layer of Llama 3.1 8B needs"),
        ({"name": "A40", "compute_cap": "8.6"}, "--mlperf_precision=fp8", "the A40 has no FP8"),
        ({"mig.mode.current": "Enabled"}, "--scale=short", "on a MIG instance of the NVIDIA H100"),
    ],
)
def test_a_host_is_held_to_its_own_word(pkb, host, one_gpu, gpu, flag, message):
    gpu_machine.set_gpus(host, {"all": gpu})
    assert message in pkb(*one_gpu, flag, status=1).stderr
    assert not llama_python.last_request(host)


def test_this_machines_cpu_is_refused_before_anything_is_installed(pkb):
    said = pkb("--benchmarks=mlperf", LLAMA, "--cloud=Local", "--scale=short", status=1).stderr
    assert "at --scale=short on a CPU: that would take days. Use --scale=mini" in said
    assert "Scale: short" not in said
