"""Records runs in a bucket as they go. It only writes, so it needs no cache of the history."""

import logging
from collections import defaultdict
from collections.abc import Iterable

from accelbench.parallel import in_parallel
from accelbench.results.history import bucket_objects
from accelbench.results.history.database import HistoryError
from accelbench.results.history.model import UNFINISHED, Run
from accelbench.results.records import Record
from accelbench.storage.base import StorageError
from accelbench.storage.gcs import CONNECTIONS

_log = logging.getLogger(__name__)


class BucketRecorder:
    def __init__(self, place: str) -> None:
        self._bucket = bucket_objects.HistoryBucket(place)
        self._parts: dict[str, dict[str, list[Record]]] = defaultdict(dict)
        self._is_down = False

    def add(self, samples: Iterable[Record], status: str) -> None:
        """Stores them at once, as this machine may be gone before the run ends."""
        by_run = defaultdict(list)
        for each in samples:
            by_run[each["run_uri"]].append(each)
        for run_id, rows in by_run.items():
            name, packed = bucket_objects.of_run(rows, status, folder=bucket_objects.PARTS)
            self._parts[run_id][name] = rows
            self._put(name, packed)

    def mark(self, run: Run) -> None:
        """An ending that `finish` will repeat, for a run that still holds its machines."""
        name, packed = bucket_objects.of_run([], UNFINISHED, run, folder=bucket_objects.PARTS)
        self._parts[run.id][name] = []
        self._put(name, packed)

    def finish(self, run: Run) -> None:
        parts = self._parts.pop(run.id, {})
        self._is_down = False  # No machine waits for this.
        samples = [row for rows in parts.values() for row in rows]
        self._put(*bucket_objects.of_run(samples, UNFINISHED, run))
        if not self._is_down:
            in_parallel(self._bucket.discard, parts, CONNECTIONS)

    def _put(self, name: str, packed: bytes) -> None:
        if not self._is_down:
            try:
                self._bucket.put(name, packed)
                return
            except StorageError as error:
                self._is_down = True
                _log.warning("%s It is kept on this machine, and tried again.", error)
        try:
            self._bucket.keep_for_later(name, packed)
        except OSError as error:
            raise HistoryError(f"Cannot write {error.filename}: {error.strerror}.") from None
