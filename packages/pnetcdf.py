"""PnetCDF with its MPI, and PnetCDF-Python, which has no wheels and is compiled against them."""

import re
import subprocess
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from accelbench import errors
from accelbench.files import absolute
from accelbench.findings import Finding
from accelbench.packages import cached_folder, micromamba, os_packages, python_checksums
from accelbench.parallel import in_parallel
from accelbench.remote import limits
from accelbench.remote.system import key_values
from accelbench.remote.vm import Vm

BINDINGS_VERSION = "1.0.0"
BINDINGS = f"pnetcdf=={BINDINGS_VERSION}"
CONDA_PACKAGES = ("libpnetcdf=1.14.1=mpi_mpich*", "mpich=5.0")
APT_PACKAGES = "libpnetcdf-dev pnetcdf-bin libopenmpi-dev openmpi-bin python3-dev"

_OLDEST = (1, 12, 3)  # That the bindings accept.
_GET_A_COMPILER = "Install gcc (`sudo apt install gcc libc6-dev`), or load your site's module."
_GET_A_LIBRARY = (
    f"{micromamba.HOW_TO_GET} Or have PnetCDF 1.12.3 or newer installed, with its MPI and Python's "
    f"headers (`sudo apt install {APT_PACKAGES}`), and pnetcdf-config on the PATH."
)

# Given a prefix, it looks only there. A PnetCDF is of use only with the MPI of its build.
_PROBE = """
echo "compiler=$(type -P gcc cc clang | head -n 1)"
prefix=${1:-$PNETCDF_DIR}
config=$(type -P "${prefix:+$prefix/bin/}pnetcdf-config") || exit 0
cc=$("$config" --cc)
mpicc=$(type -P "${cc%% *}" mpicc | head -n 1)
mpiexec=${mpicc%mpicc*}mpiexec${mpicc##*mpicc}
test -x "$mpiexec" && test -e "$("$config" --includedir)/pnetcdf.h" || exit 0
version=$("$config" --version)
printf '%s\\n' "prefix=${config%/bin/*}" "version=${version##* }" "mpicc=$mpicc" "mpiexec=$mpiexec"
"""
_ASK_PYTHON = "import sysconfig as s; print(s.get_python_version(), s.get_path('include'))"
# One parameter lacks the type that its siblings have, and without it only MPICH's headers compile.
# Not optimising saves most of a minute: the reading is done in the C library.
_COMPILE = """
set -e
target=$1 python=$2 pins=$3
shift 3
mkdir -p "$target/source"
cd "$target/source"
pip() { "$python" -I -m pip --disable-pip-version-check --no-cache-dir --quiet "$@"; }
pip download --no-deps --no-build-isolation "$@" -r "$pins"
tar -xf pnetcdf-*.tar.gz --strip-components=1 --no-same-owner
sed -i '/def _put_varn(/s/, buftype=/, Datatype buftype=/' src/pnetcdf/_Variable.pyx
CFLAGS='-O0 -g0 -w' pip install --no-deps --no-build-isolation --no-index --target "$target" .
rm -r "$target/source"
"""


class Library(NamedTuple):
    prefix: str
    version: str
    mpicc: str
    mpiexec: str
    compiler: str


class Bindings(NamedTuple):
    folder: str
    """To be put on Python's path."""
    variables: list[str]
    """They have mpi4py load the same MPI."""


def _library_in(said: str) -> Library | None:
    found = key_values(said, "=")
    is_recent = tuple(map(int, re.findall(r"\d+", found.get("version", "")))) >= _OLDEST
    return Library(**{name: found[name] for name in Library._fields}) if is_recent else None


def diagnose_here(*, may_use_installed: bool) -> Iterator[Finding]:
    """Whether the controller has what `libraries` and `bindings` need when they have no root."""
    probe, seconds = ["bash", "-c", _PROBE], limits.QUERY.seconds
    try:
        said = subprocess.run(probe, capture_output=True, text=True, timeout=seconds).stdout
    except subprocess.TimeoutExpired:
        yield Finding("PnetCDF", False, f"pnetcdf-config gave no answer in {seconds:g} s.")
        return
    compiler = key_values(said, "=").get("compiler")
    remedy = "" if compiler else _GET_A_COMPILER
    yield Finding("C compiler", bool(compiler), compiler or "None is on the PATH.", remedy)

    library, program = may_use_installed and _library_in(said), micromamba.own()
    if library and (program or Path(sysconfig.get_path("include"), "Python.h").exists()):
        yield Finding("PnetCDF", True, f"{library.version} in {library.prefix}, with its MPI")
    elif program:
        yield Finding("PnetCDF", True, f"{program} installs it from conda-forge, with MPICH")
    else:
        lacking = "Python's headers" if library else "PnetCDF with its MPI"
        yield Finding("PnetCDF", False, f"Found neither micromamba nor {lacking}.", _GET_A_LIBRARY)


def is_packaged_for(os_type: str) -> bool:
    """Whether the system's own PnetCDF is recent enough."""
    found = re.match(r"(debian|ubuntu)(\d\d)", os_type)
    return found is not None and int(found[2]) >= {"debian": 12, "ubuntu": 24}[found[1]]


def libraries(vms: Sequence[Vm], *, may_use_installed: bool) -> list[Library]:
    """What is installed, or else conda-forge's, or else the system's: one kind for all machines."""
    installed = in_parallel(_with_compiler, vms)
    if may_use_installed and all(installed):
        return list(filter(None, installed))
    programs = dict(zip(vms, in_parallel(micromamba.find, vms), strict=True))
    if all(programs.values()):
        return in_parallel(lambda vm: _from_conda_forge(vm, str(programs[vm])), vms)
    if may_use_installed and all(_may_install(vm) and is_packaged_for(vm.OS_TYPE) for vm in vms):
        in_parallel(lambda vm: vm.InstallPackages(APT_PACKAGES), vms)
        return in_parallel(_required, vms)
    lacking = next(vm for vm in vms if not programs[vm])
    raise errors.Setup.MissingExecutableError(
        f"There is no micromamba on {lacking.name} to install PnetCDF with, and none here that "
        f"runs there. {_GET_A_LIBRARY}"
    )


def _may_install(vm: Vm) -> bool:
    return vm.may_use_root and vm.install_packages


def _probe(vm: Vm, prefix: str = "") -> str:
    return vm.RemoteCommand(["bash", "-c", _PROBE, "find-pnetcdf", prefix])[0]


def _with_compiler(vm: Vm) -> Library | None:
    if key_values(said := _probe(vm), "=")["compiler"]:
        return _library_in(said)
    if not _may_install(vm):
        raise errors.Setup.MissingExecutableError(f"{vm.name} has no C compiler. {_GET_A_COMPILER}")
    vm.InstallPackages("gcc libc6-dev" if os_packages.manager(vm) == "apt-get" else "gcc")
    return _library_in(_probe(vm))


def _required(vm: Vm, prefix: str = "") -> Library:
    if library := _library_in(_probe(vm, prefix)):
        return library
    raise errors.Setup.InvalidSetupError(
        f"PnetCDF was installed on {vm.name}, but {prefix or '/usr'}/bin/pnetcdf-config does not "
        "lead to its headers and its mpiexec."
    )


def _from_conda_forge(vm: Vm, program: str) -> Library:
    if re.search(r"[^\w/.,+@%=-]", cache := vm.transport.cache_folder):
        raise errors.Setup.InvalidSetupError(
            f"MPI's own scripts cannot work in {cache} on {vm.name}. Set XDG_CACHE_HOME to a "
            "folder with no spaces or quotes in its name."
        )
    return _required(vm, micromamba.environment(vm, program, "pnetcdf", CONDA_PACKAGES))


def bindings(vm: Vm, library: Library, environment: str) -> Bindings:
    """For the Python `environment`, which must have pip, Cython, setuptools, NumPy and mpi4py."""
    python = f"{environment}/bin/python"

    def compile_into(folder: str) -> list[str]:
        variables = [f"CC={library.mpicc}", f"PNETCDF_DIR={library.prefix}"]
        variables += [f"{wrapper}_CC={library.compiler}" for wrapper in ("MPICH", "OMPI")]
        variables += [f"C_INCLUDE_PATH={_headers(vm, python)}"]
        python_checksums.push(vm, [BINDINGS], pins := f"{vm.transport.folder}/pnetcdf.txt")
        arguments = [folder, python, pins, *_offline_source(vm)]
        return ["env", *variables, "bash", "-c", _COMPILE, "compile-pnetcdf", *arguments]

    key = [*library, environment, BINDINGS_VERSION, _COMPILE]
    folder = cached_folder.ensure(vm, "pnetcdf-python", key, compile_into)
    linked, _ = vm.RemoteCommand(["bash", "-c", 'ldd "$0"/pnetcdf/_File.*.so', folder])
    paths = re.findall(r"\blibmpi(?:ch)?\.so\S* => (/.*) \(", linked)
    return Bindings(folder, [f"MPI4PY_LIBMPI={path}" for path in paths[:1]])


def _headers(vm: Vm, python: str) -> str:
    """A system's Python often lacks them. Any build of the same minor version has its ABI."""
    version, folder = vm.RemoteCommand([python, "-I", "-c", _ASK_PYTHON])[0].strip().split(" ", 1)
    has_headers = ["test", "-e", f"{folder}/Python.h"]
    if vm.TryRemoteCommand(has_headers):
        return folder
    if program := micromamba.find(vm):
        arguments = ["--no-deps", f"python={version}"]
        prefix = micromamba.environment(vm, program, "python-headers", arguments)
        return f"{prefix}/include/python{version}"
    if _may_install(vm):
        vm.InstallPackages(
            "python3-dev" if os_packages.manager(vm) == "apt-get" else "python3-devel"
        )
    if not vm.TryRemoteCommand(has_headers):
        raise errors.Setup.MissingExecutableError(
            f"{vm.name} lacks {folder}/Python.h. Install the headers of Python {version}, or "
            f"micromamba. {micromamba.HOW_TO_GET}"
        )
    return folder


def source_in(wheels: str) -> Path:
    """Of the bindings, for --workload_wheels."""
    path = Path(absolute(wheels), f"pnetcdf-{BINDINGS_VERSION}.tar.gz")
    if not path.is_file():
        raise errors.Config.InvalidValue(f"--workload_wheels: {wheels} lacks {path.name}.")
    return path


def _offline_source(vm: Vm) -> list[str]:
    if not vm.software.workload_wheels:
        return []
    folder = f"{vm.transport.folder}/pnetcdf-source"
    vm.PushFile(source_in(vm.software.workload_wheels), f"{folder}/")
    return ["--no-index", f"--find-links={folder}"]
