"""How each engine is told to serve a model: on loopback, and with no cache of prompts."""

from typing import Any, NamedTuple

HOST = "127.0.0.1"
_TENSORRT_BATCH_TOKENS = 8192
"""Its default."""
_VLLM_BATCH_TOKENS = {"cpu": (2048, 2048), "gpu": (2048, 8192), "tpu": (256, 2048)}
"""The least and the most of its defaults, which go by the chip."""
_VLLM_LARGEST_GRAPH = 512
"""The largest batch for which it has a CUDA graph."""


class Setup(NamedTuple):
    model: str
    """Its folder on the machine, or its GGUF file."""
    port: int
    kind: str
    """cpu, gpu or tpu."""
    devices: int
    context: int
    """Tokens of the longest request."""
    streams: int
    threads: int
    quantization: str | None
    settings_file: str
    """Where `Command.settings` will be, as YAML."""


class Command(NamedTuple):
    arguments: list[str]
    env: dict[str, str]
    settings: dict[str, Any] | None = None


def _words(flags: dict[str, object]) -> list[str]:
    """True gives the bare flag, and None leaves it out."""
    pairs = ([flag] if v is True else [flag, str(v)] for flag, v in flags.items() if v is not None)
    return [word for pair in pairs for word in pair]


def vllm(setup: Setup) -> Command:
    least, most = _VLLM_BATCH_TOKENS[setup.kind]
    flags: dict[str, object] = {
        "--host": HOST,
        "--port": setup.port,
        "--tensor-parallel-size": setup.devices,
        "--max-model-len": setup.context,
        "--max-num-seqs": setup.streams,
        # It does not start if a batch has fewer tokens than there are streams.
        "--max-num-batched-tokens": max(most, setup.streams) if setup.streams > least else None,
        "--quantization": setup.quantization,
        "--no-enable-prefix-caching": True,
        "--enable-prompt-tokens-details": True,
        # Or the model's own penalties and top-k would apply here, and in no other engine.
        "--generation-config": "vllm",
        "--disable-uvicorn-access-log": True,
    }
    env = {
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": HOST,
        "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "600",
        "VLLM_API_KEY": "",
    }
    return Command(["serve", setup.model, *_words(flags)], env)


def sglang(setup: Setup) -> Command:
    flags: dict[str, object] = {
        "--model-path": setup.model,
        "--host": HOST,
        "--port": setup.port,
        "--tp-size": setup.devices,
        "--context-length": setup.context,
        "--max-running-requests": setup.streams,
        # By itself it stops at 32 on an A100 of 40 GB or an L40S, and would lose a race for that.
        "--cuda-graph-max-bs-decode": min(setup.streams, _VLLM_LARGEST_GRAPH),
        "--quantization": setup.quantization,
        "--disable-radix-cache": True,
        "--enable-cache-report": True,
        "--sampling-defaults": "openai",
        "--log-level-http": "warning",
    }
    env = {"SGLANG_HOST_IP": HOST, "SGLANG_TIMEOUT_KEEP_ALIVE": "600"}
    return Command(["serve", *_words(flags)], env)


def tensorrt_llm(setup: Setup) -> Command:
    flags: dict[str, object] = {
        "--host": HOST,
        "--port": setup.port,
        "--backend": "pytorch",
        "--tp_size": setup.devices,
        "--max_seq_len": setup.context,
        "--max_batch_size": setup.streams,
        "--max_num_tokens": max(_TENSORRT_BATCH_TOKENS, setup.context + setup.streams),
        "--extra_llm_api_options": setup.settings_file,
    }
    settings = {
        "kv_cache_config": {"enable_block_reuse": False},
        # Or most sizes of batch would run without a CUDA graph, unlike in vLLM.
        "cuda_graph_config": {"enable_padding": True, "max_batch_size": setup.streams},
    }
    env = {
        "TRTLLM_NO_USAGE_STATS": "1",
        # It starts its workers through Open MPI.
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    }
    return Command(["serve", setup.model, *_words(flags)], env, settings)


def llama_cpp(setup: Setup) -> Command:
    flags: dict[str, object] = {
        "--model": setup.model,
        "--host": HOST,
        "--port": setup.port,
        "--parallel": setup.streams,
        "--ctx-size": setup.context * setup.streams,  # It is divided among the slots.
        "--threads": setup.threads,
        # A build for CPUs would take a GPU through Vulkan. One for GPUs would leave to the CPU
        # the layers that do not fit, or all of them if it finds no GPU.
        "--device": ",".join(f"CUDA{n}" for n in range(setup.devices)),
        "--n-gpu-layers": "all",
        "--fit": "off",
        "--no-cache-prompt": True,
        "--cache-ram": 0,
        "--ctx-checkpoints": 0,
        "--slot-prompt-similarity": 0,
        "--offline": True,
    }
    if setup.kind == "cpu":
        flags |= {"--device": "none", "--n-gpu-layers": None}
    # Its threads would spin for 200 ms, and keep the one that they wait for off a shared core.
    return Command(_words(flags), {"KMP_BLOCKTIME": "1", "LLAMA_API_KEY": ""})
