"""What the closing table shows: a run's main results, summed up as the history sums them up."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from accelbench import metrics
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
    point: tuple[str, str] | None = None
    """The label that its run sweeps, and its value there."""

    @classmethod
    def of(cls, sample: Sample) -> "Highlight":
        return cls(sample.metric, sample.unit, [sample.value], {})

    @property
    def median(self) -> float:
        return statistics.median(self.values)


def _chart_of(record: Record) -> metrics.Chart | None:
    """If the sample is a point of its run's sweep."""
    metadata, key = record["metadata"], metrics.RANKING_LABEL
    carried = {key: str(metadata[key])} if key in metadata else {}
    charts = (each.chart for each in metrics.criteria_of(record["test"], carried))
    return next((each for each in charts if each and each.along in metadata), None)


class _Series(NamedTuple):
    unit: str
    labels: frozenset[tuple[str, str]]
    point: tuple[str, str] | None


class Highlights:
    def __init__(self, main_metrics: Sequence[str]) -> None:
        self._has_named = bool(main_metrics)
        self._found: dict[str, dict[_Series, dict[int, list[float]]]]
        self._found = {metric: {} for metric in main_metrics}
        """By metric, series and standing."""

    def add(self, batch: Iterable[Record]) -> None:
        for record in batch:
            metric, metadata = record["metric"], record["metadata"]
            chart = _chart_of(record)
            has_room = not self._has_named and len(self._found) < _MOST_METRICS
            is_shown = rules.MAIN in metadata and (has_room or metric in self._found)
            if is_shown or (chart and metric in chart.metrics):
                self._add(record, chart.along if chart else None)

    def _add(self, record: Record, along: str | None) -> None:
        labels = {key.replace(":", "_"): str(v) for key, v in record["metadata"].items()}
        identity = rules.identity(labels, record["run_uri"])
        point = (along, labels[along]) if along else None
        series = _Series(record["unit"], frozenset(identity.items()) - {point}, point)
        standing = _FINAL if labels.get("final") == "True" else _VALID
        values = self._found.setdefault(record["metric"], {}).setdefault(series, defaultdict(list))
        values[_INVALID if rules.is_invalid(labels) else standing].append(record["value"])

    def summary(self) -> list[Highlight]:
        """The end of a curve stands for all of it. A valid sample displaces invalid ones."""
        found = []
        for metric, by_series in self._found.items():
            if not by_series:
                continue
            shared = frozenset.intersection(*(each.labels for each in by_series))
            for (unit, labels, point), values in by_series.items():
                best, apart = max(values), dict(sorted(labels - shared))
                found.append(Highlight(metric, unit, values[best], apart, best != _INVALID, point))
        return found
