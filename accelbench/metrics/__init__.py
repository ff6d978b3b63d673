"""Every metric that the engine and the shipped benchmarks give.

These tables tell the history which way is better, and make docs/metrics.md. The tests hold every
sample that they read against them. They stand apart from the benchmarks, so that reading a history
imports none of those.
"""

from collections.abc import Iterator, Mapping
from functools import cache

from accelbench.metrics import engine, inference, machines, storage, training
from accelbench.metrics.model import Metric

TABLES = (*training.TABLES, *inference.TABLES, *storage.TABLES, *machines.TABLES, *engine.TABLES)


def of_benchmark(name: str) -> Iterator[Metric]:
    """With those of the engine."""
    for table in TABLES:
        if name in table.benchmarks or not table.benchmarks:
            yield from table.metrics


@cache
def varying_labels(benchmark: str) -> frozenset[str]:
    return frozenset(key for t in TABLES if benchmark in t.benchmarks for key in t.varying)


def is_trial(benchmark: str, labels: Mapping[str, str]) -> bool:
    marks = (table.trial for table in TABLES if table.trial and benchmark in table.benchmarks)
    return any(all(key in labels for key in each) for each in marks)


def is_declared(benchmark: str, metric: str, unit: str, labels: Mapping[str, str]) -> bool:
    return any(each.describes(metric, unit, labels) for each in of_benchmark(benchmark))
