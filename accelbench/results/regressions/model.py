"""What a look at the history finds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from accelbench.results.history.model import Point, Series

_WHEN_TO_ACCEPT = {
    "regression": "If this is the new normal:",
    "invalid": "If this is expected:",
    "silence": "If it was retired:",
}


@dataclass(frozen=True)
class Step:
    """A confirmed change of a series' level, for better or worse."""

    series: Series
    date: str
    """Its first night, as YYYY-MM-DD in UTC."""
    run: str
    """The first at the new level."""
    before: float
    after: float
    change_percent: float
    is_regression: bool
    is_open: bool
    """It is a regression that has been neither accepted nor undone."""
    is_accepted: bool
    what_changed: Mapping[str, tuple[str | None, str | None]]
    """Context labels and those of `forked_by`, each with its value before and after."""
    forked_by: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)
    """If it came with a new series, the labels that set that apart."""


@dataclass(frozen=True)
class Fork:
    """A new series took another's place, and is judged by that one's nights too."""

    series: Series
    """The newest of its lineage."""
    replaced: Series
    date: str
    run: str
    forked_by: Mapping[str, tuple[str | None, str | None]]
    nights: int
    """Since then, until the next fork."""
    before: float
    after: float
    change_percent: float


@dataclass(frozen=True)
class Suspect:
    """The newest night is bad, and nothing has confirmed or cleared it yet."""

    series: Series
    run: str
    change_percent: float


@dataclass(frozen=True)
class Assessment:
    series: Series
    higher_is_better: bool | None
    """None if the metric has no better side."""
    nights: int
    latest: Point
    steps: Sequence[Step]
    smallest_detectable_percent: float | None
    """None while the history is too short to tell anything."""
    suite: str | None = None
    """The nightly suite that last added to the series, if any has."""
    forks: Sequence[Fork] = ()
    earlier: Sequence[Series] = ()
    """Those that it replaces. Their nights and steps count as its own."""

    @property
    def is_judged(self) -> bool:
        return self.smallest_detectable_percent is not None


@dataclass(frozen=True)
class Alert:
    """One thing to tell a person, however many metrics show it."""

    kind: Literal["regression", "invalid", "silence"]
    key: str
    """The same on later nights, so that it is sent once."""
    test: str
    title: str
    sentences: Sequence[str]
    """What happened, and what changed that night."""
    series: Sequence[Series]
    """The one that the title speaks of comes first."""
    runs: Sequence[str] = ()
    """Where its steps begin, or its series end. Accepting it marks these."""
    accept_flags: str = ""
    """Those without which the command that accepts it would not find it."""

    @property
    def how_to_accept(self) -> tuple[str, str]:
        """When to accept it, and the command that does."""
        return _WHEN_TO_ACCEPT[self.kind], f"pkb regressions accept {self.key}{self.accept_flags}"

    @property
    def detail(self) -> str:
        return " ".join([*self.sentences, *self.how_to_accept])

    @property
    def is_regression(self) -> bool:
        """Results got worse, or ceased to count."""
        return self.kind != "silence"


@dataclass(frozen=True)
class Notice:
    """It needs no accepting, and changes no exit status."""

    kind: Literal["fork", "too few nights"]
    test: str
    title: str
    detail: str
    series: Sequence[Series]

    def as_json(self) -> dict[str, object]:
        return vars(self) | {"series": [each.key for each in self.series]}


@dataclass(frozen=True)
class Analysis:
    assessments: Sequence[Assessment]
    suspects: Sequence[Suspect]
    alerts: Sequence[Alert]
    """Those that are open, worst first."""
    notices: Sequence[Notice] = ()

    def concerning(self, suite: str) -> "Analysis":
        """Without what belongs to other suites. A series that no suite runs concerns them all."""
        return self.only(lambda each: each.suite in (suite, None))

    def only(self, is_kept: Callable[[Assessment], bool]) -> "Analysis":
        kept = list(filter(is_kept, self.assessments))
        keys = {each.series.key for each in kept}
        return Analysis(
            kept,
            [each for each in self.suspects if each.series.key in keys],
            [each for each in self.alerts if any(s.key in keys for s in each.series)],
            [each for each in self.notices if any(s.key in keys for s in each.series)],
        )
