"""How a metric is declared."""

import itertools
import re
from collections.abc import Mapping
from typing import NamedTuple

HIGHER, LOWER, NEITHER = True, False, None


class Metric(NamedTuple):
    name: str
    """`step_time_{p50|p90}` stands for two names."""
    unit: str
    higher_is_better: bool | None
    meaning: str
    known_by: str = ""
    """For a family whose names come from outside: the `KEY` or `KEY:VALUE` among its labels."""

    @property
    def names(self) -> list[str]:
        parts = (part.split("|") for part in re.split(r"[{}]", self.name))
        return [] if self.known_by else list(map("".join, itertools.product(*parts)))

    def describes(self, name: str, unit: str, labels: Mapping[str, str]) -> bool:
        key, _, value = self.known_by.partition(":")
        is_of_family = key in labels and value in ("", labels[key])
        return unit == self.unit and (is_of_family if key else name in self.names)


class Table(NamedTuple):
    title: str
    benchmarks: tuple[str, ...]
    """Those that give these metrics. With none, the engine adds them to any run."""
    about: str
    """Markdown, with a link to the guide."""
    metrics: tuple[Metric, ...]
    varying: tuple[str, ...] = ()
    """Labels of these samples that differ between runs of one set-up, and so name no series."""
    trial: tuple[str, ...] = ()
    """A series with all of these labels is a search's trial, which a night may do without."""
