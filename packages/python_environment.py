"""A workload's pinned packages, in an environment that is cached by its content.

It goes into the user's own cache and changes nothing in the system, so it needs no root and does
not depend on `install_packages`.
"""

import hashlib
import logging
import os
import sys
from pathlib import Path
from typing import NamedTuple

from accelbench import errors
from accelbench.files import absolute, user_path
from accelbench.packages import cached_folder, python_checksums, uv
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)
WORKLOADS = Path(__file__).parent.parent / "workloads"
_TOO_NEW = {"dlio": 13}
"""The first Python 3.N for which some pin of a workload has no wheel."""
_INTERPRETER = "bin/python"

_FILL = """
set -e
uv=$1 environment=$2 python=$3 requirements=$4 device=$5
shift 5
install() { "$uv" pip "$1" --system-certs --python "$environment" "${@:2}"; }
"$uv" venv --system-certs --no-project --python "$python" "$environment"
torch=$(grep -o '^torch==[^ ;]*' "$requirements" || true)
if [[ $torch && $device = cpu ]]; then
    # The usual index has only the CUDA build, which is gigabytes more.
    for folder in $PIP_FIND_LINKS; do set -- "$@" "--find-links=$folder"; done
    [[ $* || $UV_FIND_LINKS ]] || install install --no-deps --torch-backend=cpu "$torch" || true
fi
# Wheels that the user has put aside may be their own builds.
if [[ $* || $UV_FIND_LINKS ]]; then export UV_NO_VERIFY_HASHES=1; fi
install sync "$@" "$requirements"
if [[ $torch ]]; then install install "$@" "$torch"; fi # A CUDA build pins its own libraries.
"""


class Pins(NamedTuple):
    """A benchmark's own, in place of a workload's."""

    lines: tuple[str, ...]
    python: str | None = None
    """Its version, such as 3.12, if not any will do."""


def requirements(workload: str, device: str) -> Path:
    """`device` is cpu, or the suffix of another set of pins, such as cuda or tpu."""
    suffix = "" if device == "cpu" else f"-{device}"
    return WORKLOADS / workload / f"requirements{suffix}.txt"


def digest(pins: Path, *more: str) -> str:
    return _digest(pins.read_text(), *more)


def _digest(pins: str, *more: str) -> str:
    return hashlib.sha256(("\n".join(more) + pins).encode()).hexdigest()[:16]


def check_wheels(folder: str | None) -> None:
    if folder and not any(user_path(folder).glob("*.whl")):
        raise errors.Config.InvalidValue(f"--workload_wheels: there are no wheels in {folder}.")


def _python(vm: Vm, workload: str) -> str:
    """The controller's own where that does. Otherwise uv finds one that does, or fetches it."""
    too_new = _TOO_NEW.get(workload.partition("/")[0])
    if vm.abilities.is_controller and not (too_new and sys.version_info >= (3, too_new)):
        return str(Path(sys.executable).resolve())
    return f">=3.11,<3.{too_new}" if too_new else ">=3.11"


def ensure(vm: Vm, workload: str, device: str, own: Pins | None = None) -> str:
    """Returns the environment's folder on the machine."""
    pins = "\n".join(own.lines) if own else requirements(workload, device).read_text()
    python = (own and own.python) or _python(vm, workload)
    name = f"{workload}-{device}-{_digest(pins, python, cached_folder.platform_of(vm))}"
    environment = f"{vm.transport.cache_folder}/environments/{name}"
    if cached_folder.is_ready(vm, environment, _INTERPRETER):
        return environment

    _log.info("Building the %s environment on %s. Later runs reuse it.", workload, vm.name)
    remote_pins = f"{vm.transport.folder}/{name}.txt"
    of_another_index = ["torch"] if device == "cpu" else []
    python_checksums.push(vm, pins.splitlines(), remote_pins, but=of_another_index)
    arguments = [uv.ensure(vm), environment, python, remote_pins, device]
    if vm.software.workload_wheels:
        wheels = absolute(vm.software.workload_wheels)
        if not vm.abilities.is_controller:
            vm.PushFile(wheels, f"{vm.transport.folder}/{name}/")
            wheels = f"{vm.transport.folder}/{name}/{os.path.basename(wheels)}"
        arguments += ["--no-index", f"--find-links={wheels}"]
    fill = ["bash", "-c", _FILL, "build-environment", *arguments]
    cached_folder.build(vm, environment, fill, _INTERPRETER)
    return environment
