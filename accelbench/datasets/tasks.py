"""What `pkb data` does on this machine. Each task returns the facts of what it did."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from accelbench import errors, storage
from accelbench.config.spelling import some
from accelbench.datasets import integrity, inventory, jobs, staging, transfer
from accelbench.datasets.inventory import Inventory
from accelbench.files import absolute
from accelbench.remote.vm import Vm
from accelbench.storage import BUCKETS
from accelbench.storage.base import MANIFEST, File, StorageError
from accelbench.storage.bucket import Bucket
from accelbench.storage.folder import Folder

Facts = dict[str, Any]


def fetch(vm: Vm, found: Inventory, dest: str | None) -> Facts:
    part = found.dataset.folder if not found.layout.action else f"{found.dataset.name}/raw"
    folder = _folder(dest) if dest else _in_cache(vm, part)
    moved = transfer.fetch(vm, found.source, found.layout.files, folder, prune=not dest)
    return _about(found) | {
        "dest": folder,
        "fetched_files": moved.files,
        "fetched_bytes": moved.size,
    }


def prepare(vm: Vm, found: Inventory, dest: str | None) -> Facts:
    """What it leaves at `dest` always has a manifest."""
    if dest and dest.startswith(BUCKETS):
        return _prepare_into_bucket(vm, found, dest)
    dataset, is_here = found.dataset, isinstance(found.source, Folder)
    folder = _folder(dest) if dest else _in_cache(vm, dataset.folder)
    # A source that lies inside would be taken for a second copy.
    prepared = Folder(folder, leaving_out=found.source.location if is_here else None)
    if found.layout.action:
        if is_here:
            integrity.require_intact(vm, found)
        raw = None if is_here else _in_cache(vm, f"{dataset.name}/raw")
        _, facts = staging.convert(vm, found, folder, raw, prune=not dest)
        if not (made := inventory.take(dataset, prepared)).manifest:  # It was only unpacked.
            _write_manifest(vm, made, folder, _require_sound(vm, made))
    else:
        facts = _prepare_ready(vm, found, folder, is_cache=not dest)
    made = inventory.take(dataset, prepared)
    if "unofficial_cases" not in facts:
        facts |= _unofficial(vm, made)
    if made.unlisted:
        others = some(made.unlisted)
        facts["problems"] = [f"It also holds {others}, of another set. Move them away."]
    return facts | _about(made) | {"dest": folder}


def _prepare_ready(vm: Vm, found: Inventory, folder: str, *, is_cache: bool) -> Facts:
    is_here, facts = isinstance(found.source, Folder), {}
    images = _require_sound(vm, found) if is_here else {}
    if not (is_here and os.path.realpath(found.source.location) == os.path.realpath(folder)):
        facts = fetch(vm, found, None if is_cache else folder)
        copies = [replace(f, address=f"{folder}/{f.name}") for f in found.layout.files]
        found = replace(found, source=Folder(folder), layout=replace(found.layout, files=copies))
    if not found.manifest:
        images = images if is_here else _require_sound(vm, found)
        _write_manifest(vm, found, found.source.location, images)
    return facts


def _prepare_into_bucket(vm: Vm, found: Inventory, dest: str) -> Facts:
    # A wrong bucket, or a file too large for it, should not wait for hours of fetching.
    _bucket(dest).require_sendable([] if found.layout.action else found.layout.files)
    if found.layout.action or not isinstance(found.source, Folder):
        found = inventory.take(found.dataset, Folder(prepare(vm, found, None)["dest"]))
    counted = _require_sound(vm, found)
    if not found.manifest:  # It is made apart, since the source may be read-only.
        apart = Folder(f"{vm.transport.folder}/manifest")
        _write_manifest(vm, found, apart.location, counted, is_flat=True)
        [file] = apart.files()
        layout = replace(found.layout, files=[*found.layout.files, file])
        found = replace(found, layout=layout, manifest=json.loads(apart.read(file, 0, file.size)))
    return _send(found, dest) | _unofficial(vm, found)


def _write_manifest(
    vm: Vm, found: Inventory, dest: str, images: Mapping[str, int], *, is_flat: bool = False
) -> None:
    """`is_flat` names the files as a copy has them, without the source's sub-folders."""
    facts: Facts = {"partial": found.is_partial}
    if images:
        facts = {"partial": images != found.dataset.image_counts, "images": images}
    paths = {
        file.name if is_flat else os.path.relpath(file.address, dest): file.address
        for file in found.layout.files
    }
    job = {"dataset": found.dataset.name, "paths": paths, "dest": dest, "facts": facts}
    jobs.run(vm, "checking.write_manifest", memory=integrity.checksum_cache(vm, found), **job)


def _unofficial(vm: Vm, found: Inventory) -> Facts:
    cases = integrity.unofficial_cases(vm, found)
    return {"unofficial_cases": cases} if cases else {}


def verify(vm: Vm, found: Inventory) -> Facts:
    """Files elsewhere are held to what their server says. Those here are read, every byte."""
    facts: Facts = _about(found) | {"problems": [], "read": isinstance(found.source, Folder)}
    if facts["read"]:
        published = found.dataset.published_checksums
        files = [
            replace(f, checksum=f.checksum or published.get(f.base_name))
            for f in found.layout.files
        ]
        result = _read(vm, found, files)
        facts["problems"] = result["problems"]
        facts["problems"] += [f"{name} is not in {found.list_of_files}." for name in found.unlisted]
        if not facts["problems"]:
            facts |= _unofficial(vm, found)
        if images := result["images"]:
            expected = found.dataset.image_counts
            facts |= {"images": images, "partial": images != expected}
            if facts["partial"] and not (found.is_partial or result["problems"]):
                facts["problems"] = [f"Expected {expected} images, got {images}."]
    try:
        if not facts["read"]:
            found.source.require_readable(found.layout.files)
        found.require_whole()
    except (errors.Config.InvalidValue, StorageError) as error:
        facts["problems"].append(str(error))
    return facts


def upload(vm: Vm, found: Inventory, dest: str | None) -> Facts:
    if not (isinstance(found.source, Folder) and dest and dest.startswith(BUCKETS)):
        raise errors.Config.InvalidValue(
            "upload takes --source=FOLDER and --dest=gs://BUCKET/PATH or s3://BUCKET/PATH."
        )
    _bucket(dest).require_sendable(found.layout.files)  # Before the reading.
    _require_sound(vm, found)
    return _send(found, dest)


def _bucket(dest: str) -> Bucket:
    bucket = storage.at(dest)
    assert isinstance(bucket, Bucket)
    return bucket


def _send(found: Inventory, dest: str) -> Facts:
    bucket = _bucket(dest)
    if found.manifest and (theirs := bucket.file(MANIFEST)):
        start = bucket.read(theirs, 0, 200)
        if b'"dataset": "%s"' % found.manifest["dataset"].encode() not in start:
            raise errors.Config.InvalidValue(
                f"{theirs.address} is not ours. Choose another --dest."
            )
    sent = bucket.upload(found.layout.files)
    counts = {"sent_files": len(sent), "sent_bytes": sum(file.size for file in sent)}
    return _about(found) | {"dest": bucket.location, **counts}


def with_sizes(found: Inventory, sizes: Mapping[str, int]) -> Inventory:
    """Has `prepare` keep only the first images of each split."""
    layout = found.layout
    if not layout.action:
        raise errors.Config.InvalidValue(
            f"--train_size and --test_size choose from raw files, and {found.source} holds "
            f"{layout.form} already."
        )
    sized = replace(layout, arguments=lambda place: layout.arguments(place) | {"sizes": sizes})
    return replace(found, layout=sized)


def _require_sound(vm: Vm, found: Inventory) -> dict[str, int]:
    """What is copied from a folder would otherwise get a checksum of its damage.

    Returns the count of images in each split, for shards.
    """
    result = _read(vm, found, found.layout.files)
    if result["problems"]:
        raise errors.Config.InvalidValue(some(result["problems"]))
    return dict(result["images"])


def _read(vm: Vm, found: Inventory, files: Sequence[File]) -> Facts:
    listed, cache = list(map(vars, files)), integrity.checksum_cache(vm, found)
    return dict(jobs.run(vm, "verify.verify", files=listed, memory=cache))


def _about(found: Inventory) -> Facts:
    return {
        "dataset": found.dataset.name,
        "form": found.layout.form,
        "files": len(found.layout.files),
        "bytes": found.size,
        "partial": found.is_partial,
    }


def _folder(dest: str) -> str:
    if not isinstance(storage.at(dest), Folder):
        raise errors.Config.InvalidValue(f"--dest must be a folder here, not {storage.at(dest)}.")
    return absolute(dest)


def _in_cache(vm: Vm, part: str) -> str:
    return f"{vm.transport.cache_folder}/data/{part}"
