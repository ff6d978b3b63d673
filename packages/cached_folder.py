"""A folder in the user's cache on a machine, which is built once and then kept."""

import hashlib
import logging
from collections.abc import Callable, Sequence

from accelbench.remote import limits
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

# The lock is for runs, and machines, that share the cache. A killed build starts anew.
_BUILD = """
set -e
mkdir -p "${0%/*}"
exec 9>"$0.lock"
until flock --wait 30 9; do
    test $? = 1 || exit
    test $SECONDS -lt 7200 || { echo "Another run has held $0.lock for two hours." >&2; exit 1; }
    echo "Waiting for another run to build $0."
done
test -e "$0/ready" && test -e "$0/$1" && exit
shift
rm -rf "$0"
"$@" 9>&-
touch "$0/ready"
"""


def ensure(vm: Vm, name: str, key: Sequence[str], command: Callable[[str], Sequence[str]]) -> str:
    """`command(folder)` makes it, and `key` is all that its content depends on."""
    digest = hashlib.sha256("\0".join([*key, platform_of(vm)]).encode()).hexdigest()[:16]
    folder = f"{vm.transport.cache_folder}/environments/{name}-{digest}"
    if not is_ready(vm, folder):
        _log.info("Installing %s on %s. Later runs reuse it.", name, vm.name)
        build(vm, folder, command(folder))
    return folder


def platform_of(vm: Vm) -> str:
    """What a build depends on. Pods of different images may be given the same cache."""
    return f"{vm.system.cpu_arch} {vm.image}" if vm.abilities.is_pod else vm.system.cpu_arch


def is_ready(vm: Vm, folder: str, link: str = ".") -> bool:
    """`link` is one in the folder that leads out of it, and so may have broken since."""
    return vm.TryRemoteCommand(["test", "-e", f"{folder}/ready", "-a", "-e", f"{folder}/{link}"])


def build(vm: Vm, folder: str, command: Sequence[str], link: str = ".") -> None:
    vm.RobustRemoteCommand(locked(folder, command, link), limit=limits.DOWNLOAD)


def locked(folder: str, command: Sequence[str], link: str = ".") -> list[str]:
    """Runs the command that makes the folder, unless another run has built it meanwhile."""
    return ["bash", "-c", _BUILD, folder, link, *command]
