"""From a speed to samples, and how runs of several engines and shapes are ranked."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from accelbench import errors, metrics
from accelbench.benchmarks.training.llama import rates, reference
from accelbench.benchmarks.training.llama.shape import LLAMA31_8B
from accelbench.benchmarks.training.metrics import LLAMA_ENGINE
from accelbench.cli.compare import compare
from accelbench.remote.vm import Accelerators
from accelbench.results.history.store import History
from accelbench.results.records import to_labels
from tests.lab.replay import planned
from tests.results.history.made import START

LLAMA = ["--benchmarks=mlperf", "--mlperf_benchmark=llama31_8b", "--project=lab"]
H100S = Accelerators("gpu", "h100", 8)


@pytest.fixture
def measure(monkeypatch):
    monkeypatch.setattr(rates, "accelerators_of", lambda vm: vm.accelerators)

    def measure(tokens_per_second, *hosts, scale="short", hourly_usd=None, **given):
        spec = SimpleNamespace(
            vms=[SimpleNamespace(accelerators=each, labels={}) for each in hosts or [H100S]],
            config=SimpleNamespace(software=SimpleNamespace(cpu_stand_in=False), machines=[]),
            tpus=[],
            timed=None,
            hourly_usd=hourly_usd,
            run_labels={"scale": scale},
        )
        usual = {"engine": "x", "shape": LLAMA31_8B, "precision": "bfloat16", "batch_size": 16}
        found = rates.samples(spec, tokens_per_second, **usual | given)
        return {each.metric: each for each in found}

    return measure


@pytest.mark.parametrize(
    ("hosts", "chips", "precision", "per_chip", "percent"),
    [
        ([H100S], 8, "bfloat16", 6667, 34.7),  # These four are published runs.
        ([H100S] * 2, 16, "fp8", 14_451, 37.6),
        ([Accelerators("gpu", "NVIDIA GB200", 4)] * 2, 8, "fp8", 31_508, 33.1),
        ([Accelerators("tpu", "v6e", 4)] * 64, 256, "bfloat16", 7207, 40.4),
        ([Accelerators("tpu", "7x", 8)], 4, "bfloat16", 22_410, 50),
        ([Accelerators("tpu", "v3", 8)], 4, "bfloat16", 1195, 50),
        ([H100S], 8, "float32", 1000, None),
        ([H100S, Accelerators("gpu", "a100", 8)], 16, "bfloat16", 1000, None),
        ([None] * 2, 2, "bfloat16", 10, None),
    ],
)
def test_one_formula_on_every_chip(measure, hosts, chips, precision, per_chip, percent):
    found = measure(per_chip * chips, *hosts, precision=precision)
    assert found["tokens_per_second_per_chip"].value == per_chip
    use = found.get("model_flop_utilization")
    assert (use and round(use.value, 1)) == percent
    assert not use or use.metadata["flop_formula"] == "causal: 6N + 6LdS"


def test_a_speed_beyond_the_chips_peak_gives_no_number(measure):
    with pytest.raises(errors.Benchmarks.RunError, match="would be 278% of the h100's peak"):
        measure(8 * 8 * 6667)


def test_the_projection_is_the_references_range_with_evaluation(measure):
    found = measure(8192 * 10, hourly_usd=36)  # Ten sequences and a cent in a second.
    runs = reference.points()[16].samples_to_converge
    for suffix, sequences in (("_low", min(runs)), ("", 161_587), ("_high", max(runs))):
        time, cost = (found[f"projected_{each}_to_train{suffix}"] for each in ("time", "cost"))
        evaluating = sequences / 12_288 * 1024 / 3
        assert time.value == pytest.approx((sequences + evaluating) / 10, rel=1e-3)
        assert cost.value == pytest.approx(time.value / 100)
        assert time.metadata["estimate"] is cost.metadata["estimate"] is True
    assert found["cost_per_million_tokens"].value == pytest.approx(1e4 / 81_920)


@pytest.mark.parametrize(
    ("given", "batch"),
    [
        ({"batch_size": 8}, 16),
        ({"batch_size": 48}, 96),
        ({"batch_size": 128}, 128),
        ({"batch_size": 256}, None),
        ({"scale": "full"}, None),
        ({"shape": replace(LLAMA31_8B, layers=31)}, None),
        ({"shape": replace(LLAMA31_8B, sequence_length=2048)}, None),
    ],
)
def test_only_the_whole_model_at_a_reference_batch_is_projected(measure, given, batch):
    time = measure(1000, **given).get("projected_time_to_train")
    assert (time and time.metadata["reference_batch_size"]) == batch


@pytest.mark.parametrize("speed", [0, -1, float("nan")])
def test_no_speed_is_no_result(measure, speed):
    with pytest.raises(errors.Benchmarks.RunError, match="x gave a speed of"):
        measure(speed)


def test_engines_rank_in_one_table_and_fewer_layers_in_another(replay, measure):
    for machine, flag in (("eight", "a3-highgpu-8g"), ("one", "a2-ultragpu-1g")):
        [(run, benchmark)] = planned(*LLAMA, f"--machine_type={flag}")
        replay.record(replay.measure(run, benchmark), "race1", machine, START)
    labels = {"machine_type": "eight", "scale": "short", "series_keys": "scale", "main_metric": 1}
    labels["ranking"] = metrics.ranking_label(LLAMA_ENGINE.ranking)
    with History(Path(replay.flags.history_db)) as history:
        for each in measure(1e5, engine="rival", precision="fp8").values():
            names = {"test": "rival", "run_uri": "race1-r", "sample_uri": each.metric}
            history.add([each.asdict() | names | {"labels": to_labels(each.metadata | labels)}])
    rows = json.loads(compare(["race1"], replay.flags)[0])["ranking"]
    found = {row["machine"].partition(" · train")[0]: row["task"] for row in rows}
    whole = "llama31_8b (short), layers=32, a million tokens"
    assert found.pop("eight · rival fp8") == found.pop("eight · accelbench float32") == whole
    assert found.popitem()[1] != whole
    for metric in ("tokens_per_second", "speed"):
        rows = json.loads(compare(["race1"], replay.flags, {"metric": metric})[0])["ranking"]
        [cut] = [row for row in rows if " of 32 layers, " in row["task"]]
        assert cut["machine"] == "one"


@pytest.mark.parametrize(("batch", "reason"), [(32, None), (48, "a batch of 48 has no reference")])
def test_a_full_run_is_comparable_only_at_a_reference_batch(replay, batch, reason):
    [(run, benchmark)] = planned(*LLAMA, "--scale=full", f"--mlperf_llama_batch_size={batch}")
    replay.accuracies = [0.5]
    [(_, labels)] = replay.measure(run, benchmark).calls
    assert (labels["converged"], labels["comparable"]) == (True, not reason)
    assert labels.get("not_comparable_reason", "").startswith(reason or "")
