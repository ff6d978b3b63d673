"""The real llama.cpp serves the real SmolLM2, with the default flags but few requests."""

import json
import subprocess
import urllib.request

import pytest

from tests.lab import llama_cpp

pytestmark = pytest.mark.slow

FEW = ("--benchmarks=llm_serving", "--cpu_stand_in", "--llm_serving_requests=4")


def check_run(pkb):
    assert pkb.values("valid") == [1, 1]
    assert pkb.values("known_answers")[0] >= 75
    expected = {
        "engine": "llama.cpp",
        "engine_version": "b9222-sse3",
        "quantization": "q8_0",
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "chips": "0",
        "scale": "mini",
    }
    for sample, concurrency in zip(pkb.samples("output_throughput"), "14", strict=True):
        assert (expected | {"concurrency": concurrency}).items() <= sample["labels"].items()
    assert pkb.values("time_to_ready")[0] > 0
    [log] = (path for path in pkb.run_folder.glob("**/*service*.stderr") if path.stat().st_size)
    port = log.read_text().partition("listening on http://127.0.0.1:")[2].split()[0]
    assert subprocess.run(["pgrep", "-f", f"llama-server.*--port {port}"]).returncode == 1


def test_on_this_machine(pkb, monkeypatch):
    llama_cpp.need()
    monkeypatch.setenv("XDG_CACHE_HOME", str(llama_cpp.CACHE))
    assert "understates this CPU" in pkb(*FEW, "--cloud=Local").stderr
    check_run(pkb)


def test_over_ssh(pkb, sshd):
    llama_cpp.need()
    (sshd.home / ".cache").symlink_to(llama_cpp.CACHE)
    pkb(*FEW, pkb.on_hosts(sshd.static_vm(), name="llm_serving"))
    check_run(pkb)


@pytest.mark.long
def test_from_an_empty_cache_with_no_other_flag(pkb, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pkb("--benchmarks=llm_serving", "--cloud=Local")
    check_run(pkb)
    assert len(pkb.values("ttft_p99")) == 2


@pytest.mark.parametrize(("arguments", "is_cached"), [((), False), (("--cache-prompt",), True)])
def test_our_flags_are_what_keeps_a_prompt_out_of_its_cache(tmp_path, arguments, is_cached):
    body = json.dumps({"prompt": "The capital of France is", "max_tokens": 1}).encode()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with llama_cpp.serve(tmp_path, *arguments, streams=1) as url:
        for _ in range(2):
            with direct.open(f"{url}/v1/completions", body) as answer:
                usage = json.load(answer)["usage"]
    assert (usage["prompt_tokens_details"]["cached_tokens"] > 0) == is_cached
