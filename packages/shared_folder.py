"""A folder of one machine at the same path on another, through SSHFS, which opens no port."""

from accelbench.packages import os_packages
from accelbench.remote.vm import Vm

# Nothing is cached, so a file is there as soon as its writer says so. The server is named, since
# not every sshd offers SFTP. Its words go through a file, as the daemon would hold a pipe open.
_MOUNT = """
set -e
mkdir -p "$2"
options=reconnect,BatchMode=yes,ServerAliveInterval=15,sftp_server=/usr/lib/openssh/sftp-server
options+=,dir_cache=no,attr_timeout=0,entry_timeout=0
sshfs -o "$options" "$1:$2" "$2" >"$3" 2>&1 || { cat "$3" >&2; exit 1; }
"""
_UNMOUNT = 'if grep -qF " $0 fuse.sshfs " /proc/mounts; then fusermount3 -u -z "$0"; fi'


def mount(vm: Vm, owner: Vm, folder: str) -> None:
    os_packages.install(vm, ["--no-install-recommends", "sshfs"])
    vm.AuthenticateVm()
    vm.set_undo(f"the mount of {folder}", ["sh", "-c", _UNMOUNT, folder])
    log = f"{vm.transport.folder}/sshfs.log"
    vm.RemoteCommand(["bash", "-c", _MOUNT, "share", owner.internal_ip, folder, log], timeout=120)


def unmount(vm: Vm, folder: str) -> None:
    """Does nothing if `mount` was not called."""
    vm.RemoteCommand(["sh", "-c", _UNMOUNT, folder])
