"""Tells from a listing which form a data set is in, and whether all of it is there."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from accelbench.datasets.catalogue import KITS19_CASES
from accelbench.datasets.sources import File

SHARD = r"(?<![^/])(train|validation)-(\d{5})-of-(\d{5})$"
NETCDF = "NetCDF"

OFFICIAL_SHARDS = {"train": 1024, "validation": 128}
IMAGENET_IMAGES = {
    "imagenet": {"train": 1_281_167, "validation": 50_000},
    "imagenet_val": {"validation": 50_000},
}
"""For each data set that is made of ImageNet: its splits, and their sizes."""
READ_BY_NAME = {
    "imagenet": r"(train|validation)-.*-of-.*",
    "imagenet_val": r"validation-.*-of-.*",
    "kits19": r"case_.*_x\.npy",
    "mnist": r"(train|t10k)-\w+-idx\d-ubyte.*",
}
"""The files that a workload picks out of the data's folder by itself."""
_SIDES = {"train": "train", "validation": "val"}
_COCO_IMAGES = 5000
_COCO_FILES = r"(?<![^/])(val2017/\d+\.jpg|annotations/instances_val2017\.json)$"
_VALIDATION_LABELS = (
    r"(?<![^/])(ILSVRC2012_devkit_t12\.tar(\.gz)?|meta\.mat"
    r"|.*synset_labels\.txt|LOC_val_solution\.csv)$"
)
_NAMES_SHOWN = 5

Place = Callable[[str], str]
"""From a file's name to its path on the machine."""


class Incomplete(Exception):
    """The message follows the source's name."""


@dataclass(frozen=True)
class Layout:
    form: str
    files: Sequence[File]
    """Those that are needed, each under the name that it is to have."""
    lacking: Sequence[str] = ()
    """What a subset is short of. It can be prepared, but is no match for the whole."""
    is_partial: bool = False
    action: str | None = None
    """The function of workloads/data that makes what a benchmark reads. None if it is that."""
    arguments: Callable[[Place], dict[str, Any]] = lambda place: {}


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _matching(files: Iterable[File], pattern: str) -> dict[str, File]:
    """By the part of their names that matches, which is also the name that they get."""
    found: dict[str, File] = {}
    for file in sorted(files, key=lambda file: file.name):
        if match := re.search(pattern, file.name):
            if match[0] in found:
                raise Incomplete(
                    f"has {match[0]} twice: {found[match[0]].address} and {file.address}"
                )
            found[match[0]] = replace(file, name=match[0])
    return found


def _require(wanted: Iterable[str], found: Iterable[str]) -> None:
    if missing := sorted(set(wanted) - set(found)):
        raise Incomplete(f"lacks {some(missing)}")


def shard_pattern(dataset: str) -> str:
    return SHARD.replace("train|validation", "|".join(IMAGENET_IMAGES[dataset]))


def shards(files: Sequence[File], dataset: str = "imagenet") -> Layout | None:
    if not (found := _matching(files, shard_pattern(dataset))):
        return None
    wanted = {split: OFFICIAL_SHARDS[split] for split in IMAGENET_IMAGES[dataset]}
    counts = defaultdict(set)
    for name in found:
        counts[name.partition("-")[0]].add(int(name[-5:]))
    for split, official in wanted.items():
        if len(counts[split]) > 1:
            raise Incomplete(f"mixes {split} shards of different sets: of {sorted(counts[split])}")
        count = max(counts[split], default=official)
        _require((f"{split}-{index:05}-of-{count:05}" for index in range(max(count, 1))), found)
    if empty := [name for name, file in found.items() if not file.size]:
        raise Incomplete(f"has empty shards: {some(empty)}")
    is_partial = any(counts[split] != {count} for split, count in wanted.items())
    return Layout("TFRecord shards", list(found.values()), is_partial=is_partial)


def _imagenet(dataset: str, files: Sequence[File]) -> Layout | None:
    if layout := shards(files, dataset):
        return layout
    sides = {_SIDES[s]: _imagenet_side(files, _SIDES[s]) for s in IMAGENET_IMAGES[dataset]}
    if not any(sides.values()):
        packed = list(_matching(files, r"[^/]+\.(tar|tar\.gz|tgz)$").values())
        if len(packed) != 1 or re.search(_VALIDATION_LABELS, packed[0].name):
            return None
        return _unpacking("a tar of TFRecord shards", dataset, packed, shard_pattern(dataset))
    for side, places in sides.items():
        if not places:
            raise Incomplete(f"lacks ILSVRC2012_img_{side}.tar, or a folder {side}/ of images")
    used = [file for places in sides.values() for each in places.values() for file in each]
    labels = [file for file in files if re.search(_VALIDATION_LABELS, file.name)]
    labels = labels[:1]
    if labels and labels[0].base_name == "meta.mat":
        truth = labels[0].name.replace("meta.mat", "ILSVRC2012_validation_ground_truth.txt")
        _require([truth], (file.name for file in files))
        labels += [file for file in files if file.name == truth]
    validation = [file.name for each in sides["val"].values() for file in each]
    if not (labels or all(re.search(r"/n\d{8}/", name) for name in validation)):
        raise Incomplete("lacks ILSVRC2012_devkit_t12.tar.gz, which has the validation labels")
    return Layout(
        "images",
        used + labels,
        action="imagenet.convert",
        arguments=lambda place: {
            "train": list(map(place, sides.get("train", ()))),
            "validation": list(map(place, sides["val"])),
            "labels": place(labels[0].name) if labels else None,
        },
    )


def _imagenet_side(files: Sequence[File], side: str) -> dict[str, list[File]]:
    """The archive of one split, or else its folder, with the files in it."""
    for file in files:
        if file.base_name == f"ILSVRC2012_img_{side}.tar":
            return {file.name: [file]}
    folder = rf"(?:ILSVRC2012_img_)?{side}(?:idation|ing)?"
    pattern = re.compile(rf"((?:.*/)?{folder})/.*\.(?:jpe?g|png|tar)", re.IGNORECASE)
    found = defaultdict(list)
    for file in files:
        if match := pattern.fullmatch(file.name):
            found[match[1]].append(file)
    if len(found) > 1:
        raise Incomplete(f"has several folders of {side} images: {some(sorted(found))}")
    return found


def _unpacking(form: str, dataset: str, files: Sequence[File], pattern: str) -> Layout:
    def arguments(place: Place) -> dict[str, Any]:
        return {"dataset": dataset, "paths": [place(f.name) for f in files], "pattern": pattern}

    return Layout(form, files, action="archives.unpack", arguments=arguments)


def _kits19(files: Sequence[File]) -> Layout | None:
    def cases_of(found: Iterable[str]) -> list[str]:  # Those beyond have no labels.
        return sorted({name[:10] for name in found if int(name[5:10]) < KITS19_CASES})

    def lacking(cases: Sequence[str]) -> list[str]:
        return sorted({f"case_{number:05}" for number in range(KITS19_CASES)} - set(cases))

    arrays = _matching(files, r"(?<![^/])case_\d{5}_[xy]\.npy$")
    if cases := cases_of(arrays):
        names = [f"{case}_{part}.npy" for case in cases for part in "xy"]
        _require(names, arrays)
        return Layout("arrays", [arrays[n] for n in names], lacking(cases), bool(lacking(cases)))

    scans = _matching(files, r"(?<![^/])case_\d{5}/(imaging|segmentation)\.nii(\.gz)?$")
    # A clone of the repository has every label, and only the scans that were downloaded.
    cases = cases_of(name for name in scans if "imaging" in name) or cases_of(scans)[:1]
    if not cases:
        return None
    pairs = {
        case: [
            plain if (plain := f"{case}/{part}.nii") in scans else f"{plain}.gz"
            for part in ("imaging", "segmentation")
        ]
        for case in cases
    }
    names = [name for pair in pairs.values() for name in pair]
    _require(names, scans)
    return Layout(
        "NIfTI scans",
        [scans[name] for name in names],
        lacking(cases),
        bool(lacking(cases)),
        "kits19.preprocess",
        lambda place: {"cases": {case: list(map(place, pair)) for case, pair in pairs.items()}},
    )


def _mnist(files: Sequence[File]) -> Layout | None:
    if not (found := _matching(files, r"(?<![^/])(train|t10k)-\w+[-.]idx\d-ubyte(\.gz)?$")):
        return None
    found = {name.replace(".idx", "-idx"): file for name, file in found.items()}
    stems = [
        f"{s}-{kind}-ubyte" for s in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
    ]
    names = [
        stem if stem in found and f"{stem}.gz" not in found else f"{stem}.gz" for stem in stems
    ]
    _require(names, found)
    return Layout("IDX files", [replace(found[name], name=name) for name in names])


def _mnist_netcdf(files: Sequence[File]) -> Layout | None:
    found = list(_matching(files, r"(?i)[^/]+\.(nc|cdf)$").values())
    if len(found) > 1:
        raise Incomplete(f"has several NetCDF files: {some([f.name for f in found])}. Name one")
    if not found and (raw := _mnist(files)):
        names = [file.name for file in raw.files]
        splits = {"train": names[:2], "test": names[2:]}
        return replace(
            raw,
            action="mnist.to_netcdf",
            arguments=lambda place: {"splits": {k: list(map(place, v)) for k, v in splits.items()}},
        )
    # A file that is alone may have any name. Its header will tell.
    return Layout(NETCDF, found or files) if found or len(files) == 1 else None


def _coco(files: Sequence[File]) -> Layout | None:
    loose = _matching(files, _COCO_FILES)
    if len(loose) > 1:
        _require(["annotations/instances_val2017.json"], loose)
        return Layout("images", list(loose.values()), is_partial=len(loose) - 1 < _COCO_IMAGES)
    if packed := _matching(files, r"(?<![^/])(val2017|annotations_trainval2017)\.zip$"):
        _require(["val2017.zip", "annotations_trainval2017.zip"], packed)
        return _unpacking("archives", "coco", list(packed.values()), _COCO_FILES)
    return None


def _wmt(files: Sequence[File]) -> Layout | None:
    texts = _matching(files, r"[^/]+\.(de|en)$")
    _require((os.path.splitext(n)[0] + end for n in texts for end in (".de", ".en")), texts)
    if texts.keys() == {"train.de", "train.en", "dev.de", "dev.en"}:
        return Layout("sentence pairs", list(texts.values()))
    if not (chosen := texts or _matching(files, r"[^/]+\.(tgz|tar\.gz)$")):
        return None
    return Layout(
        "parallel text",
        list(chosen.values()),
        action="sentences.pair",
        arguments=lambda place: {"paths": list(map(place, chosen))},
    )


RECOGNISERS: dict[str, Callable[[Sequence[File]], Layout | None]] = {
    **{name: partial(_imagenet, name) for name in IMAGENET_IMAGES},
    "kits19": _kits19,
    "mnist": _mnist,
    "mnist_netcdf": _mnist_netcdf,
    "coco": _coco,
    "wmt": _wmt,
}
