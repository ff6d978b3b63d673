"""How long prompts and answers are, how many are sent at once, and how fast they must come."""

from typing import NamedTuple


class Lengths(NamedTuple):
    input_tokens: int
    output_tokens: int
    shortest: float = 1
    """Each request's are drawn from this share of them, up to the whole."""


class Limits(NamedTuple):
    """At the 99th percentile."""

    ttft_ms: float
    tpot_ms: float


MIXES = {
    "1k1k": Lengths(1024, 1024, 0.8),
    "8k1k": Lengths(8192, 1024, 0.8),
    "1k8k": Lengths(1024, 8192, 0.8),
    "2k128": Lengths(2048, 128, 0.8),
    "512_2k": Lengths(512, 2048, 0.8),
}
"""Drawn as InferenceX draws them, which also keeps the users from falling into step."""

SERVER_LIMITS, INTERACTIVE_LIMITS = Limits(2000, 100), Limits(500, 30)
"""MLPerf's for Llama 3.1 8B."""
