"""gcsfuse, which mounts a Cloud Storage bucket as a folder."""

import logging
from collections.abc import Sequence

from accelbench import errors
from accelbench.packages import downloads, os_packages
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

_REPOSITORY = "https://packages.cloud.google.com/apt"
FINGERPRINT = "35BAA0B33E9EB396F59CA838C0BA5CE6DC6315A3"
_UNMOUNT = """
if grep -qF "/${0##*/} " /proc/mounts; then
    fusermount3 -uz "$0" || fusermount -uz "$0" || umount -l "$0" || exit
fi
test ! -d "$0" || rmdir "$0" || true # Machines that share it may still have it mounted.
"""


def Install(vm: Vm) -> None:
    if _is_present(vm) or not vm.abilities.may_use_root or os_packages.manager(vm) != "apt-get":
        return
    release = vm.RemoteCommand('. /etc/os-release; printf %s "$VERSION_CODENAME"')[0]
    suite, key = f"gcsfuse-{release} main", f"{_REPOSITORY}/doc/apt-key.gpg"
    downloads.AptSource("gcsfuse", _REPOSITORY, suite, key, FINGERPRINT).add(vm)
    vm.InstallPackages("gcsfuse")


def _is_present(vm: Vm) -> bool:
    return vm.TryRemoteCommand("type -P gcsfuse")


def mount_point(vm: Vm, name: str) -> str:
    """Outside the run's folder, whose removal would otherwise empty the bucket."""
    return f"{vm.transport.cache_folder}/mounts/{name}"


def mount(vm: Vm, bucket: str, name: str, flags: Sequence[str] = ()) -> None:
    if not vm.software.workload_python:
        vm.Install("gcsfuse")
    if not _is_present(vm):
        raise errors.Setup.MissingExecutableError(
            f"{vm.name} has no gcsfuse, and it cannot be installed there. Put it on the PATH, "
            "or mount the bucket yourself and give the mount point."
        )
    _log.info("Mounting gs://%s on %s.", bucket, vm.name)
    folder = mount_point(vm, name)
    vm.set_undo(f"the mount of gs://{bucket}", ["sh", "-c", _UNMOUNT, folder])
    vm.RemoteCommand(["mkdir", "-p", folder])
    vm.RemoteCommand(["gcsfuse", "--implicit-dirs", *flags, bucket, folder], timeout=300)


def unmount(vm: Vm, name: str) -> None:
    vm.RemoteCommand(["sh", "-c", _UNMOUNT, mount_point(vm, name)], timeout=60)
