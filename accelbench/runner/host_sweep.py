"""Ends what killed runs have left on this machine and the user's hosts, and removes it."""

import contextlib
import logging
import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from accelbench import errors, providers
from accelbench.parallel import in_parallel
from accelbench.remote.vm import Vm
from accelbench.runner import host_journal, host_survey
from accelbench.runner.host_journal import Entry, State
from accelbench.runner.host_survey import Leftover, Life, Machine, Survey, run_uri_of
from accelbench.runner.run_folder import RunFolder

_log = logging.getLogger(__name__)
RESULT_DAYS = 7
"""How long the result of a killed run's job waits for `pkb resume`."""


class Action(StrEnum):
    KEEP = "keep"
    STOP = "stop"
    """Its files stay, for `pkb resume` and for its own Cleanup."""
    REMOVE = "remove"


@dataclass
class Found:
    leftover: Leftover
    action: Action
    is_resumable: bool = False
    is_done: bool = False
    failure: str | None = None

    def __str__(self) -> str:
        leftover = self.leftover
        return f"{leftover.footprint} of run {leftover.run_uri} on {leftover.machine}"


@dataclass
class Sweep:
    found: list[Found] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


def sweep(machines: Iterable[Machine], run_uri: str | None, *, deletes: bool) -> Sweep:
    """Looks at `machines`, and wherever the journal has a run without a controller.

    With `run_uri` only that run is due, even if it is held or could be resumed.
    """
    with host_survey.begun() as survey:
        survey.look_at(machines)
        survey.look_for(e for e in survey.free if not run_uri or _is_of(e.run_id, [run_uri]))
        found = []
        for each in survey.leftovers:
            jobs = _rejoinable_jobs(survey, each)
            if run_uri:
                action = Action.REMOVE if _is_named(each, [run_uri]) else Action.KEEP
            elif each.life is not Life.KILLED or any(jobs):
                action = Action.KEEP
            elif jobs:
                action = Action.STOP if each.footprint.is_active else Action.KEEP
            else:
                action = Action.REMOVE
            found.append(Found(each, action, is_resumable=bool(jobs)))
        if deletes:
            _carry_out(survey, found, "pkb sweep")
        return Sweep(found, survey.gaps)


def before_a_night(machines: Sequence[Machine], dead_run_uris: Collection[str]) -> Sweep:
    """Removes the dead nights. On the night's own `machines`, stops every other killed run."""
    with host_survey.begun() as survey:
        survey.look_at(machines)
        in_the_way = {each.run_id for each in survey.leftovers if each.life is Life.KILLED}
        due = [
            entry
            for entry in survey.free
            if entry.state is State.ABANDONED or _is_of(entry.run_id, dead_run_uris)
        ]
        survey.look_for(due)
        found = []
        for each in survey.leftovers:
            if each.entry in due or _is_named(each, dead_run_uris):
                found.append(Found(each, Action.REMOVE))
            elif each.run_id in in_the_way and each.footprint.is_active:
                found.append(Found(each, Action.STOP))
        _carry_out(survey, found, "a night that needed the machine")
        for entry in due:
            if not survey.has_seen_all_of(entry):  # Tomorrow it is no longer the last night.
                host_journal.update(entry, State.ABANDONED)
        return Sweep(found, survey.gaps)


def stop_killed_runs(vms: Sequence[Vm], run_uri: str) -> None:
    """Stops the killed runs on those machines, or raises. Nothing is measured beside one."""
    with host_survey.begun() as survey:
        survey.look_at(Machine(vm.cloud, vm.transport) for vm in vms)
        here = list(survey.leftovers)
        # Their other hosts may have the job that drives the ranks on ours.
        entries = (each.entry for each in here if each.entry and each.life is Life.KILLED)
        survey.look_for(entry for entry in entries if entry.state is not State.STOPPED)
        active = [each for each in here if each.footprint.is_active]
        for leftover in active:
            _require_stoppable(survey, leftover)
        in_the_way = {each.run_id for each in active if each.life is Life.KILLED}
        found = [Found(e, Action.STOP) for e in survey.leftovers if e.run_id in in_the_way]
        _carry_out(survey, found, f"run {run_uri}, which needed the machine")
    for each in found:
        if each.failure and each.leftover in here:
            raise errors.Setup.InvalidSetupError(
                f"Nothing is measured beside what a killed run has left: {each}. {each.failure}"
            )
        if each.is_done and each.leftover.footprint.is_active:
            _log.warning("Stopped what a killed run left: %s. `pkb sweep` lists its files.", each)


def resume_command(leftover: Leftover) -> str:
    words = ["pkb", "resume", leftover.run_uri]
    if leftover.entry and leftover.entry.run_folder:
        words.append(f"--temp_dir={Path(leftover.entry.run_folder).parents[2]}")
    return shlex.join(words)


def _require_stoppable(survey: Survey, leftover: Leftover) -> None:
    subject = f"Run {leftover.run_uri} has {leftover.footprint} on {leftover.machine}"
    ending = f"`pkb sweep --delete --run_uri={leftover.run_uri}`"
    if not leftover.entry:
        ending += ", with the config that names this host,"
    if leftover.life is Life.UNATTENDED:
        raise errors.Benchmarks.KnownIntermittentError(
            f"{subject}, and its controller elsewhere has been killed or cut off. Wait for it to "
            f"come back or give up. Or {ending} ends it now."
        )
    if leftover.life is Life.KILLED and any(_rejoinable_jobs(survey, leftover)):
        raise errors.Setup.InvalidSetupError(
            f"{subject}. Its controller was killed, and its job is still at work. "
            f"`{resume_command(leftover)}` gets the result, and {ending} gives it up."
        )


def _rejoinable_jobs(survey: Survey, leftover: Leftover) -> list[bool]:
    """Whether each is running, on all the machines of its run."""
    return [
        is_running
        for each in survey.leftovers
        if each.run_id == leftover.run_id and _may_be_resumed(each.entry)
        for is_running in each.footprint.rejoinable_jobs.values()
        if is_running or each.footprint.unattended_seconds < RESULT_DAYS * 86400
    ]


def _may_be_resumed(entry: Entry | None) -> bool:
    """Without an entry, only the run's own controller knows."""
    return not entry or (entry.can_resume and entry.state is not State.ABANDONED)


def _is_of(run_id: str, run_uris: Collection[str]) -> bool:
    return run_uri_of(run_id).lower() in (uri.lower() for uri in run_uris)


def _is_named(leftover: Leftover, run_uris: Collection[str]) -> bool:
    """A colleague may have given a run the same name, and be holding it."""
    is_spared = leftover.life is Life.RUNNING or (leftover.life is Life.HELD and not leftover.entry)
    return _is_of(leftover.run_id, run_uris) and not is_spared


def _carry_out(survey: Survey, found: Sequence[Found], author: str) -> None:
    def act(each: Found) -> None:
        machine, folder = each.leftover.machine, each.leftover.footprint.folder
        provider, keeps_files = providers.host_provider(machine.cloud), each.action is Action.STOP
        try:
            machine.transport.clear_run(
                folder,
                f"its controller was gone, so it was stopped by {author}",
                keeps_files=keeps_files,
                may_sudo=provider.abilities.may_use_root,
            )
            if not keeps_files:
                provider.release_folder(folder)
            each.is_done = True
        except (errors.Error, OSError) as error:
            each.failure = str(error)

    due = [each for each in found if each.action is not Action.KEEP]
    in_parallel(act, due)
    for entry in survey.free:
        if own := [each for each in due if each.leftover.entry is entry]:
            is_whole = survey.has_seen_all_of(entry) and all(each.is_done for each in own)
            if own[0].action is Action.REMOVE:
                host_journal.update(entry, None if is_whole else State.ABANDONED)
                _note_removal(entry, is_whole=is_whole)
            elif is_whole and entry.state is State.WORKING:
                host_journal.update(entry, State.STOPPED)


def _note_removal(entry: Entry, *, is_whole: bool) -> None:
    """Without its jobs' folders, a resumed run would start them a second time."""
    if not entry.run_folder:
        return
    path = Path(entry.run_folder)
    folder = RunFolder(str(path.parents[2]), path.parent.name)
    with contextlib.suppress(errors.Error, OSError):  # Then it cannot be resumed either.
        state = folder.state(path.name)
        if state.uuid == entry.run_id:
            state.is_prepared, state.open_run_number = False, None
            if is_whole and not state.resources:
                state.machines, state.attributes = {}, {}
            folder.save_state(path.name, state)
