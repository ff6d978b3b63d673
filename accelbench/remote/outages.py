"""Outages that calls have waited out. They lengthen whatever the controller was timing."""

from collections.abc import Iterable

from accelbench.remote.vm import Vm


class Outages:
    """Those that end after this is made. A machine that is not in `vms` is taken to be new."""

    def __init__(self, vms: Iterable[Vm] = ()) -> None:
        self._earlier = {vm: vm.transport.seconds_lost for vm in vms}

    def seconds(self, vms: Iterable[Vm]) -> float:
        """Of the machine that was away the longest."""
        return max((vm.transport.seconds_lost - self._earlier.get(vm, 0) for vm in vms), default=0)

    def warning(self, vms: Iterable[Vm]) -> str | None:
        if not (seconds := self.seconds(vms)):
            return None
        return f"A machine was out of reach for {seconds:.0f} s, which may lengthen measured times"
