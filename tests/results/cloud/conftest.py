import pytest

from accelbench.storage import google_cloud
from tests.forked import ForkedPkb
from tests.lab.warehouse import Warehouse


@pytest.fixture
def new_runner(tmp_path_factory, monkeypatch):
    """Moves to a machine with nothing on its disk."""

    def move():
        for name in ("XDG_STATE_HOME", "XDG_CACHE_HOME"):
            monkeypatch.setenv(name, str(tmp_path_factory.mktemp("runner")))

    return move


@pytest.fixture
def cloud(lab, monkeypatch, new_runner):
    new_runner()
    monkeypatch.setattr(google_cloud, "RETRY_SECONDS", 10)
    for name in ("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT"):
        monkeypatch.delenv(name, raising=False)
    with Warehouse() as server:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture
def pkb(tmp_path, lab, cloud):
    driver = ForkedPkb(tmp_path, lab)
    yield driver
    driver.stop_all()
