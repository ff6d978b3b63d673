"""A `Vm` outside any run, built by the real providers."""

import contextlib
import uuid
from types import SimpleNamespace

from accelbench import providers
from accelbench.config import static_hosts
from accelbench.config.abilities import Abilities
from accelbench.config.settings import Software, Ssh
from accelbench.config.specs import MachineSpec, VmSpec
from accelbench.config.tree import Node
from accelbench.providers.base import Order, Slot
from accelbench.runner.fleet import make_vm
from accelbench.runner.services import RunServices

POD = Abilities(
    may_use_root=False, assigns_gpus=True, container_engine="pod", has_sshd=False, is_allocated=True
)


@contextlib.contextmanager
def open_pod(folder, host, **fields):
    """A throw-away host with a pod's abilities, for what needs no cluster."""
    with open_vm(folder, host.static_vm(**fields)) as vm:
        vm.name, vm.abilities, vm.image, vm.ssh_port = host.name, POD, "team/image", None
        yield vm


@contextlib.contextmanager
def open_vm(folder, static_vm=None, software=None, **ssh_flags):
    """On the given host, or else on this machine."""
    spec = MachineSpec("Local", VmSpec(), abilities=providers.abilities_of("Local"))
    if static_vm:
        [spec] = static_hosts.from_yaml(Node([static_vm]))
    run = SimpleNamespace(ssh=Ssh(**ssh_flags), software=software or Software())
    slot = Slot("vm", "default", spec)
    order = Order((slot,), run, str(uuid.uuid4()), folder / "run")
    [machine] = providers.for_cloud(spec.cloud).describe(order, slot)
    vm = make_vm(order, slot, machine, RunServices([str(folder)]), order.folder)
    try:
        yield vm
    finally:
        vm.transport.close()
