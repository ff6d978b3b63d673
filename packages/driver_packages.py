"""Finds the packages of a branch of NVIDIA's driver among those on offer, and installs them."""

import re

from accelbench import errors
from accelbench.packages import cuda_repository, driver_hold, os_packages
from accelbench.remote.vm import Vm

_FIRST_BUILD_ERROR = "grep -him1 'error[: ]' /var/lib/dkms/nvidia*/*/build/make.log"


def install(vm: Vm, branch: str, *, is_open: bool) -> None:
    """Leaves a module for the running kernel, or raises."""
    cuda_repository.require_known_system(vm, "NVIDIA's driver")
    with driver_hold.lifted(vm):
        if packages := _prebuilt(vm, branch, is_open=is_open):
            os_packages.replace(vm, packages)
        else:
            _build(vm, branch, is_open=is_open)


def _prebuilt(vm: Vm, branch: str, *, is_open: bool) -> list[str]:
    """Ubuntu's signed modules for this very kernel, on which NVIDIA's source may not compile."""
    kernel, server = vm.system.kernel_release, f"{branch}-server"
    flavour = f"{server}-open" if is_open else server
    modules = f"linux-modules-nvidia-{flavour}-{kernel}"
    if not os_packages.versions(vm, modules):
        return []
    # The open and the closed module can be installed side by side, and then either may load.
    others = [
        f"{name}-"
        for name in sorted(os_packages.present(vm) - {modules})
        if name.startswith("linux-modules-nvidia-") and name.endswith(kernel)
    ]
    packages = [
        *(modules, f"linux-headers-{kernel}"),  # They are linked on installation.
        *(f"nvidia-headless-no-dkms-{flavour}", f"nvidia-utils-{server}", *others),
    ]
    # The modules of an older kernel want a release of the libraries that may be gone.
    return packages if os_packages.can_install(vm, packages) else []


def _build(vm: Vm, branch: str, *, is_open: bool) -> None:
    """From NVIDIA's repository, with DKMS."""
    vm.Install("cuda_repository")
    kernel, steps = vm.system.kernel_release, _steps(vm, branch, is_open=is_open)
    tools = [f"linux-headers-{kernel}", "build-essential"]
    os_packages.install_offered(vm, tools, "to build NVIDIA's module")
    before, failure = os_packages.present(vm), None
    try:
        for package in steps:
            os_packages.replace(vm, [package])
    except errors.CommandError as error:
        failure = error
    # Some releases of the packages install without complaint although the build failed.
    version, _ = vm.RemoteCommand(
        vm.as_root(["modinfo", "--field=version", "nvidia"]), ignore_failure=True
    )
    if not failure and version.startswith(f"{branch}."):
        return
    build_error = vm.RemoteCommand(_FIRST_BUILD_ERROR, ignore_failure=True)[0].strip()
    # Packages that are half set up would make every later use of apt fail.
    if added := sorted(os_packages.present(vm) - before):
        os_packages.apt_get(vm, "purge", *added)
    if failure and not build_error:
        raise failure
    raise errors.Setup.InvalidSetupError(
        f"NVIDIA's driver {branch} does not compile for the kernel {kernel} of {vm.name}, and "
        f"there are no prebuilt modules for it: {build_error or 'DKMS left no module'}\n"
        "Choose a newer branch with --nvidia_driver_version, or an image that has a driver."
    )


def _steps(vm: Vm, branch: str, *, is_open: bool) -> list[str]:
    """To be installed in turn. Newer branches are chosen by a pin, and older ones by name."""
    driver, pin = "nvidia-open" if is_open else "cuda-drivers", "nvidia-driver-pinning"
    offered = os_packages.offered(vm, pin) | os_packages.offered(vm, driver)
    for steps in ([f"{pin}-{branch}", driver], [f"{driver}-{branch}"]):
        if offered.issuperset(steps):
            return steps
    branches = {found[1] for name in offered if (found := re.search(r"-(\d+)$", name))}
    raise errors.Setup.InvalidSetupError(
        f"NVIDIA's repository for {vm.OS_TYPE} has neither {driver}-{branch} nor {pin}-{branch} "
        f"with {driver}, so {vm.name} cannot get the driver {branch}. Give "
        f"--nvidia_driver_version a branch that it has: {', '.join(sorted(branches)) or 'none'}."
    )
