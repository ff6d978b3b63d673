"""PKB's `vm_util`."""

import functools
import logging
import os
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, Any, ParamSpec, TypeVar

from absl import flags

from accelbench import errors
from accelbench.config import settings
from accelbench.packages import pkb_folders
from accelbench.remote import commands
from accelbench.remote.commands import PathLike
from accelbench.remote.limits import Limit
from accelbench.remote.transport import Outcome
from accelbench.remote.vm import Vm
from accelbench.runner.context import current_run

VM_TMP_DIR = pkb_folders.TEMP_DIR

_log = logging.getLogger(__name__)
_P = ParamSpec("_P")
_R = TypeVar("_R")


class RetryError(errors.Error):
    pass


class TimeoutExceededRetryError(RetryError):
    substatus = errors.Substatus.COMMAND_TIMEOUT


class RetriesExceededRetryError(RetryError):
    substatus = errors.Substatus.RETRIES_EXCEEDED


class IpAddressSubset:
    """The values of `--ip_addresses`."""

    ALL = INTERNAL, EXTERNAL, BOTH, REACHABLE = settings.IP_ADDRESSES


def ShouldRunOnExternalIpAddress(ip_type: str | None = None) -> bool:
    return (ip_type or flags.FLAGS["ip_addresses"].value) != IpAddressSubset.INTERNAL


def ShouldRunOnInternalIpAddress(
    sending_vm: Vm, receiving_vm: Vm, ip_type: str | None = None
) -> bool:
    chosen = ip_type or flags.FLAGS["ip_addresses"].value
    if chosen == IpAddressSubset.REACHABLE:
        return sending_vm.IsReachable(receiving_vm)
    return chosen != IpAddressSubset.EXTERNAL


def IssueCommand(
    cmd: Iterable[PathLike],
    env: Mapping[str, str] | None = None,
    timeout: float | None = 300,
    cwd: PathLike | None = None,
    should_pre_log: bool = True,
    raise_on_failure: bool = True,
    suppress_failure: Callable[[str, str, int], bool] | None = None,
    suppress_logging: bool = False,
    raise_on_timeout: bool = True,
    stack_level: int = 1,
    log_to_short_log: bool = True,
) -> tuple[str, str, int]:
    """Runs a program on the controller, with no shell. `env` replaces the whole environment."""
    if isinstance(cmd, str):
        raise ValueError("IssueCommand takes a list of words, not a string.")
    argv = [str(word) for word in cmd]
    stdout, stderr, status, has_timed_out = _run(argv, env, cwd, timeout)
    if (
        status
        and not has_timed_out
        and suppress_failure
        and suppress_failure(stdout, stderr, status)
    ):
        return stdout, "", 0
    commands.check(
        "the controller",
        commands.display(argv),
        Outcome(status, "timeout" if has_timed_out and raise_on_timeout else None),
        (stdout, stderr),
        Limit(timeout),
        ignore_failure=not raise_on_failure,
        hide_output=suppress_logging,
        failure=errors.VmUtil.IssueCommandError,
    )
    return stdout, stderr, status


def _run(
    argv: list[str], env: Mapping[str, str] | None, cwd: PathLike | None, timeout: float | None
) -> tuple[str, str, int, bool]:
    """Into files, because a pipe would make it wait for whatever the program leaves running."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": stdout, "stderr": stderr}
        try:
            status = subprocess.call(argv, env=env, cwd=cwd, timeout=timeout, **streams)
            has_timed_out = False
        except subprocess.TimeoutExpired:
            status, has_timed_out = -signal.SIGKILL, True
        return _text(stdout), _text(stderr), status, has_timed_out


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def GetTempDir() -> str:
    """The run's folder on the controller."""
    if run := current_run():
        return str(run.output_folder.parent)
    raise errors.Setup.InvalidSetupError("vm_util.GetTempDir works only once a run has begun.")


def PrependTempDir(file_name: str) -> str:
    return os.path.join(GetTempDir(), file_name)


def ReplaceText(
    vm: Vm, current_value: str, new_value: str, file_name: str, regex_char: str = "/"
) -> None:
    """Replaces the first match on each line, with `sed -r`.

    Modules write these arguments for a shell: the pattern and its replacement as they would stand
    between double quotes, and the file perhaps with `~` or `*`. So they are not quoted further.
    """
    script = regex_char.join(["s", current_value, new_value, ""])
    vm.RemoteCommand(f'sed --in-place --regexp-extended "{script}" {file_name}')


def CreateRemoteFile(
    vm: Vm, file_contents: str | bytes, file_path: str, write_mode: str = "w"
) -> None:
    """The type of the contents says all that `write_mode` would."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, os.path.basename(file_path))
        file.write_bytes(
            file_contents.encode() if isinstance(file_contents, str) else file_contents
        )
        vm.PushFile(file, file_path)


def Retry(
    poll_interval: float = 30,
    max_retries: int = -1,
    timeout: float | None = None,
    fuzz: float = 0.5,
    log_errors: bool = True,
    retryable_exceptions: type[Exception] | tuple[type[Exception], ...] | None = None,
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """Calls a function until it returns. -1 lifts a limit, and None is `--default_timeout`."""
    passing = Exception if retryable_exceptions is None else retryable_exceptions

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        @functools.wraps(function)
        def persist(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            limit: Any = flags.FLAGS["default_timeout"].value if timeout is None else timeout
            started, call = time.monotonic(), 0
            while True:
                call += 1
                try:
                    return function(*args, **kwargs)
                except passing as error:
                    message = f"Call {call} of {function.__name__} failed: {error}"
                    pause = poll_interval * random.uniform(1 - fuzz, 1)
                    if 0 <= max_retries < call:
                        raise RetriesExceededRetryError(message) from error
                    if 0 <= limit <= time.monotonic() + pause - started:
                        raise TimeoutExceededRetryError(f"{limit:g} s are up. {message}") from error
                if log_errors:
                    _log.debug("%s", message)
                time.sleep(pause)

        return persist

    return decorate
