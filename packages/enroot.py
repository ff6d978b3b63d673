"""Enroot, which runs containers without root. One that is there already keeps its settings."""

import logging
import shlex

from accelbench import errors
from accelbench.packages import git_checkout, nvidia_docker, nvidia_driver, os_packages
from accelbench.remote import limits
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

REPOSITORY = "https://github.com/NVIDIA/enroot.git"
COMMIT = "bd51f53b6fa954805ae3e1985c5dc7594ff66d05"  # v4.1.2
_TO_BUILD = ("gcc", "make", "musl-tools", "linux-libc-dev")
_TO_RUN = ("curl", "jq", "parallel", "squashfs-tools", "zstd", "pigz", "bsdextrautils")
# As NVIDIA builds its packages, but with the system's musl in place of submodules. Without
# ALLOW_SPECULATION, containers would run slower. Only `enroot bundle` is left out.
_BUILD = """
set -e
cd "$0"
mkdir -p deps/dist/linux/include
ln -sfn /usr/include/{linux,asm-generic,"$(gcc -dumpmachine)"/asm} deps/dist/linux/include/
make -C deps libbsd FORCE_GLIBC=1 CC=musl-gcc
CPPFLAGS='-DALLOW_SPECULATION -DINHERIT_FDS' LDFLAGS=-static make "$@" all
"""
_MAKE_SETTINGS = (
    *("--assume-old=deps", "FORCE_GLIBC=1", "CC=musl-gcc", "DEPS="),
    *("prefix=", "exec_prefix=/usr", "datarootdir=/usr/share"),
)
# A Slurm job has no /run/user, and a home may be shared between nodes.
_SETTINGS = """\
ENROOT_RUNTIME_PATH /var/tmp/enroot-$(id -u)/runtime
ENROOT_DATA_PATH /var/tmp/enroot-$(id -u)/data
"""
# The hook lets MPI in a container reach Slurm. Ubuntu 24.04 allows no user namespace to a program
# without a profile.
_CONFIGURE = """
set -e
umask 022
mkdir -p /etc/enroot/enroot.conf.d /etc/enroot/hooks.d
printf %s "$1" >/etc/enroot/enroot.conf.d/accelbench.conf
ln -sf /usr/share/enroot/hooks.d/50-slurm-pmi.sh /etc/enroot/hooks.d/
if [ -e /etc/apparmor.d/abi/4.0 ]; then
    install -m 644 "$2/conf/apparmor.profile" /etc/apparmor.d/enroot
    if aa-enabled --quiet; then apparmor_parser --replace /etc/apparmor.d/enroot; fi
fi
"""
# The file gets its name only once it is whole.
_MAKE = """
set -e
file=$1
shift
mkdir -p "${file%/*}"
work=$(mktemp -d "$file.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
"$@"
mv image.sqsh "$file"
"""


def AptInstall(vm: Vm) -> None:
    if not vm.TryRemoteCommand("type -P enroot"):
        _install(vm)
    has_gpus = nvidia_driver.CheckNvidiaGpuExists(vm)
    if has_gpus and not vm.TryRemoteCommand("type -P nvidia-container-cli"):
        nvidia_docker.install_toolkit(vm)
    vm.labels["enroot_version"] = vm.RemoteCommand(["enroot", "version"])[0].strip()


def _install(vm: Vm) -> None:
    if not vm.may_use_root:
        raise errors.Setup.InvalidSetupError(f"--cloud={vm.cloud} uses no sudo to install Enroot.")
    os_packages.install(vm, ["--no-install-recommends", *_TO_BUILD, *_TO_RUN])
    folder = f"{vm.transport.folder}/enroot"
    git_checkout.fetch(vm, REPOSITORY, COMMIT, folder, ["."])
    vm.RobustRemoteCommand(["bash", "-c", _BUILD, folder, *_MAKE_SETTINGS], limit=limits.INSTALL)
    vm.RemoteCommand(vm.as_root(["sh", "-c", _CONFIGURE, "configure-enroot", _SETTINGS, folder]))
    vm.RemoteCommand(vm.as_root(["make", "-C", folder, *_MAKE_SETTINGS, "install"]))


def registry_address(image: str) -> str:
    """Docker's name for an image, as Enroot spells it: `#` follows the registry."""
    name = image.removeprefix("docker://")
    first, slash, rest = name.partition("/")
    is_registry = slash and "#" not in name and (first == "localhost" or set(first) & set(".:"))
    return f"docker://{first}#{rest}" if is_registry else f"docker://{name}"


def is_image(vm: Vm, file: str) -> bool:
    """Whether it can be read, and starts as a SquashFS does."""
    return vm.TryRemoteCommand(["sh", "-c", 'test "$(head -c 4 "$0")" = hsqs', file])


def import_from_registry(vm: Vm, image: str, file: str) -> None:
    _log.info("Importing %s on %s.", image, vm.name)
    _make(vm, file, ["enroot", "import", "--output", "image.sqsh", registry_address(image)])


def import_from_docker(vm: Vm, image: str, file: str) -> None:
    _log.info("Converting the image for Enroot on %s.", vm.name)
    # It unpacks the image first, for which /tmp may be too small.
    script = 'ENROOT_TEMP_PATH=$PWD enroot import --output image.sqsh "$0" && chmod 644 image.sqsh'
    _make(vm, file, vm.as_root(["sh", "-c", script, f"dockerd://{image}"]))


def copy(vm: Vm, source: Vm, file: str) -> None:
    """Fetches another machine's, to the same path. `vm.AuthenticateVm` comes first."""
    script = 'ssh -o BatchMode=yes "$0" cat "$1" >image.sqsh'
    _make(vm, file, ["sh", "-c", script, source.internal_ip, shlex.quote(file)])


def _make(vm: Vm, file: str, command: list[str]) -> None:
    vm.RobustRemoteCommand(
        ["bash", "-c", _MAKE, "make-image", file, *command], limit=limits.TRANSFER
    )
