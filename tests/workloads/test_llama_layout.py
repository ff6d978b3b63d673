"""The controller's plan for Llama 3.1 8B, and what the compilers make of it."""

import json
import os
import pickle
import random
import subprocess
import sys
from dataclasses import replace

import pytest

from accelbench import errors
from accelbench.benchmarks.training.llama import plan, reference
from accelbench.benchmarks.training.llama.shape import LLAMA31_8B
from tests.driver import ROOT
from tests.lab import cuda_compiler

GIB = 2**30


def planned(devices, gib, scale="short", per_host=8, **asked):
    return plan.choose(scale, plan.Hardware(devices, min(devices, per_host), gib * GIB), **asked)


def built(platform, chosen, precision="bfloat16"):
    variables = dict(os.environ)
    if platform == "cuda":
        cuda_compiler.need()
        variables["PYTHONPATH"] = str(cuda_compiler.FOLDER)
    command = [sys.executable, "-m", "tests.workloads.llama_compiler", platform, precision]
    done = subprocess.run(
        command, input=pickle.dumps(chosen), env=variables, cwd=ROOT, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_the_shape_has_the_references_size_and_work():
    assert LLAMA31_8B.parameters == 8_030_261_248
    assert LLAMA31_8B.flops_per_token == 6 * 7_504_658_432 + 6 * 32 * 4096 * 8192


@pytest.mark.parametrize(
    ("devices", "gib", "expected"),
    [
        (1, 80, (8, 2, 1, 1, "products")),
        (1, 179, (32, 16, 1, 16, "inputs")),
        (8, 32, (32, 16, 1, 1, "inputs")),
        (8, 40, (32, 16, 1, 2, "context")),
        (8, 80, (32, 16, 1, 2, "products")),
        (8, 179, (32, 16, 1, 1, "products")),
        (24, 80, (32, 96, 1, 4, "products")),
        (256, 32, (32, 128, 2, 1, "products")),
    ],
)
def test_the_layout_follows_the_devices(devices, gib, expected):
    chosen = planned(devices, gib)
    layout = chosen.batch_size, chosen.tensor_parallelism, chosen.accumulation, chosen.keeps
    assert (chosen.shape.layers, *layout) == expected


@pytest.mark.parametrize(
    ("arguments", "asked", "cause"),
    [
        ((1, 24), {}, "Even one layer of Llama 3.1 8B needs 24.6 GiB on the one device"),
        ((1, 80, "full"), {}, "^Llama 3.1 8B needs 154.4 GiB"),
        ((8, 16), {}, "on each of 8 devices, which has 14.4 GiB"),
        ((72, 186, "full", 4), {}, "No batch size with a reference convergence point"),
        ((16, 80), {"batch_size": 7}, "Give a multiple of 2"),
        ((8, 32, "full", 4), {"tensor_parallelism": 8}, "Use 1 or 2 or 4"),
    ],
)
def test_what_cannot_work_is_refused(arguments, asked, cause):
    with pytest.raises(errors.Config.InvalidValue, match=cause):
        planned(*arguments, **asked)


def test_any_plan_fits_divides_and_is_the_references_at_full_scale():
    draw, plans = random.Random(17), 0
    for _ in range(300):
        per_host, gib = draw.choice((1, 2, 3, 4, 8)), draw.randrange(10, 300)
        scale, devices = draw.choice(("short", "full")), per_host * draw.randrange(1, 40)
        try:
            chosen = planned(devices, gib, scale, per_host)
        except errors.Config.InvalidValue:
            continue
        plans += 1
        assert chosen.device_bytes <= plan.MEMORY_SHARE * gib * GIB
        assert per_host % chosen.tensor_parallelism == chosen.data_parallelism % chosen.shards == 0
        parts = chosen.data_parallelism * chosen.accumulation
        assert chosen.micro_batch_size * parts == chosen.batch_size
        assert scale == "short" or chosen.batch_size in reference.points()
        assert chosen.shape == LLAMA31_8B or (scale, devices) == ("short", 1)
    assert plans > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chosen", "precision"),
    [
        pytest.param(planned(8, 80), "fp8", id="8 H100s in FP8"),
        pytest.param(planned(1, 80), "bfloat16", id="one H100"),
        pytest.param(planned(8, 32), "bfloat16", id="8 of 32 GiB"),
        *(
            pytest.param(chosen, "bfloat16", id=name, marks=pytest.mark.long)
            for name, chosen in {
                "8 H100s": planned(8, 80),
                "8 of 40 GiB": planned(8, 40),
                "4 H100s": planned(4, 80),
                "24 H100s": planned(24, 80),
                "32 of 16 GiB": planned(32, 16),
                "split by 4": planned(8, 80, tensor_parallelism=4),
                "split by 8": planned(8, 28),
            }.items()
        ),
    ],
)
def test_xlas_program_for_h100s_takes_the_predicted_memory(chosen, precision):
    facts = built("cuda", chosen, precision)
    print(f"predicted / XLA: {chosen.device_bytes / facts['bytes']:.3f}")
    assert 1 <= chosen.device_bytes / facts["bytes"] <= 1.15
    assert facts["parameters"] == chosen.shape.parameters
    share = 12 * chosen.shape.parameters / (chosen.shards * chosen.tensor_parallelism)
    assert facts["state_bytes"] == pytest.approx(share, rel=0.002)
    assert facts["recomputed_by_xla"] == 0
    assert facts["most_logits"] <= 2048
    assert (facts["fp8_products"] >= 3 * 7) == (precision == "fp8")


@pytest.mark.slow
@pytest.mark.parametrize(("keeps", "kernels"), [("inputs", 4), ("context", 3)])
def test_the_step_lowers_for_a_tpu_and_repeats_attention_only_if_it_must(keeps, kernels):
    """Forward, perhaps forward again, and the two kernels of the backward pass."""
    facts = built("tpu", replace(planned(8, 32, tensor_parallelism=2), keeps=keeps))
    assert facts["calls"]["tpu_custom_call"] == kernels
    assert facts["state_bytes"] == pytest.approx(12 * 8_030_261_248 / 8, rel=0.002)
