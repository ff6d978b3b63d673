"""What a source holds of a data set, found out without moving it."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from accelbench import errors, storage
from accelbench.config.spelling import some
from accelbench.datasets import catalogue
from accelbench.datasets.catalogue import DataSet
from accelbench.datasets.layouts import Incomplete, Layout
from accelbench.datasets.on_machine import OnMachine
from accelbench.storage.base import MANIFEST, MAX_MANIFEST_BYTES, File, Source

IF_ON_PURPOSE = (
    f"If the change was meant, remove {MANIFEST}, and run `pkb data prepare` on the rest"
)

_MANIFEST_FORMAT = 1
_CHECKSUM = re.compile(r"(crc32c?|md5|sha1|sha256|sha512)(/[1-9]\d*)?:[0-9a-f]+")
_DAMAGED = f"has a damaged {MANIFEST}. Restore it, or remove it and run `pkb data prepare` again"


@dataclass(frozen=True)
class Inventory:
    dataset: DataSet
    source: Source
    layout: Layout
    manifest: Mapping[str, Any] | None = None
    """If `pkb data prepare` made it."""
    unlisted: Sequence[str] = ()

    @property
    def list_of_files(self) -> str:
        """What the `unlisted` ones are not in."""
        return f"its {MANIFEST}" if self.manifest else f"MLPerf's {self.dataset.name}"

    @property
    def size(self) -> int:
        return sum(file.size for file in self.layout.files)

    @property
    def prepared_size(self) -> int:
        """For what is not prepared yet, an estimate."""
        if self.dataset.part_of and self.layout.action:  # An archive may hold the whole.
            return min(self.size, self.dataset.prepared_bytes)
        ratio = self.dataset.prepared_bytes / self.dataset.raw_bytes if self.layout.action else 1
        return round(self.size * ratio)

    @property
    def is_partial(self) -> bool:
        return bool(self.manifest.get("partial") if self.manifest else self.layout.is_partial)

    def require_whole(self) -> None:
        """A subset is run on only if it was made on purpose."""
        if self.layout.lacking and not self.manifest:
            is_there = isinstance(self.source, OnMachine)
            source = shlex.quote(self.source.location if is_there else str(self.source))
            raise errors.Config.InvalidValue(
                f"{self.source} lacks {some(self.layout.lacking)}. To use this subset, run "
                f"`pkb data prepare {self.dataset.name} --source={source} --dest=DIR`"
                f"{' on that machine' if is_there else ''}, and give DIR in its place. DIR may be "
                "the same place."
            )


def source_of(dataset: DataSet, location: str | None) -> Source:
    if location:
        return storage.at(location)
    if not dataset.is_public:
        raise errors.Config.MissingOption(
            f"{dataset.name} cannot be fetched for you. {dataset.source} Then give its folder or "
            f"bucket as --source to `pkb data prepare`, or as --{dataset.flag}."
        )
    from accelbench.storage.web import Downloads

    return Downloads("its publisher", {each.name: str(each.url) for each in dataset.downloads})


@cache
def at(name: str, location: str | None) -> Inventory:
    """Cached, so that the look taken before provisioning is not taken again on the clock."""
    dataset = catalogue.named(name)
    return take(dataset, source_of(dataset, location))


def take(dataset: DataSet, source: Source) -> Inventory:
    files = source.files([each.name for each in dataset.downloads])
    if not files and (usual := dataset.prepared_names) and source.files(usual[:1]):
        files = source.files(usual)
    try:
        manifest = _manifest(dataset, source, files)
        listed = list(_as_in_manifest(files, manifest["files"])) if manifest else files
        layout = dataset.recognise(listed)
        if layout is None:
            found = some(sorted({file.name.partition("/")[0] for file in files}))
            raise Incomplete(
                f"does not hold {dataset.name}. Expected {dataset.accepts}; "
                f"found {found or 'nothing'}"
            )
        layout = dataset.inspect(_with_published_checksums(dataset, layout), source)
    except Incomplete as error:
        raise errors.Config.InvalidValue(f"{source} {error}.") from None
    if manifest:
        layout = replace(layout, files=[*layout.files, *(f for f in files if f.name == MANIFEST)])
    elif dataset.has_later_editions:
        listed = list(layout.files)
    return Inventory(dataset, source, layout, manifest, _unlisted(dataset, files, listed))


def _is_sound(manifest: Mapping[str, Any]) -> bool:
    return (
        isinstance(manifest.get("format"), int)
        and isinstance(manifest.get("images", {}), dict)
        and all(
            isinstance(entry, dict)
            and isinstance(entry.get("size"), int)
            and _CHECKSUM.fullmatch(str(entry.get("checksum")))
            for entry in manifest["files"].values()
        )
    )


def _unlisted(dataset: DataSet, files: Sequence[File], listed: Sequence[File]) -> list[str]:
    """Files that are not `listed`, and that a benchmark would take for its own."""
    pattern, names = dataset.read_by_name, {file.name for file in listed}
    others = (file.name for file in files if file.name not in names)
    return sorted(name for name in others if pattern and re.fullmatch(pattern, name))


def _manifest(dataset: DataSet, source: Source, files: Sequence[File]) -> dict[str, Any] | None:
    file = next((each for each in files if each.name == MANIFEST), None)
    if not file or file.size > MAX_MANIFEST_BYTES:
        return None
    content = source.read(file, 0, file.size) if file.size else b""
    try:
        manifest = dict(json.loads(content))
    except (ValueError, TypeError, RecursionError):
        if b'"dataset"' in content or not content.strip(b"\0"):  # As a failed copy leaves it.
            raise Incomplete(_DAMAGED) from None
        return None  # It is somebody else's.
    is_ours = "format" in manifest and isinstance(manifest.get("files"), dict)
    if not (is_ours and manifest.get("dataset") in (dataset.name, dataset.whole)):
        return None
    if isinstance(manifest["format"], int) and manifest["format"] > _MANIFEST_FORMAT:
        raise Incomplete("was prepared by a newer accelbench")
    if not _is_sound(manifest):
        raise Incomplete(_DAMAGED)
    return manifest if manifest["dataset"] == dataset.name else dataset.narrowed(manifest)


def _as_in_manifest(files: Sequence[File], listed: Mapping[str, Any]) -> Iterator[File]:
    by_name = {file.name: file for file in files}
    if missing := sorted(listed.keys() - by_name.keys()):
        raise Incomplete(f"lacks {some(missing)}, which its {MANIFEST} lists. {IF_ON_PURPOSE}")
    for name, entry in listed.items():
        yield _held_to(by_name[name], entry["size"], entry["checksum"])


def _held_to(file: File, size: int | None, checksum: str | None) -> File:
    if size not in (None, file.size):
        raise Incomplete(f"has a damaged {file.name}: expected {size:,} bytes, got {file.size:,}")
    if not (checksum and file.checksum):
        return replace(file, checksum=file.checksum or checksum)
    if checksum.partition(":")[0] == file.checksum.partition(":")[0] and checksum != file.checksum:
        raise Incomplete(f"has a corrupt {file.name}: expected {checksum}, got {file.checksum}")
    return file


def _with_published_checksums(dataset: DataSet, layout: Layout) -> Layout:
    """They hold for what is downloaded. A user's own files of the same names may be a subset."""
    published = {download.name: download for download in dataset.downloads}

    def held(file: File) -> File:
        known = published.get(file.name) or published.get(file.base_name)
        is_official = known and (file.address.startswith("http") or file.size == known.size)
        return _held_to(file, known.size, known.checksum) if known and is_official else file

    return replace(layout, files=[held(file) for file in layout.files])
