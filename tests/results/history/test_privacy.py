import os

import pytest

from accelbench.config.invocation import Invocation
from accelbench.results.history import bucket_objects, location
from accelbench.results.history.database import HistoryError
from accelbench.results.history.store import History
from tests.results.history import released
from tests.results.history.made import sample


@pytest.fixture(autouse=True)
def _open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def mode(path):
    return path.stat().st_mode & 0o777


def test_a_new_history_and_its_journal_and_folder_are_the_owners(tmp_path):
    with History(tmp_path / "new/h.db") as history, history._database.writing():
        history.add([sample()])
        assert {p.name: mode(p) for p in tmp_path.glob("new/*")} == {
            "h.db": 0o600,
            "h.db-journal": 0o600,
        }
    assert mode(tmp_path / "new") == 0o700


@pytest.mark.parametrize("was", [0o644, 0o640])
def test_the_last_releases_history_is_closed_but_not_a_folder_of_the_users(tmp_path, was):
    default, own = location.file_of(Invocation()), tmp_path / "mine/h.db"
    for path, flags in ((default, Invocation()), (own, Invocation(history_db=str(own)))):
        path.parent.mkdir(0o755, parents=True)
        released.unpack_history(path)
        path.chmod(was)
        with location.opened(flags):
            assert mode(path) == 0o600
    assert (mode(default.parent), mode(own.parent)) == (0o700, 0o755)


def test_a_history_that_was_shared_with_a_group_stays_so(tmp_path):
    with History(path := tmp_path / "h.db"):
        path.chmod(0o660)
    with History(path):
        assert mode(path) == 0o660


def test_a_file_that_is_no_history_keeps_its_permissions(tmp_path):
    (path := tmp_path / "notes").write_text("Mine.\n" * 50)
    with pytest.raises(HistoryError):
        History(path)
    assert mode(path) == 0o666


def test_what_waits_for_a_bucket_is_the_owners():
    held = bucket_objects.HistoryBucket("gs://perf/history")
    held.keep_for_later(*bucket_objects.of_run([sample()], "SUCCEEDED"))
    assert mode(held._waiting.parent) == 0o700
