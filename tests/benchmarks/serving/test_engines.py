"""Which engine a run gets, and what is refused before a machine is rented."""

from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors
from accelbench.benchmarks.serving import engine_program, plan, server_checks
from accelbench.benchmarks.serving.deployment import Deployment
from accelbench.benchmarks.serving.engines import ENGINES, LLAMA_CPP, SGLANG, TENSORRT_LLM, VLLM
from accelbench.benchmarks.serving.fit import Hardware
from accelbench.benchmarks.serving.lengths import SERVER_LIMITS, Lengths
from accelbench.benchmarks.serving.model import Model, Shape
from accelbench.benchmarks.serving.workload import Workload
from tests.lab import hub
from tests.lab.replay import planned

GIB = 1 << 30
SHAPE = Shape("Qwen3ForCausalLM", 36, 32, 8, 128, 40_960, cache_values=2 * 36 * 8 * 128)
EIGHT_B = Model("8B", "1", SHAPE, False, "bfloat16", 16_381_516_776, ())
LOAD = Workload("short", Lengths(1024, 1024), (1, 512), SERVER_LIMITS, 512)
H100S, CPU, TPU = "--machine_type=a3-highgpu-8g", "--machine_type=n2-standard-8", "--tpu_type=v6e-4"


def config_of(*flags):
    flags = [each if each.startswith("--") else f"--llm_serving_{each}" for each in flags]
    [(config, _)] = planned("--benchmarks=llm_serving", "--project=lab", *flags)
    return config


def check(*flags):
    config = config_of(*flags)
    server_checks.check(config, partial(plan.workload, config))
    return config


def test_each_image_is_of_the_version_that_its_parser_was_checked_at():
    builds = [build for each in ENGINES.values() for build in each.builds.values() if build]
    assert all(build.version in build.image for build in builds)


@pytest.mark.parametrize(
    ("engine", "word", "is_refused"),
    [
        *((VLLM, each, True) for each in ("--host=0.0.0.0", "--ho", "--enable_prefix_caching")),
        *((VLLM, each, True) for each in ("-tp", "--kv-transfer-config.kv_role=x", "--config")),
        *((VLLM, each, False) for each in ("--model-impl", "--max-num-seqs", "--", "-", "host")),
        (SGLANG, "--tp", True),
        (SGLANG, "--quantization-param-path", False),
        (TENSORRT_LLM, "--extra_llm_api_options=/a.yaml", True),
        (LLAMA_CPP, "--cache_prompt", True),
        (LLAMA_CPP, "--cache-type-k", False),
        (LLAMA_CPP, "-c", False),
    ],
)
def test_a_reserved_flag_is_known_in_every_spelling(engine, word, is_refused):
    assert bool(engine.why_reserved(word)) == is_refused


@given(st.sampled_from(list(ENGINES.values())), st.text())
def test_no_value_hides_the_port_and_none_is_taken_for_it(engine, text):
    assert engine.why_reserved(f"--port={text}")
    assert not engine.why_reserved(f"--seed={text}")


@pytest.mark.parametrize(
    ("cpus", "per_core", "cpu_max", "expected"),
    [
        *((1, 1, "", 1), (2, 1, "", 2), (2, 2, "", 1), (16, 1, "max 100000\n", 15)),
        *((16, 2, "", 8), (64, 2, "400000 100000\n", 3), (64, 1, "50000 100000\n", 1)),
    ],
)
def test_threads_leave_a_cpu_to_the_client(cpus, per_core, cpu_max, expected):
    assert engine_program.threads(cpus, per_core, cpu_max) == expected


@pytest.mark.slow
class TestBeforeRenting:
    @pytest.mark.parametrize(
        ("flags", "message"),
        [
            ((CPU, "engine=vllm"), "no vllm for a CPU.* llama.cpp, or your own build"),
            ((H100S, "--cpu_stand_in", "engine=sglang"), "no sglang for a CPU"),
            ((TPU, "engine=tensorrt-llm"), "no tensorrt-llm for TPUs.* give vllm"),
            ((TPU, "engine=llama.cpp", "--container_image=own"), "no llama.cpp for TPUs"),
            (("--tpu_type=v6e-16",), "TPU slice with one host"),
            (("--tpu_type=v3-8",), "does not run on TPU v3"),
            (("--machine_type=n1-standard-8", "--gpu_type=v100", "--gpu_count=1"), "V100 has 7.0"),
            (("--cloud=AWS", "--machine_type=g4dn.xlarge", "engine=sglang"), "T4 has 7.5"),
            (("--cloud=AWS", "--machine_type=g5g.xlarge", "engine=llama.cpp"), "for aarch64"),
            (("--cloud=AWS", "--machine_type=trn1.2xlarge"), "only NVIDIA's GPUs"),
            (("quantization=fp8",), "A100 does not compute in FP8"),
            ((H100S, "quantization=fp8", "engine=tensorrt-llm"), "cannot quantize"),
            ((H100S, "tensor_parallelism=16"), "the machine has 8"),
            ((H100S, "tensor_parallelism=2", "engine=llama.cpp"), "llama.cpp on GPUs has none"),
            (("engine_args=--seed 1 --host=0.0.0.0",), "--host is not allowed.*loopback"),
            (("--cloud=Local", "engine_args=--port 80"), "--port is not allowed"),
            (("engine_args=--seed 'one",), "no closing quotation"),
            (("engine_binary=bin/vllm",), "absolute path"),
        ],
    )
    def test_what_cannot_work_is_refused(self, flags, message):
        with pytest.raises(errors.Error, match=message):
            check(*flags)

    def test_an_image_needs_a_container_engine(self, monkeypatch, tmp_path):
        monkeypatch.setenv("PATH", str(tmp_path))
        with pytest.raises(errors.Error, match=r"needs Docker.*--llm_serving_engine_binary"):
            check("--cloud=Local", "engine=sglang")
        check("--cloud=Local", "engine=sglang", "engine_binary=/opt/bin/sglang")

    def test_a_rented_cpu_gets_the_build_that_uses_all_of_it(self):
        assert Deployment(check(CPU), "cpu").image == "ghcr.io/ggml-org/llama.cpp:server-b9191"
        assert Deployment(check("--cloud=Local", "--cpu_stand_in"), "cpu").build.package

    def test_an_own_build_is_not_held_to_the_limits_of_ours(self):
        config = check("--tpu_type=v3-8", "--container_image=own")
        assert Deployment(config, "tpu").build is None

    def test_the_model_must_suit_the_engine_and_the_devices(self, tmp_path):
        folder = hub.write(tmp_path / "tiny", hub.model(max_position_embeddings=4096))
        gguf = hub.write(tmp_path, {"tiny.gguf": hub.gguf()}) / "tiny.gguf"
        check(H100S, f"model={folder}")
        with pytest.raises(errors.Error, match="8 devices cannot share"):
            check(H100S, f"model={folder}", "tensor_parallelism=8")
        with pytest.raises(errors.Error, match=r"only with llama\.cpp"):
            check(H100S, f"model={gguf}")

    def test_own_prompts_are_not_refused_for_their_length_in_bytes(self, tmp_path):
        folder = hub.write(tmp_path / "tiny", hub.model())
        (prompts := tmp_path / "prompts.jsonl").write_text('{"prompt": "%s"}' % ("word " * 200))
        check(f"model={folder}", f"prompts={prompts}")
        with pytest.raises(errors.Error, match="takes 512 tokens at most"):
            check(f"model={folder}", "input_tokens=1000")

    def test_quantizing_halves_the_weights_and_is_done_once(self):
        small = Hardware("gpu", "small", 1, 12 * GIB)
        quantizing = Deployment(config_of(H100S, "quantization=fp8"), "gpu")
        assert quantizing.devices(EIGHT_B, LOAD, small) == 1
        with pytest.raises(errors.Error, match="GiB for its weights"):
            Deployment(config_of(H100S), "gpu").devices(EIGHT_B, LOAD, small)
        with pytest.raises(errors.Error, match="is in awq already"):
            quantizing.check_model(replace(EIGHT_B, quantization="awq"))

    def test_llama_cpp_gets_no_more_slots_than_it_has_memory_for(self):
        """A slot of 2,304 tokens takes 324 MiB."""
        ours, vllm = (Deployment(config_of(f"engine={e}"), "gpu") for e in ("llama.cpp", "vllm"))
        slots = [ours.streams(EIGHT_B, LOAD, gib * GIB) for gib in (17, 24, 640, 0)]
        assert slots == [1, 16, 256, 256]
        assert vllm.streams(EIGHT_B, LOAD, 24 * GIB) == 512
