"""Pyxis, the plug-in that gives `srun` its --container options."""

from accelbench.packages import git_checkout, os_packages, slurm
from accelbench.remote import limits
from accelbench.remote.vm import Vm

REPOSITORY = "https://github.com/NVIDIA/pyxis.git"
COMMIT = "107519944221822ea1dace4db8e7234b2eaa4cd5"  # v0.24.0
_PLUGIN = "/usr/local/lib/slurm/spank_pyxis.so"
_CONFIG = "/etc/slurm/plugstack.conf"
# slurmd makes /run/pyxis only when it starts, and it may be running.
_ENABLE = f"""
set -e
umask 022
install -D -m 644 "$1/spank_pyxis.so" {_PLUGIN}
mkdir -p /run/pyxis
others=$(grep -svF '{slurm.MARK}' {_CONFIG} || true)
printf '%s\\n' "$others" "$2" >{_CONFIG}
"""


def AptInstall(vm: Vm) -> None:
    vm.Install("slurm")
    vm.Install("enroot")
    # Slurm refuses a plug-in that was compiled for another of its releases.
    line = f"required {_PLUGIN} {slurm.MARK}: {COMMIT[:12]} for {slurm.version(vm)}"
    if vm.TryRemoteCommand(["grep", "-qxF", line, _CONFIG]):
        return
    os_packages.install(vm, ["--no-install-recommends", "gcc", "libc6-dev", "make", "libslurm-dev"])
    folder = f"{vm.transport.folder}/pyxis"
    git_checkout.fetch(vm, REPOSITORY, COMMIT, folder, ["."])
    vm.RobustRemoteCommand(["make", "-C", folder], limit=limits.INSTALL)
    vm.RemoteCommand(vm.as_root(["sh", "-c", _ENABLE, "enable-pyxis", folder, line]))


def is_loaded(vm: Vm) -> bool:
    return "--container-image" in vm.RemoteCommand(["srun", "--help"], ignore_failure=True)[0]
