"""What benchmarks declare of their results, and how that is known when they are not loaded.

A shipped benchmark's `Declarations` are an entry point of their own, in a module that imports
nothing else, so that reading a history stays quick. Those of any other benchmark travel in the
labels of its samples, and so reach every machine that is given its results file.
"""

import json
from collections.abc import Mapping
from functools import cache, lru_cache

from accelbench import registry
from accelbench.metrics.model import (
    HIGHER,
    HOURLY,
    LOWER,
    NEITHER,
    Apart,
    Axis,
    Chart,
    Criterion,
    Declarations,
    Metric,
    Ranking,
    Table,
)

__all__ = [
    "HIGHER",
    "HOURLY",
    "LOWER",
    "NEITHER",
    "Apart",
    "Axis",
    "Chart",
    "Criterion",
    "Declarations",
    "Metric",
    "Table",
]

DIRECTION_LABEL = "metric_direction"
DIRECTIONS = {"higher": HIGHER, "lower": LOWER, "none": NEITHER}
RANKING_LABEL = "ranking"
_UNDECLARED = "default"
"""The entry point for a benchmark that declares nothing."""


def shipped() -> dict[str, Declarations]:
    names = (each.name for each in registry.entry_points(registry.METRICS) if each.is_shipped)
    return {name: of_benchmark(name) for name in names if name != _UNDECLARED}


@cache
def of_benchmark(name: str) -> Declarations:
    ours = {each.name: each for each in registry.entry_points(registry.METRICS) if each.is_shipped}
    found: Declarations = ours.get(name, ours[_UNDECLARED]).load()
    return found


def is_trial(benchmark: str, labels: Mapping[str, str]) -> bool:
    marks = (table.trial for table in of_benchmark(benchmark).tables if table.trial)
    return any(all(key in labels for key in each) for each in marks)


def ranking_of(benchmark: str, labels: Mapping[str, str]) -> Ranking:
    """`labels` are those of the run, or of any of its samples."""
    carried = _read_ranking(labels[RANKING_LABEL]) if RANKING_LABEL in labels else None
    return of_benchmark(benchmark).ranking if carried is None else carried


def criteria_of(benchmark: str, labels: Mapping[str, str]) -> list[Criterion]:
    return [criterion for group in ranking_of(benchmark, labels) for criterion in group]


def rivals_of(benchmark: str, labels: Mapping[str, str]) -> dict[str, str]:
    """Those of `labels` that say who competes, such as an engine and its version."""
    keys = (key for criterion in criteria_of(benchmark, labels) for key in criterion.rivals)
    return {key: labels[key] for key in keys if labels.get(key)}


def swept_keys(benchmark: str, labels: Mapping[str, str]) -> list[str]:
    return [each.chart.along for each in criteria_of(benchmark, labels) if each.chart]


def point_of(benchmark: str, labels: Mapping[str, str]) -> dict[str, str]:
    """Those of `labels` that say where in its run's sweep a result is."""
    return {key: labels[key] for key in swept_keys(benchmark, labels) if key in labels}


def sweep_options(benchmark: str, labels: Mapping[str, str]) -> dict[str, str]:
    """The options that list a sweep's points."""
    keys = (f"{benchmark}_{key}" for key in swept_keys(benchmark, labels))
    return {key: labels[key] for key in keys if key in labels}


def ranking_label(ranking: Ranking) -> str:
    def given(criterion: Criterion) -> dict[str, object]:
        defaults = Criterion._field_defaults
        return {k: v for k, v in criterion._asdict().items() if v != defaults.get(k)}

    text = json.dumps([list(map(given, group)) for group in ranking], separators=(",", ":"))
    return text.replace("|", r"\u007c")  # A bar may be changed on its way through `labels`.


@lru_cache(1 << 8)
def _read_ranking(text: str) -> Ranking | None:
    """None for a label of that name that is somebody else's."""
    import msgspec

    def criterion(fields: dict[str, object]) -> Criterion:
        given = Criterion._field_defaults | fields
        return msgspec.convert([given.get(name) for name in Criterion._fields], Criterion)

    try:
        groups = msgspec.json.decode(text, type=list[list[dict[str, object]]])
        return [list(map(criterion, group)) for group in groups]
    except msgspec.MsgspecError:
        return None
