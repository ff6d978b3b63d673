"""Which way is better."""

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache

from accelbench import metrics
from accelbench.metrics import engine
from accelbench.results.history.model import Series

_TIME = r"[nuµμm]?s|(nano|micro|milli|[num])?sec(ond)?s?|min(ute)?s?|h|hrs?|hours?|days?"
_COST = r"usd|\$|j|kj|joules?|k?wh"
_BY_UNIT = (
    (re.compile(rf"({_TIME}|{_COST})((/| per ).+)?"), False),
    (re.compile(rf".*(/| per |_per_)({_TIME}|{_COST}|w|watt)(/.+)?"), True),
    (re.compile(r"[kmgt]?i?(b|bit|byte|q|t|r|f|p|io|o|flo|mi)ps|[kmgtp]?flop|score|points"), True),
)
_BY_NAME = (
    (re.compile(r"\b(loss|errors?|wer|perplexity|latency|rss)\b"), False),
    (re.compile(r"\b(accuracy|throughput|bandwidth|bleu|dice|f1|auc|rouge\w*)\b"), True),
)


def of(series: Series) -> bool | None:
    """As its samples say, or else as its name and unit suggest."""
    if series.direction in metrics.DIRECTIONS:
        return metrics.DIRECTIONS[series.direction]
    if reversible := _reversible(series.test).get((series.metric, series.unit)):
        usual, is_reversed = reversible
        return usual != is_reversed(series.labels)
    return higher_is_better(series.metric, series.unit)


def is_declared(series: Series) -> bool:
    return bool(series.direction) or (series.metric, series.unit) in _shipped()


@cache
def _reversible(
    test: str,
) -> dict[tuple[str, str], tuple[bool, Callable[[Mapping[str, str]], bool]]]:
    return {
        (name, each.unit): (each.higher_is_better, each.is_reversed)
        for each in metrics.of_benchmark(test).metrics
        if each.is_reversed and each.higher_is_better is not None
        for name in each.names
    }


@cache
def _shipped() -> dict[tuple[str, str], bool | None]:
    tables = [*(t for each in metrics.shipped().values() for t in each.tables), *engine.TABLES]
    declared = (metric for table in tables for metric in table.metrics)
    return {(name, each.unit): each.higher_is_better for each in declared for name in each.names}


@lru_cache(1 << 12)
def higher_is_better(metric: str, unit: str) -> bool | None:
    """As accelbench declares it. Else by the unit, which cannot mislead, then by the name."""
    if (metric, unit) in _shipped():
        return _shipped()[metric, unit]
    for pattern, answer in _BY_UNIT:
        if pattern.fullmatch(unit.strip().lower()):
            return answer
    in_any_unit = {name: answer for (name, _), answer in _shipped().items()}
    if metric in in_any_unit and metric != "score":  # Ours is in minutes, and others' in points.
        return in_any_unit[metric]
    words = metric.lower().replace("_", " ")
    return next((answer for pattern, answer in _BY_NAME if pattern.search(words)), None)
