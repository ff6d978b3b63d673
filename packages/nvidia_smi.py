"""Calls nvidia-smi, which on a sick GPU may hang, and tells what its exit status means."""

import re
from typing import NamedTuple

from accelbench import errors
from accelbench.remote import limits
from accelbench.remote.vm import Vm

# The statuses are those of nvidia-smi's manual. With this one it has answered all the same.
_CORRUPT_INFOROM = 14
_FAULTS = {
    8: "a GPU's power cables are not properly attached",
    10: "the driver has found a fault in a GPU's interrupts",
    15: "a GPU has fallen off the bus",
}
_LOST = re.compile(r"Unable to determine the device handle for .*")
_INFOROM = re.compile(r"infoROM is corrupted.*")


class Answer(NamedTuple):
    stdout: str
    stderr: str
    status: int

    @property
    def has_failed(self) -> bool:
        return self.status not in (0, _CORRUPT_INFOROM)

    @property
    def rows(self) -> list[str]:
        lines = self.stdout.strip().splitlines()
        return [line for line in lines if not (line.startswith("WARNING:") or _LOST.match(line))]

    @property
    def output(self) -> str:
        return " ".join(f"{self.stdout} {self.stderr}".split())[:300]

    @property
    def fault(self) -> str | None:
        """Of the hardware. A lost GPU may be named above the others' rows, with the status 0."""
        if lost := _LOST.search(f"{self.stdout}\n{self.stderr}"):
            return f"a GPU is lost ({' '.join(lost[0].split()).rstrip('.')})"
        return _FAULTS.get(self.status)

    @property
    def corrupt_inforom(self) -> str | None:
        found = _INFOROM.search(f"{self.stdout}\n{self.stderr}")
        if found or self.status == _CORRUPT_INFOROM:
            return f"a GPU's {found[0].strip() if found else 'infoROM is corrupted'}"
        return None

    def error(self, vm: Vm) -> errors.Error:
        """For one that `has_failed`. After a fault, --retries may bring a better machine."""
        if self.fault:
            return errors.Benchmarks.KnownIntermittentError(f"On {vm.name}, {self.fault}.")
        return errors.Setup.InvalidSetupError(f"nvidia-smi fails on {vm.name}: {self.output}")


class Hung(errors.Benchmarks.KnownIntermittentError):
    pass


def run(vm: Vm, *arguments: str, as_root: bool = False) -> Answer:
    command = ["nvidia-smi", *arguments]
    command = vm.as_root(command) if as_root else command
    try:
        return Answer(
            *vm.RemoteCommandWithReturnCode(command, ignore_failure=True, limit=limits.QUERY)
        )
    except errors.VmUtil.IssueCommandTimeoutError:
        raise Hung(
            f"nvidia-smi gave no answer on {vm.name} in {limits.QUERY.seconds:g} s, as when a GPU "
            "or its driver hangs. The machine needs a reboot."
        ) from None
