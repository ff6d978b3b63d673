"""Detached jobs that nobody waits for. They run until they are ended, or until teardown."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

from accelbench.remote import commands
from accelbench.remote.limits import Limit
from accelbench.remote.output import Output
from accelbench.remote.vm import Vm

VARIABLE = "ACCELBENCH_SERVICE"
"""Holds the run's folder in every process of a service, even in a container."""

# A server that sets its process title overwrites its variables, so its ancestors are asked too.
_WITH_VARIABLE = """
for process; do
    pid=$process
    while [ "${pid:-0}" -gt 1 ]; do
        grep -qzxF -- "$0" "/proc/$pid/environ" && echo "$process" && break
        pid=$(sed -n 's/^PPid:\\s*//p' "/proc/$pid/status")
    done
done
"""
_ANY_WITH_VARIABLE = 'grep -qszxF -- "$0" /proc/[0-9]*/environ'


class Ending(NamedTuple):
    how: str
    """As a predicate, such as "failed with exit status 1"."""
    exit_status: int | None
    last_lines: str


def start(vm: Vm, name: str, command: Sequence[str]) -> None:
    """Replaces one of that name that has ended. It may be idle, but not outlive the deadline."""
    limit, may_sudo = vm.within_deadline(Limit()), vm.abilities.may_use_root
    request = commands.request(command, False, None, limit.seconds, may_sudo=may_sudo, limit=limit)
    vm.transport.start_service(name, request)


def is_running(vm: Vm, name: str) -> bool:
    return vm.transport.is_service_running(name)


def end(vm: Vm, name: str) -> Ending:
    """Stops it if it runs, and moves its output to the controller."""
    with closing(Output(*vm.output_paths("service"), keep=True)) as output:
        code, stopped, ran_out_of_memory = vm.transport.end_service(name, output)
        last_lines = "\n".join(filter(None, map(commands.last_lines, output.texts())))
    if stopped or code is None:
        return Ending(f"was stopped ({stopped})", None, last_lines)
    if ran_out_of_memory:
        return Ending(commands.describe_memory_kill(code), code, last_lines)
    return Ending(commands.describe_status(code) if code else "exited", code, last_lines)


def own_processes(vm: Vm, pids: Sequence[str]) -> set[str]:
    """Those of the processes that belong to a service of this run."""
    if vm.abilities.is_pod:  # A driver may list them by their ids on the node, which we cannot see.
        anyone = ["sh", "-c", _ANY_WITH_VARIABLE, f"{VARIABLE}={vm.transport.folder}"]
        return set(pids) if vm.TryRemoteCommand(anyone) else set()
    search = ["bash", "-c", _WITH_VARIABLE, f"{VARIABLE}={vm.transport.folder}", *pids]
    found = vm.RemoteCommand(search, ignore_failure=True)[0].split()
    if len(found) < len(pids) and vm.abilities.may_use_root:  # A container's may be root's.
        found += vm.RemoteCommand(vm.as_root(search), ignore_failure=True)[0].split()
    return set(found)
