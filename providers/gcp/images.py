"""The image that an instance boots."""

from accelbench import errors
from accelbench.config.specs import MachineSpec
from accelbench.config.spelling import suggest
from accelbench.packages.nvidia_driver import NEED_THE_CLOSED_DRIVER
from accelbench.providers.gcp import hardware
from accelbench.providers.gcp.hardware import MachineType, Slice

_ACCELERATOR_IMAGES = "ubuntu-os-accelerator-images"
_PLAIN = {
    ("ubuntu2204", "amd64"): ("ubuntu-os-cloud", "ubuntu-2204-lts"),
    ("ubuntu2204", "arm64"): ("ubuntu-os-cloud", "ubuntu-2204-lts-arm64"),
    ("ubuntu2404", "amd64"): ("ubuntu-os-cloud", "ubuntu-2404-lts-amd64"),
    ("ubuntu2404", "arm64"): ("ubuntu-os-cloud", "ubuntu-2404-lts-arm64"),
    ("debian12", "amd64"): ("debian-cloud", "debian-12"),
    ("debian12", "arm64"): ("debian-cloud", "debian-12-arm64"),
}
_DEEP_LEARNING = ("deeplearning-platform-release", "common-cu129-ubuntu-2204-nvidia-580")
_FOR_G2_ON_2204 = (_ACCELERATOR_IMAGES, "ubuntu-accelerator-2204-amd64-with-nvidia-580")
_WITH_DRIVER = {
    ("ubuntu2204", "amd64"): _DEEP_LEARNING,
    **{
        ("ubuntu2404", arch): (
            _ACCELERATOR_IMAGES,
            f"ubuntu-accelerator-2404-{arch}-with-nvidia-580",
        )
        for arch in ("amd64", "arm64")
    },
}
_PROJECTS = {
    family: project
    for project, family in (*_PLAIN.values(), *_WITH_DRIVER.values(), _FOR_G2_ON_2204)
}


def image_of(spec: MachineSpec, machine_type: str, traits: MachineType, tpu: Slice | None) -> str:
    vm, os_type = spec.vm_spec, spec.os_type or "ubuntu2404"
    system = os_type, "arm64" if hardware.is_arm(machine_type) else "amd64"
    if system not in _PLAIN:
        known = dict.fromkeys(name for name, _ in _PLAIN)
        raise errors.Config.InvalidValue(
            f"There is no GCP image for os_type '{os_type}'.{suggest(os_type, known)}"
        )
    if vm.image and "/" in vm.image:
        return vm.image
    if vm.image or vm.image_family:
        owner = vm.image_project or _PROJECTS.get(vm.image_family or "")
        name = vm.image or f"family/{vm.image_family}"
        return f"projects/{owner}/global/images/{name}" if owner else f"global/images/{name}"

    if traits.share < 1:
        raise errors.Config.MissingOption(
            f"{machine_type} has a part of a GPU, which needs NVIDIA's vGPU driver. Give an "
            "--image that has it, or take a whole GPU with g4-standard-48."
        )
    chosen = _PLAIN[system]
    if tpu:
        chosen = _ACCELERATOR_IMAGES, tpu.generation.image_family
    elif (
        traits.accelerator and hardware.gpu_model(traits.accelerator) not in NEED_THE_CLOSED_DRIVER
    ):
        chosen = _WITH_DRIVER.get(system, chosen)
    if chosen == _DEEP_LEARNING and machine_type.startswith("g2-"):  # G2 takes none of those.
        chosen = _FOR_G2_ON_2204
    return "projects/{}/global/images/family/{}".format(*chosen)
