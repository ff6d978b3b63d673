"""Reads every file of a data set, and says which are damaged."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from . import archives, checksums, megatron, tfrecord, workers
from .checking import ChecksumCache
from .reporting import DataError, Progress
from .sentences import count_lines

_SHARD = re.compile(r"(train|validation)-\d{5}-of-\d{5}")
_ARRAY_TYPES = {"_x.npy": np.float32, "_y.npy": np.uint8}
_CLASSES = 1000
_LLAMA_VOCABULARY = 128_256


def verify(files: Sequence[Mapping[str, Any]], memory: str) -> dict[str, Any]:
    """It reads even what `memory` holds to be sound, and has it forget what is not."""
    remembered = ChecksumCache(memory)
    progress = Progress("verifying", sum(file["size"] for file in files))
    problems, images = [], dict[str, int]()
    for file, (problem, count) in workers.each(_examine, files):
        progress.add(file["size"])
        if problem:
            problems.append(problem)
            remembered.forget(file["address"])
        if shard := _SHARD.match(os.path.basename(file["address"])):
            images[shard[1]] = images.get(shard[1], 0) + count
    paths = [file["address"] for file in files]
    for german in (path for path in paths if path.endswith(".de")):
        if len(counts := {count_lines(german), count_lines(f"{german[:-3]}.en")}) > 1:
            problems.append(f"{german} and its English side have {sorted(counts)} lines.")
    return {"problems": sorted(problems), "images": images}


def _examine(file: Mapping[str, Any]) -> tuple[str | None, int]:
    path, wanted = file["address"], file.get("checksum")
    try:
        if wanted and (found := checksums.of_file(Path(path), checksums.kind_of(wanted))) != wanted:
            return f"{path} is corrupt: expected {wanted}, got {found}.", 0
        if _SHARD.match(os.path.basename(path)):
            return None, _count_images(path)
        if not wanted:
            _read_through(path)
    except DataError as error:
        return str(error), 0
    except (OSError, ValueError, EOFError, zlib.error) as error:
        return f"{path} is corrupt or cut short: {error}.", 0
    return None, 0


def _count_images(path: str) -> int:
    count = 0
    for count, record in enumerate(tfrecord.records(path), start=1):
        features = tfrecord.decode(record, "image/encoded", "image/class/label")
        labels = features.get("image/class/label")
        if not (features.get("image/encoded") and labels and labels[0] in range(1, _CLASSES + 1)):
            raise DataError(
                f"{path}: expected an image and a label from 1 to {_CLASSES} in record {count}, "
                f"got the label {labels[0] if labels else None!r}."
            )
    if not count:
        raise DataError(f"{path} is empty.")
    return count


def _read_through(path: str) -> None:
    """For a file with no checksum, whatever its format can tell."""
    if dtype := _ARRAY_TYPES.get(path[-6:]):
        array = np.load(path, mmap_mode="r")
        if (array.dtype, array.ndim, array.shape[:1]) != (dtype, 4, (1,)):
            raise DataError(
                f"{path}: expected {dtype.__name__} of shape (1, D, H, W), got {array.dtype} of "
                f"shape {array.shape}."
            )
    elif path.endswith("_text_document.bin"):
        megatron.TokenFile(path.removesuffix(".bin"), _LLAMA_VOCABULARY).read_through()
    elif path.endswith((".tar", ".tgz", ".tar.gz", ".zip")):
        _read_archive(path)
    elif path.endswith("-ubyte"):
        content = Path(path).read_bytes()
        shape = np.frombuffer(content, ">u4", count=content[3:4][0] if content[3:] else 1, offset=4)
        if content[:3] != b"\0\0\x08" or len(content) != 4 + shape.nbytes + shape.prod():
            raise DataError(f"{path} is no IDX file, or is cut short.")
    elif path.endswith(".json"):
        json.loads(Path(path).read_bytes())
    elif path.lower().endswith((".jpg", ".jpeg", ".png")):
        with Image.open(path) as image:
            image.load()
    elif path.endswith(".gz"):
        with gzip.open(path) as file:
            archives.copy(file, Path(os.devnull))


def _read_archive(path: str) -> None:
    shards: set[str] = set()
    with archives.reading(path):
        for member in archives.members(path):
            archives.copy(member.open(), Path(os.devnull))
            shards.update(filter(_SHARD.fullmatch, [os.path.basename(member.name)]))
    for split, count in {(name.partition("-")[0], int(name[-5:])) for name in shards}:
        if lacking := {f"{split}-{n:05}-of-{count:05}" for n in range(count)} - shards:
            raise DataError(f"{path} lacks {min(lacking)}.")
