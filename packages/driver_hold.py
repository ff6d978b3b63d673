"""Keeps NVIDIA's driver from being upgraded on a rented machine.

Libraries that change beneath the loaded module fail every program that starts afterwards. The
user's own hosts are left alone, since a hold there would outlast the run.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from accelbench.packages import os_packages
from accelbench.remote.vm import Vm

_BEGUN = "(driver hold)"
_OF_THE_DRIVER = re.compile(r"(?!.*(container|docker)).*(nvidia|cuda-drivers|libcuda1|nvlsm)")
# The setting outlasts a reboot. SIGTERM has an upgrade under way stop after its current package.
_STOP_UPGRADES = """
echo 'APT::Periodic::Enable "0";' >/etc/apt/apt.conf.d/99accelbench
pkill --pidfile /run/unattended-upgrades.pid || true"""


def begin(vm: Vm) -> None:
    if not vm.abilities.is_rented or _BEGUN in vm.installed_packages:
        return
    if vm.TryRemoteCommand("type -P apt-mark"):
        vm.RemoteCommand(vm.as_root(["sh", "-ec", _STOP_UPGRADES]))
        _mark(vm, "hold")
    vm.installed_packages.add(_BEGUN)


@contextmanager
def lifted(vm: Vm) -> Iterator[None]:
    """For our own changes to the driver, whose packages are then held too."""
    _mark(vm, "unhold")
    yield
    _mark(vm, "hold")


def _mark(vm: Vm, action: str) -> None:
    if vm.abilities.is_rented and (
        names := sorted(filter(_OF_THE_DRIVER.match, os_packages.present(vm)))
    ):
        os_packages.when_unlocked(vm, ["apt-mark", action, *names])
