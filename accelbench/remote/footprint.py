"""What a run has on a machine, as the machine tells it."""

import re
from dataclasses import dataclass

_UNNAMED_JOB = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Footprint:
    folder: str
    has_files: bool
    is_attached: bool
    """A controller is connected."""
    is_held: bool
    """Its controller has left on purpose, between two stages."""
    unattended_seconds: float
    lease_seconds: float | None
    """How long its controller goes on trying to get a lost connection back."""
    processes: int
    jobs: dict[str, bool]
    """Those whose output nobody has collected, and whether each is running."""
    changes: list[str]
    """Outside its folder, and not yet undone."""

    @property
    def name(self) -> str:
        """In the cache, this is the run's id and the machine's name."""
        return self.folder.rpartition("/")[2]

    @property
    def is_active(self) -> bool:
        return bool(self.processes or self.changes)

    @property
    def is_empty(self) -> bool:
        return not (self.is_active or self.has_files)

    @property
    def has_lapsed(self) -> bool:
        return self.lease_seconds is not None and self.unattended_seconds > self.lease_seconds

    @property
    def rejoinable_jobs(self) -> dict[str, bool]:
        """A benchmark names a job so that `pkb resume` can get its result."""
        return {name: runs for name, runs in self.jobs.items() if not _UNNAMED_JOB.fullmatch(name)}

    def __str__(self) -> str:
        parts = list(self.changes)
        if self.processes:
            parts.insert(0, "1 process" if self.processes == 1 else f"{self.processes} processes")
        return ", ".join(parts) or ("files" if self.has_files else "nothing")
