"""Corrects labels with which accelbench 0.1.0 kept results out of their series.

Its samples are still in results files, buckets and history files. Today's pass through unchanged.
"""

from collections.abc import Mapping

from accelbench import metrics
from accelbench.results import records
from accelbench.results.history.labels import MAIN, SERIES_KEYS
from accelbench.results.records import Record

VERSION = 2
"""Of these corrections and of the rules in `labels`. What was sorted by others is sorted anew."""
KEYS = frozenset({SERIES_KEYS, MAIN, "scale", "converged", "final", "epoch", "train_epochs"})
"""All that the corrections read or write."""
_HAD_A_TARGET_WHEN_SHORT = ("mlperf", "mlperf_multiworkers", "mlcube")
_HAVE_NO_SCALE = ("cluster_boot", "nccl", "device_query", "gpu_pcie_bandwidth")
_HAVE_VARYING_LABELS = (name for t in metrics.TABLES if t.varying for name in t.benchmarks)
BENCHMARKS = frozenset({*_HAD_A_TARGET_WHEN_SHORT, *_HAVE_NO_SCALE, *_HAVE_VARYING_LABELS})


def corrected(record: Record) -> Record:
    """Takes and gives a sample with `labels` text."""
    if record["test"] not in BENCHMARKS or f"|{SERIES_KEYS}:" not in record["labels"]:
        return record
    given = records.from_labels(record["labels"])
    labels = corrected_labels(record["test"], record["metric"], given)
    return record if labels == given else record | {"labels": records.to_labels(labels)}


def corrected_labels(test: str, metric: str, given: Mapping[str, str]) -> dict[str, str]:
    labels = dict(given)
    if SERIES_KEYS not in labels:
        return labels
    if _is_short(test, labels):
        labels.pop("converged", None)
        if metric == "speed":
            labels[MAIN] = "True"
    if test == "pnetcdf_mnist" and metric in ("Accuracy", "Loss", "Eval Loss"):
        labels["final"] = str(labels.get("epoch") == labels.get("train_epochs"))
    keys, varying = labels[SERIES_KEYS].split(","), metrics.varying_labels(test)
    if test in _HAVE_NO_SCALE:
        varying |= {"scale", "cpu_stand_in"}
    elif test == "dlio":
        varying |= {"cpu_stand_in"}
    return labels | {SERIES_KEYS: ",".join(key for key in keys if key not in varying)}


def _is_short(test: str, labels: Mapping[str, str]) -> bool:
    return test in _HAD_A_TARGET_WHEN_SHORT and labels.get("scale") == "short"
