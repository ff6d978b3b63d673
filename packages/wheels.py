"""Single packages for pip or uv: from the index by their checksums, or from --workload_wheels."""

from pathlib import Path

from accelbench import errors
from accelbench.files import user_path
from accelbench.packages import python_checksums
from accelbench.remote.vm import Vm


def find(folder: str, pattern: str) -> Path:
    if not (path := next(user_path(folder).glob(pattern), None)):
        raise errors.Config.InvalidValue(f"--workload_wheels: {folder} lacks {pattern}.")
    return path


def install_arguments(vm: Vm, pin: str, file_pattern: str) -> list[str]:
    folder = f"{vm.transport.folder}/wheels/{pin}"
    python_checksums.push(vm, [pin], requirements := f"{folder}/requirements.txt")
    if not vm.software.workload_wheels:
        return ["--no-deps", "-r", requirements]
    path = find(vm.software.workload_wheels, file_pattern)
    vm.PushFile(path.resolve(), f"{folder}/{path.name}")
    return ["--no-deps", "-r", requirements, "--no-index", f"--find-links={folder}"]
