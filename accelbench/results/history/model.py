"""What the history holds."""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from accelbench import metrics
from accelbench.results.history.labels import identity

IMPORTED = "IMPORTED"
"""The status of a run from a results file that does not say that it failed."""
UNFINISHED = "UNFINISHED"
TRUSTED = ("SUCCEEDED", IMPORTED)


@dataclass(frozen=True)
class Run:
    id: str
    """The samples' `run_uri`."""
    test: str
    time: float
    """Of its first sample."""
    status: str
    detail: str | None
    labels: Mapping[str, str]
    """Those of its first result."""
    context: Mapping[str, str]
    """What may explain a change: driver, image, versions, zone and warnings."""

    @property
    def is_trusted(self) -> bool:
        return self.status in TRUSTED

    @property
    def command(self) -> str:
        """The --run_uri of the command that made it."""
        return self.id.partition("-")[0]

    @property
    def setup(self) -> dict[str, str]:
        """The labels that name its series, but for where its first result is in a sweep."""
        swept = metrics.swept_keys(self.test, self.labels)
        return {k: v for k, v in identity(self.labels, self.id).items() if k not in swept}

    @property
    def reason(self) -> str:
        """The first line of `detail`."""
        return (self.detail or "").partition("\n")[0]


@dataclass(frozen=True)
class Series:
    """One metric of one benchmark, with one set of options, one scale and one kind of machine."""

    test: str
    metric: str
    unit: str
    labels: Mapping[str, str]
    is_main: bool = True
    """Its benchmark calls it a result. In PKB's files there is no telling, so all are."""
    direction: str = field(default="", compare=False)
    """Which way is better, if its samples say: a key of `metrics.DIRECTIONS`."""

    def without(self, labels: Collection[str]) -> "Series":
        """The one that it is part of, if those labels are ignored."""
        if not labels:
            return self
        return replace(self, labels={k: v for k, v in self.labels.items() if k not in labels})

    @cached_property
    def point(self) -> dict[str, str]:
        """Where it is in a shipped benchmark's sweep, such as at one concurrency."""
        return metrics.point_of(self.test, self.labels)

    @property
    def point_order(self) -> list[tuple[int, str]]:
        """Sorts those of the whole run first, and 4 before 16."""
        return [(len(value), value) for value in self.point.values()]

    @property
    def where(self) -> str:
        """Such as " at concurrency=4", or nothing."""
        return "".join(f" at {key}={value}" for key, value in self.point.items())

    @property
    def title(self) -> str:
        return self.metric + self.where

    @cached_property
    def key(self) -> str:
        """The same in every history."""
        parts = [self.test, self.metric, self.unit, sorted(self.labels.items())]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:12]


class Point(NamedTuple):
    """The median of a run's valid samples in a series."""

    time: float
    value: float
    run: str


class StoredSample(NamedTuple):
    record: dict[str, Any]
    series: Series
    standing: int
    """0 if it counts towards no point, 2 if it is the end of a curve, and else 1."""

    @property
    def value(self) -> float:
        return float(self.record["value"])

    @property
    def labels(self) -> Mapping[str, str]:
        labels: Mapping[str, str] = self.record["metadata"]
        return labels


class Note(NamedTuple):
    """A decision or an event that must be remembered. It is written once, and never changed."""

    kind: str
    key: str
    time: float
    content: dict[str, Any]
