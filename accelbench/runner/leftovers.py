"""The sweep that begins a night."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accelbench import errors, providers
from accelbench.config.options import build
from accelbench.config.settings import Ssh
from accelbench.config.specs import RunSpec
from accelbench.runner import host_survey, host_sweep, journal, sweep


def clear(runs: Sequence[RunSpec], dead_run_uris: Sequence[str]) -> tuple[list[str], list[str]]:
    """Deletes what has expired, and all of the dead runs. Returns that, and the problems."""
    on_hosts = host_sweep.before_a_night(host_survey.machines_of(runs), dead_run_uris)
    deleted = [str(e) for e in on_hosts.found if e.is_done and not e.leftover.footprint.is_empty]
    problems = [f"The sweep could not list {gap}" for gap in on_hosts.gaps]
    problems += [f"The sweep could not clear {e}: {e.failure}" for e in on_hosts.found if e.failure]
    for cloud, flags in _places(runs):
        for run_uri in (*dead_run_uris, None):
            try:
                found = sweep.survey(cloud, flags, run_uri)
                sweep.delete_due(found, build(Ssh, flags).outage_seconds)
            except errors.Error as error:
                problems.append(f"The sweep failed: {error}")
                break
            deleted += [str(e.resource) for e in found.found if e.is_deleted and e.is_listed]
            problems += [f"The sweep could not list {gap}" for gap in found.gaps]
            problems += [
                f"{e.resource} was not deleted: {e.failure}" for e in found.found if e.failure
            ]
    return deleted, list(dict.fromkeys(problems))


def _places(runs: Sequence[RunSpec]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each survey covers the journal too, which needs its own only if there is no other."""
    places = {
        (machine.cloud, str(providers.account_flags(machine.cloud, run.flags))): run.flags
        for run in runs
        for machine in run.machines
        if machine.abilities.is_allocated
    }
    yield from ((cloud, flags) for (cloud, _), flags in places.items())
    if not places and any(journal.read_all()):
        yield "", {}
