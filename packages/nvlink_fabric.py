"""The NVSwitch fabric between GPUs. Until it is up, nvidia-smi looks well and CUDA gives error 802.

Up to H200 the switches are on the PCI bus. From B200 on they are reached through InfiniBand
bridges. A guest that sees neither has its fabric managed from outside, and can only wait for it.
"""

import itertools
import logging
import time
from collections.abc import Sequence

from accelbench import errors
from accelbench.packages import cuda_repository, driver_hold, nvidia_smi, os_packages
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

NVIDIA, _MELLANOX = 0x10DE, 0x15B3
_NVSWITCH_CLASS = 0x0680
_SERVICE = "nvidia-fabricmanager"
_JOINING = ("Not Started", "In Progress")
_JOINING_SECONDS = 300
# The bridges differ from network cards only in their product data, which root alone may read.
_HAS_BRIDGES = """
for vendor in $(grep -l 0x15b3 /sys/bus/pci/devices/*/vendor); do
    grep -qs SW_MNG "${vendor%/*}/vpd" && exit
done
exit 1"""
_MODULES = ("mlx5_ib", "ib_umad")
_LOAD_MODULES = r"""
modprobe -a "$@"
mkdir -p /etc/modules-load.d
printf "%s\n" "$@" >/etc/modules-load.d/nvlsm.conf"""


def start(vm: Vm, driver: str) -> None:
    """Runs the fabric manager of exactly the driver's version, if the machine has switches."""
    bus = vm.system.pci_devices
    has_switches = any((each.vendor, each.class_code) == (NVIDIA, _NVSWITCH_CLASS) for each in bus)
    if not (has_switches or _has_bridges(vm)):
        return
    installed, _ = vm.RemoteCommand(["nv-fabricmanager", "--version"], ignore_failure=True)
    is_matching = driver in installed.split()
    if is_matching and vm.TryRemoteCommand(["systemctl", "is-active", _SERVICE]):
        return
    if not is_matching:
        _install_manager(vm, driver)
    if not has_switches:
        _install_subnet_manager(vm)
    for action in ("enable", "restart"):
        vm.RemoteCommand(vm.as_root(["systemctl", action, _SERVICE]))


def wait(vm: Vm, indexes: Sequence[str], *, may_wait: bool = True) -> list[str]:
    """Returns what is wrong with those GPUs' fabric once they have had time to join it."""
    deadline = time.monotonic() + (_JOINING_SECONDS if may_wait else 0)
    for look in itertools.count():
        rows = [row for row in _states(vm) if row[0] in indexes]
        if time.monotonic() >= deadline or not any(state in _JOINING for _, state, _ in rows):
            break
        if not look:
            _log.info("Waiting for the GPUs of %s to join their NVLink fabric.", vm.name)
        time.sleep(1)
    problems = []
    for index, state, status in rows:
        if state in _JOINING:
            waited = f" in {_JOINING_SECONDS} s" if may_wait else ""
            problems.append(
                f"GPU {index} has not joined its NVLink fabric{waited}: the state "
                f"is '{state}' (see `journalctl -u {_SERVICE}`)"
            )
        elif state == "Completed" and status != "Success":
            problems.append(f"GPU {index} failed to join its NVLink fabric: {status}")
    return problems


def _states(vm: Vm) -> list[list[str]]:
    """The state is N/A without a fabric, and before H100. Older drivers refuse the query."""
    query = "--query-gpu=index,fabric.state,fabric.status"
    answer = nvidia_smi.run(vm, query, "--format=csv,noheader")
    return [row for line in answer.rows if len(row := line.split(", ")) == 3]


def _has_bridges(vm: Vm) -> bool:
    could_have = any(each.vendor == _MELLANOX for each in vm.system.pci_devices)
    return could_have and vm.TryRemoteCommand(vm.as_root(["sh", "-c", _HAS_BRIDGES]))


def _install_manager(vm: Vm, driver: str) -> None:
    cuda_repository.require_known_system(vm, "the fabric manager of its driver")
    if not (package := _manager_package(vm, driver)):  # Ubuntu has those of its own drivers.
        vm.Install("cuda_repository")
        package = _manager_package(vm, driver)
    if not package:
        raise errors.Setup.InvalidSetupError(
            f"{vm.name} has NVSwitch, and no fabric manager matches its driver {driver}. "
            "Use --nvidia_driver_force_install, or another image."
        )
    with driver_hold.lifted(vm):
        os_packages.replace(vm, [package])


def _manager_package(vm: Vm, driver: str) -> str | None:
    for name in (f"{_SERVICE}-{driver.split('.')[0]}", _SERVICE):
        for version in os_packages.versions(vm, name):
            if version.partition("-")[0] == driver:
                return f"{name}={version}"
    return None


def _install_subnet_manager(vm: Vm) -> None:
    """The fabric manager's service starts it, once ibstat shows it the bridges."""
    cuda_repository.require_known_system(vm, "a running NVLink subnet manager")
    packages = ["nvlsm", "infiniband-diags"]
    if not vm.TryRemoteCommand(vm.as_root(["modinfo", *_MODULES])):  # Cloud images leave them out.
        packages.append(f"linux-modules-extra-{vm.system.kernel_release}")
    if "nvlsm" not in os_packages.present(vm):
        vm.Install("cuda_repository")
    os_packages.install_offered(vm, packages, "to manage its NVSwitches")
    vm.RemoteCommand(vm.as_root(["sh", "-ec", _LOAD_MODULES, "load-modules", *_MODULES]))
