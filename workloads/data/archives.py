"""Takes files out of tar and zip archives. Only regular files come out, and only into the store."""

import contextlib
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from . import checksums
from .reporting import DataError, Progress
from .store import Store, version_of


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None]


@contextlib.contextmanager
def reading(path: str | Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, zlib.error) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise DataError(f"{path} is corrupt or cut short: {cause}.") from None


def members(path: str) -> Iterator[Member]:
    if path.lower().endswith(".zip"):
        with zipfile.ZipFile(path) as packed:
            for entry in packed.infolist():
                if not entry.is_dir():
                    yield Member(entry.filename, entry.file_size, lambda e=entry: packed.open(e))  # type: ignore[misc]
    else:
        with tarfile.open(path) as archive:
            for each in filter(tarfile.TarInfo.isfile, archive):
                yield Member(each.name, each.size, lambda e=each: archive.extractfile(e))  # type: ignore[misc]


def extract(store: Store, path: str, rename: Callable[[str], str | None]) -> list[str]:
    """Extracts each file to the name that `rename` gives it, if any. Returns those names."""
    version, names = version_of(path), dict[str, str]()
    progress = Progress("unpacking", Path(path).stat().st_size)
    with reading(path):
        for member in members(path):
            if (name := rename(member.name)) is None:
                continue
            store.path(name)
            if names.setdefault(name, member.name) != member.name:
                raise DataError(f"{path} holds {name} twice: {names[name]} and {member.name}.")
            if not store.checksum(name, version) and (source := member.open()):
                store.require_space(member.size)
                store.withdraw_manifest()
                store.commit(name, version, copy(source, store.partial(name, version)))
            progress.add(member.size)
    return list(names)


def copy(source: Any, path: Path) -> str:
    """Returns the checksum."""
    crc = 0
    with path.open("wb") as target:
        while block := source.read(1 << 20):
            target.write(block)
            crc = checksums.crc32c(block, crc)
    return checksums.as_text(crc)


def unpack(
    dataset: str, paths: Sequence[str], dest: str, pattern: str, prune: bool = False
) -> dict[str, Any]:
    """Extracts the files whose names match, each under the part of it that matches."""

    def rename(name: str) -> str | None:
        match = re.search(pattern, name)
        return match[0] if match else None

    with Store.opened(dest, prune) as store:
        names = [name for path in paths for name in extract(store, path, rename)]
        store.prune(keep=names)
    return {"files": len(names)}
