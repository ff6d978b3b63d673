"""The server's life through the whole command, with stand-ins for the engines that need a GPU."""

import socket
import sys

import pytest

from tests.lab import enroot, gpu_machine, hub, llm_engine
from tests.lab.image import WHEELS
from tests.lab.waiting import is_alive

pytestmark = pytest.mark.slow

FEW = (
    *("--benchmarks=llm_serving", "--llm_serving_input_tokens=40", "--llm_serving_output_tokens=6"),
    *("--llm_serving_concurrency=3", "--llm_serving_requests=6"),
)


@pytest.fixture
def model(tmp_path):
    return f"--llm_serving_model={hub.write(tmp_path / 'tiny llama', hub.model())}"


@pytest.fixture
def own_vllm(punctual, tmp_path, model):
    binary = llm_engine.write(tmp_path / "my build") / "vllm"
    engine = "--llm_serving_engine=vllm", f"--llm_serving_engine_binary={binary}"
    return (*FEW, model, *engine, "--cloud=Local", "--cpu_stand_in")


def labels_of(pkb):
    [sample] = pkb.samples("output_throughput")
    return sample["labels"]


def assert_is_gone(start):
    assert not is_alive(start["pid"])
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", start["port"]))


def test_an_own_build_serves_on_loopback_with_no_cache_and_no_hub(pkb, own_vllm, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_kept_from_the_engine")
    text = "a b; $(touch made) `touch made`"
    pkb(*own_vllm, f"--llm_serving_engine_args=--max-num-seqs 2 --served-as '{text}'")
    [start] = llm_engine.starts(pkb.run_folder)
    assert (start["host"], start["caches"], start["reports"]) == ("127.0.0.1", False, True)
    assert (start["streams"], start["served_as"]) == (2, text)
    assert start["variables"].items() >= {"HF_HUB_OFFLINE": "1", "HF_TOKEN": ""}.items()
    assert not list(pkb.folder.glob("**/made"))
    expected = {"engine": "vllm", "engine_version": "9.9.9", "model": "tiny llama", "chips": "0"}
    assert expected.items() <= labels_of(pkb).items()
    assert pkb.values("time_to_ready")[0] >= 0.3
    assert_is_gone(start)


@pytest.mark.parametrize(
    ("fault", "minutes", "cause", "last_words"),
    [
        ("dies", 600, "vllm failed with exit status 1 before it was ready", "CUDA out of memory"),
        ("hangs", 0.15, "--llm_serving_ready_minutes", "checkpoint shards: 50%"),
        ("dies_under_load", 600, "while it was in use", "illegal memory access"),
    ],
)
def test_a_server_that_fails_fails_the_run_with_the_end_of_its_log(
    pkb, own_vllm, fault, minutes, cause, last_words
):
    flags = (
        f"--llm_serving_engine_args=--stand-in={fault}",
        f"--llm_serving_ready_minutes={minutes}",
    )
    said = pkb(*own_vllm, *flags, status=1).stderr
    assert cause in said
    assert last_words in said
    assert not pkb.samples("output_throughput")
    assert_is_gone(*llm_engine.starts(pkb.run_folder))


def test_a_missing_program_is_named_before_the_model_is_fetched(pkb, own_vllm):
    said = pkb(*own_vllm, "--llm_serving_engine_binary=/opt/absent/vllm", status=1).stderr
    assert "has no program /opt/absent/vllm" in said
    assert not pkb.samples("download_model_time")


def test_the_engine_beside_the_users_python_serves(punctual, pkb, model, tmp_path):
    python = llm_engine.write(tmp_path / "bin", version="0.36.0") / "python3"
    python.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    flags = "--cloud=Local", "--cpu_stand_in", "--llm_serving_engine=vllm"
    pkb(*FEW, model, *flags, f"--workload_python={python}")
    assert labels_of(pkb)["engine_version"] == "0.36.0"


@pytest.mark.long
def test_every_pinned_image_serves_on_a_host_with_gpus(pkb, host, model, tmp_path):
    """The model has four heads, so two of the three GPUs can share it."""
    gpu_machine.equip(host, gpus=3, has_driver=True)
    llm_engine.provide_images(host)
    gguf = hub.write(tmp_path, {"tiny.gguf": hub.gguf()}) / "tiny.gguf"
    flags = [*FEW, pkb.on_hosts(host.static_vm(), name="llm_serving"), "--gpu_health_check=fail"]
    flags.append(f"--workload_wheels={WHEELS}")
    cases = {
        "sglang": ([model, "--llm_serving_quantization=fp8"], "2", "2", "fp8"),
        "tensorrt-llm": ([model, "--llm_serving_tensor_parallelism=1"], "1", "1", "bfloat16"),
        "llama.cpp": ([f"--llm_serving_model={gguf}"], "1", "3", "q4_k_m"),
    }
    for engine, (more, *expected) in cases.items():
        pkb.temp_dir = tmp_path / engine
        said = pkb(*flags, f"--llm_serving_engine={engine}", *more).stderr
        labels, [start] = labels_of(pkb), llm_engine.starts(pkb.run_folder)
        assert [labels[k] for k in ("tensor_parallelism", "chips", "quantization")] == expected
        assert (labels["engine"], labels["engine_version"]) == (engine, "9.9.9")
        assert (start["host"], start["caches"], start["streams"]) == ("127.0.0.1", False, 3)
        assert ("and the price is that of all" in said) == (engine != "llama.cpp")
        assert not host.run("docker ps --all --quiet")
    assert start["device"] == "CUDA0,CUDA1,CUDA2"


@pytest.mark.parametrize(
    ("state", "refusal"),
    [
        ({"driver_version": "570.86.15"}, "needs NVIDIA's driver 580, and the machine has 570"),
        ({"name": "Tesla V100", "compute_cap": "7.0"}, "7.5, and the Tesla V100 has 7.0"),
    ],
)
def test_a_gpu_that_the_image_cannot_use_is_refused_before_the_pull(
    pkb, host, model, state, refusal
):
    gpu_machine.equip(host, gpus=1, has_driver=True)
    gpu_machine.set_gpus(host, {"all": state})
    flags = pkb.on_hosts(host.static_vm(), name="llm_serving"), f"--workload_wheels={WHEELS}"
    said = pkb(*FEW, model, *flags, status=1).stderr
    assert refusal in said
    assert "Pulling" not in said


@pytest.mark.long
def test_under_slurm_the_users_image_runs_in_enroot(pkb, cluster, model):
    for node in cluster.nodes:
        enroot.install(node)
    llm_engine.write(cluster.home / "engine.sqsh.files/usr/local/bin")
    enroot.write_image(cluster.home / "engine.sqsh")
    image = "--container_image=/home/bench/engine.sqsh", f"--workload_wheels={WHEELS}"
    engine = "--llm_serving_engine=vllm", "--llm_serving_engine_binary=/usr/local/bin/vllm"
    pkb(*FEW, model, *cluster.flags, *image, *engine)
    assert labels_of(pkb).items() >= {"engine_version": "9.9.9", "enroot_version": "4.1.2"}.items()
    assert not any(node.run("ls /tmp/containers", check=False) for node in cluster.nodes)
