"""One of CUDA's sample programs on a machine: deviceQuery or bandwidthTest."""

from collections.abc import Sequence
from pathlib import Path
from posixpath import dirname
from typing import Any

from accelbench import errors, launch
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.gpu_tools import machines
from accelbench.files import user_path
from accelbench.packages import cuda_samples
from accelbench.remote.vm import Vm
from accelbench.runtimes import Program

_FIND = """
nvcc=$(type -P nvcc) && nvcc=$(realpath "$nvcc")
for home in "/usr/local/cuda-$1" "$CUDA_HOME" "${nvcc%/bin/nvcc}" /usr/local/cuda; do
    type -P "$home/extras/demo_suite/$0" && exit
done
type -P "$0"
"""


def check_folder(folder: str | None, name: str) -> None:
    if folder and not user_path(folder, name).is_file():
        raise errors.Config.InvalidValue(f"--cuda_samples_dir: {folder} lacks {name}.")


def provide(spec: BenchmarkSpec[Any], vm: Vm, name: str) -> str:
    """Its path: from the user's folder, or the machine's or image's own, or else downloaded."""
    runtime = machines.set_up(spec, vm)
    if folder := spec.options.samples_dir:
        copy = f"{vm.transport.folder}/cuda-samples/{name}"
        vm.PushFile(user_path(folder, name).resolve(), copy)
        vm.RemoteCommand(["chmod", "u+x", copy])
        return copy
    find = Program(["bash", "-c", _FIND, name, vm.software.cuda_toolkit_version])
    found, _ = vm.RemoteCommand(runtime.command(find), ignore_failure=True)
    return found.strip() or cuda_samples.download(vm, name)


def run(vm: Vm, argv: Sequence[str], log: Path) -> str:
    """What it printed. A failure that it explains itself is left to the reader."""
    is_downloaded = argv[0].startswith(f"{vm.transport.cache_folder}/")
    program = Program(argv, reads=[dirname(argv[0])] if is_downloaded else [])
    try:
        return launch.once([machines.runtime(vm)], program, name=log.stem, stdout_path=log)
    except errors.CommandError as error:
        if "Result = FAIL" not in error.stdout:
            raise
        return error.stdout
