"""Where our training workload keeps its checkpoints, and how a run goes on from one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    pass
