"""The objects of a history in a bucket. Each is gzipped JSON, written once and never changed."""

import contextlib
import gzip
import hashlib
import json
import operator
import time
import uuid
import zlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TypedDict

import msgspec
import platformdirs

from accelbench import files
from accelbench.results.history import privacy
from accelbench.results.history.model import UNFINISHED, Note, Run
from accelbench.results.records import Record
from accelbench.storage.base import StorageError
from accelbench.storage.gcs import GcsBucket

FORMAT = 1
RUNS, NOTES = "runs", "notes"
PARTS = "parts"
"""The samples of a run that has not ended. They are deleted once its own object holds them."""
_run_and_time = operator.itemgetter("run_uri", "timestamp")


class _Sample(TypedDict):
    timestamp: float
    test: str
    metric: str
    value: float
    unit: str
    product_name: Any
    official: Any
    owner: Any
    run_uri: str
    sample_uri: str
    labels: str


class Content(msgspec.Struct):
    samples: list[_Sample] = msgspec.field(default_factory=list)
    status: str = UNFINISHED
    """Of a run that these samples are the first news of."""
    ending: Run | None = None
    note: Note | None = None


def decode(packed: bytes) -> Content:
    """Raises ValueError, which says why."""
    try:
        fields = json.loads(gzip.decompress(packed))
        if fields["format"] <= FORMAT:
            return msgspec.convert(fields, Content)
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError, msgspec.MsgspecError):
        raise ValueError("it is damaged") from None
    raise ValueError("it was written by a newer accelbench")


def _encode(**fields: Any) -> bytes:
    return gzip.compress(json.dumps({"format": FORMAT, **fields}).encode(), 6, mtime=0)


def of_run(
    samples: Sequence[Record], status: str, ending: Run | None = None, folder: str = RUNS
) -> tuple[str, bytes]:
    """A name and its content. The names of a run's endings sort by time."""
    rows = [{field: each.get(field) for field in _Sample.__annotations__} for each in samples]
    packed = _encode(samples=rows, status=status, ending=ending and asdict(ending))
    run, when = (ending.id, ending.time) if ending else _run_and_time(samples[0])
    stamp = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(when))}.{int(when % 1 * 1e6):06}"
    readable = "".join(c for c in str(run)[:49] if c.isascii() and (c.isalnum() or c == "-"))
    return f"{folder}/{stamp}-{readable}-{hashlib.sha256(packed).hexdigest()[:16]}.json.gz", packed


def of_note(note: Note) -> tuple[str, bytes]:
    """The name depends only on the kind and the key, so the bucket decides which is first."""
    digest = hashlib.sha256(json.dumps([note.kind, note.key]).encode()).hexdigest()[:32]
    return f"{NOTES}/{digest}.json.gz", _encode(note=note, writer=uuid.uuid4().hex)


class HistoryBucket(GcsBucket):
    """Holds back on this disk what the bucket does not take."""

    def __init__(self, place: str) -> None:
        super().__init__(place)
        state = platformdirs.user_state_path("accelbench")
        self._waiting = state / "unsent" / self.local_name
        privacy.close(self._waiting.parent)

    def keep_for_later(self, name: str, packed: bytes) -> None:
        """May raise OSError."""
        privacy.own_folder(self._waiting.parent)
        (self._waiting / name).parent.mkdir(parents=True, exist_ok=True)
        with files.replacing(self._waiting / name) as file:
            file.buffer.write(packed)

    def discard(self, name: str) -> None:
        """For a part whose samples are safe elsewhere."""
        (self._waiting / name).unlink(missing_ok=True)
        with contextlib.suppress(StorageError):
            self.delete(name)

    def send_waiting(self) -> None:
        for path in sorted(self._waiting.glob("*/*.gz")):
            with contextlib.suppress(FileNotFoundError):  # Another process has sent it.
                self.put(str(path.relative_to(self._waiting)), path.read_bytes())
                path.unlink()
