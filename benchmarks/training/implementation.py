"""What `mlperf` asks of the code that trains: ours, or a vendor's."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.training.report import Report
from accelbench.config.specs import RunSpec
from accelbench.remote.vm import Vm
from accelbench.sample import Sample
from accelbench.storage.base import File, Source


def trainers(spec: BenchmarkSpec[Any]) -> list[Vm]:
    return spec.tpus[0].workers if spec.tpus else spec.vms


class Implementation(ABC):
    """Made anew for each call, so what must last goes on the spec."""

    round_name: str
    """The round whose rules its logs are held to."""
    unchecked_scales: tuple[str, ...] = ()
    """Those at which the official checker could only ever object."""

    def __init__(self, config: RunSpec) -> None:
        self.config = config

    @abstractmethod
    def check(self) -> None:
        """Raises for what cannot work. It needs no network."""

    def datasets(self) -> list[str]:
        """Those of the catalogue that `prepare` stages."""
        return []

    def other_data(self) -> list[tuple[Source, list[File]]]:
        """What it stages from outside the catalogue. This may use the network."""
        return []

    def needs_scratch_disk(self) -> bool:
        return True

    def caveats(self) -> list[str]:
        """What may spoil the result, as far as the config tells."""
        return []

    @abstractmethod
    def minutes(self) -> tuple[float, float]:
        """What the set-up is expected to take, and what each run."""

    @abstractmethod
    def prepare(self, spec: BenchmarkSpec[Any]) -> None:
        """Also calls `comparability.set_scale`."""

    @abstractmethod
    def train(self, spec: BenchmarkSpec[Any], seed: int, log_path: Path, *, rejoins: bool) -> None:
        """Makes one run, and leaves its log. With `rejoins`, a dead controller had started it."""

    def samples(self, spec: BenchmarkSpec[Any], report: Report) -> Iterator[Sample]:
        """Beyond what every MLPerf log gives."""
        return iter(())

    @abstractmethod
    def cleanup(self, spec: BenchmarkSpec[Any]) -> None: ...
