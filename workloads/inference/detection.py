"""SSD-MobileNet's mean average precision on COCO's validation images."""

import contextlib
import io
import json
import math
from array import array
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data.reporting import DataError
from ..data.store import version_of
from .cache import Cache
from .request import Request
from .task import Answer, Array, Task, random_images, write_images

SIDE = 300

_OUTPUTS = ("num_detections", "detection_boxes", "detection_scores", "detection_classes")
_ANNOTATIONS = "annotations/instances_val2017.json"
_OF_AN_IMAGE = ("id", "width", "height")
_OF_AN_OBJECT = ("id", "image_id", "category_id", "area", "iscrowd")


class Detection(Task):
    """An answer has a row for each box: sample, top, left, bottom, right, score and class."""

    def __init__(self, request: Request, cache: Cache) -> None:
        if request.data:
            self._truth, self._listed = _annotations(Path(request.data), request.most_samples)
            paths = [f"{request.data}/val2017/{image['file_name']}" for image in self._listed]
            folder = cache.folder(
                "coco",
                [version_of(*paths)],
                lambda folder: write_images(folder / "images.npy", paths, SIDE, _read),
            )
            self._images = np.load(folder / "images.npy", mmap_mode="r")
        else:
            self._images = random_images(request.samples_in_memory, SIDE)
        self.count = len(self._images)

    def fit(self, inputs: Sequence[Any], outputs: Sequence[str]) -> list[str]:
        names = {name.removesuffix(":0"): name for name in outputs}
        if missing := [name for name in _OUTPUTS if name not in names]:
            raise DataError(f"The model lacks SSD-MobileNet's outputs {', '.join(missing)}.")
        return [names[name] for name in _OUTPUTS]

    def load(self, indices: Sequence[int]) -> list[Array]:
        return [self._images[list(indices)]]

    def answers(self, outputs: Sequence[Any], indices: Sequence[int]) -> list[Answer]:
        counts, boxes, scores, classes = outputs
        rows = np.empty((*scores.shape, 7), np.float32)
        rows[..., 0] = np.array(indices)[:, None]
        rows[..., 1:5], rows[..., 5], rows[..., 6] = boxes, scores, classes
        found = (own[: int(count)] for own, count in zip(rows, counts, strict=True))
        return [array("f", own.tobytes()) for own in found]

    def accuracy(self, answers: Mapping[int, Array]) -> str:
        from pycocotools.coco import COCO
        from pycocotools.cocoeval import COCOeval

        found = [
            _as_coco(row, self._listed[index])
            for index, answer in answers.items()
            for row in answer.reshape(-1, 7).tolist()
        ]
        if not found:  # pycocotools cannot take an empty list.
            return "mAP=0.000%"
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO()
            truth.dataset = {"info": {}} | self._truth
            truth.createIndex()
            judge = COCOeval(truth, truth.loadRes(found), "bbox")
            judge.params.imgIds = [self._listed[index]["id"] for index in answers]
            judge.evaluate()
            judge.accumulate()
            judge.summarize()
        if judge.stats[0] < 0:
            raise DataError(f"{_ANNOTATIONS} labels no object in these images.")
        return f"mAP={100 * judge.stats[0]:.3f}%"


def _annotations(folder: Path, most: int | None) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """The whole file, and its entries for the images that are there."""
    try:
        truth = json.loads((folder / _ANNOTATIONS).read_bytes())
        listed = [i for i in truth["images"] if (folder / "val2017" / i["file_name"]).exists()]
        _check_numbers(listed, truth["annotations"])
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(f"{folder / _ANNOTATIONS} is not in COCO's format: {error!r}.") from None
    if not listed:
        raise DataError(f"{folder}/val2017 has none of the images that {_ANNOTATIONS} lists.")
    return truth, listed[:most]


def _check_numbers(images: list[dict[str, Any]], objects: list[dict[str, Any]]) -> None:
    """pycocotools would fail on them only after the run, or silently match nothing."""
    for entries, names in ((images, _OF_AN_IMAGE), (objects, _OF_AN_OBJECT)):
        for entry in entries:
            box = entry["bbox"] if entries is objects else [0] * 4
            values = [*box, *(entry[name] for name in names)]
            if len(box) != 4 or not all(
                isinstance(value, int | float) and abs(value) < math.inf for value in values
            ):
                raise ValueError(f"the entry {entry['id']} has a number that is missing or is text")


def _read(path: str) -> Array:
    import cv2  # Random images do without OpenCV.

    if (image := cv2.imread(path, cv2.IMREAD_COLOR_RGB)) is None:
        raise DataError(f"{path} is corrupt, or no image.")
    return cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_LINEAR)


def _as_coco(row: Sequence[float], image: Mapping[str, Any]) -> dict[str, Any]:
    """The model gives corners as shares of the image, and COCO a corner and a size in pixels."""
    _, top, left, bottom, right, score, category = row
    width, height = image["width"], image["height"]
    box = [left * width, top * height, (right - left) * width, (bottom - top) * height]
    return {"image_id": image["id"], "category_id": int(category), "bbox": box, "score": score}
