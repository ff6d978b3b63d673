"""micromamba, which installs libraries from conda-forge into the user's cache, without root."""

import os
import platform
import shutil
from collections.abc import Sequence

from accelbench.packages import cached_folder
from accelbench.remote.vm import Vm

HOW_TO_GET = (
    "micromamba is one file and needs no root: get it from "
    "https://github.com/mamba-org/micromamba-releases, and put it on the PATH."
)

_USUAL_PLACE = "~/.local/bin/micromamba"  # Its installer's, which a command's PATH may lack.


def own() -> str | None:
    """The controller's."""
    return shutil.which("micromamba") or shutil.which(os.path.expanduser(_USUAL_PLACE))


def find(vm: Vm) -> str | None:
    """The machine's own, or else a copy of the controller's, if that runs there."""
    copy = f"{vm.transport.cache_folder}/micromamba/{vm.system.cpu_arch}/micromamba"
    look = ["bash", "-c", f'type -P micromamba {_USUAL_PLACE} "$0"', copy]
    if found := vm.RemoteCommand(look, ignore_failure=True)[0]:
        return found.split("\n")[0]
    is_alike = (vm.system.kernel_name, vm.system.cpu_arch) == (
        platform.system(),
        platform.machine(),
    )
    if (ours := own()) and is_alike:
        vm.PushFile(os.path.realpath(ours), copy)
        if vm.TryRemoteCommand([copy, "--version"]):
            return copy
        vm.RemoteCommand(["rm", copy])
    return None


def environment(vm: Vm, program: str, name: str, arguments: Sequence[str]) -> str:
    """Returns the prefix into which `program` has installed the packages that `arguments` name."""

    def create(prefix: str) -> list[str]:
        """With --quiet it would fail without a word."""
        return [
            *("env", "MAMBA_REGISTER_ENVS=false", program, "create", "--yes"),
            *("--root-prefix", f"{vm.transport.cache_folder}/micromamba", "--prefix", prefix),
            *("--override-channels", "--channel", "conda-forge", *arguments),
        ]

    return cached_folder.ensure(vm, name, arguments, create)
