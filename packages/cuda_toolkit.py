"""The CUDA toolkit, for benchmarks that compile. Our workloads bring CUDA's libraries along."""

from typing import Any

from accelbench.packages import os_packages
from accelbench.remote.vm import Vm


def Install(vm: Vm) -> None:
    vm.Install("nvidia_driver")
    version = vm.software.cuda_toolkit_version
    if version in ("", "None"):
        return
    home = f"/usr/local/cuda-{version}"
    if not vm.TryRemoteCommand(["test", "-x", f"{home}/bin/nvcc"]):
        vm.Install("cuda_repository")
        # Not `cuda`, which would replace the driver.
        package = f"cuda-toolkit-{version.replace('.', '-')}"
        os_packages.install_offered(vm, [package], f"for --cuda_toolkit_version={version}")
    vm.labels |= {"cuda_toolkit_version": version, "cuda_toolkit_home": home}


def GetMetadata(vm: Vm) -> dict[str, Any]:
    keys = (
        "gpu_type",
        "num_gpus",
        "nvidia_driver_version",
        "cuda_toolkit_version",
        "cuda_toolkit_home",
    )
    return {"vm_name": vm.name} | {key: vm.labels[key] for key in keys if key in vm.labels}
