"""The console shows stages, progress and problems. Everything else goes to pkb.log."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from accelbench.config import secrets
from accelbench.progress import Progress
from accelbench.runner.context import current_run

if TYPE_CHECKING:
    from accelbench.cli.live_bar import LiveBar

_PLAIN_STEP = 0.05
_PLAIN_SECONDS = 60
_STYLES = {logging.WARNING: "yellow", logging.ERROR: "red", logging.CRITICAL: "red"}
_PREFIXES = {logging.WARNING: "warning: ", logging.ERROR: "error: ", logging.CRITICAL: "error: "}


class Console(logging.Handler):
    """Writes to standard error. A console that has gone away never stops a run."""

    def __init__(self) -> None:
        super().__init__(logging.INFO)
        self.is_live = sys.stderr.isatty()
        self._started = time.monotonic()
        self._bar: LiveBar | None = None
        self._last_plain = (Progress("", 0, 0, ""), 0.0)
        self._early_records: list[logging.LogRecord] | None = []

    def filter(self, record: logging.LogRecord) -> bool:
        # What a user's module logs for information is detail, unless all detail was asked for.
        is_ours = record.name.startswith("accelbench.")
        return is_ours or record.levelno >= logging.WARNING or self.level <= logging.DEBUG

    def emit(self, record: logging.LogRecord) -> None:
        if self._early_records is not None:
            self._early_records.append(record)
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            run = current_run()
            prefix = ""
            if run:
                minutes, seconds = divmod(int(time.monotonic() - self._started), 60)
                prefix = f"{minutes:3}:{seconds:02} {run.uid}  "
            if progress := getattr(record, "progress", None):
                self._show_progress(prefix, Progress(*secrets.hidden(list(progress))))
                return
            style = _STYLES.get(record.levelno)
            if hasattr(record, "stage"):
                self.end_bar()
                style = "bold"
            text = _PREFIXES.get(record.levelno, "") + secrets.hidden(record.getMessage())
            self._write(prefix, text, style)

    def _write(self, prefix: str, text: str, style: str | None) -> None:
        if self.is_live:
            self._live().write(prefix, text, style)
        else:
            sys.stderr.write(f"{prefix}{text}\n")
            sys.stderr.flush()

    def _show_progress(self, prefix: str, progress: Progress) -> None:
        if self.is_live:
            self._live().update(prefix, progress)
            return
        last, last_time = self._last_plain
        step = progress.done - last.done
        is_new = progress.task != last.task or step < 0 or not last.done
        if (
            is_new
            or step >= progress.total * _PLAIN_STEP
            or time.monotonic() > last_time + _PLAIN_SECONDS
        ):
            self._last_plain = progress, time.monotonic()
            self._write(prefix, "{}: {:g}/{:g} {}".format(*progress), None)

    def _live(self) -> "LiveBar":
        if self._bar is None:
            from accelbench.cli.live_bar import LiveBar  # rich is needed only on a terminal.

            self._bar = LiveBar()
        return self._bar

    def end_bar(self) -> None:
        if self._bar:
            with contextlib.suppress(OSError):
                self._bar.end()

    @contextlib.contextmanager
    def attached(self) -> Iterator[None]:
        root = logging.getLogger()
        root.setLevel(logging.DEBUG)
        root.addHandler(self)
        try:
            yield
        finally:
            self.end_bar()
            root.removeHandler(self)

    @contextlib.contextmanager
    def also_logging_to(self, path: Path, level: str) -> Iterator[None]:
        """The file begins with what was said before there was a run to keep a log of."""
        handler = _LogFile(path, encoding="utf-8", errors="backslashreplace")
        handler.setLevel(level.upper())
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(run)s%(message)s"))
        for record in self._early_records or ():
            handler.handle(record)
        self._early_records = None
        logging.getLogger().addHandler(handler)
        try:
            yield
        finally:
            logging.getLogger().removeHandler(handler)
            with contextlib.suppress(OSError):
                handler.close()


class _LogFile(logging.FileHandler):
    def emit(self, record: logging.LogRecord) -> None:
        run = current_run()
        record.run = f"{run.uid}: " if run else ""
        super().emit(record)

    def format(self, record: logging.LogRecord) -> str:
        return str(secrets.hidden(super().format(record)))

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(sys.exception(), OSError):  # A full disk is reported by what it stops.
            super().handleError(record)
