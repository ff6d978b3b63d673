"""Asks a Python that we did not fill whether it has what a workload needs."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from accelbench import errors
from accelbench.config import secrets
from accelbench.runtimes.machine import Runtime
from accelbench.runtimes.program import Program
from accelbench.runtimes.python_packages import OLDEST_PYTHON, PACKAGES

MPIEXEC = "mpiexec"
"""A need like those of `PACKAGES`. It may lie beside the Python, or on the PATH."""
ANSWER_SECONDS = 600  # Importing PyTorch from a cold network file system takes minutes.

_MARK = "accelbench-found "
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


def ask(runtime: Runtime, flag: str, subject: str, names: Collection[str]) -> dict[str, str]:
    # The workload will not see what lies in the working folder, so neither may this.
    command = runtime.command(Program([*runtime.interpreter(), *arguments(names)], cwd="/"))
    said = runtime.vm.RemoteCommand(command, ignore_failure=True, timeout=ANSWER_SECONDS)
    return judge(flag, subject, names, *said)


def arguments(names: Collection[str]) -> list[str]:
    wanted = {
        name: [package.module, package.distribution, package.is_imported, package.proof]
        for name, package in PACKAGES.items()
        if name in names
    }
    return ["-c", _PROBE, json.dumps([_MARK, _numbers(OLDEST_PYTHON), wanted])]


def judge(
    flag: str, subject: str, names: Collection[str], stdout: str, stderr: str
) -> dict[str, str]:
    """Returns the versions of Python and of those packages, or raises for all that it lacks."""
    if not (answer := re.search(f"^{_MARK}(.*)", stdout, re.MULTILINE)):
        last_words = secrets.hidden(stderr).strip().rpartition("\n")[2][:120] or "it gave no answer"
        raise errors.Setup.InvalidConfigurationError(
            f"{flag}: {subject} does not run as a Python: {last_words}"
        )
    found = json.loads(answer[1])
    if _numbers(version := found["python"]["version"]) < _numbers(OLDEST_PYTHON):
        raise errors.Setup.InvalidConfigurationError(
            f"{flag}: {subject} is Python {version}, and the workloads need "
            f"{OLDEST_PYTHON} or newer."
        )
    lacking = [_lack(name, found[name]) for name in PACKAGES if name in names]
    if MPIEXEC in names and not found[MPIEXEC]["path"]:
        lacking.append("mpiexec is neither beside it nor on the PATH")
    if any(lacking):
        listed = "".join(f"\n  {each}" for each in lacking if each)
        raise errors.Setup.InvalidConfigurationError(
            f"{flag}: {subject} lacks what this run needs. Add it, or leave the flag "
            f"out to have an environment built.{listed}"
        )
    versions = {name: facts.get("version") for name, facts in found.items()}
    return {name: version for name, version in versions.items() if version}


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
