"""What a data set is, and the data sets that benchmarks have declared."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

from accelbench import errors, registry
from accelbench.config.options import Option
from accelbench.config.spelling import suggest
from accelbench.datasets.layouts import Layout, require
from accelbench.storage.base import File, Source

GB = 10**9

_known: dict[str, "DataSet"] = {}


class Download(NamedTuple):
    name: str
    url: str | None
    """None if it cannot be fetched without an account."""
    checksum: str | None = None
    """Only one that others have published, such as `sha256:HEX`."""
    size: int | None = None

    @classmethod
    def at(cls, url: str, md5: str) -> "Download":
        return cls(url.rpartition("/")[2], url, f"md5:{md5}")


@dataclass(frozen=True, kw_only=True)
class DataSet:
    """Its files are used as they are published. One that has other forms overrides `recognise`."""

    name: str
    title: str
    layout: str = "the publisher's files"
    """Of what a benchmark reads."""
    accepts: str = "the publisher's files"
    folder: str
    """Where that is, under a machine's data folder."""
    raw_bytes: int
    prepared_bytes: int = 0
    """By default, as many as raw."""
    source: str
    licence: str
    downloads: tuple[Download, ...]

    part_of: ClassVar[str] = ""
    """A part shares the flag and the snapshots of the whole."""
    read_by_name: ClassVar[str] = ""
    """A pattern for the files that a workload picks out of the data's folder by itself."""
    has_later_editions: ClassVar[bool] = False
    """They add files under the same names, which must not be read with it."""
    takes_sizes: ClassVar[bool] = False
    """Its conversion heeds --train_size and --test_size."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "prepared_bytes", self.prepared_bytes or self.raw_bytes)

    @property
    def whole(self) -> str:
        return self.part_of or self.name

    @property
    def flag(self) -> str:
        return f"{self.whole}_data_dir"

    @property
    def option(self) -> Option:
        default = " Default: its publisher." if self.is_public else ""
        return Option(name=self.flag, help=f"Where the data set {self.whole} is.{default}")

    @property
    def is_public(self) -> bool:
        return all(download.url for download in self.downloads)

    @property
    def published_checksums(self) -> dict[str, str | None]:
        """Those that any file of the same name must have."""
        return {each.name: each.checksum for each in self.downloads}

    @property
    def prepared_names(self) -> list[str]:
        """What to ask a web server for if it has neither a manifest nor the publisher's files."""
        return []

    @property
    def image_counts(self) -> Mapping[str, int]:
        """In each split, if it is kept as shards of images."""
        return {}

    def location(self, flags: Mapping[str, Any]) -> str | None:
        return flags.get(self.flag) or None

    def recognise(self, files: Sequence[File]) -> Layout | None:
        """From a listing alone. None if the set is not there, and `Incomplete` if a part is."""
        names = [each.name for each in self.downloads]
        if not (found := [file for file in files if file.name in names]):
            return None
        require(names, (file.name for file in found))
        return Layout("published files", found)

    def inspect(self, layout: Layout, source: Source) -> Layout:
        """Corrects the layout by what the files' headers say."""
        return layout

    def narrowed(self, manifest: dict[str, Any]) -> dict[str, Any]:
        """What the manifest of the whole says of this part."""
        return manifest

    def official_checksums(self, manifest: Mapping[str, Any]) -> dict[str, str | None]:
        """Of the prepared files, named CASE_PART, that comparable results are measured on."""
        return {}


def declared_by(module: ModuleType) -> list[DataSet]:
    listed = getattr(module, "DATA_SETS", ())
    return [d for d in listed if isinstance(d, DataSet)] if isinstance(listed, Sequence) else []


def add(module: ModuleType, *, is_shipped: bool) -> None:
    """Takes in a benchmark's data sets. Several benchmarks may declare the same one."""
    for each in declared_by(module):
        if not is_shipped:
            _add_installed(shipped=True)  # So that a clash is blamed on the newcomer.
        if _known.setdefault(each.name.lower(), each) != each:
            raise errors.Config.InvalidValue(
                f"{module.__file__}: there is another data set '{each.name}' already. Import "
                "that one, or rename yours."
            )


@cache
def _add_installed(*, shipped: bool) -> None:
    for entry in registry.entry_points(registry.BENCHMARKS):
        if entry.is_shipped == shipped:
            with registry.tolerating_faults(), entry.blamed():
                add(entry.load(), is_shipped=shipped)


def every() -> dict[str, DataSet]:
    """This imports every benchmark."""
    _add_installed(shipped=True)
    _add_installed(shipped=False)
    return dict(sorted(_known.items()))


def named(name: str) -> DataSet:
    if found := _known.get(name.lower()) or every().get(name.lower()):
        return found
    raise errors.Config.InvalidValue(f"There is no data set '{name}'.{suggest(name, every())}")
