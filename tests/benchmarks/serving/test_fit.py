"""Whether a model fits the devices that were ordered, or found."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from accelbench import errors
from accelbench.benchmarks.serving import fit
from accelbench.benchmarks.serving.fit import Hardware
from accelbench.benchmarks.serving.lengths import SERVER_LIMITS, Lengths
from accelbench.benchmarks.serving.model import Model, Shape
from accelbench.benchmarks.serving.workload import Workload
from accelbench.config.settings import Software
from accelbench.remote.vm import Accelerators
from tests.lab.replay import planned

GIB = 1 << 30
SHAPE = Shape("Qwen3ForCausalLM", 36, 32, 8, 128, 40_960, cache_values=2 * 36 * 8 * 128)
EIGHT_B = Model("8B", "1", SHAPE, False, "bfloat16", 16_381_516_776, ())
GCP = ("--cloud=GCP", "--project=lab")


def workload(input_tokens=1024, output_tokens=1024):
    return Workload("full", Lengths(input_tokens, output_tokens), (1,), SERVER_LIMITS, 1)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((*GCP, "--machine_type=a3-highgpu-8g"), ("gpu", "H100", 8, 79.6)),
        ((*GCP, "--machine_type=a2-highgpu-1g"), ("gpu", "A100", 1, 40)),
        ((*GCP, "--machine_type=g2-standard-24"), ("gpu", "L4", 2, 22.3)),
        ((*GCP, "--machine_type=ct6e-standard-4t"), ("tpu", "TPU v6e", 4, 32)),
        ((*GCP, "--machine_type=n2-standard-8"), ("cpu", "CPU", 1, 0)),
        ((*GCP, "--machine_type=a3-highgpu-8g", "--cpu_stand_in"), ("cpu", "CPU", 1, 0)),
        (("--cloud=Local",), None),
    ],
)
@pytest.mark.slow
def test_the_devices_are_those_of_the_providers_tables(pkb, flags, expected):
    [(run, _)] = planned(*pkb.module(), *flags)
    found = fit.as_ordered(run)
    assert (found and (*found[:3], round(found.memory_bytes / GIB, 1))) == expected


def test_a_machine_tells_of_its_smallest_gpu_or_of_its_memory(monkeypatch):
    vm = SimpleNamespace(software=Software(), total_memory_kb=4 << 20)
    rows = [
        {"name": n, "memory.total": m, "mig.mode.current": None}
        for n, m in (("A", "2048"), ("B", "1024"))
    ]
    monkeypatch.setattr(fit.gpus, "ours", lambda vm, fields: rows)
    monkeypatch.setattr(fit.runtimes, "require_driver", lambda vm: None)

    def found(accelerators):
        monkeypatch.setattr(fit, "accelerators_of", lambda vm: accelerators)
        return fit.as_found(vm)

    assert found(None) == ("cpu", "CPU", 1, 4 * GIB)
    assert found(Accelerators("tpu", "7x", 8)) == ("tpu", "TPU 7x", 8, 96 * GIB)
    assert found(Accelerators("gpu", "A", 2)) == ("gpu", "B", 2, GIB)
    rows[1]["mig.mode.current"] = "Enabled"
    assert found(Accelerators("gpu", "A", 2)).memory_bytes == 0


def test_the_weights_must_fit_the_devices_that_are_used():
    t4 = Hardware("gpu", "T4", 2, 15 * GIB)
    fit.require(EIGHT_B, workload(), t4, devices=2)
    expected = r"8B needs 15\.3 GiB for its weights and 0\.3 GiB .* 1 x T4 can give 14\.2 GiB"
    with pytest.raises(errors.Config.InvalidValue, match=expected):
        fit.require(EIGHT_B, workload(), t4, devices=1)


def test_so_must_the_cache_of_one_request():
    card = Hardware("gpu", "card", 1, 20 * GIB)
    fit.require(EIGHT_B, workload(24_000), card)
    with pytest.raises(
        errors.Config.InvalidValue, match=r"4\.0 GiB for the KV .* shorter requests"
    ):
        fit.require(EIGHT_B, workload(28_000), card)


def test_a_cpu_has_all_of_the_machines_memory_and_an_unknown_one_is_not_judged():
    for memory in (16 * GIB, 0):
        fit.require(EIGHT_B, workload(), Hardware("cpu", "CPU", 1, memory))
    with pytest.raises(errors.Config.InvalidValue, match=r"the machine can give 15\.0 GiB"):
        fit.require(EIGHT_B, workload(), Hardware("cpu", "CPU", 1, 15 * GIB))


def test_a_request_longer_than_the_models_context_is_refused_on_any_machine():
    fit.require(EIGHT_B, workload(40_960 - 1024 - 128), None)
    with pytest.raises(errors.Config.InvalidValue, match="takes 40,960 tokens at most"):
        fit.require(EIGHT_B, workload(40_961 - 1024 - 128), None)


@pytest.mark.parametrize(
    ("heads", "kv_heads", "count", "expected"),
    [(32, 8, 8, 8), (32, 8, 16, 16), (32, 8, 6, 4), (9, 3, 8, 3), (28, 4, 8, 4), (40, 10, 8, 5)],
)
def test_tensor_parallelism_divides_both_kinds_of_heads(heads, kv_heads, count, expected):
    model = replace(EIGHT_B, shape=replace(SHAPE, heads=heads, kv_heads=kv_heads))
    assert fit.tensor_parallelism(model, count) == expected
    fit.require_parallelism(model, expected)
    with pytest.raises(errors.Config.InvalidValue, match=f"cannot share evenly. Use {expected}"):
        fit.require_parallelism(model, expected + 1)
