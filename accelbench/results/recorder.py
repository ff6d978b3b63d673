"""Puts each run into the history as it goes. A history that fails must not fail the run."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from accelbench import errors
from accelbench.config.invocation import Invocation
from accelbench.results import records
from accelbench.results.history.model import UNFINISHED, Run
from accelbench.results.records import Record
from accelbench.results.status import RunResult

if TYPE_CHECKING:
    from accelbench.results.history.bucket_recorder import BucketRecorder
    from accelbench.results.history.store import History

_log = logging.getLogger(__name__)


class Recorder:
    """The file is opened for each write, as a connection must not cross a fork."""

    def __init__(self, flags: Invocation) -> None:
        self._flags = flags
        self._complaint = ""
        self._waiting: list[Record] = []
        """Once a write has failed, no machine waits for another: these go in at the run's end."""

    def add(self, batch: Sequence[Record]) -> bool:
        """Returns whether the history has them now."""
        rows = [{k: records.storable(v) for k, v in records.collapsed(r).items()} for r in batch]
        if self._waiting or not self._use(lambda history: history.add(rows, UNFINISHED)):
            self._waiting += rows
        return not self._waiting

    def mark(self, run_id: str, result: RunResult, labels: Mapping[str, str]) -> None:
        """Says how the measurement ended while its machines are still held, lest we be killed."""
        run = _ending(run_id, result, labels)
        if not self._waiting:
            self._use(lambda each: self._bucket.mark(run) if self._bucket else each.finish(run))

    def finish(self, run_id: str, result: RunResult, labels: Mapping[str, str]) -> None:
        run = _ending(run_id, result, labels)
        rows, self._waiting = self._waiting, []

        def write(history: "History | BucketRecorder") -> None:
            history.add(rows, UNFINISHED)
            history.finish(run)

        self._use(write)

    @cached_property
    def _bucket(self) -> "BucketRecorder | None":
        if not self._flags.history_bucket:
            return None
        from accelbench.results.history.bucket_recorder import BucketRecorder

        return BucketRecorder(self._flags.history_bucket)

    def _use(self, write: Callable[["History | BucketRecorder"], object]) -> bool:
        try:
            from accelbench.results.history import location  # --help does without SQLite.

            if self._bucket:
                write(self._bucket)
            else:
                with location.opened(self._flags, creates=True) as history:
                    write(history)
        except Exception as error:  # Such as a Python that was built without SQLite.
            cause = str(error) if isinstance(error, errors.Error) else f"{error!r}."
            if cause != self._complaint:
                _log.debug("The history failed.", exc_info=True)
                _log.error("%s The run goes on, but the history may lack it.", cause)
            self._complaint = cause
            return False
        return True


def _ending(run_id: str, result: RunResult, labels: Mapping[str, str]) -> Run:
    """The history's status is that of the measurement."""
    is_late = result.measurement is not result.status
    detail = after_measurement(result.detail) if is_late else result.detail
    return Run(run_id, result.name, time.time(), result.measurement, detail, labels, {})


def after_measurement(failure: str | None) -> str:
    return f"Failed after the measurement: {failure}"
