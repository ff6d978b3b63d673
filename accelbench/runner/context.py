"""What all the runs of one command share, and which of them this process is busy with."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accelbench.config.invocation import Invocation
from accelbench.config.specs import RunSpec
from accelbench.config.stages import GIVING_BACK, Stage
from accelbench.results.publisher import Publisher
from accelbench.runner.budget import Allowance
from accelbench.runner.catalog import Benchmark
from accelbench.runner.run_folder import RunFolder
from accelbench.runner.signals import Stopper


@dataclass(frozen=True)
class Context:
    flags: Invocation
    stages: tuple[Stage, ...]
    benchmarks: Mapping[str, Benchmark]
    machine_names: Mapping[str, Sequence[str]]
    allowances: Mapping[str, Allowance]
    """By the run's uid, as the names are."""
    folder: RunFolder
    publisher: Publisher
    stopper: Stopper
    is_resuming: bool = False
    earlier_statuses: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """By uid: the lines that the status file had before this command."""
    deadline: float = math.inf
    """For the command as a whole. It holds while waiting for capacity, too."""
    next_turns: Mapping[str, RunSpec] = field(default_factory=dict)
    """By uid: the run that is to have its machines after it."""

    @property
    def only_gives_back(self) -> bool:
        return self.stages[0] in GIVING_BACK


@dataclass(frozen=True)
class CurrentRun:
    uid: str
    output_folder: Path


_current: list[CurrentRun] = []


@contextmanager
def working_on(run: CurrentRun) -> Iterator[None]:
    _current.append(run)
    try:
        yield
    finally:
        _current.pop()


def current_run() -> CurrentRun | None:
    """A process takes one run at a time, so this holds for all of its threads."""
    return _current[-1] if _current else None
