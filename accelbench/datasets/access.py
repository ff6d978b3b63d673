"""Lets a machine read a bucket for as long as it stages, without the user's own credentials."""

import contextlib
import json
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from accelbench import errors
from accelbench.remote.vm import Vm

if TYPE_CHECKING:
    from accelbench.datasets.bucket import Bucket
    from accelbench.datasets.s3 import S3Bucket
    from accelbench.datasets.sources import File

Access = dict[str, Any]
"""The fields of `Access` in workloads/data/network.py."""

# It ends with the controller's own. On GCP that is cached, and may have 5 minutes left.
_TOKEN_RENEWAL_SECONDS = 60
# A link ends with the credentials that signed it, which boto3 may use until minutes before then.
_LINK_RENEWAL_SECONDS = 60
_REMOVAL_SECONDS = 60


@contextlib.contextmanager
def access_to(bucket: "Bucket", vm: Vm) -> Iterator[Access]:
    """By a token, which outlives this by an hour at most."""
    access = {"endpoint": bucket.endpoint, "patience_seconds": _patience(vm)}
    if vm.is_local or not bucket.has_credentials:
        yield access | {"uses_own_credentials": bucket.has_credentials}
        return
    with _secret_file(vm, lambda: bucket.token() or "", _TOKEN_RENEWAL_SECONDS) as path:
        yield access | {"token_file": path}


@contextlib.contextmanager
def by_links(bucket: "S3Bucket", files: Sequence["File"], vm: Vm) -> Iterator[Access]:
    with _secret_file(vm, lambda: json.dumps(bucket.links(files)), _LINK_RENEWAL_SECONDS) as path:
        yield {"links_file": path, "patience_seconds": _patience(vm)}


@contextlib.contextmanager
def _secret_file(vm: Vm, content: Callable[[], str], renewal_seconds: float) -> Iterator[str]:
    path, is_over = f"{vm.transport.folder}/access-{os.urandom(4).hex()}", threading.Event()
    writing, written = threading.Lock(), None

    def renew() -> None:
        nonlocal written
        if (text := content()) == written:
            return
        # Only its owner may read it, here and there. It takes its place in one step.
        with writing, tempfile.NamedTemporaryFile("w") as file:
            file.write(text)
            file.flush()
            if not is_over.is_set():
                vm.PushFile(file.name, path)
        written = text

    def keep_renewing() -> None:
        while not is_over.wait(renewal_seconds):
            with contextlib.suppress(errors.Error):  # The last one has time left.
                renew()

    renew()
    threading.Thread(target=keep_renewing, daemon=True).start()
    try:
        yield path
    finally:
        is_over.set()
        with writing, contextlib.suppress(errors.Error):
            vm.RemoteCommand(["rm", "-f", path], timeout=_REMOVAL_SECONDS)


def _patience(vm: Vm) -> float:
    return min(vm.transport.patience.outage_seconds, 300)
