"""Which runs take turns on one set of machines with --reuse_machines, and for how long."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from accelbench import errors
from accelbench.config import settings, stages
from accelbench.config.groups import HARDWARE_FLAGS
from accelbench.config.invocation import Invocation
from accelbench.config.options import declared
from accelbench.config.specs import RunSpec
from accelbench.runner import costs
from accelbench.runner.budget import Allowance
from accelbench.runner.catalog import Benchmark
from accelbench.runner.run_folder import RunState

Rotation = list[RunSpec]
"""Runs in the order of their turns on one set of machines."""

_PROVISIONING_MINUTES = 5
"""What a set of machines is taken to be billed for while it boots and is deleted."""
_PER_RUN = (settings.Lifecycle, settings.Reporting, settings.Gpus, settings.Data, settings.Software)
_CHANGE_THE_MACHINE = {
    *("zone", "owner", "allow_no_deadline"),
    *("nvidia_driver_version", "nvidia_driver_force_install", "cuda_toolkit_version"),
}


class Saving(NamedTuple):
    machines_saved: int
    minutes_saved: float
    cost_saved_usd: float | None


def refuse_for_nights(flags: Invocation) -> None:
    if flags.reuse_machines:
        raise errors.Config.InvalidValue(
            "A night takes no --reuse_machines: it deals out its budget and its time run by run, "
            "and its series must not depend on what ran before."
        )


def check(flags: Invocation) -> None:
    if flags.reuse_machines and flags.run_processes > 1:
        raise errors.Config.InvalidValue(
            "--reuse_machines cannot go with --run_processes: its runs go one after another."
        )
    if flags.reuse_machines and len(stages.parse(flags.run_stage)) < len(stages.Stage):
        raise errors.Config.InvalidValue(
            "--reuse_machines cannot go with --run_stage: each run needs all of its stages "
            "before the next can have the machines."
        )


def rotations(
    runs: Sequence[RunSpec],
    benchmarks: Mapping[str, Benchmark],
    allowances: Mapping[str, Allowance],
) -> list[Rotation]:
    """Every run is in one. They are in the order of their first runs."""
    may_differ = _flags_that_may_differ([benchmarks[name] for name in {run.name for run in runs}])
    found: list[Rotation] = []
    latest: dict[Hashable, tuple[Rotation, float]] = {}
    for run in runs:
        key = _machines_asked_for(run, may_differ)
        rotation, seconds = latest.get(key, ([], 0))
        seconds += allowances[run.uid].seconds
        if not rotation or seconds > settings.LONGEST_RUN_MINUTES * 60:
            rotation, seconds = [], allowances[run.uid].seconds
            found.append(rotation)
        rotation.append(run)
        latest[key] = rotation, seconds
    return found


def _flags_that_may_differ(benchmarks: Sequence[Benchmark]) -> set[str]:
    """Any other flag, such as a provider's own, may ask for another machine."""
    names = {*HARDWARE_FLAGS, "cloud", "num_vms"}  # The machines' specs have these already.
    names.update(*map(declared, _PER_RUN))
    for benchmark in benchmarks:
        names.update(*(group.options for group in benchmark.flag_groups()))
    return names - _CHANGE_THE_MACHINE


def _machines_asked_for(run: RunSpec, may_differ: set[str]) -> Hashable:
    if not (run.machines and all(machine.abilities.is_allocated for machine in run.machines)):
        return run.uid  # The user's own hosts are there for every run anyway.
    groups = ((name, replace(group, has_own_disks=False)) for name, group in run.vm_groups.items())
    flags = {name: value for name, value in run.flags.items() if name not in may_differ}
    return tuple(groups), frozenset(run.snapshots.items()), repr(sorted(flags.items()))


def with_later_turns(
    allowances: Mapping[str, Allowance], all_rotations: Sequence[Rotation]
) -> dict[str, Allowance]:
    """Any run may have to get new machines, whose deadline must cover the turns after it too."""
    found = {}
    for rotation in all_rotations:
        later = 0.0
        for run in reversed(rotation):
            found[run.uid] = replace(allowances[run.uid], later_seconds=later)
            later += allowances[run.uid].seconds
    return found


def within_budget(
    coming: Sequence[Allowance], begun: Sequence[RunState], usd: float
) -> Allowance | None:
    """The first of `coming`, cut to what the runs that have `begun` left of the rotation's `usd`.

    The cloud keeps only the deadline of the last turn. So a turn that overran, or machines that
    could not be deleted, may have taken more than their part. None if too little is left.
    """
    allowance, spent = coming[0], [costs.most_of_all_attempts(state) for state in begun]
    if None in spent:
        return None
    left = usd - math.fsum(filter(None, spent)) - math.fsum(each.egress_usd for each in coming)
    seconds = min(allowance.seconds_for(left), allowance.held_seconds)
    if seconds < allowance.seconds / 2:
        return None
    own = min(allowance.seconds, seconds)
    return replace(allowance, seconds=own, later_seconds=seconds - own)


def saving(followers: Sequence[tuple[RunSpec, Allowance]]) -> Saving:
    """Of runs that take over machines. What they need not install and stage again is left out."""
    minutes, usd = 0.0, []
    for _, allowance in followers:
        minutes += (saved := saved_minutes(allowance))
        usd.append(None if allowance.unpriced else (allowance.hourly_usd or 0) * saved / 60)
    machines = sum(len(run.machines) for run, _ in followers)
    return Saving(machines, minutes, None if None in usd else math.fsum(filter(None, usd)))


def saved_minutes(allowance: Allowance) -> float:
    expected = allowance.expected_minutes
    return _PROVISIONING_MINUTES if expected is None else min(_PROVISIONING_MINUTES, expected / 2)
