"""What the controller asks for. It arrives as JSON."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

KEY_VARIABLE = "ACCELBENCH_SERVER_KEY"
"""The server's key comes in this variable, as anyone on the machine can read a command line."""


@dataclass(frozen=True, kw_only=True)
class Request:
    step: str
    """`check`, `point` (one concurrency), or a scenario: `Offline`, `Server` or `Interactive`."""

    url: str
    """Without `/v1` or a last slash."""
    model: str | None = None
    """As the server calls it. `check` asks the server, and tells the controller."""
    api: str = "completions"
    """Or `chat`."""
    extra_body: dict[str, Any] = field(default_factory=dict)
    """More fields for every request."""
    is_cache_off: bool = False
    """We started the server, and turned its prefix cache off."""
    checks_answers: bool = True
    processes: int | None = None
    stall_seconds: float = 600
    """A stream that is silent for so long has failed."""

    prompts: str | None = None
    """A file of JSON lines, which the controller has checked. Without it, prompts are made up."""
    input_tokens: int = 1024
    output_tokens: int = 256
    shortest: float = 1
    """Lengths are drawn from this share of those above, up to all of them."""

    concurrency: int = 1
    requests: int = 100

    ttft_limit_ms: float = 2000
    tpot_limit_ms: float = 100
    loadgen: dict[str, Any] = field(default_factory=dict)
    """The fields of `scenarios.Settings`."""


class Prompt(NamedTuple):
    content: str | list[int] | list[dict[str, Any]]
    """Text, token ids, or the messages of a chat."""
    output_tokens: int
    input_tokens: int | None = None
    """What the server should count, if we know."""
    may_stop_early: bool = False
    """As in MLPerf's own task. Otherwise the end-of-text token is ignored."""
