"""The Python that --workload_python names. We look at what it has, and change nothing in it."""

import glob
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from accelbench import errors
from accelbench.config.specs import RunSpec
from accelbench.files import absolute
from accelbench.runtimes import probe
from accelbench.runtimes.machine import Runtime

_FLAGS_THAT_INSTALL = (
    *("container_image", "workload_wheels"),
    *("nvidia_driver_version", "nvidia_driver_force_install"),
)
_TPU_FILES = ("/dev/accel[0-9]*", "/dev/vfio/[0-9]*")
# env would take a path with an equals sign for a variable.
_START = 'case $0 in "~/"*) exec -- "$HOME/${0:2}" "$@" ;; *) exec -- "$0" "$@" ;; esac'


class UserPython(Runtime):
    def install(self, data_root: str | None = None) -> None:
        self.vm.labels["workload_python"] = self._path

    def require(self, packages: Iterable[str]) -> dict[str, str]:
        names = frozenset(packages)
        if self.vm.abilities.is_controller:
            return _look_here(self._path, names)
        return probe.ask(self, "--workload_python", f"{self._path} on {self.vm.name}", names)

    def interpreter(self) -> list[str]:
        return _start(self._path, is_local=self.vm.abilities.is_controller)

    def _bin_folder(self) -> str:
        return os.path.dirname(self.interpreter()[-1])

    @property
    def _path(self) -> str:
        return str(self.vm.software.workload_python)


def refuse_user_python(run: RunSpec, what: str) -> None:
    if run.software.workload_python:
        raise errors.Config.InvalidValue(
            f"--workload_python does not apply to {what}, which brings its own software."
        )


def check(run: RunSpec, python: str, packages: Callable[[bool], Iterable[str]]) -> None:
    """What can be told before any machine exists."""
    if flag := next((name for name in _FLAGS_THAT_INSTALL if getattr(run.software, name)), None):
        raise errors.Config.InvalidValue(
            f"Give --workload_python or --{flag}, not both. With the first, nothing is installed."
        )
    if any(not machine.abilities.is_controller for machine in run.machines):
        if "/" in python and not python.startswith(("/", "~/")):
            raise errors.Config.InvalidValue(
                f"--workload_python: '{python}' is relative. For other machines give an absolute "
                "path, one that starts with ~/, or a name on their PATH."
            )
        return
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_hidden and any(map(glob.glob, _TPU_FILES)):
        return  # It may be a TPU's host, which only Prepare can tell.
    # With a driver there is most likely a GPU. If the needs of either case are met, Prepare tells.
    cases = [True, False] if shutil.which("nvidia-smi") and not is_hidden else [False]
    problems = []
    for has_gpu in cases:
        try:
            _look_here(python, frozenset(packages(has_gpu)))
            return
        except errors.Setup.InvalidConfigurationError as problem:
            problems.append(problem)
    raise problems[0]


def _start(python: str, *, is_local: bool) -> list[str]:
    """A link is not followed, since a virtual environment is found from where the link lies."""
    path = absolute(python) if is_local and "/" in python else python
    variables = list(_anchored_paths()) if is_local else []
    # Our programs are found in the working folder, which that variable takes off the path.
    return ["env", "-u", "PYTHONSAFEPATH", *variables, "bash", "--norc", "-c", _START, path]


def _anchored_paths() -> Iterator[str]:
    """The workload starts in another folder, where a relative entry would mean something else."""
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH"):
        entries = os.environ.get(name, "").split(os.pathsep)
        if any(entry and not os.path.isabs(entry) for entry in entries):
            yield f"{name}={os.pathsep.join(map(os.path.abspath, entries))}"


@cache
def _look_here(python: str, names: frozenset[str]) -> dict[str, str]:
    try:
        done = subprocess.run(
            [*_start(python, is_local=True), *probe.arguments(names)],
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=probe.ANSWER_SECONDS,
        )
        said = done.stdout, done.stderr
    except subprocess.TimeoutExpired:
        said = "", f"no answer in {probe.ANSWER_SECONDS} s"
    return probe.judge("--workload_python", python, names, *said)
