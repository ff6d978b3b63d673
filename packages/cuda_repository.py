"""NVIDIA's apt repository, which holds the driver and the CUDA toolkit."""

from accelbench import errors
from accelbench.packages import downloads, os_packages
from accelbench.remote.vm import Vm

SYSTEMS = ("ubuntu2204", "ubuntu2404", "debian12")
_REPOSITORY = "https://developer.download.nvidia.com/compute/cuda/repos/{}/{}"
FINGERPRINT = "EB693B3035CD5710E231E123A4B469963BF863CC"


def Install(vm: Vm) -> None:
    require_known_system(vm, "NVIDIA's packages")
    url = _REPOSITORY.format(vm.OS_TYPE, "sbsa" if vm.system.cpu_arch == "aarch64" else "x86_64")
    # Only to get NVIDIA's own package, which names the repository as all its other users do.
    source = downloads.AptSource(
        "accelbench-cuda", f"{url}/", "/", f"{url}/3bf863cc.pub", FINGERPRINT
    )
    if vm.TryRemoteCommand(["dpkg", "--status", "cuda-keyring"]):
        if vm.TryRemoteCommand(["test", "-e", source.list_file]):  # Its run was killed.
            source.remove(vm)
        return
    source.add(vm)
    try:
        os_packages.install(vm, ["cuda-keyring"])
    finally:
        source.remove(vm)


def require_known_system(vm: Vm, what: str) -> None:
    if not vm.abilities.may_use_root or vm.OS_TYPE not in SYSTEMS:
        place = (
            f"on {vm.OS_TYPE}, only on {', '.join(SYSTEMS)}"
            if vm.abilities.may_use_root
            else f"with --cloud={vm.cloud}"
        )
        raise errors.Setup.InvalidSetupError(
            f"{vm.name} lacks {what}, which cannot be installed {place}."
        )
