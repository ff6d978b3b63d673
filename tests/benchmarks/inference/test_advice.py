"""Whoever follows a refusal's advice gets a run, or is told that there is none."""

import re
from dataclasses import replace

import pytest

from accelbench import errors
from accelbench.benchmarks import mlperf_inference
from accelbench.benchmarks.inference.nvidia.rounds import ROUNDS
from accelbench.providers.aws.hardware import GPU_TYPES
from accelbench.runner import preflight
from tests.lab.replay import planned

MODELS = sorted({model for each in ROUNDS.values() for model in each.models} | {"resnet", "gnmt"})
STARTS = [
    {"implementation": "ours"},
    *({"implementation": "nvidia", "version": name} for name in (None, *ROUNDS)),
]
MACHINES = {
    **{
        gpu.model: f"--cloud=AWS --machine_type={name}"
        for name, gpu in GPU_TYPES.items()
        if gpu.share == 1
    },
    **{
        gpu: f"--project=p --machine_type=n1-standard-8 --gpu_type={gpu} --gpu_count=1"
        for gpu in ("p4", "v100")
    },
    "none": "--project=p --machine_type=n2-standard-8",
}


def on(machine):
    [(run, _)] = planned("--benchmarks=mlperf_inference", *MACHINES[machine].split())
    preflight.validate([run])
    return run


def refusal(run, **flags):
    """Of the flags, once the harness's image and the data that it cannot download are given."""
    if flags["implementation"] == "nvidia":
        flags["scratch_path"] = "/data"
        run = replace(run, software=replace(run.software, container_image="harness"))
    try:
        mlperf_inference.CheckPrerequisites(replace(run, options=replace(run.options, **flags)))
    except errors.Config.InvalidValue as error:
        return str(error)
    return None


def advised(message):
    if tensorrt := re.search("Use the provider (tensorrt)", message):
        return [{"implementation": "ours", "provider": tensorrt[1]}]
    ways = message.partition(" Use --")[2].removesuffix(".").split(", or ")
    return [dict(re.findall(r"mlperf_(?:inference_)?(\w+)=(\S+)", way)) for way in ways if way]


def follow(run, model, flags, earlier=()):
    """Whether every way that is advised ends in a run. False if none is advised."""
    assert flags not in earlier, f"{model} goes in a circle: {earlier}"
    if not (message := refusal(run, benchmark=model, **flags)):
        return True
    ways = advised(message)
    for way in ways:
        assert follow(run, model, way, (*earlier, flags)), f"A dead end: {message}"
    return bool(ways)


@pytest.mark.parametrize("machine", MACHINES)
def test_all_advice_for_every_model_and_implementation(machine):
    run = on(machine)
    for model in MODELS:
        reached = [follow(run, model, flags) for flags in STARTS]
        if any(reached):  # Nor is a way out kept back. Ours has its own advice on old GPUs.
            assert all(reached[1:]), model
            assert reached[0] or "--workload_python" in refusal(run, benchmark=model, **STARTS[0])


@pytest.mark.parametrize("flags", STARTS)
def test_llama_on_an_h100_is_told_the_gpu_that_runs_it(flags):
    said = refusal(on("h100"), benchmark="llama2-70b", **flags)
    assert "No implementation runs llama2-70b on this machine. On a machine with B200" in said
    assert refusal(on("b200"), benchmark="llama2-70b", implementation="nvidia") is None


@pytest.mark.parametrize(
    ("model", "way_out"),
    [
        ("BERT", "Use --mlperf_implementation=nvidia"),
        ("bert-99.9", "Give --mlperf_benchmark=bert,"),
    ],
)
def test_another_spelling_is_not_told_that_nothing_has_the_model(model, way_out):
    run = on("h100")
    assert way_out in refusal(run, benchmark=model, implementation="ours")
    assert refusal(run, benchmark="BERT", implementation="nvidia") is None
