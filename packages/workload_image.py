"""A workload's pinned packages, in a container image that is cached by its content."""

import logging
import os
from pathlib import Path

from accelbench.packages import docker, python_checksums, python_environment, uv
from accelbench.remote import limits
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

# JAX's wheels bring CUDA's libraries, so a plain Python image is base enough.
_DOCKERFILE = """\
FROM {base}
COPY . /build
RUN /build/uv pip sync --system --break-system-packages --system-certs --no-cache {sources} \\
    /build/requirements.txt && rm -r /build
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
"""
_BUILD = """
set -e
context=$1 uv=$2 dockerfile=$3
shift 3
cp -f "$uv" "$context/uv"
printf %s "$dockerfile" >"$context/Dockerfile"
"$@" "$context"
rm -r "$context"
"""


def ensure(vm: Vm, workload: str, device: str) -> str:
    """Returns the image's name."""
    software, pins = vm.software, python_environment.requirements(workload, device)
    content = python_environment.digest(pins, software.container_base_image, _DOCKERFILE)
    image = software.container_image or f"accelbench-{workload}-{device}:{content}"
    if not docker.has_image(vm, image):
        if software.container_image:
            docker.pull(vm, image)
        else:
            _log.info(
                "Building the %s image on %s. --container_image skips this.", workload, vm.name
            )
            _build(vm, pins, image)
    docker.record_image(vm, image)
    if not software.container_image:
        vm.labels["container_base_image"] = software.container_base_image
    return image


def _build(vm: Vm, pins: Path, image: str) -> None:
    context, sources = f"{vm.transport.folder}/image-{os.urandom(4).hex()}", ""
    python_checksums.push(vm, pins.read_text().splitlines(), f"{context}/requirements.txt")
    if vm.software.workload_wheels:
        vm.PushFile(os.path.expanduser(vm.software.workload_wheels), f"{context}/wheels")
        sources = "--no-index --find-links=/build/wheels"
    dockerfile = _DOCKERFILE.format(base=vm.software.container_base_image, sources=sources)
    build = docker.command(vm, "build", "--network=host", f"--tag={image}")
    vm.RobustRemoteCommand(
        ["bash", "-c", _BUILD, "build-image", context, uv.ensure(vm), dockerfile, *build],
        limit=limits.IMAGE,
    )
