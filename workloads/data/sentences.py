"""Parallel text from archives or loose files, to `train.de`, `train.en`, `dev.de` and `dev.en`."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from . import archives, checksums
from .reporting import DataError, not_utf8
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
            loose = [path for path in paths if path.endswith((".de", ".en"))]
            packed = [path for path in paths if path not in loose]
            unpacked = [name for path in packed for name in archives.extract(store, path, _renamed)]
            texts = [*map(store.path, unpacked), *map(Path, loose)]
            store.require_space(sum(path.stat().st_size for path in texts))
            _write(texts, {name: store.partial(name, version) for name in names})
            for name in names:
                store.commit(name, version, checksums.of_file(store.partial(name, version)))
            for name in unpacked:
                store.remove(name)
        counts = {split: count_lines(store.path(f"{split}.de")) for split in ("train", "dev")}
        if not any(counts.values()):
            raise DataError(f"There is no pair of sentences in {', '.join(paths)}.")
        store.write_manifest("wmt", names, partial=False, pairs=counts)
    return {"files": len(names), "partial": False, "pairs": counts}


def _renamed(name: str) -> str | None:
    return os.path.basename(name) if _IN_ARCHIVE.search(name) else None


def count_lines(path: str | Path) -> int:
    with open(path, "rb") as file:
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
    if b"\0" in start[:100]:  # UTF-16 without a mark passes for UTF-8.
        raise not_utf8(path)
    # One of the corpora has carriage returns inside its sentences.
    newline = "\r" if b"\r" in start and b"\n" not in start else "\n"
    try:
        with path.open(encoding="utf-8-sig", newline=newline) as text:
            yield from (" ".join(line.split()) for line in text)
    except UnicodeDecodeError:
        raise not_utf8(path) from None
