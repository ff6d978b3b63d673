"""The accelerators that a machine holds, by its provider's word and by its own."""

import logging
import re
from collections.abc import Sequence
from functools import cache

from accelbench import errors
from accelbench.packages import nvidia_driver
from accelbench.remote.system import PciDevice
from accelbench.remote.vm import Accelerators, Vm

_log = logging.getLogger(__name__)

_AMAZON, _AMD, _GOOGLE, _HABANA = 0x1D0F, 0x1002, 0x1AE0, 0x1DA3
_DISPLAY_CONTROLLERS, _PROCESSING_ACCELERATOR = range(0x0300, 0x0400), 0x1200
_EARLY_INSTINCTS = (0x66A0, 0x66A1, 0x738C, 0x738E, 0x7408, 0x740C, 0x740F)
"""MI50 to MI250X, which have the PCI class of integrated graphics."""
_NEURON_DEVICES = range(0x7000, 0x8000)
_TPUS = {0x27: "v3", 0x5E: "v4", 0x62: "v5p", 0x63: "v5e", 0x6F: "v6e", 0x76: "7x"}
_TPU_V2 = 0x4E
"""The subsystem id that tells it from v3."""
_DEVICE_FILES = {
    "tpu": r"/dev/(accel|vfio/)\d",
    "an AMD GPU": "/dev/kfd",
    "an AWS Trainium or Inferentia": "/dev/neuron",
    "an Intel Gaudi": "/dev/accel/",
}
_TAKEN_BY = ("nvidia", "vfio-pci", "amdgpu", "neuron-driver", "habanalabs")
"""Drivers that make device files. Where we see none, the device is not meant for us."""


def accelerators_of(vm: Vm) -> Accelerators | None:
    """Those that the run is to use. Installs a missing driver where we may.

    Raises for one that cannot be used, so that nothing takes the CPU in its place.
    """
    kind = kind_of(vm)
    if kind == "gpu":
        return _gpus(vm)
    if kind == "tpu":
        return vm.accelerators or _tpus(vm)
    if kind and not vm.software.cpu_stand_in:
        raise errors.Setup.InvalidSetupError(
            f"{vm.name} has {kind}, and this benchmark drives only NVIDIA's GPUs and Google's "
            f"TPUs. {_how_to_choose_the_cpu(vm)}"
        )
    return None


def kind_of(vm: Vm) -> str | None:
    """gpu, tpu, or in words an accelerator that we cannot drive. It changes nothing."""
    kind = next((kind for kind in _DEVICE_FILES if _has(vm, kind)), None)
    if vm.abilities.assigns_gpus and not vm.accelerators:  # The node's GPUs are other jobs'.
        kind = kind if kind == "tpu" else None
    elif vm.accelerators and not kind:
        kind = vm.accelerators.kind
    elif _has_nvidia_gpu(vm):
        kind = "gpu"
    is_hidden = kind and nvidia_driver.visible_names(vm) in ([""], ["-1"])
    return None if is_hidden else kind


def _on_bus(vm: Vm, kind: str) -> list[PciDevice]:
    return [each for each in vm.system.pci_devices if _kind(vm, each) == kind]


def _kind(vm: Vm, each: PciDevice) -> str | None:
    if each.vendor == _GOOGLE and each.device in _TPUS:
        return "tpu"
    # Nobody rents a screen.
    is_rented_display = vm.abilities.is_rented and each.class_code in _DISPLAY_CONTROLLERS
    if each.vendor == _AMD and (
        each.class_code == _PROCESSING_ACCELERATOR
        or each.device in _EARLY_INSTINCTS
        or is_rented_display
    ):
        return "an AMD GPU"
    if each.vendor == _AMAZON and each.device in _NEURON_DEVICES:
        return "an AWS Trainium or Inferentia"
    return "an Intel Gaudi" if each.vendor == _HABANA else None


def _has(vm: Vm, kind: str) -> bool:
    on_bus = _on_bus(vm, kind)
    has_files = any(re.match(_DEVICE_FILES[kind], path) for path in vm.system.device_files)
    return bool(on_bus) and (has_files or not _are_withheld(vm, on_bus))


def _are_withheld(vm: Vm, without_files: Sequence[PciDevice]) -> bool:
    """A sandbox sees its host's bus, and a hypervisor sees the devices of its guests."""
    are_taken = all(each.driver in _TAKEN_BY for each in without_files)
    return not vm.abilities.is_rented and (vm.system.is_container or are_taken)


def _has_nvidia_gpu(vm: Vm) -> bool:
    system, on_bus = vm.system, nvidia_driver.gpus_on_bus(vm)
    if nvidia_driver.has_device_files(vm):
        return True
    if (on_bus or system.nvidia_smi) and nvidia_driver.works(vm):
        return True
    if not on_bus:
        return False
    if _are_withheld(vm, on_bus) and not nvidia_driver.is_stale(vm):
        _warn_once(f"{vm.name} was not given the NVIDIA GPU on its bus, so only its CPU is used.")
        return False
    # A laptop's GPU, or a desktop's that never had the driver, is there for the screen.
    are_cards = all(gpu.class_code == nvidia_driver.VGA_CONTROLLER for gpu in on_bus)
    is_for_the_screen = system.has_battery or (are_cards and not system.nvidia_smi)
    if is_for_the_screen and not (vm.abilities.is_rented or _may_install(vm)):
        _warn_once(f"The NVIDIA GPU of {vm.name} has no driver, so only its CPU is used.")
        return False
    return True


def _may_install(vm: Vm) -> bool:
    return nvidia_driver.can_install(vm) and not vm.software.workload_python


def _gpus(vm: Vm) -> Accelerators | None:
    nvidia_driver.prevent_upgrades(vm)
    has_driver = vm.system.nvidia_smi or nvidia_driver.has_device_files(vm)
    if vm.abilities.is_pod and not (has_driver or vm.software.cpu_stand_in):
        raise errors.Setup.InvalidSetupError(
            f"{vm.name} was given GPUs, but has neither their device files nor nvidia-smi. "
            "Its cluster may hand them only to pods of a runtime class, such as nvidia."
        )
    if vm.accelerators and (vm.abilities.is_rented or not nvidia_driver.has_device_files(vm)):
        return vm.accelerators
    if not nvidia_driver.works(vm):
        if vm.software.cpu_stand_in:
            return vm.accelerators
        # A driver that is loaded on the user's own host may be in use, so it is theirs to repair.
        is_loaded = nvidia_driver.has_device_files(vm) or nvidia_driver.is_stale(vm)
        if _may_install(vm) and (vm.abilities.is_rented or not is_loaded):
            vm.Install("nvidia_driver")
    try:
        nvidia_driver.record(vm)
    except errors.Setup.InvalidSetupError as error:
        raise errors.Setup.InvalidSetupError(
            f"{error}\nIt has an NVIDIA GPU: install or repair the driver there. "
            + _how_to_choose_the_cpu(vm)
        ) from None
    if vm.accelerators:  # Of a Slurm node's GPUs, the others are not ours.
        vm.labels["num_gpus"] = vm.accelerators.count
    if not vm.labels["num_gpus"]:
        raise errors.Setup.InvalidSetupError(
            f"CUDA_VISIBLE_DEVICES names none of the GPUs of {vm.name}. "
            + _how_to_choose_the_cpu(vm)
        )
    return Accelerators("gpu", vm.labels["gpu_name"], vm.labels["num_gpus"])


def _tpus(vm: Vm) -> Accelerators:
    """A chip of v2 or v3 is two devices. So is one of 7x, but it is on the bus twice."""
    on_bus = _on_bus(vm, "tpu")
    model = _TPUS[on_bus[0].device]
    count = len(on_bus) * (2 if model == "v3" else 1)
    if model == "v3" and on_bus[0].subsystem_device == _TPU_V2:
        model = "v2"
    vm.labels.setdefault("tpu_type", model)
    return Accelerators("tpu", model, count)


def _how_to_choose_the_cpu(vm: Vm) -> str:
    if vm.abilities.is_rented:
        return "To run on its CPU instead, give --cpu_stand_in."
    return "To run on its CPU instead, set CUDA_VISIBLE_DEVICES there to the empty string."


@cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
