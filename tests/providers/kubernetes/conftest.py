import pytest

from accelbench.runner import journal
from tests.lab.kubernetes.front import Front


@pytest.fixture
def front(kubernetes):
    with Front(kubernetes) as proxy:
        yield proxy


@pytest.fixture
def nothing_is_left(kubernetes):
    yield
    assert kubernetes.holdings() == []
    assert journal.read_all() == ([], [])
