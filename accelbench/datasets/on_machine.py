"""A folder, or a single file, on a run's machine."""

import os
from collections.abc import Sequence

from accelbench.remote.vm import Vm
from accelbench.storage.base import File, Source, unreadable

_LISTING_SECONDS = 3600  # ImageNet's loose images, on a cold network file system.
_READING_SECONDS = 300


class OnMachine(Source):
    def __init__(self, vm: Vm, path: str) -> None:
        super().__init__(path.rstrip("/") or "/")
        self._vm = vm

    def __str__(self) -> str:
        return f"{self.location} on {self._vm.name}"

    def files(self, expected: Sequence[str] = ()) -> list[File]:
        hidden = ["-name", ".?*", "-prune", "-o"]
        find = ["find", "-L", self.location, *hidden, "-type", "f", "-printf", r"%s %T@ %P\0"]
        found, said, code = self._vm.RemoteCommandWithReturnCode(
            find, ignore_failure=True, timeout=_LISTING_SECONDS
        )
        if code:
            raise unreadable(self, said.strip().rpartition(": ")[2])
        files = []
        for size, changed, name in (row.split(" ", 2) for row in found.split("\0")[:-1]):
            path = f"{self.location}/{name}" if name else self.location
            files.append(File(name or os.path.basename(path), int(size), path, changed))
        return files

    def read(self, file: File, offset: int, size: int) -> bytes:
        script = 'tail -c "+$2" -- "$1" | head -c "$3" | od -A n -v -t x1'
        command = ["sh", "-c", script, "read", file.address, str(offset + 1), str(size)]
        said, _ = self._vm.RemoteCommand(command, timeout=_READING_SECONDS, suppress_logging=True)
        return bytes.fromhex(said)
