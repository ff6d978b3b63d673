"""Records runs in a bucket as they go. It only writes, so it needs no cache of the history."""

import logging
from collections import defaultdict
from collections.abc import Iterable

from accelbench.parallel import in_parallel
from accelbench.results.history import shelf
from accelbench.results.history.database import HistoryError
from accelbench.results.history.model import UNFINISHED, Run
from accelbench.results.objects import CONNECTIONS, CloudError
from accelbench.results.records import Record

_log = logging.getLogger(__name__)


class BucketRecorder:
    def __init__(self, place: str) -> None:
        self._shelf = shelf.Shelf(place)
        self._parts: dict[str, dict[str, list[Record]]] = defaultdict(dict)
        self._is_down = False

    def add(self, samples: Iterable[Record], status: str) -> None:
        """Stores them at once, as this machine may be gone before the run ends."""
        by_run = defaultdict(list)
        for each in samples:
            by_run[each["run_uri"]].append(each)
        for run_id, rows in by_run.items():
            name, packed = shelf.of_run(rows, status, folder=shelf.PARTS)
            self._parts[run_id][name] = rows
            self._put(name, packed)

    def mark(self, run: Run) -> None:
        """An ending that `finish` will repeat, for a run that still holds its machines."""
        name, packed = shelf.of_run([], UNFINISHED, run, folder=shelf.PARTS)
        self._parts[run.id][name] = []
        self._put(name, packed)

    def finish(self, run: Run) -> None:
        parts = self._parts.pop(run.id, {})
        self._is_down = False  # No machine waits for this.
        self._put(*shelf.of_run([row for rows in parts.values() for row in rows], UNFINISHED, run))
        if not self._is_down:
            in_parallel(self._shelf.discard, parts, CONNECTIONS)

    def _put(self, name: str, packed: bytes) -> None:
        if not self._is_down:
            try:
                self._shelf.write(name, packed)
                return
            except CloudError as error:
                self._is_down = True
                _log.warning("%s It is kept on this machine, and tried again.", error)
        try:
            self._shelf.keep_for_later(name, packed)
        except OSError as error:
            raise HistoryError(f"Cannot write {error.filename}: {error.strerror}.") from None
