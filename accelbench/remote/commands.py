"""From a command line to a request, and from its outcome to a log entry or an error."""

import logging
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from accelbench import errors
from accelbench.config import secrets
from accelbench.remote.limits import Limit
from accelbench.remote.transport import Command, Outcome, Route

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


def judge(
    name: str,
    route: Route,
    shown: str,
    outcome: Outcome,
    said: tuple[str, str],
    limit: Limit,
    ignore_failure: bool,
) -> int:
    """Logs how the command ended. Returns its exit status, or raises."""
    # One NUL would make grep take the whole log for a binary file.
    stdout, stderr = (_tail(text).rstrip().replace("\0", "\\0") for text in said)
    streams = [f"\n{n}: {t}" for n, t in (("stdout", stdout), ("stderr", stderr)) if t]
    _log.debug("%s: %s%s", name, outcome.stopped or f"exit {outcome.code}", "".join(streams))
    if outcome.code is not None and not outcome.stopped and (ignore_failure or not outcome.code):
        return outcome.code

    last_words = (stderr or stdout).splitlines()[-_SHOWN_LINES:]
    detail = "".join(f"\n  {line[:300]}" for line in last_words)
    subject = f"On {name} ({route}), `{_shorten(shown)}`"
    if outcome.stopped in ("timeout", "stalled"):
        if outcome.stopped == "timeout":
            ending = f"timed out after {limit.seconds:g} s."
        else:
            idle = "did no work" if limit.works_alone else "the machine was idle"
            ending = (
                f"made no progress: for {limit.stall_seconds:g} s it printed nothing, and {idle}."
            )
        raise errors.VmUtil.IssueCommandTimeoutError(
            f"{subject} {ending} {limit.advice}".rstrip() + detail
        )
    if outcome.stopped == "hangup":
        raise errors.VirtualMachine.ConnectionLostError(f"{subject} ended with its connection.")
    ending = f"failed with exit status {outcome.code}"
    if outcome.stopped:
        ending = f"ended early: {outcome.stopped}"
    raise errors.VirtualMachine.RemoteCommandError(f"{subject} {ending}.{detail}")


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
    return str(secrets.hidden(text[-_SEARCHED_CHARACTERS:])[-_LOGGED_CHARACTERS:])


def _shorten(text: str, limit: int = 200) -> str:
    text = " ".join(secrets.hidden(text).split())
    return text if len(text) <= limit else f"{text[:limit]}..."
