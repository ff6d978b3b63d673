"""The engines that we can start, and the pinned build of each for each kind of hardware."""

import re
from collections.abc import Callable
from typing import NamedTuple

from accelbench.benchmarks.serving import command_lines
from accelbench.benchmarks.serving.command_lines import Command, Setup


class Build(NamedTuple):
    version: str
    image: str | None = None
    package: str | None = None
    """conda-forge's."""
    architectures: tuple[str, ...] = ("x86_64", "aarch64")
    least_capability: float = 0
    least_driver: int = 0
    setup_minutes: float = 15
    """To get it and an 8B model, and to start it."""
    caveat: str | None = None


class Engine(NamedTuple):
    name: str
    program: str
    command: Callable[[Setup], Command]
    builds: dict[str, Build | None]
    """By the kind of hardware. With None it runs there only in a build of the user's."""
    version_at: tuple[str, str]
    """The path that it answers with JSON, and the key there."""
    reserved: dict[str, str]
    """The flags that a user may not add, by the key of their reason in `WHY_RESERVED`."""
    in_image: tuple[str, ...] = ()
    """Goes before its command in a container, where the image's entry point does not run."""
    on_own_cpu: Build | None = None
    """For a machine that is not rented. It needs neither root nor a container engine."""
    quantizations: tuple[str, ...] = ()
    """What it can turn a model's weights into while it loads them on a GPU."""
    reads_gguf: bool = False
    splits_by_layer: bool = False
    """Each device gets whole layers, which is not tensor parallelism."""
    most_slots: int | None = None
    """Set if it reserves a whole KV cache for each of the requests that it takes at once."""

    def why_reserved(self, word: str) -> str | None:
        """Parsers take a flag cut short, with its value or a key attached, or with underscores."""
        given = re.split("[=.]", word)[0].replace("_", "-")
        for key, flags in self.reserved.items():
            for flag in flags.replace("_", "-").split():
                if given == flag or (re.match(r"--\w", given) and flag.startswith(given)):
                    return WHY_RESERVED[key]
        return None


WHY_RESERVED = {
    "address": "The server listens on a free port of loopback, and needs no key.",
    "cache": "Prompts must not be served from a cache.",
    "model": "Name the model with --llm_serving_model.",
    "devices": "Say how many devices to use with --llm_serving_tensor_parallelism.",
    "quantization": "Give --llm_serving_quantization, or a model that is quantized.",
    "file": "A file of settings could turn the prefix cache on.",
}

VLLM = Engine(
    "vllm",
    "vllm",
    command_lines.vllm,
    {
        "gpu": Build("0.27.1", "vllm/vllm-openai:v0.27.1", least_capability=7.5, least_driver=580),
        "tpu": Build("0.27.0", "vllm/vllm-tpu:v0.27.0", setup_minutes=25),
        "cpu": None,
    },
    ("/version", "version"),
    {
        "address": "--host --port --uds --api-key --ssl-certfile",
        "cache": "--enable-prefix-caching --no-enable-prompt-tokens-details --kv-transfer-config "
        "--kv-offloading-size",
        "model": "--model",
        "devices": "--tensor-parallel-size -tp --pipeline-parallel-size -pp "
        "--data-parallel-size -dp --prefill-context-parallel-size -pcp --device-ids",
        "quantization": "--quantization -q --quantization-config",
        "file": "--config",
    },
    quantizations=("fp8",),
)
SGLANG = Engine(
    "sglang",
    "sglang",
    command_lines.sglang,
    {"gpu": Build("0.5.17", "lmsysorg/sglang:v0.5.17-cu130", least_capability=8, least_driver=580)},
    ("/server_info", "version"),
    {
        "address": "--host --port --api-key --admin-api-key --ssl-certfile",
        "cache": "--enable-hierarchical-cache --enable-lmcache",
        "model": "--model-path",
        "devices": "--tp-size --tensor-parallel-size --pp-size --pipeline-parallel-size "
        "--dp-size --data-parallel-size --base-gpu-id --gpu-id-step --device",
        "quantization": "--quantization",
        "file": "--config",
    },
    quantizations=("fp8",),
)
TENSORRT_LLM = Engine(
    "tensorrt-llm",
    "trtllm-serve",
    command_lines.tensorrt_llm,
    {
        "gpu": Build(
            "1.3.0rc14",
            "nvcr.io/nvidia/tensorrt-llm/release:1.3.0rc14",
            least_capability=8,
            setup_minutes=25,
        )
    },
    ("/version", "version"),
    {
        "address": "--host --port",
        "devices": "--tp_size --tensor_parallel_size --pp_size --pipeline_parallel_size "
        "--cp_size --context_parallel_size",
        "file": "--extra_llm_api_options --config",
    },
    # The image's BASH_ENV says where TensorRT's libraries are.
    in_image=("bash", "-c", 'exec "$@"', "bash"),
)
LLAMA_CPP = Engine(
    "llama.cpp",
    "llama-server",
    command_lines.llama_cpp,
    {
        "cpu": Build(
            "b9191",
            "ghcr.io/ggml-org/llama.cpp:server-b9191",
            architectures=("x86_64",),
            setup_minutes=5,
        ),
        "gpu": Build(
            "b9191",
            "ghcr.io/ggml-org/llama.cpp:server-cuda-b9191",
            architectures=("x86_64",),
            least_capability=5,
        ),
    },
    ("/props", "build_info"),
    {
        "address": "--host --port --api-key --api-key-file --api-prefix --ssl-cert-file",
        "cache": "--cache-prompt --cache-reuse --cache-ram -cram",
        "model": "--model -m --model-url -mu --hf-repo -hf -hfr --docker-repo -dr",
        "devices": "--device -dev --split-mode -sm --rpc",
    },
    in_image=("sh", "-c", 'PATH=$PATH:/app exec "$@"', "sh"),
    on_own_cpu=Build(
        "b9222-sse3",
        package="llama.cpp=9222=cpu_mkl*",
        architectures=("x86_64",),
        setup_minutes=3,
        caveat="uses no AVX, and so understates this CPU",
    ),
    reads_gguf=True,
    splits_by_layer=True,
    most_slots=256,
)
ENGINES = {each.name: each for each in (VLLM, SGLANG, TENSORRT_LLM, LLAMA_CPP)}
DEFAULTS = {"gpu": VLLM, "tpu": VLLM, "cpu": LLAMA_CPP}
