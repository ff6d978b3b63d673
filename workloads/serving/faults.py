"""What spoils a measurement in a single answer, and what the user can do about it."""

from typing import NamedTuple

from .answer import Answer
from .request import Prompt, Request

TOLERANCE = 0.05
"""The share of a figure that may be something other than what was to be measured."""

_SHARED_TOKENS = 2
"""Any two prompts may start alike for so long, as with a beginning-of-text token."""
_TEMPLATE_TOKENS = 8
"""What a tokenizer may add to a text or merge in it, whatever its length."""

_SEE_LOG = "See the server's log."
_BAD_REQUEST = (
    "Check that the server's context holds prompt and answer. To leave out a field that it does "
    "not know, set it to null in --llm_serving_extra_body."
)
_FAULTS = {
    "refused": ("got an error", _SEE_LOG),
    "unreachable": ("could not connect", "Check the address, and that the server is running."),
    "error": ("got an error in place of an answer", _SEE_LOG),
    "cut": ("had the stream cut", "See the server's log, and the timeouts of any proxy."),
    "stalled": ("stalled", "See the server's log, or try fewer users."),
    "uncounted": (
        "got no token counts",
        "Chunks are not tokens, so the server must honour stream_options.include_usage.",
    ),
    "cached": (
        "had the prompt served from the prefix cache",
        "Turn it off: --no-enable-prefix-caching for vLLM, --disable-radix-cache for SGLang, "
        "enable_block_reuse: false for TensorRT-LLM, or --no-cache-prompt for llama.cpp.",
    ),
    "short": (
        "got a shorter output than asked for",
        "The server must honour ignore_eos, and its context must hold prompt and answer.",
    ),
    "long": ("got a longer output than asked for", "The server must honour max_tokens."),
    "input": (
        "had a prompt of another length than intended",
        "Check that the server's context holds it, or give your own --llm_serving_prompts.",
    ),
    "empty": ("got no text", "Check that the model is whole, and that the server detokenizes."),
}
_BY_STATUS = {
    "HTTP 3": "Give the final address as --llm_serving_url.",
    "HTTP 400": _BAD_REQUEST,
    "HTTP 422": _BAD_REQUEST,
    "HTTP 401": "Give the server's key as --llm_serving_api_key.",
    "HTTP 403": "Give the server's key as --llm_serving_api_key.",
    "HTTP 404": "Check --llm_serving_url, --llm_serving_model and --llm_serving_api.",
    "HTTP 429": "Lift the server's rate limit, or try fewer users.",
}


class Fault(NamedTuple):
    kind: str
    detail: str

    def told(self, request: Request) -> str:
        """The rest of a sentence about some requests, and the way out."""
        what, advice = _FAULTS[self.kind]
        if self.kind == "refused":
            known = (each for status, each in _BY_STATUS.items() if self.detail.startswith(status))
            advice = next(known, advice)
        elif self.kind == "cached" and request.is_cache_off:
            advice = "The engine was told to turn it off, so check what else it was given."
        return f"{what} ({self.detail}). {advice}"


def failure_of(answer: Answer) -> Fault | None:
    if answer.failure:
        return Fault(answer.failure, answer.detail)
    if answer.output_tokens is None or not answer.input_tokens:
        return Fault("uncounted", "the stream had no usage")
    return None


def faults_of(prompt: Prompt, answer: Answer) -> list[Fault]:
    if failure := failure_of(answer):
        return [failure]
    inputs, outputs = answer.input_tokens or 0, answer.output_tokens or 0
    found = []
    if (answer.cached_tokens or 0) > _SHARED_TOKENS + TOLERANCE * inputs:
        found.append(Fault("cached", f"{answer.cached_tokens:,} of {inputs:,} tokens"))
    if outputs > prompt.output_tokens:
        found.append(Fault("long", f"{outputs:,} tokens, not {prompt.output_tokens:,}"))
    elif outputs < prompt.output_tokens and not prompt.may_stop_early:
        found.append(Fault("short", f"{outputs:,} tokens, not {prompt.output_tokens:,}"))
    elif not answer.first and not prompt.may_stop_early:
        found.append(Fault("empty", f"though the server counted {outputs:,} tokens"))
    intended = prompt.input_tokens
    if intended and abs(inputs - intended) > _TEMPLATE_TOKENS + TOLERANCE * intended:
        found.append(Fault("input", f"{inputs:,} tokens, not {intended:,}"))
    return found
