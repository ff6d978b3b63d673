from collections.abc import Callable
from typing import NamedTuple

import pytest

from accelbench.runner import journal
from tests.driver import Pkb
from tests.forked import ForkedPkb


class Place(NamedTuple):
    name: str
    pkb: Pkb
    flags: list
    holdings: Callable


@pytest.fixture
def place(request, pkb, tmp_path):
    name = request.param
    if name == "Local":
        found = Place(name, pkb, ["--cloud=Local"], pkb.local_machines)
    elif name == "Static":
        host = request.getfixturevalue("host")
        runs = host.path("/home")
        flags = [pkb.on_hosts(host.static_vm())]
        found = Place(name, pkb, flags, lambda: list(runs.glob("*/.cache/accelbench/runs/*")))
    elif name == "Slurm":
        cluster = request.getfixturevalue("cluster")
        found = Place(name, pkb, cluster.flags, cluster.jobs)
    elif name == "Kubernetes":
        cluster = request.getfixturevalue("kubernetes")
        cluster.add_nodes(3)
        found = Place(name, pkb, cluster.flags, cluster.holdings)
    else:
        server = request.getfixturevalue(name.lower())
        found = Place(
            name, ForkedPkb(tmp_path, request.getfixturevalue("lab")), server.flags, server.holdings
        )
    yield found
    found.pkb.stop_all()
    assert not found.holdings()
    assert journal.read_all() == ([], [])
