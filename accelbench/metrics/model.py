"""How a benchmark declares its metrics and its ranking."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

HIGHER, LOWER, NEITHER = True, False, None
HOURLY = "hourly_price"


class Metric(NamedTuple):
    name: str
    """`step_time_{p50|p90}` stands for two names."""
    unit: str
    higher_is_better: bool | None
    meaning: str = ""
    known_by: str = ""
    """For a family whose names come from outside: the `KEY` or `KEY:VALUE` among its labels."""
    is_finished_result: bool = False
    """Each sample is one whole result, so a run's cost is divided among them."""
    is_reversed: Callable[[Mapping[str, str]], bool] | None = None
    """Given a series' labels, whether the other way is better for it."""

    @property
    def names(self) -> list[str]:
        parts = re.split(r"\{([^{}]*\|[^{}]*)\}", self.name)
        choices = (part.split("|") if i % 2 else [part] for i, part in enumerate(parts))
        return [] if self.known_by else list(map("".join, itertools.product(*choices)))


class Axis(NamedTuple):
    metric: str
    title: str


class Chart(NamedTuple):
    """One metric against another, with a curve for each set-up."""

    along: str
    """The label that a run sweeps. Each of its values gives a point."""
    x: Axis
    y: tuple[Axis, ...]
    """A later one is drawn only if some run has none of those before it."""
    within_limits: str = ""
    """A metric that is 0 at the points that missed their limits."""

    @property
    def metrics(self) -> list[str]:
        return list(
            filter(None, (*(axis.metric for axis in (self.x, *self.y)), self.within_limits))
        )


class Apart(NamedTuple):
    """Results whose label has this value are ranked after the others, whatever the metric."""

    label: str
    value: str
    title: str
    """Ends the heading."""
    why: str


class Criterion(NamedTuple):
    """What runs are ranked by. The metric's own declaration says which way is better."""

    metric: str
    unit: str
    title: str = ""
    """Follows the workload's name in a heading."""
    parts: tuple[str, ...] = ()
    """Labels that say what was measured. Each value has a ranking of its own, which names it."""
    conditions: tuple[str, ...] = ()
    """The same, but a ranking names them only where the runs differ in them."""
    cost: str = ""
    """The metric that says what the result cost. `HOURLY` counts for the result's own time."""
    is_rate: bool = False
    """Its time and cost are those of a million of what it counts."""
    best_word: str = "best"
    columns: tuple[str, ...] = ()
    """More metrics to show beside it, in this order."""
    headings: tuple[str, ...] = ()
    """For the first so many of `columns`, in place of the metrics' names."""
    projection: tuple[str, ...] = ()
    """The metrics at the ends of an estimated time, in seconds. It is shown with its price."""
    workload: str = ""
    """In place of the benchmark's name, so that all which have this criterion rank together."""
    rivals: tuple[str, ...] = ()
    """Labels whose values each row names. Runs that differ in them are no repeats."""
    by_cost: bool = False
    """The cheapest comes first. Those with no price follow, best first."""
    note: str = ""
    """Stands under the ranking."""
    apart: tuple[Apart, ...] = ()
    chart: Chart | None = None
    """For the report, of the runs that would be ranked together."""

    @classmethod
    def of_rate(cls, metric: str, unit: str, things: str, *conditions: str) -> "Criterion":
        return cls(metric, unit, f"a million {things}", (), conditions, HOURLY, True, "fastest")


Ranking = Sequence[Sequence[Criterion]]
"""A run is ranked by every criterion of the first group in which it has a result."""


class Table(NamedTuple):
    """A section of docs/metrics.md."""

    title: str
    about: str
    """Markdown, with a link to the guide."""
    metrics: tuple[Metric, ...]
    varying: tuple[str, ...] = ()
    """Labels of these samples that differ between runs of one set-up, and so name no series."""
    naming: tuple[str, ...] = ()
    """Labels of the run that are no options, and yet name each of its series."""
    trial: tuple[str, ...] = ()
    """A series with all of these labels is a search's trial, which a night may do without."""


class Declarations(NamedTuple):
    """All that a benchmark says of its results."""

    tables: tuple[Table, ...]
    ranking: Ranking = ()
    correct_labels: Callable[[str, dict[str, str]], None] | None = None
    """Given a stored sample's metric and labels, mends those that an older release got wrong."""

    @property
    def metrics(self) -> Iterator[Metric]:
        return (metric for table in self.tables for metric in table.metrics)

    @property
    def varying_labels(self) -> frozenset[str]:
        return frozenset(key for table in self.tables for key in table.varying)
