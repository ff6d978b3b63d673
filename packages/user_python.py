"""The Python that --workload_python names. We look at what it has, and change nothing in it."""

import glob
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from accelbench import errors
from accelbench.config import secrets
from accelbench.config.settings import LOCAL
from accelbench.config.specs import RunSpec
from accelbench.files import absolute
from accelbench.packages.python_packages import OLDEST_PYTHON, PACKAGES
from accelbench.parallel import in_parallel
from accelbench.remote.vm import Vm

MPIEXEC = "mpiexec"
"""A need like those of `PACKAGES`. It may lie beside the Python, or on the PATH."""

_FLAGS_THAT_INSTALL = (
    *("container_image", "workload_wheels"),
    *("nvidia_driver_version", "nvidia_driver_force_install"),
)
_ANSWER_SECONDS = 600  # Importing PyTorch from a cold network file system takes minutes.
_TPU_FILES = ("/dev/accel[0-9]*", "/dev/vfio/[0-9]*")
_MARK = "accelbench-found "
# env would take a path with an equals sign for a variable.
_START = 'case $0 in "~/"*) exec -- "$HOME/${0:2}" "$@" ;; *) exec -- "$0" "$@" ;; esac'
# Any Python can run this far enough to tell its version.
_PROBE = """
import importlib, json, os, platform, sys, sysconfig
mark, oldest, wanted = json.loads(sys.argv[1])
found = {"python": {"version": platform.python_version()}}

def look(module, distribution, is_imported, proof):
    import importlib.metadata, importlib.util
    if not importlib.util.find_spec(module):
        return {}
    it = importlib.import_module(module) if is_imported else None
    shown = eval(proof or "True")
    if shown is not True:
        return {"version": shown} if shown else {}
    try:
        top = sys.modules.get(module.partition(".")[0])
        version = getattr(it, "__version__", None) or getattr(top, "__version__", None)
        version = version or importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        version = None
    return {"version": version and str(version)}

if list(sys.version_info[:2]) >= oldest:
    import shutil
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    found["mpiexec"] = {"path": shutil.which("mpiexec", path=folders)}
    for name, package in wanted.items():
        try:
            found[name] = look(*package)
        except Exception as error:
            is_absent = (package[0] + ".").startswith(str(getattr(error, "name", None)) + ".")
            found[name] = {} if is_absent else {"error": repr(error)}
sys.stdout.write("\\n" + mark + json.dumps(found) + "\\n")
sys.stdout.flush()
os._exit(0)  # Some libraries abort in their destructors.
"""


class Found(NamedTuple):
    versions: dict[str, str]
    """Of Python, and of the packages that were needed."""
    mpiexec: str | None


def command(python: str, *, is_local: bool) -> list[str]:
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


def refuse_for(config: RunSpec, what: str) -> None:
    if config.software.workload_python:
        raise errors.Config.InvalidValue(
            f"--workload_python does not apply to {what}, which brings its own software."
        )


def check(config: RunSpec, needs: Callable[[bool], Iterable[str]]) -> None:
    """What can be told before any machine exists. `needs` is told whether there is a GPU."""
    software = config.software
    if not (python := software.workload_python):
        return
    if flag := next((name for name in _FLAGS_THAT_INSTALL if getattr(software, name)), None):
        raise errors.Config.InvalidValue(
            f"Give --workload_python or --{flag}, not both. With the first, nothing is installed."
        )
    if any(machine.cloud != LOCAL for machine in config.machines):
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
            _look_here(python, frozenset(needs(has_gpu)))
            return
        except errors.Setup.InvalidConfigurationError as problem:
            problems.append(problem)
    raise problems[0]


def require(vms: Sequence[Vm], needs: Callable[[Vm], Iterable[str]]) -> list[Found]:
    """Raises one error for all that any of the machines lacks."""

    def look(vm: Vm) -> Found | errors.Error:
        python, names = str(vm.software.workload_python), frozenset(needs(vm))
        try:
            if vm.is_local:
                return _look_here(python, names)
            probe = _probe(python, names, is_local=False)
            said = vm.RemoteCommand(probe, ignore_failure=True, timeout=_ANSWER_SECONDS)
            return _judge(f"{python} on {vm.name}", names, *said)
        except errors.Setup.InvalidConfigurationError as problem:
            return problem

    answers = in_parallel(look, vms)
    if problems := [str(each) for each in answers if not isinstance(each, Found)]:
        raise errors.Setup.InvalidConfigurationError("\n".join(dict.fromkeys(problems)))
    for vm in vms:
        vm.labels["workload_python"] = str(vm.software.workload_python)
    return [each for each in answers if isinstance(each, Found)]


def labels(found: Sequence[Found]) -> dict[str, str]:
    """Where the machines differ, a label holds each version."""
    names = dict.fromkeys(name for each in found for name in each.versions)
    return {
        f"{name}_version": "/".join(sorted({f.versions[name] for f in found if name in f.versions}))
        for name in names
    }


def _probe(python: str, names: Collection[str], *, is_local: bool) -> list[str]:
    wanted = {
        name: [package.module, package.distribution, package.is_imported, package.proof]
        for name, package in PACKAGES.items()
        if name in names
    }
    asked = json.dumps([_MARK, _numbers(OLDEST_PYTHON), wanted])
    # The workload will not see what lies in the working folder, so neither may this.
    return ["env", "-C", "/", *command(python, is_local=is_local), "-c", _PROBE, asked]


@cache
def _look_here(python: str, names: frozenset[str]) -> Found:
    try:
        done = subprocess.run(
            _probe(python, names, is_local=True),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_ANSWER_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return _judge(python, names, "", f"no answer in {_ANSWER_SECONDS} s")
    return _judge(python, names, done.stdout, done.stderr)


def _judge(subject: str, names: Collection[str], stdout: str, stderr: str) -> Found:
    if not (answer := re.search(f"^{_MARK}(.*)", stdout, re.MULTILINE)):
        last_words = secrets.hidden(stderr).strip().rpartition("\n")[2][:120] or "it gave no answer"
        raise errors.Setup.InvalidConfigurationError(
            f"--workload_python: {subject} does not run as a Python: {last_words}"
        )
    found = json.loads(answer[1])
    if _numbers(version := found["python"]["version"]) < _numbers(OLDEST_PYTHON):
        raise errors.Setup.InvalidConfigurationError(
            f"--workload_python: {subject} is Python {version}, and the workloads need "
            f"{OLDEST_PYTHON} or newer."
        )
    lacking = [_lack(name, found[name]) for name in PACKAGES if name in names]
    mpiexec = found[MPIEXEC]["path"]
    if MPIEXEC in names and not mpiexec:
        lacking.append("mpiexec is neither beside it nor on the PATH")
    if any(lacking):
        listed = "".join(f"\n  {each}" for each in lacking if each)
        raise errors.Setup.InvalidConfigurationError(
            f"--workload_python: {subject} lacks what this run needs. Add it, or leave the flag "
            f"out to have an environment built.{listed}"
        )
    versions = {name: facts.get("version") for name, facts in found.items()}
    return Found({name: version for name, version in versions.items() if version}, mpiexec)


def _lack(name: str, facts: Mapping[str, Any]) -> str | None:
    package = PACKAGES[name]
    wanted = package.distribution
    if package.oldest:
        wanted += f"{'==' if package.is_exact else '>='}{package.oldest}"
    if not facts:
        return f"{wanted} is missing"
    if "error" in facts:
        return f"{wanted} fails to import: {secrets.hidden(facts['error'])[:200]}"
    if not (package.oldest and facts["version"]):
        return None
    has, oldest = _numbers(facts["version"]), _numbers(package.oldest)
    if has < oldest or (package.is_exact and has != oldest):
        return f"{wanted} is needed, and it has {facts['version']}"
    return None


def _numbers(version: str) -> list[int]:
    """Of the release. Images hold builds such as 2.6.0a0+df5bbc0, which count as their release."""
    release = re.match(r"\d+(\.\d+)*", version)
    return [int(part) for part in release[0].split(".")] if release else []
