"""ImageNet as archives or class folders, to the standard TFRecord shards."""

import hashlib
import io
import math
import os
import random
import re
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image, UnidentifiedImageError

from . import archives, checksums, tfrecord, workers
from .reporting import DataError, Progress, not_utf8
from .store import MANIFEST, Store, version_of

_IMAGES = {"train": 1_281_167, "validation": 50_000}
_SHARDS = {"train": 1024, "validation": 128}
_SYNSET = re.compile(r"n\d{8}")
_IS_IMAGE = re.compile(r"(^|/)[^./][^/]*\.(jpe?g|png)$", re.IGNORECASE).search
_VALIDATION_NUMBER = re.compile(r"_val_(\d{8})")


class Picture(NamedTuple):
    name: str
    synset: str
    path: str
    """Of the file, or of the archive that holds it."""
    offset: int
    size: int


class _Shard(NamedTuple):
    name: str
    version: str
    partial: Path
    pictures: list[tuple[Picture, int]]


def convert(
    train: Sequence[str], validation: Sequence[str], labels: str | None, dest: str, prune: bool
) -> dict[str, Any]:
    """`train` and `validation` are archives or folders. `labels` names the validation classes.

    With nothing in `train`, it makes the data set imagenet_val.
    """
    splits = {"train": _pictures(train)} if train else {}
    splits["validation"] = _pictures(validation)
    if not all(picture.synset for picture in splits["validation"]):
        splits["validation"] = list(_labelled(splits["validation"], labels))
    for split, pictures in splits.items():
        if not pictures:
            raise DataError(f"There are no {split} images in {', '.join((*train, *validation))}.")
        if stray := next((picture for picture in pictures if not picture.synset), None):
            raise DataError(f"{stray.name} in {stray.path} is in no class such as n01440764.")
    synsets = sorted({picture.synset for pictures in splits.values() for picture in pictures})
    numbers = {synset: number for number, synset in enumerate(synsets, start=1)}
    counts = {split: len(pictures) for split, pictures in splits.items()}

    with Store.opened(dest, prune) as store:
        shards = [s for split in splits for s in _shards(store, split, splits[split], numbers)]
        names = [shard.name for shard in shards]
        due = [shard for shard in shards if not store.checksum(shard.name, shard.version)]
        store.prune(keep=[*names, MANIFEST])
        if others := {path.name for path in store.root.glob("*-?????-of-?????")} - set(names):
            raise DataError(f"{dest} holds {min(others)}, of another set. Choose another --dest.")
        if due:
            store.withdraw_manifest()
        sizes = {shard.name: sum(picture.size for picture, _ in shard.pictures) for shard in due}
        store.require_space(sum(sizes.values()) * 1.01)
        progress = Progress("converting", sum(sizes.values()))
        for shard, checksum in workers.each(_write, due):
            store.commit(shard.name, shard.version, checksum)
            progress.add(sizes[shard.name])
        is_partial = any(count != _IMAGES[split] for split, count in counts.items())
        facts = {"partial": is_partial, "images": counts, "classes": len(synsets)}
        store.write_manifest("imagenet" if train else "imagenet_val", names, **facts)
    return {"files": len(names), **facts}


def _pictures(places: Sequence[str]) -> list[Picture]:
    parts = [part for place in places for part in _parts(place)]
    found = (picture for _, pictures in workers.each(_list, parts) for picture in pictures)
    # A class's archive is often left beside what came out of it.
    return list({(picture.name, picture.synset): picture for picture in sorted(found)}.values())


def _parts(place: str) -> Iterator[tuple[str, str, int]]:
    """What can be listed side by side: the folders in a folder, and the archives in an archive."""
    if os.path.isdir(place):
        for folder, _, names in os.walk(place, followlinks=True):
            yield folder, os.path.basename(folder), -1
            yield from ((f"{folder}/{name}", name, 0) for name in names if name.endswith(".tar"))
        return
    yield place, "", 0
    with archives.reading(place), tarfile.open(place, "r:") as archive:
        yield from ((place, e.name, e.offset_data) for e in archive if e.name.endswith(".tar"))
        if os.path.getsize(place) < archive.offset + tarfile.BLOCKSIZE:
            raise DataError(f"{place} is cut short: expected the mark that ends an archive.")


def _list(part: tuple[str, str, int]) -> list[Picture]:
    path, holder, start = part

    def picture(name: str, file: str, offset: int, size: int) -> Picture:
        synset = _SYNSET.search(f"{holder}/{name}")
        return Picture(os.path.basename(name), synset[0] if synset else "", file, offset, size)

    if start < 0:
        entries = (entry for entry in os.scandir(path) if _IS_IMAGE(entry.name))
        return [picture(entry.name, entry.path, 0, entry.stat().st_size) for entry in entries]
    with archives.reading(f"{path} {holder}".strip()), open(path, "rb") as file:
        file.seek(start)  # An inner archive is read where it lies, and never unpacked.
        with tarfile.open(fileobj=file, mode="r:") as archive:
            images = (each for each in archive if each.isfile() and _IS_IMAGE(each.name))
            return [picture(each.name, path, each.offset_data, each.size) for each in images]


def _labelled(pictures: Sequence[Picture], labels: str | None) -> Iterator[Picture]:
    if not labels:
        raise DataError("The validation images need ILSVRC2012_devkit_t12.tar.gz beside them.")
    synsets = _validation_synsets(labels)
    for picture in pictures:
        number = _VALIDATION_NUMBER.search(picture.name)
        if not number or int(number[1]) not in synsets:
            raise DataError(f"{labels} has no class for {picture.name}.")
        yield picture._replace(synset=synsets[int(number[1])])


def _validation_synsets(path: str) -> dict[int, str]:
    """By the number in each image's name."""
    if not path.endswith((".tar", ".tar.gz", ".tgz", "meta.mat")):
        return _listed_synsets(path)
    import scipy.io

    wanted = ("meta.mat", "ILSVRC2012_validation_ground_truth.txt")
    if path.endswith(wanted[0]):  # The kit is unpacked.
        files = {name: Path(path).with_name(name).read_bytes() for name in wanted}
    else:
        with archives.reading(path):
            files = {
                name: source.read()
                for member in archives.members(path)
                if (name := os.path.basename(member.name)) in wanted and (source := member.open())
            }
    if len(files) != len(wanted):
        raise DataError(
            f"{path} is not the development kit: expected {' and '.join(wanted)} in it."
        )
    try:
        table = scipy.io.loadmat(io.BytesIO(files[wanted[0]]), squeeze_me=True)["synsets"]
        by_id = {str(int(row["ILSVRC2012_ID"])): str(row["WNID"]) for row in table}
    except Exception as error:  # SciPy has no one error for a damaged file.
        raise DataError(f"{path}: its {wanted[0]} is corrupt: {error}.") from None
    words = _text(files[wanted[1]], f"{path}: its {wanted[1]}").split()
    if stray := next((word for word in words if word not in by_id), None):
        raise DataError(f"{path}: its {wanted[1]} has '{stray[:40]}', which is no class's number.")
    return {number: by_id[word] for number, word in enumerate(words, start=1)}


def _listed_synsets(path: str) -> dict[int, str]:
    """Kaggle's table names each image. A plain list has them in order."""
    rows = _text(Path(path).read_bytes(), path).splitlines()
    classes = {line: found[0] for line, row in enumerate(rows) if (found := _SYNSET.search(row))}
    numbers = {line: _VALIDATION_NUMBER.search(rows[line]) for line in classes}
    if path.lower().endswith(".csv") or any(numbers.values()):  # Its rows are in no order.
        return {int(number[1]): classes[line] for line, number in numbers.items() if number}
    for line in range(min(classes, default=0), max(classes, default=0)):
        if line not in classes and rows[line].strip():  # All later images would get a wrong one.
            raise DataError(f"{path}:{line + 1}: expected a class such as n01440764.")
    return dict(enumerate(classes.values(), start=1))


def _text(content: bytes, name: str) -> str:
    if b"\0" in content:
        raise not_utf8(name)
    return content.decode("utf-8-sig", "replace")  # Only its numbers are used.


def _shards(
    store: Store, split: str, pictures: list[Picture], numbers: dict[str, int]
) -> Iterator[_Shard]:
    """A subset has fewer shards, of the usual size."""
    if split == "train":
        random.Random(0).shuffle(pictures)
    count = math.ceil(len(pictures) * _SHARDS[split] / _IMAGES[split])
    for index in range(count):
        own = pictures[index * len(pictures) // count : (index + 1) * len(pictures) // count]
        labelled = [(picture, numbers[picture.synset]) for picture in own]
        sources = version_of(*sorted({picture.path for picture in own}))
        version = hashlib.sha256(repr((labelled, sources)).encode()).hexdigest()
        name = f"{split}-{index:05}-of-{count:05}"
        yield _Shard(name, version, store.partial(name, version), labelled)


def _write(shard: _Shard) -> str:
    with shard.partial.open("wb") as target:
        for picture, label in shard.pictures:
            content, (width, height) = _as_jpeg(picture)
            features: dict[str, bytes | int] = {
                "image/encoded": content,
                "image/format": b"JPEG",
                "image/filename": os.fsencode(picture.name),
                "image/height": height,
                "image/width": width,
                "image/channels": 3,
                "image/colorspace": b"RGB",
                "image/class/label": label,
                "image/class/synset": picture.synset.encode(),
            }
            tfrecord.write(target, tfrecord.encode(features))
    return checksums.of_file(shard.partial)


def _as_jpeg(picture: Picture) -> tuple[bytes, tuple[int, int]]:
    """One of the official images is really a PNG, and 22 are CMYK. The rest stay as they are."""
    with open(picture.path, "rb") as file:
        file.seek(picture.offset)
        content = file.read(picture.size)
    try:
        with Image.open(io.BytesIO(content)) as image:
            size = image.size
            if image.format in ("JPEG", "MPO") and image.mode in ("RGB", "L"):
                image.draft(None, (1, 1))  # Decoding at an eighth of the size finds damage too.
                image.load()
                return content, size
            converted = io.BytesIO()
            image.convert("RGB").save(converted, "JPEG", quality=100, subsampling=0)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "it is no image" if isinstance(error, UnidentifiedImageError) else error
        raise DataError(f"{picture.name} in {picture.path} is corrupt: {cause}.") from None
    return converted.getvalue(), size
