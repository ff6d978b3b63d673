"""The kernel's page cache, which MLPerf wants empty before a run."""

from accelbench import errors
from accelbench.remote.vm import Vm


def clear(vm: Vm) -> bool:
    """Returns whether it was cleared. That takes root."""
    try:
        vm.DropCaches()
    except (errors.Benchmarks.UnsupportedConfigError, errors.VirtualMachine.RemoteCommandError):
        return False
    return True
