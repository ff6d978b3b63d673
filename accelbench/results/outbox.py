"""Uploads that have not arrived yet: on this disk, and in the history's bucket if there is one.

Each is one file: a line of JSON that says where it goes, and then the bytes. Sending one twice, or
from two runners at once, does no harm.
"""

import contextlib
import gzip
import hashlib
import json
import logging
import shutil
import tempfile
import zlib
from dataclasses import asdict, dataclass
from typing import IO

import platformdirs

from accelbench import errors, files
from accelbench.storage.base import StorageError
from accelbench.storage.gcs import GcsBucket

FORMAT = 1
BIGQUERY, STORAGE = "bigquery", "storage"
_FOLDER = "outbox"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Destination:
    service: str
    place: str
    """A table, or a bucket with its prefix."""
    name: str = ""
    """The object's."""
    project: str | None = None
    """The load job's."""


class Outbox:
    def __init__(self, history_bucket: str | None) -> None:
        self._folder = platformdirs.user_state_path("accelbench") / _FOLDER
        self._bucket = GcsBucket(history_bucket) if history_bucket else None

    def put(self, destination: Destination, content: IO[bytes]) -> None:
        """May raise OSError."""
        header = json.dumps({"format": FORMAT, **asdict(destination)}).encode() + b"\n"
        content.seek(0)
        digest = hashlib.sha256(header)
        while block := content.read(1 << 20):
            digest.update(block)
        content.seek(0)
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with (
            files.replacing(self._folder / f"{digest.hexdigest()[:32]}.gz") as file,
            gzip.GzipFile("", "wb", 1, file.buffer) as packed,  # For its checksum, above all.
        ):
            packed.write(header)
            shutil.copyfileobj(content, packed)

    def send_all(self) -> list[str]:
        """Returns what went wrong."""
        here = {path.name for path in self._folder.glob("*.gz")}
        shared: set[str] = set()
        problems = []
        try:
            self._share(here, shared)
        except (StorageError, OSError) as error:
            problems.append(f"{error} Uploads that fail are kept only on this machine.")
        for name in sorted(here | shared):
            kept = f"{self._bucket}/{_FOLDER}/{name}" if name in shared else self._folder / name
            try:
                self._send(name, is_shared=name in shared)
            except errors.Error as error:
                problems.append(f"{error} The next run tries again; to give up, delete {kept}.")
            except (ValueError, EOFError, zlib.error, OSError) as error:
                problems.append(f"Cannot read the waiting upload {kept}: {error}.")
        return problems

    def _share(self, here: set[str], shared: set[str]) -> None:
        """Moves ours to the bucket before any is tried, since this machine may not last."""
        if not self._bucket:
            return
        shared |= {name.removeprefix(f"{_FOLDER}/") for name in self._bucket.names(_FOLDER)}
        for name in here:
            with contextlib.suppress(FileNotFoundError), (self._folder / name).open("rb") as file:
                self._bucket.put(f"{_FOLDER}/{name}", file)
                shared.add(name)
                (self._folder / name).unlink()

    def _send(self, name: str, *, is_shared: bool) -> None:
        """One that is gone has been sent by somebody else."""
        key = name.removesuffix(".gz")
        if self._bucket and is_shared:
            with tempfile.TemporaryFile() as copy:
                if self._bucket.download(f"{_FOLDER}/{name}", copy):
                    _deliver(copy, key)
            self._bucket.delete(f"{_FOLDER}/{name}")
        else:
            with contextlib.suppress(FileNotFoundError), (self._folder / name).open("rb") as file:
                _deliver(file, key)
                (self._folder / name).unlink()


def _deliver(file: IO[bytes], key: str) -> None:
    file.seek(0)
    with gzip.GzipFile("", "rb", fileobj=file) as packed, tempfile.TemporaryFile() as content:
        destination = _destination(packed.readline())
        shutil.copyfileobj(packed, content)
        if destination.service == BIGQUERY:
            from accelbench.results.bigquery import Table

            Table(destination.place, destination.project).load(content, key)
            _log.info("Loaded the results into %s.", destination.place)
        else:
            bucket = GcsBucket(destination.place)
            bucket.put(destination.name, content)
            _log.info("Uploaded %s/%s.", bucket, destination.name)


def _destination(header: bytes) -> Destination:
    try:
        fields = dict(json.loads(header))
        if fields.pop("format") > FORMAT:
            raise ValueError("it was written by a newer accelbench")
        return Destination(**fields)
    except (KeyError, TypeError) as error:
        raise ValueError(f"it is damaged ({error})") from None
