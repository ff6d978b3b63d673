"""uv, which builds the workloads' environments. It goes into the user's cache, without root."""

import threading

from accelbench import errors
from accelbench.packages import downloads, python_checksums
from accelbench.remote import limits
from accelbench.remote.vm import Vm

_lock = threading.Lock()


def Install(vm: Vm) -> None:
    ensure(vm)


def _own_uv() -> tuple[str, str]:
    """The controller's, and its version."""
    with _lock:  # Finding it reads sysconfig, whose first use is not safe in several threads.
        from importlib import metadata  # Slow to import, and most launches never get here.

        import uv

        return uv.find_uv_bin(), metadata.version("uv")


def ensure(vm: Vm) -> str:
    """Returns its path on the machine."""
    own_uv, version = _own_uv()
    if vm.abilities.is_controller:
        return own_uv
    folder = f"{vm.transport.cache_folder}/uv-{version}-{vm.system.cpu_arch}"
    path = f"{folder}/bin/uv"
    if vm.TryRemoteCommand([path, "--version"]) or downloads.copy_from_controller(vm, own_uv, path):
        return path
    if not vm.TryRemoteCommand(["python3", "-m", "pip", "--version"]):
        raise errors.Setup.InvalidSetupError(
            f"The controller's uv does not run on {vm.name}, and there is no pip to fetch one "
            "with. Install python3-pip there."
        )
    pip = ["python3", "-m", "pip", "install", "--upgrade"]
    python_checksums.push(vm, [f"uv=={version}"], pins := f"{vm.transport.folder}/uv.txt")
    vm.RobustRemoteCommand([*pip, f"--target={folder}", "-r", pins], limit=limits.DOWNLOAD)
    return path
