"""What a source holds of a data set, found out without moving it."""

import json
import re
import shlex
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from accelbench import errors
from accelbench.datasets import catalogue, layouts, netcdf, sources
from accelbench.datasets.catalogue import KITS19_CASES, DataSet, Download
from accelbench.datasets.layouts import Incomplete, Layout
from accelbench.datasets.sources import MANIFEST, MAX_MANIFEST_BYTES, File, OnMachine, Source

IF_ON_PURPOSE = (
    f"If the change was meant, remove {MANIFEST}, and run `pkb data prepare` on the rest"
)

_MANIFEST_FORMAT = 1
_CHECKSUM = re.compile(r"(crc32c?|md5|sha1|sha256|sha512)(/[1-9]\d*)?:[0-9a-f]+")
_DAMAGED = f"has a damaged {MANIFEST}. Restore it, or remove it and run `pkb data prepare` again"
_PREPARED = {
    **{
        name: [
            Download(f"{split}-{index:05}-of-{count:05}", None)
            for split, count in layouts.OFFICIAL_SHARDS.items()
            if split in splits
            for index in range(count)
        ]
        for name, splits in layouts.IMAGENET_IMAGES.items()
    },
    "kits19": [Download(f"case_{n:05}_{p}.npy", None) for n in range(KITS19_CASES) for p in "xy"],
    "mnist_netcdf": [Download(catalogue.NETCDF_FILE, None)],
}
"""What to ask a web server for if it has neither a manifest nor the publisher's files."""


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
        if self.dataset.is_part and self.layout.action:  # An archive may hold the whole.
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
                f"{self.source} lacks {layouts.some(self.layout.lacking)}. To use this subset, run "
                f"`pkb data prepare {self.dataset.name} --source={source} --dest=DIR`"
                f"{' on that machine' if is_there else ''}, and give DIR in its place. DIR may be "
                "the same place."
            )


def source_of(dataset: DataSet, location: str | None) -> Source:
    if location:
        return sources.at(location)
    if not dataset.is_public:
        raise errors.Config.MissingOption(
            f"{dataset.name} cannot be fetched for you. {dataset.source} Then give its folder or "
            f"bucket as --source to `pkb data prepare`, or as --{dataset.flag}."
        )
    from accelbench.datasets.web import PUBLISHER, Web

    return Web(PUBLISHER)


@cache
def at(name: str, location: str | None) -> Inventory:
    """Cached, so that the look taken before provisioning is not taken again on the clock."""
    dataset = catalogue.named(name)
    return take(dataset, source_of(dataset, location))


def take(dataset: DataSet, source: Source) -> Inventory:
    files = source.files(dataset.downloads)
    if not files and (usual := _PREPARED.get(dataset.name)) and source.files(usual[:1]):
        files = source.files(usual)
    try:
        manifest = _manifest(dataset, source, files)
        listed = list(_as_in_manifest(files, manifest["files"])) if manifest else files
        layout = layouts.RECOGNISERS[dataset.name](listed)
        if layout is None:
            found = layouts.some(sorted({file.name.partition("/")[0] for file in files}))
            raise Incomplete(
                f"does not hold {dataset.name}. Expected {dataset.accepts}; "
                f"found {found or 'nothing'}"
            )
        layout = _with_published_checksums(dataset, layout, source)
        if dataset.whole == "imagenet" and layout.action == "archives.unpack":
            layout = _looked_into(dataset, layout, source)
        if layout.form == layouts.NETCDF:
            layout = _held_to_its_header(layout, source)
    except Incomplete as error:
        raise errors.Config.InvalidValue(f"{source} {error}.") from None
    if manifest:
        layout = replace(layout, files=[*layout.files, *(f for f in files if f.name == MANIFEST)])
    elif dataset.name == "kits19":  # Later editions add cases under the same names.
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
    pattern, names = layouts.READ_BY_NAME.get(dataset.name), {file.name for file in listed}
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
    return manifest if manifest["dataset"] == dataset.name else _narrowed(manifest, dataset.name)


def _narrowed(manifest: dict[str, Any], part: str) -> dict[str, Any]:
    """What the manifest of a whole ImageNet says of a part."""
    pattern, counts = layouts.shard_pattern(part), manifest.get("images", {})
    return manifest | {
        "files": {name: e for name, e in manifest["files"].items() if re.search(pattern, name)},
        "partial": any(counts.get(s) != n for s, n in layouts.IMAGENET_IMAGES[part].items()),
    }


def _as_in_manifest(files: Sequence[File], listed: Mapping[str, Any]) -> Iterator[File]:
    by_name = {file.name: file for file in files}
    if missing := sorted(listed.keys() - by_name.keys()):
        raise Incomplete(
            f"lacks {layouts.some(missing)}, which its {MANIFEST} lists. {IF_ON_PURPOSE}"
        )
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


def _with_published_checksums(dataset: DataSet, layout: Layout, source: Source) -> Layout:
    """They hold for what is downloaded. A user's own files of the same names may be a subset."""
    published = {download.name: download for download in dataset.downloads}

    def held(file: File) -> File:
        known = published.get(file.name) or published.get(file.base_name)
        is_official = known and (file.address.startswith("http") or file.size == known.size)
        return _held_to(file, known.size, known.checksum) if known and is_official else file

    return replace(layout, files=[held(file) for file in layout.files])


def _looked_into(dataset: DataSet, layout: Layout, source: Source) -> Layout:
    """A plain tar's headers can be read without the files between them."""
    [file] = layout.files
    if not (file.name.endswith(".tar") and file.has_ranges):
        return layout
    try:
        with tarfile.open(fileobj=_Window(source, file), mode="r:") as archive:  # type: ignore[call-overload]
            inside = [File(e.name, e.size, e.name, "") for e in archive if e.isfile()]
    except tarfile.TarError as error:
        raise Incomplete(f"has a corrupt or truncated {file.name}: {error}") from None
    found = layouts.shards([f for f in inside if not sources.is_hidden(f.name)], dataset.name)
    if not found:
        example = _PREPARED[dataset.name][0].name
        names = layouts.some([each.name for each in inside]) or "nothing"
        raise Incomplete(f"has no shards such as {example} in {file.name}, but {names}")
    return replace(layout, is_partial=found.is_partial)


def _held_to_its_header(layout: Layout, source: Source) -> Layout:
    [file] = layout.files
    try:
        counts = netcdf.count_images(_Window(source, file).read, file.size)
    except Incomplete as error:
        is_the_source = str(source).endswith(file.name) or source.location == file.address
        raise error if is_the_source else Incomplete(f"has {file.name}, which {error}") from None
    return replace(layout, is_partial=counts != netcdf.OFFICIAL_IMAGES)


class _Window:
    """As much of a file as is needed to list what is in it."""

    _BYTES = 4096

    def __init__(self, source: Source, file: File) -> None:
        self._source, self._file = source, file
        self._position, self._start, self._content = 0, 0, b""

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        start, end = self._position, min(self._position + size, self._file.size)
        if start < end and not self._start <= start < end <= self._start + len(self._content):
            length = min(max(size, self._BYTES), self._file.size - start)
            self._start, self._content = start, self._source.read(self._file, start, length)
        self._position = max(start, end)
        return self._content[start - self._start : end - self._start] if start < end else b""
