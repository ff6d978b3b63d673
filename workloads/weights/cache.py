"""Folders that are made once and then kept. Neither a kill nor a second run can spoil one."""

import contextlib
import fcntl
import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..data.reporting import DataError, say

_SECONDS_BETWEEN_NOTICES = 60


class Cache:
    def __init__(self, root: Path) -> None:
        self._root = root
        self.made = 0

    def folder(self, kind: str, origin: str, version: str, make: Callable[[Path], object]) -> Path:
        """One version of each `origin` is kept. `make` may find what a killed run had finished."""
        home = self._root / f"{kind}-{_digest(origin)}"
        folder = home / _digest(version)
        record = folder.with_suffix(".json")
        home.mkdir(parents=True, exist_ok=True)
        with _locked(home):
            if record.exists() and record.read_text() == _listing(folder):
                return folder
            record.unlink(missing_ok=True)
            for other in home.iterdir():
                if other.is_dir() and other != folder:
                    other.with_suffix(".json").unlink(missing_ok=True)
                    shutil.rmtree(other)
            folder.mkdir(exist_ok=True)
            make(folder)
            record.write_text(_listing(folder))
            self.made += 1
        return folder


def require_space(folder: Path, needed: int) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise DataError(
            f"The model needs {needed / 1e9:,.1f} GB more in {folder}, whose disk has "
            f"{free / 1e9:,.1f} GB free. Make room, or name another place with --data_root."
        )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


def _listing(folder: Path) -> str:
    """Changes when someone removes or edits a file."""
    found = {str(p.relative_to(folder)): p.stat() for p in folder.rglob("*") if p.is_file()}
    return json.dumps({name: (s.st_size, s.st_mtime_ns) for name, s in sorted(found.items())})


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    with (folder / "lock").open("w") as lock:
        next_notice = 0.0
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > next_notice:  # Or this job would be taken for one that hangs.
                    next_notice = time.monotonic() + _SECONDS_BETWEEN_NOTICES
                    say(notice=f"Waiting for another run that writes to {folder}.")
                time.sleep(0.1)
        yield
