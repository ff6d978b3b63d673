"""The controller as a `Vm`, for subcommands that run a workload outside any benchmark."""

import contextlib
import getpass
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from accelbench import providers
from accelbench.config.settings import Software
from accelbench.providers.controller import NAME, SUFFIX, LocalRoute
from accelbench.remote.transport import Timeouts, Transport
from accelbench.remote.vm import Vm
from accelbench.runner.host_journal import Claim, Entry, Host
from accelbench.runner.services import RunServices


@contextlib.contextmanager
def as_vm(software: Software, timeouts: Timeouts) -> Iterator[Vm]:
    with tempfile.TemporaryDirectory(prefix="accelbench-", suffix=SUFFIX) as folder:
        transport = Transport(LocalRoute(Path(folder)), f"{folder}/run", timeouts)
        host = Host.of(NAME, transport.route, f"{folder}/run")
        claim = Claim(Entry(str(uuid.uuid4()), None, (host,)))
        claim.take()
        try:
            yield Vm(
                name="localhost",
                cloud=NAME,
                transport=transport,
                services=RunServices(),
                output_folder=Path(folder, "output"),
                ip_address="127.0.0.1",
                internal_ip="127.0.0.1",
                user_name=getpass.getuser(),
                software=software,
                abilities=providers.abilities_of(NAME),
            )
        finally:
            transport.stop_all(tidy_up=True)
            transport.close()
            claim.leave(None)
