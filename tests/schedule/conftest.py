import pytest

from tests.schedule.site import Site


@pytest.fixture
def site(tmp_path, monkeypatch, capsys):
    made = Site(tmp_path, capsys)
    monkeypatch.chdir(made.pkb.folder)
    return made
