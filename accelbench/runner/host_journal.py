"""Every run that may have something on machines that outlast it: this one, and the user's hosts.

An entry is written before the first connection, and removed after teardown. Its controller holds a
lock beside it, which ends with the process. So a free lock proves that the controller is gone.
"""

import contextlib
import fcntl
import json
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, BinaryIO

from accelbench import files, providers
from accelbench.remote.transport import Route
from accelbench.runner import journal, polling

FORMAT = 1
_log = logging.getLogger(__name__)
_SWEEP_SECONDS = 600


class State(StrEnum):
    WORKING = "working"
    """Or killed, if its lock is free."""
    HELD = "held"
    """Between two stages."""
    STOPPED = "stopped"
    """It was killed, and only its files are left."""
    ABANDONED = "abandoned"
    """Its removal was tried, and failed."""


@dataclass(frozen=True)
class Host:
    cloud: str
    name: str
    route: dict[str, Any]
    """As its provider keeps it."""
    folder: str

    @classmethod
    def of(cls, cloud: str, route: Route, folder: str) -> "Host":
        return cls(cloud, str(route), providers.host_provider(cloud).keep_route(route), folder)


@dataclass(frozen=True)
class Entry:
    run_id: str
    run_folder: str | None
    """TEMP_DIR/runs/RUN_URI/UID, on the controller. A subcommand's work has none."""
    hosts: tuple[Host, ...]
    can_resume: bool = False
    """Its benchmark can rejoin a job and report the result."""
    state: State = State.WORKING

    @property
    def path(self) -> Path:
        return _folder() / f"{self.run_id}.json"


class Claim:
    """A controller's hold on its own run's entry. Without a journal, the run goes on."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self._lock: BinaryIO | None = None

    def take(self) -> None:
        try:
            _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = self._lock = _open_lock(self._entry)
            waiting_for = f"another pkb to let go of {lock.name}"
            polling.until(lambda: _try_lock(lock, fcntl.LOCK_EX), _SWEEP_SECONDS, waiting_for)
            _write(self._entry)
        except OSError as error:
            _log.warning(
                "Cannot write the journal in %s: %s. Should this run be killed, only "
                "--run_stage=teardown will find what it leaves.",
                *(_folder(), error.strerror),
            )

    def leave(self, state: State | None) -> None:
        """None says that nothing is left. Only the first call counts."""
        lock, self._lock = self._lock, None
        if lock:
            with lock:
                update(self._entry, state)


def update(entry: Entry, state: State | None) -> None:
    """If it fails, the entry stays, and a sweep looks once more."""
    with contextlib.suppress(OSError):
        if state:
            _write(replace(entry, state=state))
        else:
            entry.path.unlink(missing_ok=True)
            entry.path.with_suffix(".lock").unlink(missing_ok=True)


@contextlib.contextmanager
def unattended() -> Iterator[tuple[list[Entry], list[Entry], list[str]]]:
    """The entries without a controller, those with one, and what is wrong with other files.

    No controller takes up one of the first meanwhile.
    """
    free, live, problems = list[Entry](), list[Entry](), list[str]()
    with contextlib.ExitStack() as locks:
        for path in sorted(_folder().glob("*.json")):
            try:
                lock = locks.enter_context(path.with_suffix(".lock").open("r+b"))
                entries = free if _try_lock(lock, fcntl.LOCK_SH) else live
                entries.append(_decode(path.read_bytes()))  # Only now is it sure to be current.
            except (OSError, ValueError) as error:
                if path.exists():  # Or else its run has just finished.
                    problems.append(f"the journal file {path}: {error}")
        yield free, live, problems


def _folder() -> Path:
    return journal.folder() / "hosts"


def _open_lock(entry: Entry) -> BinaryIO:
    return entry.path.with_suffix(".lock").open("ab")


def _try_lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _write(entry: Entry) -> None:
    with files.replacing(entry.path) as file:
        json.dump({"format": FORMAT, **asdict(entry)}, file, indent=1)


def _decode(text: bytes) -> Entry:
    try:
        content = dict(json.loads(text))
        if content.pop("format") > FORMAT:
            raise ValueError("it was written by a newer accelbench")
        hosts = tuple(Host(**each) for each in content.pop("hosts"))
        return Entry(hosts=hosts, state=State(content.pop("state")), **content)
    except (KeyError, TypeError) as error:
        raise ValueError(f"it is damaged ({error})") from None
