"""From a command line to a request, and from its outcome to a log entry or an error."""

import logging
import os
import shlex
import signal
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from accelbench import errors
from accelbench.config import secrets
from accelbench.remote.limits import Limit
from accelbench.remote.transport import KILLED, Command, Outcome

_log = logging.getLogger(__name__)
_T = TypeVar("_T")

PathLike: TypeAlias = str | os.PathLike[str]
CommandLine: TypeAlias = str | Sequence[PathLike | int | float]
"""A string is run by bash. A list is run as it stands, with no shell to reinterpret it."""

_LOGGED_CHARACTERS = 4000
_SEARCHED_CHARACTERS = 100_000
_SHOWN_LINES = 8


def request(
    command: CommandLine,
    login_shell: bool,
    env: Mapping[str, str] | None,
    timeout: float | None,
    *,
    may_sudo: bool,
    limit: Limit,
) -> Command:
    if isinstance(command, str):
        argv = ["bash", "--login" if login_shell else "--norc", "-c", command]
    elif not command:
        raise ValueError("The command is an empty list.")
    else:
        shell = ["bash", "--login", "-c", 'exec "$@"', "bash"] if login_shell else []
        argv = [*shell, *map(str, command)]
    return Command(argv, dict(env or {}), timeout, may_sudo, limit.stall_seconds, limit.works_alone)


def check(
    machine: str,
    shown: str,
    outcome: Outcome,
    output: tuple[str, str],
    limit: Limit,
    *,
    ignore_failure: bool,
    hide_output: bool = False,
    failure: type[errors.CommandError] = errors.VirtualMachine.RemoteCommandError,
) -> int:
    """Logs how the command ended. Returns its exit status, or raises."""
    stdout, stderr = ("", "") if hide_output else map(_tail, output)
    streams = [f"\n{n}: {t}" for n, t in (("stdout", stdout), ("stderr", stderr)) if t]
    _log.debug("%s: %s%s", machine, outcome.stopped or f"exit {outcome.code}", "".join(streams))
    if outcome.code is not None and not outcome.stopped and (ignore_failure or not outcome.code):
        return outcome.code

    subject = f"On {machine}, `{_shorten(shown)}`"
    match outcome.stopped:
        case "hangup":
            raise errors.VirtualMachine.ConnectionLostError(f"{subject} ended with its connection.")
        case "timeout":
            failure = errors.VmUtil.IssueCommandTimeoutError
            ending = f"timed out after {limit.seconds:g} s. {limit.advice}"
        case "stalled":
            failure = errors.VmUtil.IssueCommandTimeoutError
            idle = "did no work" if limit.works_alone else "the machine was idle"
            silence = f"for {limit.stall_seconds:g} s it printed nothing, and {idle}"
            ending = f"made no progress: {silence}. {limit.advice}"
        case None if outcome.code and outcome.ran_out_of_memory:
            ending = f"{describe_memory_kill(outcome.code)}. Give it more, or make it use less."
        case None:
            ending = f"failed with exit status {outcome.code}."
        case cause:
            ending = f"ended early: {cause}."
    raise failure(
        f"{subject} {ending}".rstrip(),
        exit_status=None if outcome.stopped else outcome.code,
        stdout=output[0],
        stderr=output[1],
        last_lines=last_lines(stderr or stdout),
    )


def describe_status(status: int) -> str:
    if status - 128 not in set(signal.Signals):
        return f"failed with exit status {status}"
    name = signal.Signals(status - 128).name
    return f"was killed by {name}" + (", perhaps for want of memory" if name == "SIGKILL" else "")


def describe_memory_kill(status: int) -> str:
    """The kernel counts its kills, and does not say whose process each was."""
    if status == KILLED:
        return "was killed by the kernel for want of memory"
    return f"failed with exit status {status} after the kernel killed a process for want of memory"


def last_lines(output: str, count: int = _SHOWN_LINES) -> str:
    """The end of a program's output, fit for a message."""
    return "\n".join(f"  {line[:300]}" for line in _tail(output).splitlines()[-count:])


def with_tries(limit: Limit, attempt: Callable[[], _T]) -> _T:
    """Repeats only what ran into its limit, and so was ended."""
    for number in range(1, limit.tries):
        try:
            return attempt()
        except errors.VmUtil.IssueCommandTimeoutError as error:
            _log.warning("%s\nTrying again (%d of %d).", error, number, limit.tries - 1)
    return attempt()


def display(command: CommandLine) -> str:
    return command if isinstance(command, str) else shlex.join(map(str, command))


def _tail(text: str) -> str:
    """A secret that was cut in two could no longer be masked."""
    tail = str(secrets.hidden(text[-_SEARCHED_CHARACTERS:])[-_LOGGED_CHARACTERS:])
    # One NUL would make grep take the whole log for a binary file.
    return tail.rstrip().replace("\0", "\\0")


def _shorten(text: str, limit: int = 200) -> str:
    text = " ".join(secrets.hidden(text).split())
    return text if len(text) <= limit else f"{text[:limit]}..."
