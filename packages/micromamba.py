"""micromamba, which installs libraries from conda-forge into the user's cache, without root."""

import os
import platform
import shutil
from collections.abc import Sequence

from accelbench import errors
from accelbench.packages import cached_folder, downloads
from accelbench.remote.vm import Vm

HOW_TO_GET = (
    "micromamba is one file and needs no root: get it from "
    "https://github.com/mamba-org/micromamba-releases, and put it on the PATH."
)

_RELEASE = "https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0"
DOWNLOADS = {
    "x86_64": downloads.File(
        f"{_RELEASE}/micromamba-linux-64",
        "366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3",
    ),
    "aarch64": downloads.File(
        f"{_RELEASE}/micromamba-linux-aarch64",
        "f78106a9764ceec4cdb765b16bad58f7bc8689cbbcfba43974dd1d9c784d9b61",
    ),
}
_DOWNLOAD = 'mkdir "$0" && "$@" && chmod +x "$0/micromamba"'
_USUAL_PLACE = "~/.local/bin/micromamba"  # Its installer's, which a command's PATH may lack.


def _own() -> str | None:
    """The controller's."""
    return shutil.which("micromamba") or shutil.which(os.path.expanduser(_USUAL_PLACE))


def is_available() -> bool:
    """On the controller."""
    return bool(_own()) or (platform.system() == "Linux" and platform.machine() in DOWNLOADS)


def _ensure(vm: Vm) -> str:
    """The machine's own, or a copy of the controller's if that runs there, or else a download."""
    copy = f"{vm.transport.cache_folder}/micromamba/{vm.system.cpu_arch}/micromamba"
    look = ["bash", "-c", f'type -P micromamba {_USUAL_PLACE} "$0"', copy]
    if found := vm.RemoteCommand(look, ignore_failure=True)[0]:
        return found.split("\n")[0]
    if (ours := _own()) and downloads.copy_from_controller(vm, os.path.realpath(ours), copy):
        return copy
    return _download(vm)


def _download(vm: Vm) -> str:
    if not (file := DOWNLOADS.get(vm.system.cpu_arch)):
        raise errors.Setup.MissingExecutableError(f"{vm.name} has no micromamba. {HOW_TO_GET}")
    if not vm.TryRemoteCommand("type -P curl"):
        vm.Install("curl")

    def command(folder: str) -> list[str]:
        return ["sh", "-c", _DOWNLOAD, folder, *file.command(f"{folder}/micromamba")]

    try:
        return f"{cached_folder.ensure(vm, 'micromamba', [file.sha256], command)}/micromamba"
    except errors.CommandError as error:
        error.add_note(f"{vm.name} has no micromamba, and cannot get {file.url}. {HOW_TO_GET}")
        raise


def environment(vm: Vm, name: str, arguments: Sequence[str]) -> str:
    """Returns the prefix that holds the packages which `arguments` name."""

    def create(prefix: str) -> list[str]:
        """With --quiet it would fail without a word."""
        return [
            *("env", "MAMBA_REGISTER_ENVS=false", _ensure(vm), "create", "--yes"),
            *("--root-prefix", f"{vm.transport.cache_folder}/micromamba", "--prefix", prefix),
            *("--override-channels", "--channel", "conda-forge", *arguments),
        ]

    return cached_folder.ensure(vm, name, arguments, create)
