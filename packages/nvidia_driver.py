"""NVIDIA's driver: made to work, and asked which GPUs are the run's."""

import logging
import re
from collections.abc import Sequence

from accelbench import errors
from accelbench.packages import driver_hold, driver_packages, nvidia_smi, nvlink_fabric
from accelbench.remote.system import PciDevice
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

NEED_THE_CLOSED_DRIVER = ("v100", "p100", "p4")
DEFAULT_BRANCH = "580"
"""Supported until 2028, and the last to drive Maxwell, Pascal and Volta."""
VGA_CONTROLLER, _3D_CONTROLLER = 0x0300, 0x0302
_FIRST_MAXWELL, _FIRST_TURING = 0x1340, 0x1E00
"""PCI device ids, which grow with the generation."""
_SMI_OF_WSL = "/usr/lib/wsl/lib/nvidia-smi"

# What GetGpuType returns, under PKB's names.
NVIDIA_TESLA_K80, NVIDIA_TESLA_P4, NVIDIA_TESLA_P100 = "k80", "p4", "p100"
NVIDIA_TESLA_V100, NVIDIA_TESLA_T4, NVIDIA_TESLA_A10 = "v100", "t4", "a10"
NVIDIA_TESLA_A100, NVIDIA_L4, NVIDIA_H100 = "a100", "l4", "h100"
NVIDIA_H200, NVIDIA_B200 = "h200", "b200"
_VARIANTS = {"a10g": NVIDIA_TESLA_A10, "t4g": NVIDIA_TESLA_T4, "v100s": NVIDIA_TESLA_V100}


def CheckNvidiaGpuExists(vm: Vm) -> bool:
    """Looks at the PCI bus, so it needs no driver."""
    return bool(gpus_on_bus(vm))


def CheckNvidiaSmiExists(vm: Vm) -> bool:
    return vm.TryRemoteCommand("command -v nvidia-smi")


def GetGpuType(vm: Vm) -> str:
    """Such as h100. It raises for a machine with GPUs of several types."""
    types = sorted(set(map(gpu_type, _query(vm, "name"))))
    if len(types) > 1:
        raise errors.Benchmarks.UnsupportedConfigError(
            f"{vm.name} has GPUs of several types: {', '.join(types)}."
        )
    return types[0]


def gpu_type(name: str) -> str:
    """From nvidia-smi's name for a GPU."""
    name = name.lower().removeprefix("nvidia ")
    if model := re.search(r"\b[a-z]{1,2}\d{1,3}[a-z]?\b", name):
        return _VARIANTS.get(model[0], model[0])
    return "-".join(name.split())


def QueryNumberOfGpus(vm: Vm) -> int:
    return len(_query(vm, "name"))


def Install(vm: Vm) -> None:
    prevent_upgrades(vm)
    is_forced = vm.software.nvidia_driver_force_install
    if is_forced or not works(vm):
        if not (CheckNvidiaGpuExists(vm) or has_device_files(vm)):
            raise errors.Setup.InvalidSetupError(f"{vm.name} has no NVIDIA GPU.")
        if can_install(vm):
            _make_work(vm, is_forced=is_forced)
    version = record(vm)
    wanted = vm.software.nvidia_driver_version
    if wanted and wanted.split(".")[0] != version.split(".")[0]:
        _log.warning("%s keeps its driver %s. See --nvidia_driver_force_install.", vm.name, version)
    if can_install(vm):
        nvlink_fabric.start(vm, version)


def gpus_on_bus(vm: Vm) -> list[PciDevice]:
    """Without those from before Maxwell, which no maintained driver supports."""
    return [
        each
        for each in vm.system.pci_devices
        if each.vendor == nvlink_fabric.NVIDIA
        and each.class_code in (VGA_CONTROLLER, _3D_CONTROLLER)
        and each.device >= _FIRST_MAXWELL
    ]


def has_device_files(vm: Vm) -> bool:
    """WSL has one for GPUs of any make, but its nvidia-smi only with NVIDIA's."""
    is_native = any(path.startswith("/dev/nvidia") for path in vm.system.device_files)
    return is_native or vm.system.nvidia_smi == _SMI_OF_WSL


def works(vm: Vm) -> bool:
    return not nvidia_smi.run(vm, "--query-gpu=name", "--format=csv,noheader").has_failed


def is_stale(vm: Vm) -> bool:
    """An upgrade beneath a loaded module leaves a driver that only needs a reboot."""
    return "version mismatch" in nvidia_smi.run(vm).output


def can_install(vm: Vm) -> bool:
    """A container's driver is its host's, and WSL, which shows no GPU on the bus, has Windows'."""
    is_allowed = vm.abilities.may_use_root and vm.install_packages
    return is_allowed and not vm.system.is_container and CheckNvidiaGpuExists(vm)


def prevent_upgrades(vm: Vm) -> None:
    """On a rented GPU machine, bars upgrades of the driver. It is cheap to call again."""
    if CheckNvidiaGpuExists(vm):
        driver_hold.begin(vm)


def ensure(vm: Vm) -> None:
    """Installs it where we may, and elsewhere requires that it works."""
    if vm.abilities.may_use_root:
        vm.Install("nvidia_driver")
    record(vm)


def record(vm: Vm) -> str:
    """Labels the samples with the run's GPUs and their driver, whose version it returns."""
    names, version = _query(vm, "name"), _query(vm, "driver_version")[0]
    ours = names
    if (visible := visible_names(vm)) is not None and not are_mig_instances(visible):
        ours = [names[position] for position in positions(_query(vm, "uuid"), visible)]
    vm.labels |= {"nvidia_driver_version": version, "gpu_name": (ours or names)[0]}
    vm.labels["num_gpus"] = len(ours)
    return version


def visible_names(vm: Vm) -> list[str] | None:
    """The words of CUDA_VISIBLE_DEVICES, if the machine or a Slurm allocation sets it."""
    visible = vm.RemoteCommand('printf %s "${CUDA_VISIBLE_DEVICES-all}"')[0]
    return None if visible == "all" else visible.split(",")


def are_mig_instances(names: Sequence[str]) -> bool:
    return any("MIG-" in name for name in names)


def positions(uuids: Sequence[str], names: Sequence[str]) -> list[int]:
    """Of the GPUs that are named, each by its position or by the start of its UUID."""
    return [
        position
        for name in filter(None, map(str.strip, names))
        for position, uuid in enumerate(uuids)
        if name == str(position) or (name.startswith("GPU-") and uuid.startswith(name))
    ]


def allotted(vm: Vm) -> list[str] | None:
    """The UUIDs of the GPUs or MIG instances that the run is confined to, if it is."""
    if (visible := visible_names(vm)) is None:
        # Slurm may hide the others without setting the variable.
        return _query(vm, "uuid") if vm.abilities.assigns_gpus else None
    if are_mig_instances(visible):
        return visible
    uuids = _query(vm, "uuid")
    return [uuids[position] for position in positions(uuids, visible)]


def _query(vm: Vm, field: str) -> list[str]:
    answer = nvidia_smi.run(vm, f"--query-gpu={field}", "--format=csv,noheader")
    if answer.has_failed and answer.fault:
        raise answer.error(vm)
    if answer.has_failed or not answer.rows:
        cause = answer.output
        if vm.system.nvidia_smi == _SMI_OF_WSL and answer.status == 127:
            cause = f"{_SMI_OF_WSL} is not on the PATH."
        raise errors.Setup.InvalidSetupError(
            f"The NVIDIA driver on {vm.name} does not work: {cause}"
        )
    return answer.rows


def _make_work(vm: Vm, *, is_forced: bool) -> None:
    if is_forced or not is_stale(vm):
        branch = (vm.software.nvidia_driver_version or DEFAULT_BRANCH).split(".")[0]
        is_open = all(gpu.device >= _FIRST_TURING for gpu in gpus_on_bus(vm))
        _log.info("Installing the NVIDIA driver %s on %s.", branch, vm.name)
        driver_packages.install(vm, branch, is_open=is_open)
        _, complaint = vm.RemoteCommand(vm.as_root(["modprobe", "nvidia"]), ignore_failure=True)
        if "Key was rejected" in complaint:
            raise errors.Setup.InvalidSetupError(
                f"Secure Boot on {vm.name} refuses the NVIDIA module that was built there. "
                "Turn it off, or use an image that has a driver."
            )
    if is_forced or not works(vm):  # The old module, or nouveau, still has the GPUs.
        _log.info("Rebooting %s, to load the driver.", vm.name)
        vm.Reboot()
