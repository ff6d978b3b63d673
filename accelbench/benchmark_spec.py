"""What `Prepare`, `Run` and `Cleanup` are given."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from accelbench.config.specs import RunSpec, TpuGroupSpec
from accelbench.remote.vm import Vm
from accelbench.sample import Sample

_Options = TypeVar("_Options")


class Tpu(NamedTuple):
    spec: TpuGroupSpec
    workers: list[Vm]
    """They are in `vms` and `vm_groups` too."""


class Timed(NamedTuple):
    """The part of a call of Run that its result is about, in the machines' Unix seconds."""

    start: float
    end: float
    samples_per_second: float | None = None
    energy_metric: str = "energy"
    tokens_per_second: float | None = None


class Finished(NamedTuple):
    """A run that succeeded, as `Compare` is given it. The samples have all their labels."""

    config: RunSpec
    samples: list[Sample]


class BenchmarkSpec(Generic[_Options]):
    """A benchmark may set attributes of its own. They are kept between stages as JSON."""

    def __init__(
        self,
        config: RunSpec,
        uuid: str,
        vm_groups: Mapping[str, list[Vm]],
        tpu_groups: Mapping[str, Tpu],
        output_folder: Path,
    ) -> None:
        self.config = config
        self.name = config.name
        self.uid = config.uid
        self.uuid = uuid
        self.options: _Options = config.options
        self.vm_groups = dict(vm_groups)
        self.vms = [vm for group in vm_groups.values() for vm in group]
        self.tpu_groups = dict(tpu_groups)
        self.tpus = list(tpu_groups.values())
        self.output_folder = output_folder
        """Where this run's logs belong, on the controller."""
        self.always_call_cleanup = True
        """PKB modules set this. Cleanup runs whatever it says."""
        self.run_labels: dict[str, Any] = {}
        """Labels for every sample of the run, the engine's own included."""
        self.progress: dict[str, Any] = {}
        """What is done so far, as JSON. It alone is kept when --retries brings new machines."""
        self.accelerators_used: Sequence[str] | None = None
        """Which of each machine's are checked and watched, by position or UUID. None is all."""
        self.timed: Timed | None = None
        """Run may set it, so that telemetry leaves out start-up and the like."""
        self.hourly_usd: float | None = None
        """The price of all its machines, if that is known."""
        self.has_unpriced_work = False
        """Run sets it if its result rests on another command's work, whose cost is not known."""
        self.spoiled: list[str] = []
        """Run adds why a part gave no number. The run then fails, and its other parts count."""
        self.run_number = 0
        """Counts the calls of Run, across stages."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
