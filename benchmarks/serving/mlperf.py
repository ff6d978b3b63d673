"""MLPerf's scenarios for a language model: their flags, and what LoadGen is asked to do."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.serving import articles
from accelbench.benchmarks.serving.lengths import INTERACTIVE_LIMITS, SERVER_LIMITS, Lengths
from accelbench.benchmarks.serving.mlperf_results import MODEL
from accelbench.benchmarks.serving.mlperf_results import accuracy as accuracy
from accelbench.benchmarks.serving.mlperf_results import judge as judge
from accelbench.benchmarks.serving.workload import Workload
from accelbench.config.options import option
from accelbench.config.specs import RunSpec
from accelbench.datasets import staging
from accelbench.datasets.needs import to_fetch
from accelbench.storage.base import File, Source


@dataclass(frozen=True)
class ScenarioOptions:
    PREFIX = "llm_serving_"
    scenario: str | None = option(
        None,
        "One of MLPerf's, in place of a sweep of concurrencies.",
        choices=("Offline", "Server", "Interactive"),
    )
    mode: str = option(
        "performance",
        "In accuracy mode, summaries of MLPerf's articles are scored with ROUGE.",
        choices=("performance", "accuracy"),
    )
    qps: float | None = option(
        None, "Requests a second for Server, in place of the search.", minimum=0.001
    )
    seconds: float | None = option(
        None,
        "The least duration of a scenario. Default: 10, 60 or 600, by scale.",
        minimum=0.1,
        maximum=86_400,
    )
    dataset: str | None = option(
        None, f"MLPerf's {articles.FILE_NAME}, or the folder or bucket that holds it."
    )


class _Scale(NamedTuple):
    seconds: float
    trial_seconds: float
    precision: float
    """Of the search for the highest rate."""
    streams: int
    minutes: float
    """Of all that comes before the test that counts."""


_SCALES = {
    "mini": _Scale(10, 5, 0.1, 8, 6),
    "short": _Scale(60, 20, 0.05, 256, 10),
    "full": _Scale(600, 60, 0.02, 1024, 20),
}
_SUMMARY_TOKENS = 128
_MINI_ARTICLES = 64
_MINI_PATIENCE_SECONDS = 60
_TRIES = 4
_SERVER_MINUTES = 5
"""The 99th percentile takes 662 requests, and a small GPU answers about two a second."""
_MOST_QUERIES = 10_000_000
_WHOLE_SET_MINUTES = 30
_OTHER_TOKENIZERS = 1.3
"""Room for one that takes more tokens for an article than Llama 3's."""
_LLAMA = re.compile(r"llama[-_ ]?3[._-]?1[-_: ]8b", re.IGNORECASE)
"""These have the vocabulary of the articles' token ids."""
_OFFICIAL = re.compile(
    r"(^|/)(meta-)?llama-?3[._]1-8b-instruct"
    r"([-._](\w*fp\d|bf16|int\d|awq|gptq|gguf|quantized|i?q\d)[^/]*)?/*$",
    re.IGNORECASE,
)
"""The rules allow it to be quantised, and not to be trained further."""
_ONLY_FOR_A_SCENARIO = ("qps", "seconds", "dataset")
_ONLY_FOR_A_SWEEP = ("concurrency", "requests")
_SET_BY_THE_DATA = ("prompts", "mix", "input_tokens", "output_tokens")


def step(config: RunSpec) -> str:
    options = config.options
    return options.scenario or ("Offline" if options.mode == "accuracy" else "point")


def check(config: RunSpec) -> None:
    options, is_sweep = config.options, step(config) == "point"
    for applies, names, why in (
        (is_sweep, _ONLY_FOR_A_SCENARIO, "needs --llm_serving_scenario"),
        (not is_sweep, _ONLY_FOR_A_SWEEP, "is for a sweep. In a scenario LoadGen sets the load"),
        (options.dataset, _SET_BY_THE_DATA, "does not go with --llm_serving_dataset"),
    ):
        if applies and (given := [name for name in names if getattr(options, name)]):
            raise errors.Config.InvalidValue(f"--llm_serving_{given[0]} {why}.")
    if options.dataset and options.api == "chat":
        raise errors.Config.InvalidValue(
            "MLPerf's articles are sent with no chat template. Leave out --llm_serving_api=chat."
        )
    if options.mode == "accuracy":
        _check_accuracy(options)
    if options.qps and step(config) == "Offline":
        raise errors.Config.InvalidValue(
            "Offline sends everything at once, so it takes no --llm_serving_qps."
        )
    if (options.qps or 0) * _seconds(config, config.software.scale or "full") > _MOST_QUERIES:
        raise errors.Config.InvalidValue(
            f"LoadGen makes all its queries first, and the limit is {_MOST_QUERIES:,}. Lower "
            "--llm_serving_qps or --llm_serving_seconds."
        )
    articles.extent(config)


def _check_accuracy(options: Any) -> None:
    if not options.dataset:
        raise errors.Config.InvalidValue(
            f"Accuracy mode needs MLPerf's {articles.FILE_NAME}. Give it in --llm_serving_dataset."
        )
    if options.scenario not in (None, "Offline") or options.seconds:
        raise errors.Config.InvalidValue(
            "Accuracy mode sends each article once, as Offline does. Leave out "
            f"--llm_serving_{'seconds' if options.seconds else 'scenario'}."
        )
    # A server that already runs may call its model anything.
    if not (options.url or _is_llama(options.model)):
        raise errors.Config.InvalidValue(
            "Accuracy mode is MLPerf's test of Llama 3.1 8B. Give --llm_serving_model="
            "meta-llama/Llama-3.1-8B-Instruct, or a copy whose name holds Llama-3.1-8B."
        )


def other_data(config: RunSpec) -> list[tuple[Source, list[File]]]:
    return [(found[0], [found[1]])] if (found := articles.at(config)) else []


def lengths(config: RunSpec) -> Lengths | None:
    if not config.options.dataset:
        return None
    longest = found.longest if (found := articles.extent(config)) else articles.OFFICIAL_LONGEST
    room = 1 if _is_llama(config.options.model) else _OTHER_TOKENIZERS
    return Lengths(round(longest * room), _SUMMARY_TOKENS)


def streams(scale: str) -> int:
    return _SCALES[scale].streams


def expected_minutes(config: RunSpec, scale: str) -> float:
    """For the worst case: a search, and a few tries at full length."""
    if config.options.mode == "accuracy":
        return _SCALES[scale].minutes if scale == "mini" else _WHOLE_SET_MINUTES
    each = _seconds(config, scale) / 60
    if scale != "mini" and step(config) != "Offline":
        each = max(each, _SERVER_MINUTES)
    if _sends_whole_sets(config, scale):
        each = max(each, _WHOLE_SET_MINUTES)
    return _SCALES[scale].minutes + _TRIES * each


def pins(config: RunSpec) -> str:
    return "accuracy" if config.options.mode == "accuracy" else "cpu"


def packages(config: RunSpec, *, is_local: bool = True) -> set[str]:
    """Beyond the client's own. `is_local` says that the machine is the controller."""
    names = set() if step(config) == "point" else {"loadgen"}
    if config.options.mode == "accuracy":
        names |= {"nltk", "rouge_score"}
    location = config.options.dataset
    is_fetched = location and not staging.as_path_on_machine(config, location)
    if is_fetched and not config.software.container_image:  # Staging runs outside it.
        names |= to_fetch(location, is_local=is_local)
    return names


def prepare(spec: BenchmarkSpec[Any], workload: Workload) -> dict[str, Any]:
    """Stages the articles, and returns the fields of the workload's `Settings`."""
    config, options, scale = spec.config, spec.options, _SCALES[workload.scale]
    if step(config) == "point":
        return {}
    seconds, is_mini = _seconds(config, workload.scale), workload.scale == "mini"
    settings = {
        "mode": options.mode,
        "qps": options.qps,
        "seconds": seconds,
        "trial_seconds": min(scale.trial_seconds, seconds),
        "precision": scale.precision,
        "streams": workload.streams,
        "patience_seconds": _MINI_PATIENCE_SECONDS if is_mini else None,
    }
    if not options.dataset:
        return settings
    spec.run_labels["dataset"] = "cnn_dailymail"
    return settings | {
        "dataset": articles.bring(spec.vms[0], config),
        "most_articles": _MINI_ARTICLES if is_mini else None,
        "sends_whole_sets": _sends_whole_sets(config, workload.scale),
        "sends_token_ids": _is_llama(options.model),
        "benchmark": MODEL if _OFFICIAL.search(options.model or "") else None,
    }


def why_not_comparable(spec: BenchmarkSpec[Any], workload: Workload) -> str | None:
    """Whether the articles are all there shows later, in `judge` and `accuracy`."""
    config, options = spec.config, spec.options
    official = INTERACTIVE_LIMITS if options.scenario == "Interactive" else SERVER_LIMITS
    is_timed = options.mode == "performance"
    has_limits = is_timed and step(config) != "Offline"
    reasons = {
        "a fixed number of users": step(config) == "point",
        "no --llm_serving_model names Llama 3.1 8B Instruct": options.url and not options.model,
        "another model than Llama 3.1 8B Instruct": not _OFFICIAL.search(options.model or ""),
        "other prompts than MLPerf's articles": not options.dataset,
        f"a short run at --scale={workload.scale}": workload.scale != "full",
        "a run shorter than the rules'": (
            is_timed and _seconds(config, workload.scale) < _SCALES["full"].seconds
        ),
        "other limits than the rules'": has_limits and workload.limits != official,
        "requests with fields of the user's": options.extra_body,
    }
    return next((text for text, applies in reasons.items() if applies), None)


def _seconds(config: RunSpec, scale: str) -> float:
    return float(config.options.seconds or _SCALES[scale].seconds)


def _sends_whole_sets(config: RunSpec, scale: str) -> bool:
    is_long = _seconds(config, scale) >= _SCALES["full"].seconds
    return bool(config.options.dataset) and scale == "full" and is_long


def _is_llama(model: str | None) -> bool:
    return bool(_LLAMA.search(model or ""))
