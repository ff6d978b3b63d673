"""Slurm, and a cluster made of a run's machines. A set-up that someone else made is left alone."""

import base64
import logging
import os
import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass

from accelbench import errors
from accelbench.packages import os_packages
from accelbench.parallel import in_parallel
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

MARK = "# Written by accelbench"
_CONFIG = "/etc/slurm/slurm.conf"
_CLAIM = "/etc/slurm/installed-by-accelbench"
_STATE = "/var/lib/slurm/accelbench"
_START_SECONDS = 90
_HARDWARE = re.compile(
    r"\b(?:CPUs|Boards|SocketsPerBoard|CoresPerSocket|ThreadsPerCore|RealMemory)=\d+"
)

# A Slurm may also be built from source, or get its config from its controller.
_FIND_ANOTHER = f"""
if test -e {_CONFIG} && ! grep -qxF '{MARK}' {_CONFIG}; then echo {_CONFIG}; fi
test -e {_CLAIM} || ls -d /etc/munge/munge.key /run/slurm/conf "$@" \
    /etc/slurm-llnl/slurm.conf /usr/local/etc/slurm.conf /opt/slurm/etc/slurm.conf 2>/dev/null
"""
_SETTINGS = f"""\
ClusterName=accelbench
SlurmUser=slurm
StateSaveLocation={_STATE}
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PropagateResourceLimits=NONE
ReturnToService=2
SlurmdTimeout=60
GresTypes=gpu
PartitionName=all Nodes=ALL Default=YES
"""
# /etc/hosts is written in place, since it may be a mount.
_WRITE = f"""
set -e
printf %s "$1" >{_CONFIG}
printf %s "$2" >/etc/slurm/gres.conf
chmod 644 {_CONFIG} /etc/slurm/gres.conf
others=$(grep -vF '{MARK}' /etc/hosts)
printf '%s\\n%s' "$others" "$3" >/etc/hosts
install -o munge -g munge -m 600 /dev/null /etc/munge/munge.key
base64 --decode >/etc/munge/munge.key
rm -rf {_STATE}
install -d -o slurm -g slurm {_STATE}
"""
_TAKES_JOBS = (" idle", " mixed", " allocated", " allocated+", " completing")
_WITHOUT_DEFAULTS = """
unset "${!SBATCH_@}" "${!SCANCEL_@}" "${!SINFO_@}" "${!SQUEUE_@}" SLURM_{CLUSTERS,CONF,CONF_SERVER}
exec "$@"
"""


@dataclass(frozen=True)
class _Node:
    name: str
    hostname: str
    address: str
    hardware: str
    gpus: list[str]
    """Their device files."""


def require_no_other(vm: Vm) -> None:
    if not vm.install_packages:
        raise errors.Config.InvalidValue(
            f"{vm.name} has install_packages: false, so it cannot be made a Slurm node. "
            "If it is one already, use --cloud=Slurm."
        )
    if not vm.abilities.may_use_root:
        raise errors.Setup.InvalidSetupError(f"--cloud={vm.cloud} uses no sudo to set Slurm up.")
    if vm.abilities.is_rented and vm.TryRemoteCommand(["dpkg", "--status", "slurmd"]):
        return  # It came with the machine's image, for the sake of Pyxis, and serves nobody else.
    programs = vm.RemoteCommand("type -P sbatch slurmd", ignore_failure=True)[0].split()
    search = vm.as_root(["sh", "-c", f"{_FIND_ANOTHER}true", "find-slurm", *programs])
    if found := vm.RemoteCommand(search)[0].split():
        raise errors.Setup.InvalidSetupError(
            f"{vm.name} has {found[0]}, of a Slurm or MUNGE that accelbench did not set up and "
            "will not replace. To run on that cluster, use --cloud=Slurm."
        )


def AptInstall(vm: Vm) -> None:
    """The programs of a node. `form` configures and starts them."""
    require_no_other(vm)
    vm.RemoteCommand(vm.as_root(["install", "-D", "-m", "644", "/dev/null", _CLAIM]))
    # Slurm's PMIx plug-in opens libpmix.so, a name that only the -dev package has.
    packages = ["munge", "slurmd", "slurm-client", "libpmix-dev"]
    # They bring a plugstack.conf, and the one that is there may name Pyxis.
    options = ["--no-install-recommends", "--option=Dpkg::Options::=--force-confold"]
    os_packages.install(vm, [*options, *packages])
    vm.labels["slurm_version"] = vm.RemoteCommand(["/usr/sbin/slurmd", "-V"])[0].split()[-1]


def command(*words: str) -> list[str]:
    """For the cluster that `form` made. The user's defaults are meant for another."""
    return ["bash", "-c", _WITHOUT_DEFAULTS, "slurm", *words]


def form(vms: Sequence[Vm]) -> None:
    """Makes them one cluster, unless they are. The first is its controller and its first node."""
    in_parallel(require_no_other, vms)
    in_parallel(lambda vm: vm.Install("slurm"), vms)
    os_packages.install(vms[0], ["--no-install-recommends", "slurmctld"])
    nodes = in_parallel(lambda index: _describe(vms[index], index), range(len(vms)))
    if len({node.hostname for node in nodes}) < len(nodes):
        names = ", ".join(node.hostname for node in nodes)
        raise errors.Setup.InvalidSetupError(f"Slurm needs host names that differ, not {names}.")
    files = _files(nodes)
    is_formed = all(in_parallel(lambda vm: _runs(vm, files, _services(vm, vms)), vms))
    if not is_formed or _trouble(vms):
        _log.info("Starting Slurm on %s.", ", ".join(vm.name for vm in vms))
        in_parallel(_stop, vms)
        # A new key shuts out the machines of an earlier cluster.
        key = base64.b64encode(os.urandom(128)).decode()
        for group in (vms[:1], vms[1:]):
            in_parallel(lambda vm: _start(vm, files, key, _services(vm, vms)), group)
        _wait_for_nodes(vms)


def _describe(vm: Vm, index: int) -> _Node:
    hardware = _HARDWARE.findall(vm.RemoteCommand(["/usr/sbin/slurmd", "-C"])[0])
    find = ["find", "/dev", "-maxdepth", "1", "-name", "nvidia[0-9]*"]
    gpus = sorted(vm.RemoteCommand(find)[0].split(), key=lambda path: (len(path), path))
    # Slurm runs a batch script on the node whose name sorts first.
    name = f"accelbench{index:04}"
    return _Node(name, vm.hostname.partition(".")[0], vm.internal_ip, " ".join(hardware), gpus)


def _files(nodes: Sequence[_Node]) -> tuple[str, str, str]:
    """slurm.conf, gres.conf, and lines for /etc/hosts, as jobs take node names for addresses."""
    config = f"{MARK}\nSlurmctldHost={nodes[0].hostname}({nodes[0].address})\n{_SETTINGS}"
    gres, hosts = f"{MARK}\n", ""
    for node in nodes:
        config += f"NodeName={node.name} NodeHostname={node.hostname} NodeAddr={node.address} "
        config += node.hardware + (f" Gres=gpu:{len(node.gpus)}\n" if node.gpus else "\n")
        gres += "".join(f"NodeName={node.name} Name=gpu File={path}\n" for path in node.gpus)
        hosts += f"{node.address} {node.name} {MARK}\n"
    return config, gres, hosts


def _services(vm: Vm, vms: Sequence[Vm]) -> list[str]:
    return ["munge", "slurmctld", "slurmd"] if vm is vms[0] else ["munge", "slurmd"]


def _is_active(vm: Vm, service: str) -> bool:
    return vm.TryRemoteCommand(["systemctl", "is-active", service])


def _runs(vm: Vm, files: Sequence[str], services: Sequence[str]) -> bool:
    read = f"cat {_CONFIG} /etc/slurm/gres.conf; grep -F '{MARK}' /etc/hosts"
    is_current = vm.RemoteCommand(read, ignore_failure=True)[0] == "".join(files)
    return is_current and all(_is_active(vm, service) for service in services)


def _stop(vm: Vm) -> None:
    if vm.TryRemoteCommand(["pgrep", "-x", "slurmstepd"]):
        raise errors.Setup.InvalidSetupError(
            f"{vm.name} is running a job of an earlier cluster. Wait for it, or end it by scancel."
        )
    for service in ("slurmd", "slurmctld", "munge"):
        if _is_active(vm, service):
            vm.RemoteCommand(vm.as_root(["systemctl", "stop", service]))


def _start(vm: Vm, files: Sequence[str], key: str, services: Sequence[str]) -> None:
    write = shlex.join(vm.as_root(["sh", "-c", _WRITE, "configure-slurm", *files]))
    vm.RemoteCommand(f"printenv MUNGE_KEY | {write}", env={"MUNGE_KEY": key})
    for service in services:
        vm.RemoteCommand(vm.as_root(["systemctl", "start", service]))


def _trouble(vms: Sequence[Vm]) -> str:
    """Empty if every node takes jobs."""
    query = command("sinfo", "--noheader", "--Node", "--format=%n is %T")
    stdout, stderr = vms[0].RemoteCommand(query, ignore_failure=True)
    if not (rows := stdout.splitlines()):
        return stderr.strip() or "it lists no nodes"
    return ", ".join(row for row in rows if not row.endswith(_TAKES_JOBS))


def _wait_for_nodes(vms: Sequence[Vm]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while trouble := _trouble(vms):
        in_parallel(lambda vm: _require_running(vm, _services(vm, vms)), vms)
        if time.monotonic() > deadline:
            raise errors.Setup.InvalidSetupError(
                f"Slurm is not up after {_START_SECONDS} s: {trouble}. See /var/log/slurm "
                "there. The machines must reach each other on every TCP port."
            )
        time.sleep(0.25)


def _require_running(vm: Vm, services: Sequence[str]) -> None:
    for service in services:
        if not _is_active(vm, service):
            log = "munge/munged" if service == "munge" else f"slurm/{service}"
            tail = vm.as_root(["tail", "--lines=5", f"/var/log/{log}.log"])
            said = vm.RemoteCommand(tail, ignore_failure=True)[0].rstrip()
            raise errors.Setup.InvalidSetupError(f"{service} has stopped on {vm.name}.\n{said}")
