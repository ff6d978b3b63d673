"""The SHA-256 of every file of each pinned Python package, which pip and uv then insist on.

They stand apart from the requirements, because the user's own wheels need not be the index's.
The launcher reads them before it has an environment, so this imports only the standard library.
"""

import tempfile
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from accelbench.remote.vm import Vm

TABLE = Path(__file__).with_name("python-checksums.txt")
"""Each line has NAME==VERSION, and then its checksums. `make pins` writes it."""


@cache
def table() -> dict[str, list[str]]:
    return {pin: sums for pin, *sums in map(str.split, TABLE.read_text().splitlines())}


def with_checksums(requirements: Iterable[str], *, but: Collection[str] = ()) -> str:
    """A version that the user chose has none, nor have the packages that `but` names."""

    def line(requirement: str) -> str:
        pin = requirement.partition(" ")[0]
        sums = [] if pin.partition("==")[0] in but else table().get(pin, [])
        return " ".join([requirement, *(f"--hash=sha256:{each}" for each in sums)])

    return "".join(f"{line(each)}\n" for each in requirements)


def push(vm: "Vm", requirements: Iterable[str], path: str, *, but: Collection[str] = ()) -> None:
    """Writes a requirements file on the machine."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        if vm.software.workload_wheels:
            file.writelines(f"{each}\n" for each in requirements)
        else:
            file.write(with_checksums(requirements, but=but))
        file.flush()
        vm.PushFile(file.name, path)
