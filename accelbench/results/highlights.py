"""What the closing table shows: a run's main results, summed up as the history sums them up."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from accelbench.results.history import labels as rules
from accelbench.results.records import Record
from accelbench.sample import Sample

_MOST_METRICS = 6
"""Of a benchmark that names no main ones."""
_INVALID, _VALID, _FINAL = range(3)


class Highlight(NamedTuple):
    metric: str
    unit: str
    values: Sequence[float]
    labels: Mapping[str, str]
    """Those that set it apart from the metric's other series."""
    is_valid: bool = True

    @classmethod
    def of(cls, sample: Sample) -> "Highlight":
        return cls(sample.metric, sample.unit, [sample.value], {})

    @property
    def median(self) -> float:
        return statistics.median(self.values)


class Highlights:
    def __init__(self, main_metrics: Sequence[str]) -> None:
        self._has_named = bool(main_metrics)
        self._found: dict[str, dict[tuple[str, frozenset[tuple[str, str]]], dict[int, list[float]]]]
        self._found = {metric: {} for metric in main_metrics}
        """By metric, series and standing."""

    def add(self, batch: Iterable[Record]) -> None:
        for record in (each for each in batch if rules.MAIN in each["metadata"]):
            if not self._has_named and len(self._found) < _MOST_METRICS:
                self._found.setdefault(record["metric"], {})
            if (by_series := self._found.get(record["metric"])) is None:
                continue
            labels = {key.replace(":", "_"): str(v) for key, v in record["metadata"].items()}
            series = record["unit"], frozenset(rules.identity(labels, record["run_uri"]).items())
            standing = _FINAL if labels.get("final") == "True" else _VALID
            values = by_series.setdefault(series, defaultdict(list))
            values[_INVALID if rules.is_invalid(labels) else standing].append(record["value"])

    def summary(self) -> list[Highlight]:
        """The end of a curve stands for all of it. A valid sample displaces invalid ones."""
        found = []
        for metric, by_series in self._found.items():
            if not by_series:
                continue
            shared = frozenset.intersection(*(labels for _, labels in by_series))
            for (unit, labels), values in by_series.items():
                best, apart = max(values), dict(sorted(labels - shared))
                found.append(Highlight(metric, unit, values[best], apart, best != _INVALID))
        return found
