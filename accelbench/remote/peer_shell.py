"""A way from one machine of a run to the others, where they have no sshd."""

import os
import time
from collections.abc import Sequence
from importlib import resources

from accelbench import errors
from accelbench.parallel import in_parallel
from accelbench.remote import services
from accelbench.remote.vm import Vm

_SERVICE = "peer-shell"
_KEEP_FIRST = 'umask 077; test -s "$0" || printenv KEY >"$0"; cat "$0"'
_PAUSE_SECONDS, _MOST_LOOKS = 0.05, 1200


def open_to(first: Vm, others: Sequence[Vm]) -> dict[Vm, list[str]]:
    """The words with which `first` has each of the others run a line of shell.

    It is safe to call again, also while a line runs. The others listen until teardown.
    """
    program = _program(first)
    key, _ = first.RemoteCommand(
        ["sh", "-c", _KEEP_FIRST, _file(first, "key")],
        env={"KEY": os.urandom(32).hex()},
        suppress_logging=True,
    )

    def words(vm: Vm) -> list[str]:
        return [*program, "ask", _file(first, "key"), vm.internal_ip, _listen(vm, key)]

    return dict(zip(others, in_parallel(words, others), strict=True))


def _listen(vm: Vm, key: str) -> str:
    """Returns the port."""
    key_file, port_file = vm.write_private(_file(vm, "key"), key), _file(vm, "port")
    if not services.is_running(vm, _SERVICE):
        vm.RemoteCommand(["rm", "-f", port_file])
        services.start(vm, _SERVICE, [*_program(vm), "serve", key_file, vm.internal_ip, port_file])
    for _ in range(_MOST_LOOKS):
        if port := vm.RemoteCommand(["cat", port_file], ignore_failure=True)[0]:
            return port
        if not services.is_running(vm, _SERVICE):
            break
        time.sleep(_PAUSE_SECONDS)
    raise errors.Setup.InvalidSetupError(
        f"{vm.name} cannot listen for MPI on {vm.internal_ip}. "
        + services.end(vm, _SERVICE).last_lines
    )


def _program(vm: Vm) -> list[str]:
    source = (resources.files(__package__) / "peer_shell_program.py").read_text("utf-8")
    return ["python3", "-I", "-S", vm.write_private(_file(vm, "program.py"), source)]


def _file(vm: Vm, name: str) -> str:
    return f"{vm.transport.folder}/peer-shell/{name}"
