"""ImageNet from TFRecords, with the augmentation of MLPerf's reference."""

import contextlib
import math
import os
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from ...data import tfrecord
from ...data.reporting import DataError
from ...data.store import version_of
from .dataset import Array, Dataset, Example
from .shapes import IMAGE
from .shapes import IMAGE_SIDE as SIDE

_EVAL_SHORT_SIDE = 256
_AREAS = (0.1, 1.0)  # The reference asks for 5%, and for a tenth of the image to be covered.
_ASPECTS = (0.75, 1.33)
_CROP_TRIES = 100
_DECODING = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
_CACHED_HEADER = struct.Struct("<III")

cv2.setNumThreads(0)  # Each worker has one core.


class ImageNet(Dataset):
    """A key is a shard's number, and a record's offset and length."""

    name = "imagenet"
    is_costly = True

    def __init__(self, folder: str, cache: str | None = None, decoded: str | None = None) -> None:
        train = sorted(Path(folder).glob("train-*-of-*"))
        held_out = sorted(Path(folder).glob("validation-*-of-*"))
        self._shards = [str(path) for path in (*train, *held_out)]
        version = version_of(*self._shards)
        self._decoded = decoded and Path(decoded, version)
        keys = self._index(Path(cache, f"imagenet-{version}.npy") if cache else None)
        self.train_keys, self.eval_keys = np.split(keys, [int(np.sum(keys[:, 0] < len(train)))])
        if not (len(self.train_keys) and len(self.eval_keys)):
            raise DataError(f"{folder} lacks training or validation images.")

    def _index(self, kept: Path | None) -> Array:
        """It reads no image. Like any index file, it is made before the clock starts."""
        with contextlib.suppress(OSError, ValueError, EOFError):
            if kept:
                return np.asarray(np.load(kept))
        with ThreadPoolExecutor(64) as threads:  # For a disk that is slow to seek.
            found = threads.map(lambda path: list(tfrecord.index(path)), self._shards)
            places = [(n, *at) for n, each in enumerate(found) for at in each]
        keys = np.array(places).reshape(-1, 3)
        if kept:
            kept.parent.mkdir(parents=True, exist_ok=True)
            np.save(kept, keys)
        return keys

    def blank(self) -> Example:
        return IMAGE

    def load(self, key: Any, seed: int | None) -> tuple[Array, int]:
        read = self._through_cache if self._decoded else self._decode
        image, label = read(*key.tolist())
        return (centre(image) if seed is None else augment(image, random.Random(seed))), label

    def _decode(self, shard: int, offset: int, length: int) -> tuple[Array, int]:
        return tfrecord.read_image(self._shards[shard], offset, length, _DECODING)

    def _through_cache(self, shard: int, offset: int, length: int) -> tuple[Array, int]:
        assert self._decoded
        path = self._decoded / str(shard) / str(offset)
        with contextlib.suppress(OSError, ValueError, struct.error):
            content = path.read_bytes()
            height, width, label = _CACHED_HEADER.unpack_from(content)
            pixels = np.frombuffer(content, np.uint8, offset=_CACHED_HEADER.size)
            return pixels.reshape(height, width, 3), label
        image, label = self._decode(shard, offset, length)
        partial = path.with_suffix(f".{os.getpid()}")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(_CACHED_HEADER.pack(*image.shape[:2], label) + image.tobytes())
            partial.replace(path)
        except OSError:  # What does not fit is decoded every time.
            partial.unlink(missing_ok=True)
        return image, label


def augment(image: Array, chance: random.Random) -> Array:
    height, width = image.shape[:2]
    for _ in range(_CROP_TRIES):
        aspect = chance.uniform(*_ASPECTS)
        least, most = (math.sqrt(share * height * width / aspect) for share in _AREAS)
        lowest, highest = math.ceil(least), int(min(most, height, width / aspect))
        if lowest <= highest:
            rows = chance.randint(lowest, highest)
            columns = min(max(round(rows * aspect), 1), width)
            top, left = chance.randint(0, height - rows), chance.randint(0, width - columns)
            image = image[top : top + rows, left : left + columns]
            break
    image = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_LINEAR)
    return cv2.flip(image, 1) if chance.random() < 0.5 else image


def centre(image: Array) -> Array:
    scale = _EVAL_SHORT_SIDE / min(image.shape[:2])
    height, width = (max(int(side * scale), _EVAL_SHORT_SIDE) for side in image.shape[:2])
    top, left = (height - SIDE) // 2, (width - SIDE) // 2
    resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)
    return resized[top : top + SIDE, left : left + SIDE]
