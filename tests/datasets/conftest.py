import pytest

from accelbench.storage import aws
from tests.lab import s3 as s3_lab
from tests.lab.image import WHEELS
from tests.lab.storage import Emulator, Proxy


@pytest.fixture
def gcs(lab, monkeypatch):
    with Emulator() as emulator, Proxy(emulator) as proxy:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", proxy.endpoint)
        yield proxy


@pytest.fixture
def s3(lab, monkeypatch):
    with s3_lab.Server() as server:
        for name, value in (s3_lab.CREDENTIALS | {"AWS_ENDPOINT_URL": server.endpoint}).items():
            monkeypatch.setenv(name, value)
        aws._session.cache_clear()
        yield server
    aws._session.cache_clear()


@pytest.fixture
def offline():
    """Inside the lab, the workload's packages come from a folder."""
    return f"--workload_wheels={WHEELS}"
