"""A running Docker engine. Where sudo may be used it is, so that no new login is needed."""

import logging
import re
import time

from accelbench import errors
from accelbench.packages import os_packages
from accelbench.remote import limits
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

_PULL_PAUSES = (5, 30)
# The engine tries a layer again by itself, but not a token or a manifest.
_PASSING = re.compile(
    r"handshake timeout|i/o timeout|Client\.Timeout|deadline exceeded|connection reset|\bEOF\b"
    r"|HTTP status: 5\d\d"
)
_REMOVAL_SECONDS = 60
# Removing one that is already going fails, so only the next listing tells.
_REMOVE = """
label=$0
for try in $(seq 240); do
    containers=$("$@" ps --all --quiet "--filter=label=$label") || exit
    test -n "$containers" || exit 0
    said=$("$@" rm --force --volumes $containers 2>&1) || sleep 0.25
done
echo "$said" >&2
exit 1
"""


def command(vm: Vm, *arguments: str) -> list[str]:
    words = ["docker", *arguments]
    return vm.as_root(words) if vm.may_use_root else words


def Install(vm: Vm) -> None:
    if not vm.may_use_root:
        raise errors.Setup.InvalidSetupError(f"--cloud={vm.cloud} uses no sudo, and so no Docker.")
    if not vm.TryRemoteCommand(_version(vm), limit=limits.QUERY):
        if not vm.TryRemoteCommand("type -P dockerd"):
            os_packages.install(vm, ["--no-install-recommends", "docker.io"])
        if not vm.TryRemoteCommand("type -P docker"):  # From Debian 13 it is only recommended.
            os_packages.install(vm, ["--no-install-recommends", "docker-cli"])
        vm.RemoteCommand(vm.as_root(["systemctl", "start", "docker"]))
    record_version(vm)


def record_version(vm: Vm) -> None:
    vm.labels["docker_version"] = vm.RemoteCommand(_version(vm), limit=limits.QUERY)[0].strip()


def has_image(vm: Vm, image: str) -> bool:
    return vm.TryRemoteCommand(_inspect(vm, image), limit=limits.QUERY)


def pull(vm: Vm, image: str) -> None:
    _log.info("Pulling %s on %s.", image, vm.name)
    for pause in (*_PULL_PAUSES, None):
        try:
            vm.RobustRemoteCommand(command(vm, "pull", "--", image), limit=limits.IMAGE)
            return
        except errors.VirtualMachine.RemoteCommandError as error:
            is_dockers = type(error) is errors.VirtualMachine.RemoteCommandError
            if pause is None or not (is_dockers and _PASSING.search(str(error))):
                raise
        _log.warning("The registry of %s is in trouble. Trying again in %g s.", image, pause)
        time.sleep(pause)


def mount(folder: str, *, is_read_only: bool = False) -> str:
    """At the same path inside. Unlike --volume, it takes a path with a colon."""
    quoted = folder.replace('"', '""')  # Docker reads the option as CSV.
    return f'--mount=type=bind,"source={quoted}","target={quoted}"' + ",readonly" * is_read_only


def record_image(vm: Vm, image: str) -> None:
    identity = vm.RemoteCommand(_inspect(vm, image), limit=limits.QUERY)[0].strip()
    vm.labels |= {"container_image": image, "container_image_id": identity}


def remove_at_the_end(vm: Vm, label: str) -> None:
    """Comes before a container is started with that label, as Cleanup may never be called."""
    vm.set_undo("containers", ["sh", "-c", _REMOVE, label, *command(vm)])


def remove_containers(vm: Vm, label: str, *, ignore_failure: bool = False) -> None:
    """A container outlives a killed `docker run`. Removing one that is already going fails."""
    listing = command(vm, "ps", "--all", "--quiet", f"--filter=label={label}")
    deadline = time.monotonic() + _REMOVAL_SECONDS
    while containers := vm.RemoteCommand(listing, limit=limits.QUERY)[0].split():
        try:
            vm.RemoteCommand(command(vm, "rm", "--force", "--volumes", *containers))
            return
        except errors.VirtualMachine.RemoteCommandError as error:
            if "already in progress" not in str(error) or time.monotonic() > deadline:
                if ignore_failure and type(error) is errors.VirtualMachine.RemoteCommandError:
                    return
                raise
        time.sleep(0.25)


def _version(vm: Vm) -> list[str]:
    return command(vm, "version", "--format={{.Server.Version}}")


def _inspect(vm: Vm, image: str) -> list[str]:
    return command(vm, "image", "inspect", "--format={{.Id}}", "--", image)
