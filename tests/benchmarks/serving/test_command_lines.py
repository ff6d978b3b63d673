"""Each engine's command line, as that engine's own parser reads it."""

import itertools
import subprocess

import pytest

from accelbench.benchmarks.serving.command_lines import Setup
from accelbench.benchmarks.serving.engines import LLAMA_CPP, SGLANG, VLLM
from tests.lab import engine_parsers, llama_cpp

SETUP = Setup("/models/a b", 8123, "gpu", 4, 9344, 9000, 7, "fp8", "/run/engine.yaml")
BY_VLLM = {
    "model_tag": "/models/a b",
    "tensor_parallel_size": 4,
    "max_model_len": 9344,
    "max_num_seqs": 9000,
    "max_num_batched_tokens": 9000,
    "enable_prefix_caching": False,
    "enable_prompt_tokens_details": True,
    "generation_config": "vllm",
    "disable_uvicorn_access_log": True,
}
BY_SGLANG = {
    "model_path": "/models/a b",
    "tp_size": 4,
    "context_length": 9344,
    "max_running_requests": 9000,
    "cuda_graph_max_bs_decode": 512,
    "disable_radix_cache": True,
    "enable_cache_report": True,
    "sampling_defaults": "openai",
    "log_level_http": "warning",
}
OF_VLLM = "--dtype", ["vllm/envs.py"], "vllm/entrypoints/serve/instrumentator/basic.py"
OF_SGLANG = (
    "--sampling-defaults",
    ["sglang/srt/environ.py", "sglang/srt/utils/network.py"],
    "sglang/srt/entrypoints/http_server.py",
)


def reserved(engine):
    return {flag for flags in engine.reserved.values() for flag in flags.split()}


@pytest.mark.long
@pytest.mark.parametrize(
    ("wheel", "engine", "expected", "with_choices", "variables", "routes"),
    [
        ("vllm", VLLM, BY_VLLM, *OF_VLLM),
        ("vllm-tpu", VLLM, BY_VLLM, *OF_VLLM),
        ("sglang", SGLANG, BY_SGLANG, *OF_SGLANG),
    ],
    ids=engine_parsers.WHEELS,
)
def test_the_pinned_parser_reads_what_we_mean(
    wheel, engine, expected, with_choices, variables, routes
):
    command = engine.command(SETUP)
    verb, *words = command.arguments
    lines = [words, [*words, "--no-such-flag"], [*words, with_choices, "nonsense"]]
    flags, (values, wrong_flag, wrong_choice) = engine_parsers.parse(wheel, lines)
    assert verb == "serve"
    expected = expected | {"host": "127.0.0.1", "port": 8123, "quantization": "fp8"}
    assert {name: values[name] for name in expected} == expected
    assert "unrecognized arguments: --no-such-flag" in wrong_flag
    assert "invalid choice: 'nonsense'" in wrong_choice
    assert {word for word in words if word.startswith("--")} <= set(flags)  # None is cut short.
    assert {flag for flag in flags if engine.why_reserved(flag)} - {"--model"} == (
        reserved(engine) - {"--model"}
    )
    known = "".join(engine_parsers.source(wheel, path) for path in variables)
    assert [name for name in command.env if name not in known] == []
    assert f'.get("{engine.version_at[0]}")' in engine_parsers.source(wheel, routes)


@pytest.mark.parametrize(
    ("kind", "streams", "tokens"),
    [("gpu", 2048, None), ("gpu", 2049, "8192"), ("gpu", 9000, "9000"), ("tpu", 1024, "2048")],
)
def test_a_batch_of_vllm_has_a_token_for_each_stream(kind, streams, tokens):
    words = VLLM.command(SETUP._replace(kind=kind, streams=streams)).arguments
    assert dict(itertools.pairwise(words)).get("--max-num-batched-tokens") == tokens


@pytest.mark.slow
def test_llama_cpps_parser_takes_the_flags_for_gpus():
    def complaint(*words):
        done = subprocess.run([llama_cpp.binary(), *words, "--version"], capture_output=True)
        return done.stderr.decode() if done.returncode else ""

    words = LLAMA_CPP.command(SETUP).arguments
    assert "invalid device: CUDA0" in complaint(*words)  # So it never falls back to the CPU.
    words[words.index("--device") + 1] = "none"
    assert not complaint(*words)
    assert "invalid argument: --no-such-flag" in complaint(*words, "--no-such-flag")
    assert "nonsense" in complaint(*words, "--fit", "nonsense")
    usage = subprocess.run([llama_cpp.binary(), "--help"], capture_output=True, text=True).stdout
    # Only a build with that back end has --rpc.
    assert reserved(LLAMA_CPP) - set(usage.replace(",", " ").split()) == {"--rpc"}
