"""Secrets that come in variables, which keeps them out of the process list."""

import contextlib
import os
import shlex
from collections.abc import Iterator

from accelbench import errors
from accelbench.config import secrets
from accelbench.config.invocation import SECRET_FLAGS_VARIABLE, SECRET_VARIABLES, WEBHOOK_VARIABLE


def learn_secrets() -> None:
    """A program that inherits a token may print it."""
    secrets.learn([f"{name}={value}" for name, value in os.environ.items()])
    secrets.learn_whole(os.environ.get(WEBHOOK_VARIABLE, ""))


def secret_flags() -> list[str]:
    """Each value counts as a secret, whether or not it looks like one."""
    try:
        words = shlex.split(os.environ.get(SECRET_FLAGS_VARIABLE, ""))
    except ValueError:
        raise errors.Config.ParseError(f"{SECRET_FLAGS_VARIABLE} has an unclosed quote.") from None
    for word in words:
        name, has_value, value = word.partition("=")
        if not (name.startswith("--") and has_value):
            raise errors.Config.ParseError(
                f"{SECRET_FLAGS_VARIABLE} must hold only flags of the form --NAME=VALUE. "
                "Put quotes around a value that has spaces."
            )
        secrets.learn_flag(name.removeprefix("--"), value)
    return words


@contextlib.contextmanager
def without_secrets() -> Iterator[None]:
    """They are for this process, and not for a Local command or a Slurm job."""
    taken = {name: os.environ.pop(name) for name in SECRET_VARIABLES if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(taken)
