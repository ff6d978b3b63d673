"""Keeps a history from other users, as the run folders are. Its labels tell of paths and hosts."""

import contextlib
import os
import stat
from pathlib import Path


def own_folder(path: Path) -> None:
    """For one that holds nothing but accelbench's files. May raise OSError."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    close(path)


def create(path: Path) -> None:
    """Before SQLite does, which gives its journal the file's permissions. May raise OSError."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():  # Closing a file would drop this process's locks on it.
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))


def close(path: Path, *, unless_shared: bool = False) -> None:
    """Leaves it to its owner. One that only its group may use too was shared on purpose."""
    with contextlib.suppress(OSError):  # As on a file system that is read-only, or has no modes.
        found = path.stat()
        is_open = found.st_mode & (stat.S_IRWXO if unless_shared else stat.S_IRWXO | stat.S_IRWXG)
        is_device = not (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode))
        if is_open and found.st_uid == os.geteuid() and not is_device:
            path.chmod(found.st_mode & stat.S_IRWXU)
