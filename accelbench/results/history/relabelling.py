"""Corrects labels with which accelbench 0.1.0 kept results out of their series.

Its samples are still in results files, buckets and history files. Today's pass through unchanged.
"""

from collections.abc import Mapping
from functools import cache

from accelbench import metrics
from accelbench.results import records
from accelbench.results.history.labels import MAIN, SERIES_KEYS
from accelbench.results.records import Record

VERSION = 2
"""Of these corrections and of the rules in `labels`. What was sorted by others is sorted anew."""
KEYS = frozenset({SERIES_KEYS, MAIN, "scale", "converged", "final", "epoch", "train_epochs"})
"""All that the benchmarks' corrections read or write."""


def corrected(record: Record) -> Record:
    """Takes and gives a sample with `labels` text."""
    if not _may_be_wrong(record["test"]) or f"|{SERIES_KEYS}:" not in record["labels"]:
        return record
    given = records.from_labels(record["labels"])
    labels = corrected_labels(record["test"], record["metric"], given)
    return record if labels == given else record | {"labels": records.to_labels(labels)}


def corrected_labels(test: str, metric: str, given: Mapping[str, str]) -> dict[str, str]:
    labels = dict(given)
    if SERIES_KEYS not in labels:
        return labels
    declared = metrics.of_benchmark(test)
    if declared.correct_labels:
        declared.correct_labels(metric, labels)
    keys, varying = labels[SERIES_KEYS].split(","), declared.varying_labels
    return labels | {SERIES_KEYS: ",".join(key for key in keys if key not in varying)}


@cache
def _may_be_wrong(test: str) -> bool:
    declared = metrics.of_benchmark(test)
    return bool(declared.correct_labels or declared.varying_labels)
