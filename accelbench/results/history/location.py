"""From --history_db to an open history."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from accelbench.config.invocation import Invocation
from accelbench.files import user_path
from accelbench.results.history import privacy
from accelbench.results.history.database import HistoryError
from accelbench.results.history.store import History


def file_of(flags: Invocation) -> Path:
    if flags.history_db:
        return user_path(flags.history_db).absolute()
    return platformdirs.user_data_path("accelbench") / "history.db"


@contextlib.contextmanager
def opened(flags: Invocation, *, creates: bool = False) -> Iterator[History]:
    if flags.history_bucket:
        from accelbench.results.history.bucket import BucketHistory

        with BucketHistory(flags.history_bucket) as cached:
            yield cached
        return
    path = file_of(flags)
    if flags.history_db and not creates and not path.exists():
        raise HistoryError(f"--history_db: there is no {path}.")
    if not flags.history_db:
        with contextlib.suppress(OSError):  # Opening the file says what is wrong.
            privacy.own_folder(path.parent)
    with History(path) as history:
        yield history
