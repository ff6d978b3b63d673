"""deviceQuery and bandwidthTest, as NVIDIA built them for the demo suite of CUDA 12 and before.

They need only the driver. The suite is 4 MB, and goes into the user's cache without root.
"""

from pathlib import Path

from accelbench import errors
from accelbench.config import secrets
from accelbench.files import user_path
from accelbench.packages import cached_folder, downloads, nvidia_driver
from accelbench.remote.vm import Vm

PROGRAMS = ("deviceQuery", "bandwidthTest")
SUITE_VERSION = "12.9.79"
SUITE_URL = (
    "https://developer.download.nvidia.com/compute/cuda/redist/cuda_demo_suite/linux-x86_64/"
    f"cuda_demo_suite-linux-x86_64-{SUITE_VERSION}-archive.tar.xz"
)
SUITE_SHA256 = "92e0b324bf02d9705b8dd5bf1d36149c06512c720ceda7cc7d791fc3ecf64f0e"

_FIND = """
nvcc=$(type -P nvcc) && nvcc=$(realpath "$nvcc")
for home in "/usr/local/cuda-$1" "$CUDA_HOME" "${nvcc%/bin/nvcc}" /usr/local/cuda; do
    type -P "$home/extras/demo_suite/$0" && exit
done
type -P "$0"
"""
_DOWNLOAD = """
set -e
mkdir "$0" && cd "$0"
"${@:3}"
python3 -I -c "$1" $2
chmod +x $2
rm suite.tar.xz
"""
# A small system has Python and no xz.
_UNPACK = """
import pathlib, sys, tarfile
with tarfile.open("suite.tar.xz") as archive:
    for member in archive:
        path = pathlib.Path(member.name.rpartition("/")[2])
        if member.isfile() and path.name in sys.argv[1:]:
            path.write_bytes(archive.extractfile(member).read())
"""
_OWN_BUILD = "Give your own build of NVIDIA's cuda-samples with --cuda_samples_dir."


def check_folder(folder: str | None, program: str) -> None:
    if folder and not user_path(folder, program).is_file():
        raise errors.Config.InvalidValue(f"--cuda_samples_dir: {folder} lacks {program}.")


def ensure(vm: Vm, program: str, folder: str | None = None) -> str:
    """Its path on the machine: from our `folder`, or the machine's own, or else downloaded."""
    nvidia_driver.ensure(vm)
    if folder:
        copy = f"{vm.transport.folder}/cuda-samples/{program}"
        vm.PushFile(user_path(folder, program).resolve(), copy)
        vm.RemoteCommand(["chmod", "u+x", copy])
        return copy
    find = ["bash", "-c", _FIND, program, vm.software.cuda_toolkit_version]
    if found := vm.RemoteCommand(find, ignore_failure=True)[0].strip():
        return found
    if vm.system.cpu_arch != "x86_64":
        raise errors.Setup.MissingExecutableError(
            f"{vm.name} lacks {program}, and NVIDIA has none for {vm.system.cpu_arch}. {_OWN_BUILD}"
        )
    if not vm.TryRemoteCommand("type -P curl"):
        vm.Install("curl")

    def download(target: str) -> list[str]:
        fetch = downloads.File(SUITE_URL, SUITE_SHA256).command("suite.tar.xz")
        return ["bash", "-c", _DOWNLOAD, target, _UNPACK, " ".join(PROGRAMS), *fetch]

    try:
        return f"{cached_folder.ensure(vm, 'cuda-demo-suite', [SUITE_SHA256], download)}/{program}"
    except errors.VirtualMachine.RemoteCommandError as error:
        if type(error) is not errors.VirtualMachine.RemoteCommandError:
            raise
        said = str(error).partition("\n")[2]
        raise errors.Benchmarks.PrepareException(
            f"{vm.name} lacks {program}, and cannot get {SUITE_URL}. {_OWN_BUILD}\n{said}"
        ) from None


def run(vm: Vm, command: list[str], log: Path) -> str:
    """What it printed. A failure that it explains itself is left to the reader."""
    stdout, stderr, code = vm.RemoteCommandWithReturnCode(command, ignore_failure=True)
    log.write_text(stdout + stderr)
    if code and "Result = FAIL" not in stdout:
        said = " ".join(secrets.hidden(stderr or stdout).split())[-300:]
        raise errors.Benchmarks.RunError(
            f"{command[0]} failed on {vm.name} with exit status {code}: {said}"
        )
    return stdout
