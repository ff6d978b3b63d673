"""Asks machines what other runs have on them, and judges whether each run is still alive."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from accelbench import errors, providers
from accelbench.config.specs import RunSpec
from accelbench.parallel import in_parallel
from accelbench.remote.footprint import Footprint
from accelbench.remote.transport import Route, Timeouts, Transport
from accelbench.runner import host_journal
from accelbench.runner.host_journal import Entry, Host, State

_TIMEOUTS = Timeouts(heartbeat_seconds=5, silence_seconds=60, connect_tries=2)


class Life(StrEnum):
    RUNNING = "running"
    HELD = "held"
    UNATTENDED = "unattended"
    """Another controller's, which has either died or lost its connection."""
    KILLED = "killed"


class Machine(NamedTuple):
    cloud: str
    transport: Transport

    @classmethod
    def at(cls, cloud: str, route: Route) -> "Machine":
        return cls(cloud, Transport(route, None, _TIMEOUTS))

    @property
    def key(self) -> str:
        return _key(providers.host_provider(self.cloud).keep_route(self.transport.route))

    def __str__(self) -> str:
        return str(self.transport.route)


@dataclass
class Leftover:
    """What one run has on one machine."""

    machine: Machine
    footprint: Footprint
    life: Life
    entry: Entry | None
    """None if its controller has another journal."""

    @property
    def run_id(self) -> str:
        return self.entry.run_id if self.entry else self.footprint.name.rpartition("-pkb-")[0]

    @property
    def run_uri(self) -> str:
        return run_uri_of(self.run_id)


@dataclass
class Survey:
    free: Sequence[Entry]
    """The journal's entries that have no controller."""
    live: Sequence[Entry]
    gaps: list[str]
    """What could not be looked at."""
    leftovers: list[Leftover] = field(default_factory=list)
    _machines: dict[str, Machine] = field(default_factory=dict)
    _unseen: set[str] = field(default_factory=set)

    def look_at(self, machines: Iterable[Machine]) -> None:
        new = {each.key: each for each in machines if each.key not in self._machines}
        self._machines |= new
        for found in in_parallel(self._ask, new.values()):
            self.leftovers += found

    def look_for(self, entries: Iterable[Entry]) -> None:
        """On those of their hosts that have not been looked at."""
        machines = []
        for entry in entries:
            for host in entry.hosts:
                try:
                    route = providers.host_provider(host.cloud).restore_route(host.route)
                    machines.append(Machine.at(host.cloud, route))
                except errors.Error as error:
                    self._note_gap(_key(host.route), host.name, str(error))
                except (KeyError, TypeError) as error:
                    cause = f"The journal's way to it is damaged ({error})."
                    self._note_gap(_key(host.route), host.name, cause)
        self.look_at(machines)

    def has_seen_all_of(self, entry: Entry) -> bool:
        return all(_key(host.route) in self._machines.keys() - self._unseen for host in entry.hosts)

    def close(self) -> None:
        for machine in self._machines.values():
            if not machine.transport.belongs_to_a_run:
                machine.transport.close()

    def _ask(self, machine: Machine) -> list[Leftover]:
        folders = [host.folder for _, host in self._hosts_at(machine.key)]
        try:
            return [self._judge(machine, each) for each in machine.transport.other_runs(folders)]
        except errors.Error as error:
            if machine.transport.belongs_to_a_run:
                raise
            self._note_gap(machine.key, str(machine), str(error))
            return []

    def _hosts_at(self, key: str) -> list[tuple[Entry, Host]]:
        pairs = ((entry, host) for entry in self.free for host in entry.hosts)
        return [(entry, host) for entry, host in pairs if _key(host.route) == key]

    def _note_gap(self, key: str, name: str, cause: str) -> None:
        if key in self._unseen:
            return
        self._unseen.add(key)
        gap = f"{name}: {cause}"
        if entries := {entry.run_id: entry for entry, _ in self._hosts_at(key)}.values():
            uris = ", ".join(run_uri_of(entry.run_id) for entry in entries)
            paths = " ".join(str(entry.path) for entry in entries)
            gap += (
                f" Run {uris} may have left something there. If the host takes a password, give "
                f"the run's config. If it is gone for good, delete {paths}."
            )
        self.gaps.append(gap)

    def _judge(self, machine: Machine, footprint: Footprint) -> Leftover:
        def owner(entries: Sequence[Entry]) -> Entry | None:
            for entry in entries:
                if any(footprint.folder.endswith(host.folder) for host in entry.hosts):
                    return entry
            return None

        if entry := owner(self.live):
            life = Life.RUNNING
        elif entry := owner(self.free):
            life = Life.HELD if entry.state is State.HELD else Life.KILLED
        elif footprint.is_attached:
            life = Life.RUNNING
        elif footprint.is_held:
            life = Life.HELD
        else:
            life = Life.KILLED if footprint.has_lapsed else Life.UNATTENDED
        return Leftover(machine, footprint, life, entry)


@contextlib.contextmanager
def begun() -> Iterator[Survey]:
    """What it finds to be killed cannot be resumed from here until it ends."""
    with host_journal.unattended() as journal, contextlib.closing(Survey(*journal)) as survey:
        yield survey


def machines_of(runs: Iterable[RunSpec]) -> list[Machine]:
    return [
        Machine.at(spec.cloud, providers.host_provider(spec.cloud).route(run, spec))
        for run in runs
        for spec in run.machines
        if spec.abilities.keeps_leftovers
    ]


def run_uri_of(run_id: str) -> str:
    return run_id.partition("-")[0]


def _key(kept_route: Mapping[str, object]) -> str:
    """Routes that differ only in how they log in lead to one machine."""
    return json.dumps({k: kept_route.get(k) for k in ("hostname", "address", "jump_hosts")})
