"""The flags that say what load is put on the server."""

import json
from dataclasses import dataclass
from urllib.parse import urlsplit

from accelbench.benchmarks.serving.lengths import MIXES
from accelbench.config.options import option
from accelbench.config.secrets import Secret

_MOST_TOKENS = 2**21
_MOST_USERS = 2**15
_MEASURED_BY = ("model", "prompt", "messages", "stream", "stream_options", "max_tokens", "n")


def _check_url(text: str) -> None:
    parts = urlsplit(text.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("expected an address such as http://127.0.0.1:8000.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("must hold no login and no query. Give a key with --llm_serving_api_key.")


def _check_body(text: str) -> None:
    example = 'expected a JSON object, such as {"top_k": 1}'
    try:
        body = json.loads(text)
    except ValueError as error:
        raise ValueError(f"{example}. {error}.") from None
    if not isinstance(body, dict):
        raise ValueError(f"{example}.")
    if taken := [name for name in _MEASURED_BY if name in body]:
        raise ValueError(f"the measurement depends on '{taken[0]}', so it cannot be changed here.")


@dataclass(frozen=True)
class LoadOptions:
    PREFIX = "llm_serving_"
    url: str | None = option(
        None,
        "Measures a server that already runs, such as http://127.0.0.1:8000, and starts none.",
        check=_check_url,
    )
    api_key: Secret | None = option(None, "The key of the server at --llm_serving_url.")
    api: str | None = option(
        None,
        "Whether prompts go to /v1/completions or /v1/chat/completions. Default: completions, "
        "unless your own prompts are chats.",
        choices=("completions", "chat"),
    )
    extra_body: str | None = option(
        None, "More fields for every request, as a JSON object.", check=_check_body
    )
    input_tokens: int | None = option(
        None,
        "The length of each prompt. Default: 32 at --scale=mini, and otherwise 1,024.",
        minimum=4,
        maximum=_MOST_TOKENS,
    )
    output_tokens: int | None = option(
        None,
        "The length of each answer. Default: 8 at --scale=mini, and otherwise 256.",
        minimum=2,
        maximum=_MOST_TOKENS,
    )
    mix: str | None = option(
        None,
        "Standard lengths of prompts and answers. Each is drawn from 80% to 100% of its length.",
        choices=MIXES,
    )
    prompts: str | None = option(None, "A file of your own prompts, one JSON object on each line.")
    concurrency: tuple[int, ...] | None = option(
        None,
        "How many users wait for an answer at once. Each number is measured. Default: 1,4 at "
        "--scale=mini, and otherwise 1,4,16,64,256.",
        minimum=1,
        maximum=_MOST_USERS,
    )
    requests: int | None = option(
        None,
        "How many requests are measured for each concurrency. Default: ten for each user, and at "
        "least the 100 that a 99th percentile needs.",
        minimum=1,
        maximum=10**8,
    )
    ttft_limit_ms: float | None = option(
        None,
        "The limit on the time to the first token, at the 99th percentile. Default: MLPerf's, "
        "which is 2,000, or 500 for Interactive.",
        minimum=1,
    )
    tpot_limit_ms: float | None = option(
        None,
        "The limit on the time per output token, at the 99th percentile. Default: MLPerf's, "
        "which is 100, or 30 for Interactive.",
        minimum=0.1,
    )
    check_answers: bool = option(
        True,
        "Asks questions with known answers first, and measures no server that gets them wrong. "
        "Turn it off for random weights or a simulator.",
    )
    client_processes: int | None = option(
        None,
        "How many processes send the load. Default: chosen from the cores and the concurrency.",
        minimum=1,
        maximum=256,
    )
