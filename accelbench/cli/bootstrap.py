"""Builds a clone's `.venv` from the pinned versions when needed, and runs the command in it.

This starts under the user's own Python, so it may import only the standard library.
"""

import os
import sys

_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
_VENV = os.path.join(_ROOT, ".venv")
_PYTHON = os.path.join(_VENV, "bin", "python")
_PINS = os.path.join(_ROOT, "requirements.txt")
_STEP_SECONDS = 3600
_STAMP = os.path.join(_VENV, "built-from")
_SOURCE_FOLDERS = ("", "benchmarks", "packages", "providers")


def launch() -> None:
    was_current = _is_current()
    if not was_current:
        try:
            _build_once()
        except KeyboardInterrupt:
            sys.exit("Interrupted. The next launch goes on building .venv.")
        except OSError as error:
            sys.exit(f"Cannot build {_VENV}: {error}")
    if not was_current or os.path.realpath(sys.prefix) != os.path.realpath(_VENV):
        os.execv(_PYTHON, [_PYTHON, os.path.join(_ROOT, "pkb.py"), *sys.argv[1:]])

    from accelbench.cli.main import command

    sys.exit(command())


def _wanted_stamp() -> str:
    # The place counts too: an environment does not survive being moved or copied.
    return "\n".join([_ROOT, _read(_PINS), _read(os.path.join(_ROOT, "pyproject.toml"))])


def _read(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def _is_current() -> bool:
    return os.path.exists(_PYTHON) and _read(_STAMP) == _wanted_stamp()


def _take(lock: int) -> None:
    import fcntl
    import time

    deadline = time.monotonic() + 2 * _STEP_SECONDS
    while time.monotonic() < deadline:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.1)
    sys.exit(f"Another launch has held {_VENV}.lock for {2 * _STEP_SECONDS} s. End that one.")


def _build_once() -> None:
    with open(f"{_VENV}.lock", "w") as lock:
        _take(lock.fileno())
        if _is_current():  # Another launch built it while we waited.
            return
        state = "out of date" if os.path.exists(_VENV) else "missing"
        print(
            f".venv is {state}. Building it from requirements.txt ...", file=sys.stderr, flush=True
        )
        wanted = _wanted_stamp()  # Now, since a `git pull` may come during the build.
        _build()
        with open(_STAMP, "w", encoding="utf-8", errors="surrogateescape") as stamp:
            stamp.write(wanted)
        print(".venv is ready.", file=sys.stderr, flush=True)


def _build() -> None:
    import shutil

    is_ours = _read(_STAMP).startswith(f"{_ROOT}\n")
    if not (is_ours and os.path.exists(_PYTHON)):  # Otherwise keep what the user added to it.
        base = os.path.realpath(sys.executable)
        _run_one_of([base, "-m", "venv", "--clear", "--without-pip", _VENV])

    # uv installs many times faster than pip, but pip knows the user's mirror settings.
    pins = _read(_PINS).splitlines()
    uv_pin = next(line for line in pins if line.startswith("uv=="))
    has_pip = _failure([_PYTHON, "-m", "ensurepip"]) is None
    pip = [_PYTHON, "-m", "pip"] if has_pip else [sys.executable, "-m", "pip", "--python", _PYTHON]
    uv = None if has_pip else shutil.which("uv")
    if uv is None:
        if _failure([*pip, "--version"]):
            sys.exit("This Python has no pip. On Debian or Ubuntu: sudo apt install python3-venv")
        _run_one_of([*pip, "install", _checked_requirements([uv_pin])])
        uv = os.path.join(_VENV, "bin", "uv")
    uv_install = ["env", "UV_SYSTEM_CERTS=1", uv, "pip", "install", "--python", _PYTHON]
    # Compiling everything takes most of a first launch, and Python does it for what gets imported.
    uv_install += ["--compile-bytecode"] * sys.dont_write_bytecode
    # The pins are complete, and leave out what packages that we only read data from would bring.
    for wanted in (_checked_requirements(pins), f"--editable={_ROOT}"):
        _run_one_of([*uv_install, "--no-deps", wanted], [*pip, "install", "--no-deps", wanted])
    # With bytecode in place, start-up is quick even where Python may not write any.
    folders = [os.path.join(_ROOT, "accelbench", name, "") for name in _SOURCE_FOLDERS]
    _failure([_PYTHON, "-m", "compileall", "-q", *folders])


def _checked_requirements(pins: list[str]) -> str:
    """The option with which pip and uv install those, and only if their checksums match."""
    from accelbench.packages import python_checksums

    path = os.path.join(_VENV, "requirements.txt")
    with open(path, "w", encoding="utf-8") as file:
        file.write(python_checksums.with_checksums(pins))
    return f"--requirement={path}"


def _run_one_of(*commands: list[str]) -> None:
    for command in commands:
        if (failure := _failure(command)) is None:
            return
    sys.exit(f"Cannot build {_VENV}:\n{failure}")


def _failure(command: list[str]) -> str | None:
    """The last lines that the command printed, if it failed."""
    import subprocess

    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_STEP_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"`{' '.join(command)}` did not end within {_STEP_SECONDS} s."
    last_lines = "\n".join((done.stdout + done.stderr).splitlines()[-10:])
    return (last_lines or f"{command[0]} failed") if done.returncode else None
