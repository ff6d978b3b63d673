"""Turns `vm_groups` and `tpu_groups` into the machines of one run."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from accelbench.config import static_hosts
from accelbench.config.abilities import Abilities
from accelbench.config.options import Option, build, decode, option
from accelbench.config.settings import MAX_MACHINES, Machines, cloud_names
from accelbench.config.specs import DiskSpec, MachineSpec, TpuGroupSpec, VmGroupSpec, VmSpec
from accelbench.config.tree import Node, merge

_Spec = TypeVar("_Spec", VmSpec, DiskSpec, TpuGroupSpec)

# From a flag to the key that it overrides.
_VM_FLAGS = {
    name: name
    for name in (
        *("machine_type", "image", "image_family", "image_project", "project"),
        *("gpu_type", "gpu_count", "boot_disk_size", "assign_external_ip"),
    )
}
_DISK_FLAGS = {
    "data_disk_type": "disk_type",
    "data_disk_size": "disk_size",
    "scratch_dir": "mount_point",
}
_TPU_FLAGS = {
    name: name
    for name in ("cloud", "tpu_type", "tpu_topology", "tpu_tf_version", "tpu_zone", "tpu_name")
}
_TPU_VM_FLAGS = {
    name: name
    for name in (
        *("project", "image", "image_family", "image_project", "boot_disk_size"),
        *("assign_external_ip", "install_packages"),
    )
}
GPU_FLAGS = frozenset(("gpu_type", "gpu_count"))
_NODE_FLAGS = frozenset(("machine_type", "image"))
_NAME_A_MACHINE = ("machine_type", *GPU_FLAGS)
HARDWARE_FLAGS = frozenset((*_VM_FLAGS, *_DISK_FLAGS, "zone", "os_type"))
"""They describe a machine to be made, and so say nothing true about one that exists."""

_CLOUD = Option(name="cloud", choices=cloud_names)


@dataclass(frozen=True)
class _GroupKeys:
    vm_count: int | None = option(1, minimum=0, maximum=MAX_MACHINES)
    disk_count: int = option(1, minimum=0, maximum=128)
    cloud: str | None = option(None, choices=cloud_names)
    os_type: str | None = None
    placement_group_name: str | None = None
    cidr: str | None = None
    provision_order: int = 0
    provision_delay_seconds: float = option(0, minimum=0, maximum=86400)


class GroupReader:
    """`flags` holds only the flags that were set. `pool` is the hosts of `--static_vm_file`."""

    def __init__(
        self,
        flags: Mapping[str, Any],
        pool: Sequence[MachineSpec],
        abilities_of: Callable[[str], Abilities],
    ) -> None:
        self._abilities_of = abilities_of
        self._flags = flags
        self._machines = build(Machines, flags)
        self._pool = list(pool)
        self._zones: Iterator[str] = itertools.cycle(self._machines.zone)
        self.used_num_vms = False

    def groups(self, config: Node, defaults: Node, user: Node) -> dict[str, VmGroupSpec]:
        """`config` is the whole config of the run: `user` laid over the benchmark's `defaults`."""
        tpus = dict(_named_entries(config.child("tpu_groups")))
        if not tpus and self._machines.tpu_type:
            tpus = {"train": Node({}, "--tpu_type")}
        nodes = dict(_named_entries(config.child("vm_groups")))
        if tpus and not defaults.child("tpu_groups").value:
            # The TPU takes the place of the benchmark's default machines.
            asked = user.child("vm_groups")
            nodes = {n: node for n, node in nodes.items() if self._is_asked_for(asked.child(n))}
        for name in nodes.keys() & tpus.keys():
            raise tpus[name].invalid("a group of vm_groups has this name too.")
        has_own_hosts = bool(self._pool) or any(n.child("static_vms").value for n in nodes.values())
        groups = {
            name: replace(
                self._vm_group(node, has_own_hosts),
                has_own_disks=self._names_disks(user.child("vm_groups").child(name)),
            )
            for name, node in nodes.items()
        }
        return groups | {name: self._tpu_group(node) for name, node in tpus.items()}

    def _names_disks(self, group: Node) -> bool:
        in_flags = self._flags.keys() & {*_DISK_FLAGS, "data_root"}
        return bool(in_flags or group.mapping().keys() & {"disk_spec", "disk_count"})

    def _is_asked_for(self, group: Node) -> bool:
        places = [self._flags, *(entry.mapping() for _, entry in group.child("vm_spec").entries())]
        names_hardware = any(place.get(key) for place in places for key in _NAME_A_MACHINE)
        return names_hardware or bool(group.child("static_vms").value)

    def _tpu_group(self, node: Node) -> VmGroupSpec:
        tpu = decode(TpuGroupSpec, node, other_keys=["tpu_accelerator_type"])
        old_type = Option(name="tpu_type").read(node.child("tpu_accelerator_type"))
        tpu = self._overridden(replace(tpu, tpu_type=tpu.tpu_type or old_type), _TPU_FLAGS)
        if not tpu.tpu_type:
            raise node.missing("give a tpu_type, here or as --tpu_type.")
        zone = self._machines.tpu_zone or next(iter(self._machines.zone), tpu.tpu_zone)
        vm_spec = self._overridden(VmSpec(zone=zone), _TPU_VM_FLAGS)
        tpu, abilities = replace(tpu, tpu_zone=zone), self._abilities_of(tpu.cloud)
        return VmGroupSpec((MachineSpec(tpu.cloud, vm_spec, tpu=tpu, abilities=abilities),))

    def _vm_group(self, node: Node, has_own_hosts: bool) -> VmGroupSpec:
        keys = decode(_GroupKeys, node, other_keys=["vm_spec", "disk_spec", "static_vms"])
        self.used_num_vms |= keys.vm_count is None
        count = self._machines.num_vms if keys.vm_count is None else keys.vm_count
        machines = self._own_hosts(node.child("static_vms"), count)
        named_cloud = self._flags.get("cloud") or keys.cloud
        if has_own_hosts and len(machines) < count and not named_cloud:
            tagged = " with those --static_vm_tags" if self._machines.static_vm_tags else ""
            raise node.invalid(
                f"too few static hosts: it needs {count} and has {len(machines)}{tagged}. Add "
                "hosts, lower vm_count or --num_vms, or name a --cloud to make up the rest."
            )

        cloud = named_cloud or self._machines.cloud
        vm_node = _entry_for(cloud, node.child("vm_spec"))
        disk_node = _entry_for(cloud, node.child("disk_spec"))
        vm_spec = decode(VmSpec, _with_named_machine_type(vm_node) if vm_node else Node(None))
        disks = (self._overridden(decode(DiskSpec, disk_node), _DISK_FLAGS),) if disk_node else ()
        os_type = self._machines.os_type or keys.os_type
        for _ in range(count - len(machines)):
            machine = MachineSpec(cloud, vm_spec, abilities=self._abilities_of(cloud))
            if machine.abilities.is_rented:
                if vm_node is None:
                    raise node.child("vm_spec").missing(f"it has no entry for {cloud}.")
                machine = replace(machine, disks=disks * keys.disk_count, os_type=os_type)
            machines.append(replace(machine, vm_spec=self._ordered(vm_spec, machine.abilities)))

        switch = {"install_packages": "install_packages"}
        return VmGroupSpec(
            machines=tuple(
                replace(m, vm_spec=self._overridden(m.vm_spec, switch)) for m in machines
            ),
            placement_group_name=keys.placement_group_name,
            provision_order=keys.provision_order,
            provision_delay_seconds=keys.provision_delay_seconds,
        )

    def _ordered(self, vm_spec: VmSpec, abilities: Abilities) -> VmSpec:
        """As much of `vm_spec` and the flags as the provider lets a run choose."""
        if abilities.is_rented:
            vm_spec = self._overridden(vm_spec, _VM_FLAGS)
            return replace(vm_spec, zone=next(self._zones, vm_spec.zone))
        if abilities.assigns_gpus:
            return self._overridden(vm_spec, {name: name for name in scheduled_by(abilities)})
        return VmSpec(install_packages=vm_spec.install_packages)

    def _own_hosts(self, listed: Node, count: int) -> list[MachineSpec]:
        tags = self._machines.static_vm_tags
        hosts = static_hosts.from_yaml(listed)
        hosts = [each for each in hosts if not tags or (each.host and each.host.tag in tags)][
            :count
        ]
        while len(hosts) < count and self._pool:
            hosts.append(self._pool.pop(0))
        return hosts

    def _overridden(self, spec: _Spec, keys: Mapping[str, str]) -> _Spec:
        flags = self._flags
        return replace(spec, **{k: flags[f] for f, k in keys.items() if flags.get(f) is not None})


def scheduled_by(abilities: Abilities) -> frozenset[str]:
    """The hardware flags that a cluster's scheduler heeds."""
    if not abilities.assigns_gpus:
        return frozenset()
    return GPU_FLAGS | _NODE_FLAGS if abilities.selects_nodes else GPU_FLAGS


def _named_entries(node: Node) -> Iterator[tuple[str, Node]]:
    """The groups, but for those that a later layer set to null."""
    for name, entry in node.entries():
        if not re.fullmatch(r"[\w-]+", name):
            raise entry.invalid("a group's name may hold only letters, digits, _ and -.")
        if entry.value is not None:
            yield name, entry


def _with_named_machine_type(vm_spec: Node) -> Node:
    """PKB's `machine_type: {cpus: 2, memory: 4GiB}` is GCP's `custom-2-4096`."""
    custom = vm_spec.child("machine_type")
    if not isinstance(custom.value, Mapping):
        return vm_spec
    custom.allow_keys(("cpus", "memory"))
    cpus = Option(name="cpus", kind=int, minimum=1, is_optional=False).read(custom.child("cpus"))
    memory = re.fullmatch(r"(\d{1,7}(?:\.\d+)?) *([GM])iB", str(custom.child("memory").value))
    if not memory:
        raise custom.child("memory").invalid("expected a size such as 7.5GiB or 1280MiB.")
    mib = round(float(memory[1]) * (1024 if memory[2] == "G" else 1))
    return vm_spec._replace(value=merge(vm_spec.value, {"machine_type": f"custom-{cpus}-{mib}"}))


def _entry_for(cloud: str, by_cloud: Node) -> Node | None:
    """Checks every cloud's name. What the other clouds' entries hold is their business."""
    entries = {_CLOUD.read(entry._replace(value=name)): entry for name, entry in by_cloud.entries()}
    return entries.get(cloud)
