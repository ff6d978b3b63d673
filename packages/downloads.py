"""The one way to fetch from a web address onto a machine. Nothing is used without its pin."""

import platform
import re
from dataclasses import dataclass

from accelbench import errors
from accelbench.packages import os_packages
from accelbench.remote import limits
from accelbench.remote.vm import Vm

_CURL = ("curl", "-fsSL", "--retry", "5")
_FETCH = f"""
set -e
{" ".join(_CURL)} -o "$0.partial" "$1"
found=$(sha256sum <"$0.partial" | cut -d' ' -f1)
if [ "$found" != "$2" ]; then
    rm "$0.partial"
    echo "Its SHA-256 is $found, and should be $2." >&2
    exit 1
fi
mv "$0.partial" "$0"
"""


@dataclass(frozen=True)
class File:
    url: str
    sha256: str

    def __post_init__(self) -> None:
        _require_digits(self.sha256, 64)

    def command(self, path: str) -> list[str]:
        """It needs curl, and leaves nothing at `path` unless the checksum is right."""
        return ["sh", "-c", _FETCH, path, self.url, self.sha256]


@dataclass(frozen=True)
class AptSource:
    """apt takes from it only what the key with that fingerprint has signed."""

    name: str
    url: str
    suite: str
    """With its components, or `/` for a flat repository."""
    key_url: str
    fingerprint: str

    def __post_init__(self) -> None:
        _require_digits(self.fingerprint, 40)

    def add(self, vm: Vm) -> None:
        vm.Install("curl")
        key = vm.RemoteCommand([*_CURL, self.key_url], limit=limits.INDEX)[0]
        line = f"deb [signed-by={self._key_file},{self.fingerprint}] {self.url} {self.suite}\n"
        write = vm.as_root(["sh", "-c", 'printf %s "$1" >"$0"; chmod 644 "$0"'])
        for path, text in ((self._key_file, key), (self.list_file, line)):
            vm.RemoteCommand([*write, path, text])
        os_packages.forget_lists(vm)
        try:
            os_packages.update(vm)
        except errors.CommandError as error:
            self.remove(vm)  # Or every later use of apt would fail.
            error.add_note(
                f"Cannot use {self.url}, which must be signed with the key {self.fingerprint}. "
                "If its maker has changed keys, install from there yourself."
            )
            raise

    def remove(self, vm: Vm) -> None:
        vm.RemoteCommand(vm.as_root(["rm", "-f", self.list_file, self._key_file]))
        os_packages.forget_lists(vm)

    @property
    def list_file(self) -> str:
        return f"/etc/apt/sources.list.d/{self.name}.list"

    @property
    def _key_file(self) -> str:
        return f"/usr/share/keyrings/{self.name}.asc"


def copy_from_controller(vm: Vm, program: str, path: str) -> bool:
    """In place of a download. Returns whether it runs there, and otherwise leaves no copy."""
    if (vm.system.kernel_name, vm.system.cpu_arch) != (platform.system(), platform.machine()):
        return False
    vm.PushFile(program, path)
    if not (runs := vm.TryRemoteCommand([path, "--version"])):
        vm.RemoteCommand(["rm", "-f", path])
    return runs


def _require_digits(pin: str, count: int) -> None:
    if not re.fullmatch(rf"[0-9a-fA-F]{{{count}}}", pin):
        raise ValueError(f"A pin has {count} hexadecimal digits, unlike '{pin}'.")
