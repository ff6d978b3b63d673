"""deviceQuery and bandwidthTest, as NVIDIA built them for the demo suite of CUDA 12 and before.

They need only the driver. The suite is 4 MB, and goes into the user's cache without root.
"""

from accelbench import errors
from accelbench.packages import cached_folder, downloads
from accelbench.remote.vm import Vm

PROGRAMS = ("deviceQuery", "bandwidthTest")
SUITE_VERSION = "12.9.79"
SUITE_URL = (
    "https://developer.download.nvidia.com/compute/cuda/redist/cuda_demo_suite/linux-x86_64/"
    f"cuda_demo_suite-linux-x86_64-{SUITE_VERSION}-archive.tar.xz"
)
SUITE_SHA256 = "92e0b324bf02d9705b8dd5bf1d36149c06512c720ceda7cc7d791fc3ecf64f0e"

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


def download(vm: Vm, program: str) -> str:
    """Returns its path on the machine."""
    if vm.system.cpu_arch != "x86_64":
        raise errors.Setup.MissingExecutableError(
            f"{vm.name} lacks {program}, and NVIDIA has none for {vm.system.cpu_arch}. {_OWN_BUILD}"
        )
    if not vm.TryRemoteCommand("type -P curl"):
        vm.Install("curl")

    def command(target: str) -> list[str]:
        fetch = downloads.File(SUITE_URL, SUITE_SHA256).command("suite.tar.xz")
        return ["bash", "-c", _DOWNLOAD, target, _UNPACK, " ".join(PROGRAMS), *fetch]

    try:
        return f"{cached_folder.ensure(vm, 'cuda-demo-suite', [SUITE_SHA256], command)}/{program}"
    except errors.VirtualMachine.RemoteCommandError as error:
        raise errors.Benchmarks.PrepareException(
            f"{vm.name} lacks {program}, and cannot get {SUITE_URL}. {_OWN_BUILD}\n"
            + error.last_lines
        ) from None
