"""What the runner asks of a provider.

A provider's methods each take one step and return. Waiting, repeating, failing over and keeping
the journal are the runner's work.
"""

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from accelbench import errors
from accelbench.config.abilities import Abilities
from accelbench.config.specs import MachineSpec, OrderedGpus, Reservation, RunSpec
from accelbench.findings import Finding
from accelbench.remote.transport import Route, Transport
from accelbench.remote.vm import Accelerators, FastNetwork, SlurmAllocation, Vm


class Slot(NamedTuple):
    name: str
    group: str
    spec: MachineSpec


@dataclass(frozen=True)
class Order:
    """Machines of one run that are placed in one zone, and fail over together."""

    slots: tuple[Slot, ...]
    run: RunSpec
    run_id: str
    """RUN_URI-UUID. It tells this attempt at the run from every other."""
    folder: Path
    """The run's own, on the controller."""
    seconds: int = 0
    """How long the machines may live."""
    zone: str | None = None
    is_dry_run: bool = False
    """Use no network, no credentials and no file. What only they could tell is a placeholder."""
    avoided_nodes: tuple[str, ...] = ()
    """A cluster's, which an earlier attempt found to be bad."""

    @property
    def cloud(self) -> str:
        return self.slots[0].spec.cloud

    @property
    def abilities(self) -> Abilities:
        return self.slots[0].spec.abilities

    @property
    def wants_fast_network(self) -> bool:
        """Whether they get one, if their type has one."""
        return len(self.slots) > 1 and self.run.placement.fast_network

    def is_clustered(self, means: str, *, is_possible: bool) -> bool:
        """Whether the machines are placed close together. `means` is the cloud's name for that."""
        style = self.run.placement.placement_group_style
        if len(self.slots) == 1 or style == "none":
            return False
        if not is_possible and style in ("cluster", "COLLOCATED"):
            raise errors.Config.InvalidValue(
                f"These machines take no {means}. Use --placement_group_style=cluster_if_supported."
            )
        return is_possible


class Mount(NamedTuple):
    """Empty disks to be striped, formatted and mounted, or a full one to be only read."""

    devices: Sequence[str]
    mount_point: str
    is_full: bool = False


@dataclass(frozen=True)
class Machine:
    """A machine that exists. It is kept between stages as JSON."""

    name: str
    ip_address: str
    internal_ip: str
    user_name: str
    ssh_port: int | None = None
    zone: str | None = None
    machine_type: str | None = None
    image: str | None = None
    accelerators: Accelerators | None = None
    mounts: tuple[Mount, ...] = ()
    labels: Mapping[str, Any] = field(default_factory=dict)
    allocation: SlurmAllocation | None = None
    nccl_settings: Mapping[str, str] = field(default_factory=dict)
    """What NCCL must be told to reach its speed on this machine type."""
    fast_network: FastNetwork | None = None
    instance_id: str | None = None
    """Where its cloud knows it by that, and not by its name."""
    account: tuple[str, str] | None = None
    """With its endpoint, if the way in leads through it: a default may change between stages."""
    node: str | None = None
    """The cluster's node that it is on, as `Order.avoided_nodes` takes it."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Machine":
        accelerators = data["accelerators"] and Accelerators(**data["accelerators"])
        mounts = tuple(Mount(*mount) for mount in data["mounts"])
        fields = {**data, "accelerators": accelerators, "mounts": mounts}
        held = fields.pop("seat", None) or data.get("allocation")  # Older run folders say `seat`.
        fields["allocation"] = held and SlurmAllocation(*held)
        if network := data.get("fast_network"):
            fields["fast_network"] = FastNetwork(*network)
        if account := data.get("account"):
            fields["account"] = tuple(account)
        return cls(**fields)


class Provider(ABC):
    abilities = Abilities()

    def with_hardware(self, run: RunSpec, spec: MachineSpec) -> MachineSpec:
        """With what its type implies, for benchmarks to plan by. Without a network."""
        return spec

    def validate(self, run: RunSpec) -> None:  # noqa: B027 (most have nothing to add)
        """Raises for a run that cannot work. It must need no network."""

    @abstractmethod
    def check(self, runs: Sequence[RunSpec]) -> None:
        """Raises for whatever else is known to go wrong, before anything is started."""

    @abstractmethod
    def describe(self, order: Order, slot: Slot) -> list[Machine] | None:
        """The slot's machines, or None while they cannot be connected to yet."""

    @abstractmethod
    def transport(self, order: Order, machine: Machine) -> Transport:
        """Also called in a later stage, by a process that did not create the machine."""

    def release(self, order: Order) -> None:  # noqa: B027
        """Removes what was kept for the machines on the controller."""

    def diagnose(self, run: RunSpec) -> Iterator[Finding]:
        """For `pkb doctor`: like `check`, but as thorough as it can be, and without raising."""
        try:
            self.check([run])
            yield Finding("machines", True, "can be used")
        except errors.Error as error:
            yield Finding("machines", False, str(error))


class HostProvider(Provider):
    """A provider whose machines outlast a run, and so keep what a killed one leaves."""

    @abstractmethod
    def route(self, run: RunSpec, spec: MachineSpec) -> Route:
        """To the machine itself, for no run's sake."""

    @abstractmethod
    def folder(self, order: Order, name: str) -> str:
        """The run's, on that machine, as a `Transport` takes it."""

    @abstractmethod
    def keep_route(self, route: Route) -> dict[str, Any]:
        """As JSON with no secret, from which a sweep in any folder finds the way in."""

    @abstractmethod
    def restore_route(self, kept: Mapping[str, Any]) -> Route:
        """Raises if it leads nowhere from here."""

    def release_folder(self, folder: str) -> None:
        """Removes what was kept beside it on the controller."""


@dataclass(frozen=True)
class Resource:
    """Something in a cloud that has to be deleted again. The journal keeps these."""

    cloud: str
    kind: str
    name: str
    account: str
    location: str
    run_id: str
    expires: int
    """Unix seconds, after which a sweep may delete it."""
    is_machine: bool = True
    """Otherwise it supports machines: it is made before them, and deleted after."""
    request_id: str = ""
    endpoint: str | None = None

    @property
    def has_expired(self) -> bool:
        return self.expires <= time.time()

    def __str__(self) -> str:
        return f"{self.kind} {self.name} in {self.location}"


@dataclass(frozen=True)
class Request:
    resource: Resource
    api: str
    method: str
    body: Mapping[str, Any]
    slot: str | None = None
    wait_seconds: int = 0
    """How long it may wait for capacity, unbilled."""
    protection: str | None = None
    """What deletes it if the controller dies, as a sentence's subject."""
    more_slots: tuple[str, ...] = ()
    """Those that it fills beside `slot`."""
    can_wait_for_teardown: bool = False
    """It is free and its name is its own, so a failover need not wait for its deletion."""


class PortRule(NamedTuple):
    """TCP and UDP ports to open, from the first to the last."""

    first: int
    last: int
    sources: tuple[str, ...]
    """Ranges of addresses."""
    admits_controller: bool


class Progress(NamedTuple):
    is_billed: bool
    is_ready: bool = False
    reason: str = ""
    """Why it waits, for the user."""


class Charge(NamedTuple):
    """A line of the price table, and how many of it."""

    item: str
    model: str
    quantity: float = 1
    ceiling: str | float | None = None
    """If its price can rise: to that of which model, or to how much."""
    is_prepaid: bool = False
    """It was paid for beforehand, so a run adds nothing to the bill for it."""


class Share(NamedTuple):
    """The part of a cloud's machine that a cluster has given to a run."""

    cloud: str
    region: str
    charge: Charge


class Quota(NamedTuple):
    name: str
    amount: float
    location: str
    """A region, a zone, or `global`."""
    fallback: str | None = None
    """What counts in its place, in an account that does not have it."""

    @staticmethod
    def totals(parts: Iterable["Quota"]) -> list["Quota"]:
        sums: dict[Quota, float] = defaultdict(int)
        for part in parts:
            sums[part._replace(amount=0)] += part.amount
        return [quota._replace(amount=amount) for quota, amount in sums.items() if amount]


class DiskCapacity(NamedTuple):
    """For staged data."""

    hosts: int
    size: int
    """On each host, in bytes."""
    remedy: str

    @classmethod
    def on_disks(cls, hosts: int, raw_bytes: int, remedy: str) -> "DiskCapacity":
        """A filesystem takes about 3% for itself."""
        return cls(hosts, max(int(raw_bytes * 0.97), 0), remedy)


class KeptDisk(NamedTuple):
    """A snapshot of a staged data set."""

    name: str
    dataset: str
    size: int
    regions: Sequence[str]
    created: str
    status: str


@dataclass
class Listing:
    resources: list[Resource] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What could not be listed."""

    @classmethod
    def joined(cls, parts: Sequence["Listing"]) -> "Listing":
        return cls([r for p in parts for r in p.resources], [g for p in parts for g in p.gaps])


class Allocator(Provider):
    """A provider whose machines have to be given back, and so go into the journal.

    A method that talks to it raises `errors.Resource.Busy` to be called again.
    """

    account_flags: tuple[str, ...] = ()
    """Those that `accounts` reads. A sweep needs them, and none of a run's others."""
    deadline_advice = ""
    """How to get a deadline for a request that has no `protection`."""
    foundations: tuple[str, ...] = ()
    """The kinds of resource that other supports are made in: made first, and deleted last."""
    longest_pause: float = 3
    """Seconds between two calls of `progress`."""

    def shared_requests(self, order: Order) -> list[Request]:
        """What all the run's machines need in any zone. `order` holds all of them."""
        return []

    @abstractmethod
    def requests(self, order: Order) -> list[Request]:
        """With fresh request ids."""

    def replacements(self, order: Order, slots: Collection[str]) -> list[Request]:
        """For new machines in those slots, beside all else that `requests` has made."""
        return [request for request in self.requests(order) if request.slot in slots]

    @abstractmethod
    def create(self, request: Request) -> str:
        """Sends the request, which is safe to repeat. Returns a token for `progress`."""

    @abstractmethod
    def progress(self, request: Request, token: str) -> Progress:
        """Raises if the creation has failed."""

    def shares(self, order: Order) -> list[Share] | None:
        """Once they are ready, what machines that we do not rent are worth. None if unknown."""
        return None

    def confirm_deadline(self, order: Order, slot: Slot, vm: Vm) -> bool:
        """False until that is known. Raises `errors.Resource.NoDeadline` if it has none."""
        return True

    @abstractmethod
    def why_gone(self, resource: Resource) -> errors.Error | None:
        """What became of a machine that was running. None if it still is."""

    @abstractmethod
    def delete(self, resource: Resource) -> bool:
        """Takes the next step. True only once the cloud confirms that nothing of ours is there."""

    @abstractmethod
    def accounts(self, flags: Mapping[str, Any]) -> list[tuple[str, str | None]]:
        """The account and endpoint that the flags mean."""

    @abstractmethod
    def find_ours(self, account: str, endpoint: str | None) -> Listing:
        """All that carries accelbench's labels, everywhere."""


class Cloud(Allocator):
    """One that has zones, and bills."""

    keeps_disks = False
    """It has snapshots of data sets, and the three methods for them."""

    @abstractmethod
    def default_zone(self, run: RunSpec, spec: MachineSpec) -> str:
        """One that offers the machine."""

    def reservation_name(self, run: RunSpec) -> str | None:
        """That of what `reservation` would look for. Without a network."""
        return None

    def reservation(self, run: RunSpec) -> Reservation | None:
        """Asks the cloud for the one that the flags name. Raises if the run cannot use it."""
        return None

    @abstractmethod
    def region_of(self, zone: str) -> str: ...

    def has_zone(self, run: RunSpec, spec: MachineSpec, zone: str) -> bool:
        """Asks the cloud. False only if it says that there is no such zone."""
        return True

    def gpus_of(self, run: RunSpec, spec: MachineSpec) -> OrderedGpus | None:
        """Without a network. None if only the machine can tell."""
        return None

    def vcpus_of(self, run: RunSpec, spec: MachineSpec) -> int | None:
        """The same, on all of a slice's workers."""
        return None

    def with_hardware(self, run: RunSpec, spec: MachineSpec) -> MachineSpec:
        return replace(spec, gpus=self.gpus_of(run, spec), vcpus=self.vcpus_of(run, spec))

    @abstractmethod
    def quotas(self, run: RunSpec, spec: MachineSpec, zone: str) -> list[Quota]:
        """What the machine takes. Without a network."""

    def shared_quotas(self, run: RunSpec) -> list[Quota]:
        """What the run takes once, whatever the number of its machines."""
        return []

    def fast_network(self, run: RunSpec) -> FastNetwork | None:
        """The one that would join the run's GPU machines."""
        return None

    @abstractmethod
    def charges(self, run: RunSpec, spec: MachineSpec) -> list[Charge]:
        """The machine first."""

    @abstractmethod
    def price_line(self, section: str, name: str) -> str | None:
        """What a price table calls that machine, disk or region. None if we know of no such."""

    @abstractmethod
    def disk_capacity(self, run: RunSpec, spec: MachineSpec) -> DiskCapacity: ...

    @abstractmethod
    def egress_item(self, stored_in: Sequence[str] | None, region: str) -> str | None:
        """`far` or `nearby` in the price table, or None if moving data to the region is free."""

    def open_ports(self, order: Order, slot: Slot, rule: PortRule) -> list[Request]:
        """Adds the rule to a firewall that is deleted with the run, or says what to create."""
        raise errors.Benchmarks.UnsupportedConfigError(f"{order.cloud} cannot open a port.")

    def close_ports(self, order: Order, slot: Slot, rule: PortRule) -> bool:
        """Takes out what `open_ports` added itself. Returns whether that is done."""
        return True

    def kept_disks(self, flags: Mapping[str, Any]) -> list[KeptDisk]:
        return []

    def keep_disk(
        self, flags: Mapping[str, Any], name: str, dataset: str, machine: str, zone: str
    ) -> bool:
        """Takes the next step towards a snapshot of the machine's data disk. True once made."""
        raise errors.Config.InvalidValue("This cloud keeps no snapshots of data sets.")

    def delete_kept_disk(self, flags: Mapping[str, Any], name: str) -> bool:
        """Takes the next step. True once it is gone."""
        return True
