"""Top-1 accuracy on ImageNet's validation images."""

import contextlib
import json
from array import array
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ..data import tfrecord
from ..data.reporting import DataError
from ..data.store import MANIFEST, version_of
from .cache import Cache
from .request import Request
from .task import Answer, Array, Task, random_images, write_images

SIDE = 224

_CLASSES = 1000
_SHORT_SIDE = 256
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None, None] * 255
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)[:, None, None] * 255


class Classification(Task):
    def __init__(self, request: Request, cache: Cache) -> None:
        if request.data:
            if request.mode == "accuracy":
                _require_every_class(Path(request.data))
            shards = sorted(map(str, Path(request.data).glob("validation-*-of-*")))
            folder = cache.folder(
                "imagenet",
                [version_of(*shards), request.most_samples],
                lambda folder: _preprocess(shards, request.most_samples, folder),
            )
            self._images = np.load(folder / "images.npy", mmap_mode="r")
            self._labels = np.load(folder / "labels.npy")
        else:
            self._images = random_images(request.samples_in_memory, SIDE)
        self.count = len(self._images)

    def load(self, indices: Sequence[int]) -> list[Array]:
        images = self._images[list(indices)].transpose(0, 3, 1, 2).astype(np.float32, order="C")
        images -= _MEAN
        images /= _DEVIATION
        return [images]

    def answers(self, outputs: Sequence[Any], indices: Sequence[int]) -> list[Answer]:
        return [array("f", [best]) for best in outputs[0].argmax(1).tolist()]

    def accuracy(self, answers: Mapping[int, Array]) -> str:
        good = sum(int(answer[0]) == self._labels[index] for index, answer in answers.items())
        return f"accuracy={100 * good / len(answers):.3f}%, good={good}, total={len(answers)}"


def _require_every_class(folder: Path) -> None:
    """`pkb data prepare` numbers the classes that it finds, so a subset has numbers of its own."""
    with contextlib.suppress(FileNotFoundError, ValueError):
        count = json.loads((folder / MANIFEST).read_bytes()).get("classes", _CLASSES)
        if count != _CLASSES:
            raise DataError(
                f"{folder} was made from {count} of ImageNet's {_CLASSES:,} classes, so its labels "
                "are not those that the model learnt."
            )


def _preprocess(shards: Sequence[str], most: int | None, folder: Path) -> None:
    import cv2  # Random images do without OpenCV.

    places = list(islice(((path, *at) for path in shards for at in tfrecord.index(path)), most))
    if not places:
        raise DataError("There are no validation images in ImageNet's shards.")
    labels = np.empty(len(places), np.int32)

    def read(row: int) -> Array:
        image, labels[row] = tfrecord.read_image(*places[row], cv2.IMREAD_COLOR_RGB)
        return crop(image)

    write_images(folder / "images.npy", range(len(places)), SIDE, read)
    np.save(folder / "labels.npy", labels)


def crop(image: Array) -> Array:
    """The rules' way: the short side to 256 by area averaging, and then the middle."""
    import cv2

    height, width = (side * _SHORT_SIDE // min(image.shape[:2]) for side in image.shape[:2])
    top, left = (height - SIDE) // 2, (width - SIDE) // 2
    resized = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    return resized[top : top + SIDE, left : left + SIDE]
