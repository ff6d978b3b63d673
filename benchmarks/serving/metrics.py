"""The metrics and ranking of serving a language model."""

from accelbench.metrics import (
    HIGHER,
    LOWER,
    NEITHER,
    Apart,
    Axis,
    Chart,
    Criterion,
    Declarations,
    Metric,
    Table,
)

_LOAD = Table(
    "LLM serving",
    "For each concurrency, with the label `concurrency`, or for a scenario of LoadGen's. See "
    "[Serving a language model](llm-serving.md).",
    (
        Metric("valid", "", HIGHER, "1, or 0 for a spoiled measurement, which has no other sample"),
        Metric("output_throughput", "tokens/sec", HIGHER, "Output tokens of all users"),
        Metric("input_throughput", "tokens/sec", HIGHER, "Input tokens of all users"),
        Metric("request_throughput", "requests/sec", HIGHER, "Answers of all users"),
        Metric("output_throughput_per_user", "tokens/sec", HIGHER, "1 / the median TPOT"),
        Metric("output_throughput_per_chip", "tokens/sec", HIGHER, "Only on accelerators"),
        Metric("ttft_{p50|p90|p99}", "ms", LOWER, "From the scheduled send to the first token"),
        Metric("tpot_{p50|p90|p99}", "ms", LOWER, "Time per output token, after the first"),
        Metric("latency_{p50|p90|p99}", "ms", LOWER, "From the scheduled send to the last token"),
        Metric("within_limits", "", NEITHER, "1 if TTFT and TPOT met their limits, or else 0"),
        Metric("cost_per_million_output_tokens", "USD", LOWER, "The machine's whole price"),
    ),
    varying=("llm_serving_concurrency",),
    # Not the engine's version or the model's revision: a series must show what those change.
    naming=("engine", "model", "quantization", "input_tokens", "output_tokens", "prompts_digest"),
)
_RUN = Table(
    "LLM serving, for the whole run",
    "The best is the highest output throughput that met the limits on TTFT and TPOT.",
    (
        Metric("best_output_throughput", "tokens/sec", HIGHER, "Within the limits"),
        Metric("best_cost_per_million_output_tokens", "USD", LOWER, "Its price"),
        Metric("best_output_throughput_per_{user|chip}", "tokens/sec", HIGHER, "At the best"),
        Metric("best_{ttft|tpot}_p99", "ms", LOWER, "At the best"),
        Metric("best_concurrency", "", NEITHER, "The concurrency that gave the best"),
        Metric("best_request_rate", "requests/sec", HIGHER, "The rate that Server sustained"),
        Metric("known_answers", "%", HIGHER, "Of the questions with known answers"),
        Metric("{rouge1|rouge2|rougeL|rougeLsum}", "", HIGHER, "In accuracy mode"),
        Metric("gen_len", "characters", NEITHER, "In accuracy mode: of all summaries"),
        Metric("time_to_ready", "seconds", LOWER, "From the server's start until it was ready"),
        Metric("download_model_time", "seconds", LOWER, "With the label `cached`"),
    ),
)

_RIVALS = ("engine", "engine_version", "quantization", "llm_serving_url")
_ARTICLES = ("dataset", "articles")
"""Not the flag: each cloud has its copy in another place."""
_LOWER_BOUND = Apart(
    "lower_bound",
    "True",
    "server not full",
    "the client could not keep enough streams open, so the server may do more for its price.",
)
_UNCHECKED = Apart(
    "llm_serving_check_answers",
    "False",
    "answers not checked",
    "nothing shows that the server answered sensibly, and a broken model can be fast.",
)
_BY_PRICE = Criterion(
    "best_output_throughput",
    "tokens/sec",
    "a million output tokens",
    parts=("scenario", "input_tokens", "output_tokens", "ttft_limit_ms", "tpot_limit_ms"),
    conditions=(
        *("model", "prompts_digest", "limit_percentile"),
        *("llm_serving_mix", "llm_serving_api", *_ARTICLES),
    ),
    cost="best_cost_per_million_output_tokens",
    is_rate=True,
    best_word="fastest",
    columns=(
        *("best_output_throughput_per_user", "best_ttft_p99", "best_tpot_p99"),
        *("best_concurrency", "best_request_rate"),
    ),
    headings=("per user", "TTFT p99 (ms)", "TPOT p99 (ms)", "concurrency", "requests/sec"),
    rivals=_RIVALS,
    by_cost=True,
    note="Only output tokens are counted, and they bear the machine's whole price.",
    apart=(_UNCHECKED, _LOWER_BOUND),
    chart=Chart(
        "concurrency",
        Axis("output_throughput_per_user", "Output tokens/sec for each user"),
        (
            Axis("cost_per_million_output_tokens", "USD per million output tokens"),
            Axis("output_throughput", "Output tokens/sec of all users"),
        ),
        "within_limits",
    ),
)
_BY_ACCURACY = Criterion(
    "rougeL",
    "",
    "ROUGE-L",
    conditions=("model", *_ARTICLES),
    columns=("rouge1", "rouge2", "rougeLsum", "gen_len"),
    rivals=_RIVALS,
)

SERVING = Declarations((_LOAD, _RUN), [[_BY_ACCURACY], [_BY_PRICE]])
