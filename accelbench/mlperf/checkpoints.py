"""The rules of MLPerf Storage's checkpointing workloads, which came with v2.0."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from accelbench.mlperf import dlio

FIRST_ROUND = "2.0"

_COUNT = 10
_SUBSET_PROCESSES = 8


class Workload(NamedTuple):
    processes: int
    gib: float


WORKLOADS = {
    "llama3-8b": Workload(8, 105),
    "llama3-70b": Workload(64, 912),
    "llama3-405b": Workload(512, 5290),
    "llama3-1t": Workload(1024, 18_000),
}


def measures_only_checkpoints(run: dlio.Run) -> bool:
    rates = (run.metrics.get(metric) for metric in dlio.CHECKPOINT_RATES.values())
    return any(rates) and not run.metrics.get(dlio.THROUGHPUT)


def workload_of(run: dlio.Run, places: str) -> str | None:
    """By its configuration, its size or its folders. The configurations say `llama_8b`."""
    size = run.metrics.get("checkpoint_size_GB", 0)
    sized = (name for name, each in WORKLOADS.items() if math.isclose(size, each.gib, rel_tol=0.03))
    for name in filter(None, (run.model, *sized, places)):
        if match := re.search(r"llama3?[-_](\d+[bt])\b", name.lower()):
            return f"llama3-{match[1]}"
    return run.model


def breaches(
    name: str | None, runs: Sequence[dlio.Run], processes: int | None, round_name: str
) -> Iterator[str]:
    """`runs` are of one command each."""
    if not (workload := WORKLOADS.get(name or "")):
        yield "it is none of MLPerf Storage's checkpointing workloads"
        return
    if round_name < FIRST_ROUND:
        yield f"round {round_name} has no checkpointing workloads"
    # In v2.0 one host of eight could stand for a larger model's hosts.
    is_subset = round_name == FIRST_ROUND and processes == _SUBSET_PROCESSES
    if processes and processes != workload.processes and not is_subset:
        yield f"it has {processes} processes, and the closed division asks for {workload.processes}"
    for run in runs:
        if run.syncs_checkpoints is False:
            yield "it does not fsync its checkpoints, and the rules ask for that"
        for phase, metric in dlio.CHECKPOINT_RATES.items():
            count = run.checkpoints.get(phase)
            if run.metrics.get(metric) and count is None:
                yield "the number of its checkpoints is not recorded, so it could not be checked"
            elif run.metrics.get(metric) and count != _COUNT:
                yield f"it {phase}s {count:g} checkpoints, and the rules ask for {_COUNT}"
