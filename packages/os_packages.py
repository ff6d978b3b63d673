"""The operating system's packages, through apt, dnf or yum."""

import re
import time
from collections.abc import Sequence

from accelbench import errors
from accelbench.remote import limits
from accelbench.remote.limits import Limit
from accelbench.remote.vm import Vm

_LOCK_PATIENCE_SECONDS = 600
_LOCK_IS_HELD = re.compile(r"Could not get lock|Unable to (lock|acquire)|locked by another process")
_APT_GET = ("env", "DEBIAN_FRONTEND=noninteractive", "LC_ALL=C", "apt-get", "--yes", "--quiet")
_UPDATED = "(apt lists)"


def manager(vm: Vm) -> str:
    found, _ = vm.RemoteCommand("type -P apt-get dnf yum", ignore_failure=True)
    if not found:
        raise errors.Setup.InvalidSetupError(f"{vm.name} ({vm.OS_TYPE}) has no apt, dnf or yum.")
    return found.split("\n")[0].rpartition("/")[2]


def may_change(vm: Vm) -> bool:
    """A pod's system is the run's own, though its image may have us be another user than root."""
    return vm.abilities.may_use_root or (vm.abilities.is_pod and vm.system.is_root)


def install(vm: Vm, packages: Sequence[str]) -> None:
    tool = manager(vm)
    names = [name for name in packages if not name.startswith("-")]
    if _are_installed(vm, tool, names):
        return
    if vm.abilities.is_pod and not may_change(vm):
        raise errors.Setup.InvalidSetupError(
            f"{vm.name} does not run as root, so its image {vm.image} has to bring "
            f"{' '.join(names)}."
        )
    if not may_change(vm):
        raise errors.Setup.InvalidSetupError(
            f"--cloud={vm.cloud} makes no system changes. Install these yourself: "
            f"sudo {tool} install {' '.join(packages)}"
        )
    if tool != "apt-get":
        command = vm.as_root([tool, "-y", "install", *packages])
        vm.RobustRemoteCommand([*command, "--downloadonly"], limit=limits.DOWNLOAD)
        vm.RobustRemoteCommand(command, limit=limits.INSTALL)
        return
    _update_once(vm)
    _apt_install(vm, *packages)


def install_offered(vm: Vm, names: Sequence[str], purpose: str) -> None:
    """As `install`, for apt's packages that a system may lack. The error names them all."""
    if missing := [n for n in names if not (_are_installed(vm, "apt-get", [n]) or versions(vm, n))]:
        raise errors.Setup.InvalidSetupError(
            f"{vm.name} needs {' and '.join(missing)} {purpose}, which its package sources for "
            f"{vm.OS_TYPE} do not offer."
        )
    install(vm, names)


def replace(vm: Vm, packages: Sequence[str]) -> None:
    """Has apt install them, even over a version that is newer or held."""
    _apt_install(vm, "--allow-downgrades", "--allow-change-held-packages", *packages)


def _apt_install(vm: Vm, *arguments: str) -> None:
    """In two steps, because only a download is safe to cut short and start again."""
    apt_get(vm, "install", "--download-only", *arguments, limit=limits.DOWNLOAD)
    apt_get(vm, "install", *arguments)


def forget_lists(vm: Vm) -> None:
    vm.installed_packages.discard(_UPDATED)


def versions(vm: Vm, name: str) -> list[str]:
    """Those that apt can install, newest first."""
    _update_once(vm)
    rows = vm.RemoteCommand(["apt-cache", "madison", name])[0].splitlines()
    cells = ([cell.strip() for cell in row.split("|")] for row in rows)
    # apt takes a name that it does not know for a regular expression.
    return [version for found, version, *_ in cells if found == name]


def offered(vm: Vm, prefix: str) -> set[str]:
    """The names of apt's packages that start so."""
    _update_once(vm)
    return set(vm.RemoteCommand(["apt-cache", "pkgnames", prefix])[0].split())


def can_install(vm: Vm, packages: Sequence[str]) -> bool:
    """Whether apt finds versions of them that go together."""
    _update_once(vm)
    return vm.TryRemoteCommand([*_APT_GET, "--simulate", "install", *packages])


def present(vm: Vm) -> set[str]:
    """dpkg's packages that are on the machine, those whose set-up failed included."""
    query = ["dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n"]
    rows = map(str.split, vm.RemoteCommand(query, suppress_logging=True)[0].splitlines())
    return {name for name, state in rows if state not in ("not-installed", "config-files")}


def _update_once(vm: Vm) -> None:
    if _UPDATED not in vm.installed_packages:
        update(vm)


def update(vm: Vm) -> None:
    if may_change(vm) and manager(vm) == "apt-get":
        apt_get(vm, "update", limit=limits.INDEX)
        vm.installed_packages.add(_UPDATED)


def apt_get(vm: Vm, *arguments: str, limit: Limit = limits.INSTALL) -> None:
    when_unlocked(vm, [*_APT_GET, *arguments], limit)


def when_unlocked(vm: Vm, command: Sequence[str], limit: Limit = limits.INSTALL) -> None:
    """Waits for the lock, which unattended upgrades hold for minutes after a boot."""
    deadline = time.monotonic() + _LOCK_PATIENCE_SECONDS
    while True:
        try:
            vm.RobustRemoteCommand(vm.as_root(command), limit=limit)
            return
        except errors.VirtualMachine.RemoteCommandError as error:
            # apt's own DPkg::Lock::Timeout does not cover `update`.
            if not _LOCK_IS_HELD.search(error.last_lines):
                raise
            if time.monotonic() > deadline:
                waited = f"Waited {_LOCK_PATIENCE_SECONDS} s for another program to finish with apt"
                raise errors.VmUtil.IssueCommandTimeoutError(f"{waited}. {error}") from None
        time.sleep(1)


def _are_installed(vm: Vm, tool: str, names: Sequence[str]) -> bool:
    if tool != "apt-get":
        return not names or vm.TryRemoteCommand(["rpm", "-q", "--whatprovides", *names])
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status}\n", *names]
    states, _, code = vm.RemoteCommandWithReturnCode(query, ignore_failure=True)
    return not names or (code == 0 and set(states.split()) == {"installed"})
