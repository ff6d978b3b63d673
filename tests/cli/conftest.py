import pytest

from accelbench.cli.main import main
from accelbench.results.history.store import History


@pytest.fixture
def history(tmp_path):
    with History(tmp_path / "h.db") as opened:
        yield opened


@pytest.fixture
def compare(history, capsys):
    """Gives the output, or the errors of a command that fails."""

    def run(*words, status=0):
        assert main(["compare", *words, f"--history_db={history.path}"]) == status
        return capsys.readouterr()[status]

    return run
