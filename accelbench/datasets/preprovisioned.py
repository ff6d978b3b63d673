"""PKB's preprovisioned data: single files that a benchmark lists in `BENCHMARK_DATA`."""

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from accelbench import errors, storage
from accelbench.config import text_files
from accelbench.config.addresses import without_secrets
from accelbench.datasets import staging, transfer
from accelbench.remote.vm import Vm
from accelbench.storage.base import File, Source


@dataclass(frozen=True)
class Preprovisioned:
    bucket: str | None
    """A bare name is that of one in Cloud Storage."""
    search_paths: Sequence[str]
    checksums: Mapping[str, str]
    """SHA-256, by file name."""
    urls: Mapping[str, str]

    def find(self, module_name: str, name: str) -> tuple[Source, File]:
        """On the controller, else in the bucket, else at its fallback address."""
        local = text_files.find(name, self.search_paths)
        scheme = "" if "://" in (self.bucket or "") else "gs://"
        in_bucket = self.bucket and f"{scheme}{self.bucket.rstrip('/')}/{module_name}/{name}"
        places = [str(local) if local else None, in_bucket]
        for place in filter(None, (*places, self.urls.get(name))):
            if found := _file_at(place):
                checksum = self.checksums.get(name)
                wanted = f"sha256:{checksum.lower()}" if checksum else found[1].checksum
                version = f"{found[1].version} {wanted}"
                return found[0], replace(found[1], name=name, checksum=wanted, version=version)
        url = without_secrets(self.urls.get(name, ""))
        looked = [*self.search_paths, *filter(None, (in_bucket, url))]
        raise errors.Setup.BadPreprovisionedDataError(
            f"Cannot find {name} in {', '.join(looked)}. Put it in a bucket's {module_name}/, and "
            "give --gcp_preprovisioned_data_bucket or --aws_preprovisioned_data_bucket."
        )

    def install(self, vm: Vm, module_name: str, names: Sequence[str], install_path: str) -> None:
        started, by_source = time.monotonic(), dict[object, tuple[Source, list[File]]]()
        for source, file in (self.find(module_name, name) for name in names):
            bucket = source.cloud and source.location.split("/")[2]  # Access is to one at a time.
            by_source.setdefault((type(source), bucket), (source, []))[1].append(file)
        if not os.path.isabs(install_path):  # The job does not start where commands do.
            relative = install_path.removeprefix("~").lstrip("/")
            start = "echo $HOME" if install_path.startswith("~") else "pwd"
            install_path = f"{vm.RemoteCommand(start)[0].strip()}/{relative}"
        moved = [
            transfer.fetch(vm, *each, install_path, replaces=True) for each in by_source.values()
        ]
        total = transfer.Moved(sum(each.files for each in moved), sum(each.size for each in moved))
        staging.note(vm, total, time.monotonic() - started, dataset=module_name)


@cache
def _file_at(place: str) -> tuple[Source, File] | None:
    source = storage.at(place)
    return (source, file) if (file := source.file()) else None
