"""Keeps two commands that share a history from doing the same job at once.

On a disk it is a `flock`, which ends with its process. In a bucket it is an object with a time
limit, which is made, taken over and deleted only on the condition that nobody else has changed it.
"""

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import socket
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

import platformdirs

from accelbench import errors
from accelbench.config.invocation import Invocation
from accelbench.results.history import location

if TYPE_CHECKING:
    from accelbench.storage.gcs import GcsBucket

FORMAT = 1
_TRIES = 3
_log = logging.getLogger(__name__)


class LockHeld(errors.Error):
    """Another command holds the lock."""


class _Claim(NamedTuple):
    token: str
    holder: str
    seconds: float

    def encoded(self) -> bytes:
        return json.dumps({"format": FORMAT, **self._asdict()}).encode()


@contextlib.contextmanager
def held(flags: Invocation, name: str, seconds: float) -> Iterator[None]:
    """In a bucket, others may take it over after `seconds`, so the work must end before."""
    claim = _Claim(uuid.uuid4().hex, f"process {os.getpid()} on {socket.gethostname()}", seconds)
    stem = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16]
    if not flags.history_bucket:
        history = location.file_of(flags).resolve()
        with _on_disk(history.with_name(f"{history.name}.{stem}.lock"), name) as file:
            _sign(file, claim)
            yield
        return

    from accelbench.storage.gcs import GcsBucket

    bucket = GcsBucket(flags.history_bucket)
    folder = platformdirs.user_state_path("accelbench") / "locks"
    with _on_disk(folder / f"{bucket.local_name}.{stem}.lock", name) as file:
        # Whoever signed this file last has let go of it, so has ended.
        ended = _decode(file.read(), seconds).token
        generation = _take(bucket, f"locks/{stem}.json", name, claim, ended)
        try:
            _sign(file, claim)
            yield
        finally:
            try:
                bucket.delete(f"locks/{stem}.json", generation)
            except errors.Error as error:
                _log.warning("%s The lock stays until its time is up.", error)


@contextlib.contextmanager
def _on_disk(path: Path, name: str) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            file = stack.enter_context(path.open("a+b", buffering=0))
            file.seek(0)
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise LockHeld(
                f"The lock '{name}' is held by {_decode(file.read(), 0).holder}."
            ) from None
        except OSError as error:
            raise errors.Setup.InvalidSetupError(f"Cannot lock {path}: {error.strerror}.") from None
        yield file


def _sign(file: IO[bytes], claim: _Claim) -> None:
    with contextlib.suppress(OSError):  # The lock holds without it.
        file.truncate(0)
        file.write(claim.encoded())


def _take(bucket: "GcsBucket", path: str, name: str, claim: _Claim, ended: str) -> int:
    """Returns the generation. It reads back what it wrote, since a reply can be lost."""
    for _ in range(_TRIES):
        if (version := bucket.version(path)) is None:
            bucket.put(path, claim.encoded())
            continue
        if (content := bucket.get(path, version.generation)) is None:
            continue
        found = _decode(content, claim.seconds)
        if found.token == claim.token:
            return version.generation
        expires = version.created + found.seconds
        if time.time() < expires and not (ended and found.token == ended):
            until = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(expires))
            raise LockHeld(
                f"The lock '{name}' is held by {found.holder}, until {until} at the latest. "
                f"If that is known to have ended, delete {bucket}/{path}."
            )
        _log.warning("Taking over the lock '%s' from %s, which left it.", name, found.holder)
        bucket.put(path, claim.encoded(), generation=version.generation)
    raise LockHeld(f"The lock '{name}' keeps changing hands.")


def _decode(content: bytes, seconds: float) -> _Claim:
    """One that cannot be read still counts, for `seconds`. Later formats must keep these fields."""
    try:
        fields = json.loads(content)
        return _Claim(str(fields["token"]), str(fields["holder"]), float(fields["seconds"]))
    except (ValueError, KeyError, TypeError):
        return _Claim("", "another command", seconds)
