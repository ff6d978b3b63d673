"""COCO's validation images, on which detectors are judged."""

from collections.abc import Sequence

from accelbench.datasets.catalogue import DataSet, Download
from accelbench.datasets.layouts import Layout, matching, require, unpacking
from accelbench.storage.base import File

_SITE = "http://images.cocodataset.org"  # Its certificate is for another name.
_IMAGES = 5000
_FILES = r"(?<![^/])(val2017/\d+\.jpg|annotations/instances_val2017\.json)$"


class _Coco(DataSet):
    def recognise(self, files: Sequence[File]) -> Layout | None:
        loose = matching(files, _FILES)
        if len(loose) > 1:
            require(["annotations/instances_val2017.json"], loose)
            return Layout("images", list(loose.values()), is_partial=len(loose) - 1 < _IMAGES)
        if packed := matching(files, r"(?<![^/])(val2017|annotations_trainval2017)\.zip$"):
            require(["val2017.zip", "annotations_trainval2017.zip"], packed)
            return unpacking("archives", "coco", list(packed.values()), _FILES)
        return None


COCO = _Coco(
    name="coco",
    title="COCO 2017 validation: 5,000 photographs with objects labelled",
    layout="val2017/*.jpg and annotations/instances_val2017.json",
    accepts="that layout, or val2017.zip and annotations_trainval2017.zip",
    folder="coco/validation",
    raw_bytes=1070 * 10**6,
    prepared_bytes=840 * 10**6,
    source="https://cocodataset.org",
    licence="Annotations CC BY 4.0 (Lin et al.); each image under its own Flickr terms",
    downloads=(
        Download.at(f"{_SITE}/zips/val2017.zip", "442b8da7639aecaf257c1dceb8ba8c80"),
        Download.at(
            f"{_SITE}/annotations/annotations_trainval2017.zip",
            "f4bbac642086de4f52a3fdda2de5fa2c",
        ),
    ),
)
