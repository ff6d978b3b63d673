"""The flags that say what load is put on the server."""

import json
from dataclasses import dataclass

from accelbench.benchmarks.serving.lengths import MIXES
from accelbench.config.options import option
from accelbench.config.secrets import Secret


def _json_object(text: str) -> None:
    if not isinstance(json.loads(text), dict):
        raise ValueError('expected a JSON object, such as {"top_k": 1}.')


@dataclass(frozen=True)
class LoadOptions:
    PREFIX = "llm_serving_"
    url: str | None = option(None, "A server that already runs, such as http://127.0.0.1:8000.")
    api_key: Secret | None = option(None, "The key of the server at --llm_serving_url.")
    api: str = option("completions", "Where prompts go.", choices=("completions", "chat"))
    extra_body: str | None = option(None, "More fields for every request.", check=_json_object)
    input_tokens: int | None = option(None, "Of each prompt.", minimum=1)
    output_tokens: int | None = option(None, "Of each answer.", minimum=2)
    mix: str | None = option(None, "Standard lengths of prompts and answers.", choices=MIXES)
    prompts: str | None = option(None, "A file of your own prompts, as JSON lines.")
    concurrency: tuple[int, ...] | None = option(None, "Users at once.", minimum=1)
    requests: int | None = option(None, "For each concurrency.", minimum=1)
    ttft_limit_ms: float | None = option(None, "For the time to the first token.", minimum=0.001)
    tpot_limit_ms: float | None = option(None, "For the time per output token.", minimum=0.001)
    check_answers: bool = option(True, "Ask questions with known answers first.")
    client_processes: int | None = option(None, "How many send the load.", minimum=1)
