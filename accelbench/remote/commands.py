"""From a command line to a request, and from its outcome to a log entry or an error."""

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from accelbench import errors
from accelbench.remote.transport import Command, Outcome, Route

_log = logging.getLogger(__name__)

PathLike: TypeAlias = str | os.PathLike[str]
CommandLine: TypeAlias = str | Sequence[PathLike | int | float]
"""A string is run by bash. A list is run as it stands, with no shell to reinterpret it."""

_LOGGED_CHARACTERS = 4000
_SHOWN_LINES = 8


def request(
    command: CommandLine,
    login_shell: bool,
    env: Mapping[str, str] | None,
    timeout: float | None,
    *,
    may_sudo: bool,
) -> Command:
    if isinstance(command, str):
        argv = ["bash", "--login" if login_shell else "--norc", "-c", command]
    elif not command:
        raise ValueError("The command is an empty list.")
    else:
        shell = ["bash", "--login", "-c", 'exec "$@"', "bash"] if login_shell else []
        argv = [*shell, *map(str, command)]
    return Command(argv, dict(env or {}), timeout, may_sudo=may_sudo)


def judge(
    name: str,
    route: Route,
    shown: str,
    outcome: Outcome,
    said: tuple[str, str],
    timeout: float | None,
    ignore_failure: bool,
) -> int:
    """Logs how the command ended. Returns its exit status, or raises."""
    # One NUL would make grep take the whole log for a binary file.
    stdout, stderr = (text[-_LOGGED_CHARACTERS:].rstrip().replace("\0", "\\0") for text in said)
    streams = [f"\n{n}: {t}" for n, t in (("stdout", stdout), ("stderr", stderr)) if t]
    _log.debug("%s: %s%s", name, outcome.stopped or f"exit {outcome.code}", "".join(streams))
    if outcome.code is not None and not outcome.stopped and (ignore_failure or not outcome.code):
        return outcome.code

    last_words = (stderr or stdout).splitlines()[-_SHOWN_LINES:]
    detail = "".join(f"\n  {line[:300]}" for line in last_words)
    subject = f"On {name} ({route}), `{_shorten(shown)}`"
    if outcome.stopped == "timeout":
        raise errors.VmUtil.IssueCommandTimeoutError(
            f"{subject} timed out after {timeout:g} s.{detail}"
        )
    if outcome.stopped == "stalled":
        raise errors.VmUtil.IssueCommandTimeoutError(
            f"{subject} made no progress: for the whole of the default deadline it printed "
            f"nothing, and the machine was idle. To wait longer, give --timeout_minutes.{detail}"
        )
    if outcome.stopped == "hangup":
        raise errors.VirtualMachine.ConnectionLostError(f"{subject} ended with its connection.")
    ending = f"failed with exit status {outcome.code}"
    if outcome.stopped:
        ending = f"ended early: {outcome.stopped}"
    raise errors.VirtualMachine.RemoteCommandError(f"{subject} {ending}.{detail}")


def display(command: CommandLine) -> str:
    return command if isinstance(command, str) else shlex.join(map(str, command))


def _shorten(text: str, limit: int = 200) -> str:
    text = " ".join(text.split())
    return text if len(text) <= limit else f"{text[:limit]}..."
