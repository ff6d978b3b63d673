"""What can be known to go wrong before anything is started."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from accelbench import errors, providers
from accelbench.config.specs import RunSpec
from accelbench.providers.base import Request
from accelbench.results.records import jsonable
from accelbench.runner import orders
from accelbench.runner.budget import Allowance
from accelbench.runner.catalog import Benchmark
from accelbench.runner.fleet import identity
from accelbench.runner.provisioner import ACCEPTING_NO_DEADLINE
from accelbench.runner.run_folder import RunState

_log = logging.getLogger(__name__)
_DRY_RUN_ID = "00000000-0000-0000-0000-000000000000"


def validate(runs: Sequence[RunSpec]) -> None:
    """The checks that need no network."""
    for run in runs:
        for cloud in _clouds([run]):
            providers.for_cloud(cloud).validate(run)


def rehearse(
    runs: Sequence[RunSpec], allowances: Mapping[str, Allowance], run_uri: str
) -> dict[str, list[Request]]:
    """The requests that each run would send first, by its uid. Making them checks them too."""
    names, requests = orders.machine_names(runs, run_uri), {}
    for run in runs:
        seconds = allowances[run.uid].held_seconds
        real = orders.orders_of(run, names[run.uid], f"{run_uri}-{_DRY_RUN_ID}", Path(), seconds)
        rehearsed = [replace(o, is_dry_run=True) for o in real if o.abilities.is_allocated]
        requests[run.uid] = orders.shared_requests(rehearsed)
        for order in rehearsed:
            requests[run.uid] += providers.allocator(order.cloud).requests(order)
    return requests


def require_deadlines(runs: Sequence[RunSpec], requests: Mapping[str, Sequence[Request]]) -> None:
    for run in (each for each in runs if not each.lifecycle.allow_no_deadline):
        for request in requests[run.uid]:
            if request.slot and not request.protection:
                advice = providers.allocator(request.resource.cloud).deadline_advice
                raise errors.Config.InvalidValue(
                    f"Nothing would delete the machines of {run.label} if this process died. "
                    f"{advice} {ACCEPTING_NO_DEADLINE}"
                )


def warn_of_caveats(runs: Sequence[RunSpec], benchmarks: Mapping[str, Benchmark]) -> None:
    said = ((run.label, caveat) for run in runs for caveat in benchmarks[run.name].caveats(run))
    for label, caveat in dict.fromkeys(said):
        _log.warning("%s: %s", label, caveat)


def check_providers(runs: Sequence[RunSpec]) -> None:
    """Credentials, and logins to the user's own hosts."""
    for cloud in _clouds(runs):
        providers.for_cloud(cloud).check(runs)
    if len(runs) > 1:  # A lone run finds this out before it has cost anything.
        _check_zones(runs)


def _check_zones(runs: Sequence[RunSpec]) -> None:
    asked = {
        (order.cloud, zone): (run, order.slots[0].spec)
        for run in runs
        for order in orders.billed_in(run)
        for zone in orders.allowed_zones(order)
    }
    for (cloud, zone), (run, spec) in asked.items():
        try:
            is_there = providers.billing(cloud).has_zone(run, spec, zone)
        except errors.Error:
            continue  # That proves nothing, and the run itself will say what is wrong.
        if not is_there:
            raise errors.Config.InvalidValue(f"{run.label}: {cloud} has no zone {zone}.")


def check_unchanged(run: RunSpec, state: RunState) -> None:
    """A later stage must mean the run, and the machines, that were provisioned."""
    had = [record["is"] for record in state.machines.values()]
    wanted = [identity(machine) for machine in run.machines]
    if state.matrix_point != jsonable(run.matrix_point):
        had, wanted = [str(state.matrix_point)], [str(dict(run.matrix_point))]
    if had != wanted:
        raise errors.Setup.BadRunURIError(
            f"{run.uid} was provisioned with {', '.join(had)}, but the flags and config now "
            f"give {', '.join(wanted)}. Put them back to go on."
        )


def _clouds(runs: Sequence[RunSpec]) -> list[str]:
    return sorted({machine.cloud for run in runs for machine in run.machines})
