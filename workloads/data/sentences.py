"""Parallel text from archives or loose files, to `train.de`, `train.en`, `dev.de` and `dev.en`."""

import codecs
import os
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from . import archives, checksums
from .reporting import DataError
from .store import Store, version_of

_LANGUAGES = ("de", "en")
_IN_ARCHIVE = re.compile(r"(?:^|/)([^./][^/]*\.de-en|newstest2013)\.(de|en)$")
_HELD_OUT = re.compile(r"newstest|dev|valid|test")
_SHARE_HELD_OUT = 50
_MOST_HELD_OUT = 3000


def pair(paths: Sequence[str], dest: str, prune: bool) -> dict[str, Any]:
    names = [f"{split}.{language}" for split in ("train", "dev") for language in _LANGUAGES]
    version = version_of(*paths)
    with Store.opened(dest, prune) as store:
        if not all(store.checksum(name, version) for name in names):
            store.withdraw_manifest()
            store.drop_partials()
            unpacked = [name for path in paths for name in _unpack(store, path)]
            texts = [
                *map(store.path, unpacked),
                *(Path(p) for p in paths if p[-3:] in (".de", ".en")),
            ]
            store.require_space(sum(path.stat().st_size for path in texts))
            _write(texts, {name: store.partial(name, version) for name in names})
            for name in names:
                store.commit(name, version, checksums.of_file(store.partial(name, version)))
            for name in unpacked:
                store.remove(name)
        counts = {split: _count(store.path(f"{split}.de")) for split in ("train", "dev")}
        if not any(counts.values()):
            raise DataError(f"There is no pair of sentences in {', '.join(paths)}.")
        store.write_manifest("wmt", names, partial=False, pairs=counts)
    return {"files": len(names), "partial": False, "pairs": counts}


def _unpack(store: Store, path: str) -> list[str]:
    def rename(name: str) -> str | None:
        return os.path.basename(name) if _IN_ARCHIVE.search(name) else None

    return [] if path[-3:] in (".de", ".en") else archives.extract(store, path, rename)


def _count(path: Path) -> int:
    with path.open("rb") as file:
        return sum(1 for _ in file)


def _write(texts: Sequence[Path], targets: dict[str, Path]) -> None:
    """With no file that is named as held out, every fiftieth pair is."""
    stems = sorted({path.with_suffix("") for path in texts})
    if not stems:
        raise DataError("Expected pairs of files such as corpus.de and corpus.en, and found none.")
    has_dev, taken = any(_HELD_OUT.match(stem.name) for stem in stems), 0
    files = {name: path.open("w", encoding="utf-8") for name, path in targets.items()}
    for stem in stems:
        sides = [_lines(Path(f"{stem}.{language}")) for language in _LANGUAGES]
        for number, both in enumerate(zip_longest(*sides), start=1):
            if None in both and any(both):  # Blank lines at the end of one side are harmless.
                raise DataError(f"{stem}.de and {stem}.en differ in length at line {number:,}.")
            is_picked = not has_dev and number % _SHARE_HELD_OUT == 1 and taken < _MOST_HELD_OUT
            split = "dev" if is_picked or _HELD_OUT.match(stem.name) else "train"
            taken += is_picked
            for language, sentence in zip(_LANGUAGES, both, strict=True) if all(both) else ():
                files[f"{split}.{language}"].write(f"{sentence}\n")
    for file in files.values():
        file.close()


def _lines(path: Path) -> Iterator[str]:
    with path.open("rb") as file:
        start = file.read(1 << 16) + file.readline(1 << 16)
    # One of the corpora has carriage returns inside its sentences.
    newline = "\r" if b"\r" in start and b"\n" not in start else "\n"
    with path.open(encoding=_encoding(start), errors="replace", newline=newline) as text:
        yield from (" ".join(line.split()) for line in text)


def _encoding(start: bytes) -> str:
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if start.count(0) > len(start) // 4:
        return "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
    # A few broken bytes do not make it Windows' encoding, in which no accent is valid UTF-8.
    is_windows = not start.isascii() and start.decode(errors="ignore").isascii()
    return "cp1252" if is_windows else "utf-8-sig"
