"""What a command counts on, and a scheduler or a container may not have given it."""

import getpass
import os
import sys

from accelbench import errors

_XDG_FOLDERS = ("XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")


def open_closed_streams() -> None:
    """Or the next file that is opened would take a stream's number, and get what is printed."""
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), number)
            os.set_inheritable(number, True)
            setattr(sys, name, os.fdopen(number, "w" if number else "r", errors="replace"))


def name_the_user() -> None:
    """With `docker run --user`, a user has a number and no name."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["LOGNAME"] = f"uid{os.getuid()}"


def require_folders() -> None:
    try:
        os.getcwd()
    except FileNotFoundError:
        raise errors.Setup.InvalidSetupError(
            "The working folder has been deleted. Change to another."
        ) from None
    if os.path.expanduser("~") == "~" and not all(map(os.environ.get, _XDG_FOLDERS)):
        raise errors.Setup.InvalidSetupError("You have no home folder to keep runs in. Set HOME.")
