"""PnetCDF with its MPI, and PnetCDF-Python as pip installs it, which needs a C compiler."""

import re
import subprocess
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from accelbench import errors
from accelbench.findings import Finding
from accelbench.packages import cached_folder, micromamba, os_packages, wheels
from accelbench.parallel import in_parallel
from accelbench.remote import limits
from accelbench.remote.system import key_values
from accelbench.remote.vm import Vm

BINDINGS_VERSION = "1.0.0"
BINDINGS, BINDINGS_FILE = f"pnetcdf=={BINDINGS_VERSION}", f"pnetcdf-{BINDINGS_VERSION}.tar.gz"
CONDA_PACKAGES = ("libpnetcdf=1.14.1=mpi_mpich*", "mpich=5.0")

_OLDEST = (1, 12, 3)  # That the bindings accept.
_GET_A_COMPILER = "Install gcc (`sudo apt install gcc libc6-dev`), or load your site's module."

# Given a prefix, it looks only there. A PnetCDF is of use only with the MPI of its build,
# and the bindings' release does not compile with Open MPI.
_PROBE = """
echo "compiler=$(type -P gcc cc clang | head -n 1)"
prefix=${1:-$PNETCDF_DIR}
config=$(type -P "${prefix:+$prefix/bin/}pnetcdf-config") || exit 0
cc=$("$config" --cc)
mpicc=$(type -P "${cc%% *}" mpicc | head -n 1)
mpiexec=${mpicc%mpicc*}mpiexec${mpicc##*mpicc}
test -x "$mpiexec" && test -e "$("$config" --includedir)/pnetcdf.h" || exit 0
[[ $("$mpiexec" --version) =~ "Open MPI"|OpenRTE ]] && exit
version=$("$config" --version)
printf '%s\\n' "prefix=${config%/bin/*}" "version=${version##* }" "mpicc=$mpicc" "mpiexec=$mpiexec"
"""
_ASK_PYTHON = "import sysconfig as s; print(s.get_python_version(), s.get_path('include'))"


class Library(NamedTuple):
    prefix: str
    version: str
    mpicc: str
    mpiexec: str
    compiler: str


class Bindings(NamedTuple):
    folder: str
    """To be put on Python's path."""
    mpiexec: str
    variables: dict[str, str]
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

    library, has_micromamba = may_use_installed and _library_in(said), micromamba.is_available()
    if library and (has_micromamba or Path(sysconfig.get_path("include"), "Python.h").exists()):
        yield Finding("PnetCDF", True, f"{library.version} in {library.prefix}, with its MPI")
    elif has_micromamba:
        yield Finding("PnetCDF", True, "micromamba installs it from conda-forge, with MPICH")
    else:
        lacking = "Python's headers" if library else "PnetCDF with MPICH"
        detail = f"Found neither micromamba nor {lacking}."
        yield Finding("PnetCDF", False, detail, micromamba.HOW_TO_GET)


def libraries(vms: Sequence[Vm], *, may_use_installed: bool) -> list[Library]:
    """What is installed, or else conda-forge's: one kind for all machines."""
    installed = in_parallel(_with_compiler, vms)
    if may_use_installed and all(installed):
        return list(filter(None, installed))
    return in_parallel(_from_conda_forge, vms)


def _probe(vm: Vm, prefix: str = "") -> str:
    return vm.RemoteCommand(["bash", "-c", _PROBE, "find-pnetcdf", prefix])[0]


def _with_compiler(vm: Vm) -> Library | None:
    if key_values(said := _probe(vm), "=")["compiler"]:
        return _library_in(said)
    if not (os_packages.may_change(vm) and vm.install_packages):
        raise errors.Setup.MissingExecutableError(f"{vm.name} has no C compiler. {_GET_A_COMPILER}")
    vm.InstallPackages("gcc libc6-dev" if os_packages.manager(vm) == "apt-get" else "gcc")
    return _library_in(_probe(vm))


def _from_conda_forge(vm: Vm) -> Library:
    if re.search(r"[^\w/.,+@%=-]", cache := vm.transport.cache_folder):
        raise errors.Setup.InvalidSetupError(
            f"MPI's own scripts cannot work in {cache} on {vm.name}. Set XDG_CACHE_HOME to a "
            "folder with no spaces or quotes in its name."
        )
    prefix = micromamba.environment(vm, "pnetcdf", CONDA_PACKAGES)
    if library := _library_in(_probe(vm, prefix)):
        return library
    raise errors.Setup.InvalidSetupError(
        f"PnetCDF was installed on {vm.name}, but {prefix}/bin/pnetcdf-config does not lead to "
        "its headers and its mpiexec."
    )


def bindings(vm: Vm, library: Library, environment: str) -> Bindings:
    """For the Python `environment`, which must have pip, Cython, setuptools, NumPy and mpi4py."""
    python = f"{environment}/bin/python"

    def install(folder: str) -> list[str]:
        variables = [f"CC={library.mpicc}", f"MPICH_CC={library.compiler}"]
        variables += [f"PNETCDF_DIR={library.prefix}", f"C_INCLUDE_PATH={_headers(vm, python)}"]
        variables.append("CFLAGS=-O0 -g0 -w")  # It saves a minute, and the C library does the work.
        return [
            *("env", *variables, python, "-I", "-m", "pip", "install", "--quiet"),
            *("--disable-pip-version-check", "--no-cache-dir", "--no-build-isolation"),
            *(f"--target={folder}", *wheels.install_arguments(vm, BINDINGS, BINDINGS_FILE)),
        ]

    folder = cached_folder.ensure(vm, "pnetcdf-python", [*library, environment, BINDINGS], install)
    linked, _ = vm.RemoteCommand(["bash", "-c", 'ldd "$0"/pnetcdf/_File.*.so', folder])
    mpi = re.search(r"\blibmpi(?:ch)?\.so\S* => (/.*) \(", linked)
    return Bindings(folder, library.mpiexec, {"MPI4PY_LIBMPI": mpi[1]} if mpi else {})


def _headers(vm: Vm, python: str) -> str:
    """A system's Python often lacks them. Any build of the same minor version has its ABI."""
    version, folder = vm.RemoteCommand([python, "-I", "-c", _ASK_PYTHON])[0].strip().split(" ", 1)
    if vm.TryRemoteCommand(["test", "-e", f"{folder}/Python.h"]):
        return folder
    prefix = micromamba.environment(vm, "python-headers", ["--no-deps", f"python={version}"])
    return f"{prefix}/include/python{version}"
