"""Lets a machine read a bucket for as long as it stages, without the user's own credentials."""

import contextlib
import json
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from accelbench import errors
from accelbench.remote.vm import Vm
from accelbench.storage.base import File, Source

# A token or a link ends with the controller's own credentials, which may have 5 minutes left.
_RENEWAL_SECONDS = 60
_REMOVAL_SECONDS = 60
_MOST_RETRY_SECONDS = 300


@contextlib.contextmanager
def granted(vm: Vm, source: Source, files: Sequence[File]) -> Iterator[dict[str, Any]]:
    """Yields the fields of `Access` in workloads/data/network.py."""
    path, is_over = f"{vm.transport.folder}/access-{os.urandom(4).hex()}", threading.Event()
    writing, written = threading.Lock(), dict[str, Any]()

    def renew() -> None:
        nonlocal written
        if (grant := source.grant(files, is_controller=vm.abilities.is_controller)) == written:
            return
        # Only its owner may read it, here and there. It takes its place in one step.
        with writing, tempfile.NamedTemporaryFile("w") as file:
            json.dump(grant, file)
            file.flush()
            if not is_over.is_set():
                vm.PushFile(file.name, path)
        written = grant

    def keep_renewing() -> None:
        while not is_over.wait(_RENEWAL_SECONDS):
            with contextlib.suppress(errors.Error):  # The last one has time left.
                renew()

    renew()
    threading.Thread(target=keep_renewing, daemon=True).start()
    try:
        seconds = min(vm.transport.timeouts.outage_seconds, _MOST_RETRY_SECONDS)
        yield {"grant_file": path, "retry_seconds": seconds}
    finally:
        is_over.set()
        with writing, contextlib.suppress(errors.Error):
            if written:
                vm.RemoteCommand(["rm", "-f", path], timeout=_REMOVAL_SECONDS)
