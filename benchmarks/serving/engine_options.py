"""The flags that say which engine serves the model, and how."""

import shlex
from dataclasses import dataclass

from accelbench.benchmarks.serving.engines import ENGINES
from accelbench.config.options import option


def _shell_words(text: str) -> None:
    try:
        shlex.split(text)
    except ValueError as error:
        raise ValueError(f"{str(error).lower()}. Quote the arguments as for a shell.") from None


def _absolute(path: str) -> None:
    if not path.startswith("/"):
        raise ValueError("expected an absolute path on the machine.")


@dataclass(frozen=True)
class EngineOptions:
    PREFIX = "llm_serving_"
    engine: str | None = option(
        None, "Default: vllm on GPUs and TPUs, and llama.cpp on a CPU.", choices=ENGINES
    )
    engine_args: str | None = option(None, "More arguments for the engine.", check=_shell_words)
    engine_binary: str | None = option(
        None, "Your own build on the machine, such as /opt/bin/llama-server.", check=_absolute
    )
    tensor_parallelism: int | None = option(
        None, "Default: the most devices that the model can be split over.", minimum=1
    )
    quantization: str | None = option(
        None, "What vLLM or SGLang turns the weights into as it loads them.", choices=("fp8",)
    )
    ready_minutes: float = option(30, "How long the server may take to start.", minimum=0.01)
