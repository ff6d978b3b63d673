"""The machines of one run: made, picked up again by a later stage, and given back."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import groupby
from pathlib import Path

from accelbench import errors, providers
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.packages import nccl_settings, nvidia_driver, peer_ssh, scratch_disks
from accelbench.parallel import in_parallel
from accelbench.providers.base import Machine, Order, Slot
from accelbench.remote import ranks
from accelbench.remote.vm import Disk, Vm
from accelbench.runner import attributes, host_journal, host_sweep, orders, polling
from accelbench.runner.firewall import Firewall
from accelbench.runner.host_journal import Host, State
from accelbench.runner.provisioner import Provisioner
from accelbench.runner.run_folder import RunState
from accelbench.runner.services import RunServices

_log = logging.getLogger(__name__)
_KEPT = (
    "is_reused",
    "create_start_time",
    "bootable_time",
    "installed_packages",
    "labels",
    "gpu_changes_to_undo",
)
_BOOT_SECONDS = 600


def identity(spec: MachineSpec) -> str:
    if spec.host:
        return f"{spec.host.ip_address}:{spec.host.ssh_port or 22}"
    kind = spec.tpu.tpu_type if spec.tpu else spec.vm_spec.machine_type
    return f"{spec.cloud} {kind}" if kind else spec.cloud


def make_vm(order: Order, slot: Slot, machine: Machine, services: RunServices, folder: Path) -> Vm:
    spec = slot.spec
    disks = [Disk(mount.mount_point) for mount in machine.mounts if not mount.is_full]
    if spec.host:
        disks = [Disk(disk.mount_point, disk.device_path) for disk in spec.disks]
    return Vm(
        name=machine.name,
        cloud=spec.cloud,
        transport=providers.for_cloud(spec.cloud).transport(order, machine),
        services=services,
        output_folder=folder / machine.name,
        ip_address=machine.ip_address,
        internal_ip=machine.internal_ip,
        user_name=machine.user_name,
        ssh_port=machine.ssh_port,
        instance_id=machine.instance_id,
        zone=machine.zone,
        machine_type=machine.machine_type,
        image=machine.image,
        accelerators=machine.accelerators,
        software=order.run.software,
        labels=dict(machine.labels),
        abilities=spec.abilities,
        allocation=machine.allocation,
        has_users_commands=services.is_for_users_module,
        nccl_settings=machine.nccl_settings,
        fast_network=machine.fast_network,
        install_packages=spec.vm_spec.install_packages,
        declared_disks=tuple(disks),
    )


class Fleet:
    """Records each change to them in the run's state."""

    def __init__(
        self,
        run: RunSpec,
        all_orders: Sequence[Order],
        state: RunState,
        provisioner: Provisioner,
        services: RunServices,
        folder: Path,
    ) -> None:
        """`folder` is the run's own. The orders have that of the run that got the machines."""
        self._folder = folder
        self._run = run
        self._orders = list(all_orders)
        self._state = state
        self._provisioner = provisioner
        self.firewall = Firewall(provisioner, lambda: self.vms)
        self._services = services
        slots = (slot for order in all_orders for slot in order.slots)
        self._slots = sorted(slots, key=lambda slot: int(slot.name.rpartition("-")[2]))
        self._vms: dict[str, list[Vm]] = {}
        self._engine_attributes: set[str] = set()
        self._provisioning: threading.Thread | None = None
        self._gone: dict[str, errors.Error] = {}
        self._claim: host_journal.Claim | None = None
        self._may_have_strays = False
        self.is_torn_down = False

    @property
    def groups(self) -> dict[str, list[Vm]]:
        found: dict[str, list[Vm]] = {name: [] for name in self._run.vm_groups}
        for slot in self._slots:
            found[slot.group] += self._vms.get(slot.name, [])
        return found

    @property
    def vms(self) -> list[Vm]:
        return [vm for group in self.groups.values() for vm in group]

    def record_names(self) -> None:
        for slot in self._slots:
            self._state.machines.setdefault(slot.name, {"is": identity(slot.spec)})

    def provision(self) -> None:
        self._claim_hosts()

        def work(failures: list[BaseException]) -> None:
            self._provisioner.create_shared(orders.shared_requests(self._orders))
            for _, due in groupby(self._orders, orders.provision_order_of):
                in_parallel(partial(self._fill, failures=failures), due)
                if failures:
                    break

        self._get_machines(work)
        self.stop_killed_runs()

    def can_replace(self, names: Collection[str]) -> bool:
        """Whether those machines are rented, and others that are would stay."""
        rented = {slot.name for slot in self._slots if slot.spec.abilities.is_rented}
        return self._slots_of(names) < rented

    def replace(self, names: Collection[str]) -> None:
        """A worker of a TPU slice takes the slice with it."""
        slots = self._slots_of(names)

        def again(order: Order) -> None:
            if due := slots & {slot.name for slot in order.slots}:
                zone = self._state.machines[order.slots[0].name]["zone"]
                self._provisioner.acquire_again(replace(order, zone=zone), due, self._connect)

        self._get_machines(lambda _: in_parallel(again, self._orders))

    def nodes_of(self, names: Collection[str]) -> list[str]:
        """Of those machines that a cluster gave."""
        machines = (machine for slot in self._slots for machine in self._recorded(slot))
        return [each.node for each in machines if each.node and each.name in names]

    def _slots_of(self, names: Collection[str]) -> set[str]:
        return {slot for slot, vms in self._vms.items() if any(vm.name in names for vm in vms)}

    def _get_machines(self, work: Callable[[list[BaseException]], object]) -> None:
        """Works on another thread, so that no signal lands between a request and its record."""
        failures: list[BaseException] = []
        finished = threading.Event()

        def do_work() -> None:
            try:
                work(failures)
            except BaseException as failure:
                failures.append(failure)
            finished.set()

        self._provisioning = threading.Thread(target=do_work, daemon=True)
        self._provisioning.start()
        finished.wait()
        if failures:
            raise failures[0]
        self._services.vms = self.vms

    def take_over(self) -> None:
        """Connects to the machines that the run before has left in the state."""
        self.reattach()

        def reach(pair: tuple[Vm, Machine]) -> None:
            vm, machine = pair
            vm.is_reused, vm.create_start_time = True, math.nan  # So no boot time can be taken.
            _set_up(vm, machine)

        machines = [machine for slot in self._slots for machine in self._recorded(slot)]
        by_name = {vm.name: vm for vm in self.vms}
        in_parallel(reach, [(by_name[machine.name], machine) for machine in machines])

    def _recorded(self, slot: Slot) -> list[Machine]:
        record = self._state.machines.get(slot.name, {})
        return [Machine.from_json(each) for each in record.get("machines", ())]

    def stop_killed_runs(self) -> None:
        """Sees that no killed run is still at work on the machines, or raises."""
        if hosts := self._hosts():
            host_sweep.stop_killed_runs(hosts, self._state.uuid.partition("-")[0])

    def _hosts(self) -> list[Vm]:
        return [vm for vm in self._reached() if vm.abilities.keeps_leftovers]

    def _claim_hosts(self) -> None:
        hosts = []
        for order in (order for order in self._orders if order.abilities.keeps_leftovers):
            provider = providers.host_provider(order.cloud)
            for slot in order.slots:
                route = provider.route(self._run, slot.spec)
                hosts.append(Host.of(order.cloud, route, provider.folder(order, slot.name)))
        if hosts:
            folder, can_resume = str(self._folder), self._services.can_resume
            entry = host_journal.Entry(self._state.uuid, folder, tuple(hosts), can_resume)
            self._claim = host_journal.Claim(entry)
            self._claim.take()

    def _leave_hosts(self, state: State | None) -> None:
        if self._claim:
            self._claim.leave(state)

    def _fill(self, order: Order, failures: list[BaseException]) -> None:
        cancelled = self._provisioner.cancelled

        def connect(slot: Slot) -> None:
            cancelled.wait(self._run.vm_groups[slot.group].provision_delay_seconds)
            self._connect(order, slot, time.time(), cancelled.is_set)

        try:
            if order.abilities.is_allocated:
                self._provisioner.acquire(order, self._connect)
            else:
                in_parallel(connect, order.slots)
        except BaseException as failure:
            failures.append(failure)
            cancelled.set()  # The others would only be billed for nothing.

    def _connect(
        self, order: Order, slot: Slot, asked: float, is_cancelled: Callable[[], bool]
    ) -> None:
        timeout = self._run.ssh.outage_seconds
        seconds = min(max(_BOOT_SECONDS, timeout / 2), timeout)
        describe = partial(providers.for_cloud(order.cloud).describe, order, slot)
        machines = polling.until(describe, seconds, f"{slot.name} to boot", is_cancelled)
        record = self._state.machines[slot.name]
        record |= {"zone": order.zone, "machines": [asdict(machine) for machine in machines]}
        self._gone.pop(slot.name, None)

        def reach(pair: tuple[Vm, Machine]) -> None:
            vm, machine = pair
            vm.create_start_time = asked
            if vm.abilities.is_allocated:
                logs_in = partial(_accepts_login, vm)
                polling.until(logs_in, seconds, f"a way into {vm.name}", is_cancelled)
            confirm = partial(self._provisioner.confirm_deadline, order, slot, vm, is_cancelled)
            _set_up(vm, machine, confirm)

        in_parallel(reach, zip(self._adopt(order, slot, machines), machines, strict=True))

    def _adopt(self, order: Order, slot: Slot, machines: Sequence[Machine]) -> list[Vm]:
        for stale in self._vms.get(slot.name, ()):  # From an attempt in another zone.
            stale.transport.close()
        self._vms[slot.name] = [
            make_vm(order, slot, each, self._services, self._folder) for each in machines
        ]
        for vm in self._vms[slot.name]:
            vm.transport.check_alive = partial(self._raise_if_gone, slot.name)
            if vm.abilities.is_rented:
                vm.open_ports = partial(self.firewall.allow, order, slot)
            self._engine_attributes = {*vars(vm), *dir(Vm)} - {*_KEPT}
        return self._vms[slot.name]

    def _raise_if_gone(self, slot_name: str) -> None:
        if cause := self._gone.get(slot_name) or self._provisioner.why_gone(slot_name):
            self._gone[slot_name] = cause
            raise cause

    def why_gone(self) -> errors.Error | None:
        """What the cloud says became of the first of its machines that is no longer running."""
        try:
            in_parallel(self._raise_if_gone, [slot.name for slot in self._slots])
        except errors.Error as cause:
            return cause
        return None

    def reattach(self) -> None:
        """Connects to nothing yet, so a machine that is down can still be torn down."""
        self._claim_hosts()
        records = self._state.machines
        for order in self._orders:
            for slot in order.slots:
                zone = records.get(slot.name, {}).get("zone")
                self._adopt(replace(order, zone=zone), slot, self._recorded(slot))
        by_name = {vm.name: vm for vm in self.vms}
        for record in records.values():
            for name, kept in record.get("vms", {}).items():
                vars(by_name[name]).update(attributes.decode_all(kept, by_name))
                if self._state.is_busy:  # Whoever found the run killed has revoked its keys.
                    by_name[name].installed_packages.discard(ranks.PREPARED)
        self._services.vms = self.vms

    def record(self) -> list[str]:
        """Puts into the state what a later stage could not find out. Returns what cannot go."""
        lost = []
        for slot_name, vms in list(self._vms.items()):
            kept = {}
            for vm in vms:
                own = {k: v for k, v in dict(vars(vm)).items() if k not in self._engine_attributes}
                kept[vm.name], names = attributes.encode_all(own)
                lost += [f"vm.{name}" for name in names]
            if slot_name in self._state.machines:
                self._state.machines[slot_name]["vms"] = kept
        return lost

    def stop_commands(self) -> None:
        self._call_off_provisioning()
        try:
            in_parallel(lambda vm: vm.transport.stop_all(), self._reached())
        except errors.Error as error:
            self._may_have_strays = True
            _log.warning("Could not stop the run's commands: %s", error)

    def tidy(self, vm: Vm) -> None:
        """Ends what the run left running there, undoes its changes and removes its folder."""
        vm.has_users_commands = False
        try:
            peer_ssh.revoke(vm, self._orders[0].run_id)
            vm.transport.stop_all(tidy_up=True, may_sudo=vm.abilities.may_use_root)
        except errors.Error as error:
            raise errors.Resource.CleanupError(
                f"The run's jobs and files may still be on {vm.name}. {error}"
            ) from None

    def teardown(self) -> None:
        """Tries every machine, and then raises if something remains."""

        def release() -> None:
            try:  # A cluster's node keeps our files, and can be reached only while it is held.
                in_parallel(self.tidy, [vm for vm in lasting if vm.abilities.is_allocated])
            except errors.Error as error:
                _log.warning("%s", error)
            finally:
                self._provisioner.release(self._provisioner.resources)

        self._call_off_provisioning()
        lasting = [vm for vm in self._reached() if not vm.abilities.is_rented]
        steps: list[Callable[[], object]] = [
            release,
            lambda: in_parallel(self.tidy, [vm for vm in lasting if not vm.abilities.is_allocated]),
        ]
        try:
            in_parallel(lambda step: step(), steps)
            self._close_connections()
            for order in self._orders:
                providers.for_cloud(order.cloud).release(order)
            self._leave_hosts(None)
        finally:
            self._close_connections()
            self._leave_hosts(State.ABANDONED)
        self.forget()

    def forget(self) -> None:
        """The machines are gone, or another run's."""
        self._close_connections()
        self._state.machines = {}
        self._state.attributes = {}  # A module may have kept a secret there.
        self.is_torn_down = True

    def disconnect(self) -> None:
        """Machines that were not torn down stay held, for a later stage."""
        if self._may_have_strays:
            self._leave_hosts(State.WORKING)
        else:
            for vm in self._hosts():
                if vm.transport.is_connected:
                    with contextlib.suppress(errors.Error):
                        vm.transport.hold()
            self._leave_hosts(State.HELD)
        self._close_connections()

    def _close_connections(self) -> None:
        for vm in self.vms:
            vm.transport.close()

    def _reached(self) -> list[Vm]:
        present = (vms for name, vms in self._vms.items() if name not in self._gone)
        return [vm for vms in present for vm in vms if vm.bootable_time]

    def _call_off_provisioning(self) -> None:
        self._provisioner.cancelled.set()
        if self._provisioning:
            self._provisioning.join()
        self.firewall.wait()


def _set_up(vm: Vm, machine: Machine, confirm_deadline: Callable[[], None] = lambda: None) -> None:
    vm.RemoteCommand(["true"])
    vm.bootable_time = time.time()
    _log.debug("%s is %s, running %s.", vm.name, vm.transport.route, vm.system.os_info)
    if vm.abilities.is_rented:
        confirm_deadline()
        nvidia_driver.prevent_upgrades(vm)
        nccl_settings.apply(vm)
    for devices, mount_point, is_full in machine.mounts:
        if is_full:
            scratch_disks.mount_full(vm, devices[0], mount_point)
        else:
            scratch_disks.mount(vm, devices, mount_point)


def _accepts_login(vm: Vm) -> bool:
    try:
        vm.transport.wait_for_session(0)
    except (errors.VirtualMachine.UnreachableError, errors.VirtualMachine.AuthError) as error:
        # While it boots, sshd comes up before the guest agent has added our key.
        raise errors.Resource.NotYet(f"{error} `pkb doctor` checks the way in.") from None
    except errors.Resource.Preempted as error:
        if not vm.abilities.is_rented:
            raise
        raise errors.Benchmarks.InsufficientCapacityCloudFailure(
            f"{error} It was booting."
        ) from None
    return True
