"""Opens ports on a run's rented machines, for `vm.AllowPort`."""

import ipaddress
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from accelbench import providers
from accelbench.providers.base import Cloud, Order, PortRule, Slot
from accelbench.remote.vm import Vm
from accelbench.runner import polling
from accelbench.runner.provisioner import Provisioner

_log = logging.getLogger(__name__)


class Firewall:
    def __init__(self, provisioner: Provisioner, vms: Callable[[], Sequence[Vm]]) -> None:
        self._provisioner = provisioner
        self._vms = vms
        self._opened: set[tuple[str, PortRule]] = set()
        self._undo: list[Callable[[], object]] = []
        # On a thread of its own, no signal lands between a request and its record.
        self._worker = ThreadPoolExecutor(1)

    def allow(self, order: Order, slot: Slot, first: int, last: int, sources: list[str]) -> None:
        """With no `sources`, it admits the run's machines and the controller."""
        if order.run.placement.skip_firewall_rules:
            return
        if any(ipaddress.ip_network(each).prefixlen == 0 for each in sources):
            _log.warning("The benchmark opens port %d of %s to everyone.", first, slot.name)
        # On their internal addresses, the run's machines reach each other already.
        peers = [f"{vm.ip_address}/32" for vm in self._vms() if _has_external_address(vm)]
        rule = PortRule(first, last, tuple(sources or peers), admits_controller=not sources)
        self._worker.submit(self._open, order, slot, rule).result()

    def close(self) -> None:
        """For machines that go on to another run, which has not asked for these ports."""
        self._worker.submit(lambda: [undo() for undo in self._undo]).result()

    def wait(self) -> None:
        """Until every rule that was asked for is in the run's state, and so can be deleted."""
        self._worker.submit(lambda: None).result()

    def _open(self, order: Order, slot: Slot, rule: PortRule) -> None:
        cloud = providers.for_cloud(order.cloud)
        assert isinstance(cloud, Cloud)
        opening = order.slots[0].name, rule  # The machines of an order share their rules.
        if opening not in self._opened:
            seconds = order.run.ssh.outage_seconds
            close = partial(cloud.close_ports, order, slot, rule)
            self._undo.append(partial(polling.until, close, seconds, "the firewall"))
            step = partial(cloud.open_ports, order, slot, rule)
            for request in polling.until(step, seconds, "the firewall"):
                self._undo.append(partial(self._provisioner.release, [request.resource]))
                self._provisioner.create(request)
            self._opened.add(opening)


def _has_external_address(vm: Vm) -> bool:
    return vm.abilities.is_rented and vm.ip_address != vm.internal_ip
