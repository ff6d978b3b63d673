"""What `pkb score` says of a set of runs, whatever their kind."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from accelbench.mlperf.rounds import Round
from accelbench.mlperf.text import Unreadable

_NAMES_SHOWN = 3
_Run = TypeVar("_Run")


class RunFiles(NamedTuple):
    """What one run of LoadGen, the endpoints client or DLIO left. It has at least one of them."""

    summary: Path | None
    log: Path | None
    is_endpoints: bool = False

    @property
    def path(self) -> Path:
        path = self.summary or self.log
        assert path is not None
        return path

    def read(
        self, read_summary: Callable[[Path], _Run], read_log: Callable[[Path], _Run]
    ) -> tuple[list[_Run], list[str]]:
        """What each readable file says, and why each other is unreadable."""
        runs, causes = [], []
        for path, reader in (self.summary, read_summary), (self.log, read_log):
            if path:
                try:
                    runs.append(reader(path))
                except Unreadable as error:
                    causes.append(str(error) if path == self.path else f"{path.name}: {error}")
        return runs, causes


@dataclass
class Verdict:
    kind: str | None
    benchmark: str | None = None
    score: float | None = None
    unit: str | None = None
    round: Round | None = None
    problems: list[str] = field(default_factory=list)
    """Why there is no score, and every other breach of the rules."""
    notes: list[str] = field(default_factory=list)
    """How the score was arrived at."""
    runs: list[dict[str, Any]] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def valid(self) -> bool:
        return self.score is not None

    def as_json(self) -> dict[str, Any]:
        head = ("kind", "benchmark", "valid", "score", "unit")
        return {
            **{name: getattr(self, name) for name in head},
            "round": self.round and self.round.name,
            "round_source": self.round and self.round.source,
            **self.details,
            "problems": self.problems,
            "notes": self.notes,
            "runs": self.runs,
        }


def merged(problems: Sequence[tuple[str, Sequence[str]]]) -> list[str]:
    """From each run's name and problems to each problem once, after the runs that have it."""
    names: dict[str, list[str]] = {}
    for name, own in problems:
        for problem in dict.fromkeys(own):
            names.setdefault(problem, []).append(name)
    return [f"{_some(found, len(problems))}: {problem}" for problem, found in names.items()]


def _some(names: Sequence[str], total: int) -> str:
    if len(names) == total > 1:
        return f"All {total} runs"
    return ", ".join(names) if len(names) <= _NAMES_SHOWN else f"{len(names)} of the {total} runs"


def disagreements(facts: Mapping[str, Sequence[object]]) -> list[str]:
    """For each fact that the runs of a set must share and do not. None is unknown, and agrees."""
    found = []
    for name, values in facts.items():
        distinct = dict.fromkeys(str(v).removesuffix(".0") for v in values if v is not None)
        if len(distinct) > 1:
            found.append(f"The runs differ in their {name}: {', '.join(distinct)}.")
    return found


def copies(runs: Sequence[_Run], is_same: Callable[[_Run, _Run], bool]) -> list[tuple[_Run, _Run]]:
    """Each run that repeats an earlier one, with that one.

    They are compared by what was read from them, so a copy's name and encoding do not matter.
    """
    originals: list[_Run] = []
    found = []
    for run in runs:
        original = next((each for each in originals if is_same(each, run)), None)
        if original is None:
            originals.append(run)
        else:
            found.append((run, original))
    return found
