"""ImageNet, which training reads whole, and inference only for its validation half."""

import re
import tarfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from accelbench.config.spelling import some
from accelbench.datasets.catalogue import GB, DataSet, Download
from accelbench.datasets.layouts import Incomplete, Layout, Window, matching, require, unpacking
from accelbench.storage.base import File, Source, is_hidden

_TERMS = "Non-commercial research and teaching (Russakovsky et al.)"
_VALIDATION = (
    Download("ILSVRC2012_img_val.tar", None, "md5:29b22e2961454d5413ddabcf34fc5622", 6744924160),
    Download("ILSVRC2012_devkit_t12.tar.gz", None, "md5:fa75699e90414af021442c21a62c3abf"),
)
_OFFICIAL_SHARDS = {"train": 1024, "validation": 128}
_SIDES = {"train": "train", "validation": "val"}
_VALIDATION_LABELS = (
    r"(?<![^/])(ILSVRC2012_devkit_t12\.tar(\.gz)?|meta\.mat"
    r"|.*synset_labels\.txt|LOC_val_solution\.csv)$"
)


class _ImageNet(DataSet):
    read_by_name = r"(train|validation)-.*-of-.*"

    @property
    def image_counts(self) -> Mapping[str, int]:
        return {"train": 1_281_167, "validation": 50_000}

    @property
    def prepared_names(self) -> list[str]:
        counts = {split: _OFFICIAL_SHARDS[split] for split in self.image_counts}
        return [f"{split}-{i:05}-of-{n:05}" for split, n in counts.items() for i in range(n)]

    @property
    def _shard_pattern(self) -> str:
        return rf"(?<![^/])({'|'.join(self.image_counts)})-(\d{{5}})-of-(\d{{5}})$"

    def recognise(self, files: Sequence[File]) -> Layout | None:
        if layout := self._shards(files):
            return layout
        sides = {_SIDES[s]: _side(files, _SIDES[s]) for s in self.image_counts}
        if not any(sides.values()):
            packed = list(matching(files, r"[^/]+\.(tar|tar\.gz|tgz)$").values())
            if len(packed) != 1 or re.search(_VALIDATION_LABELS, packed[0].name):
                return None
            return unpacking("a tar of TFRecord shards", self.name, packed, self._shard_pattern)
        for side, places in sides.items():
            if not places:
                raise Incomplete(f"lacks ILSVRC2012_img_{side}.tar, or a folder {side}/ of images")
        used = [file for places in sides.values() for each in places.values() for file in each]
        labels = [file for file in files if re.search(_VALIDATION_LABELS, file.name)]
        labels = labels[:1]
        if labels and labels[0].base_name == "meta.mat":
            truth = labels[0].name.replace("meta.mat", "ILSVRC2012_validation_ground_truth.txt")
            require([truth], (file.name for file in files))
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

    def _shards(self, files: Sequence[File]) -> Layout | None:
        if not (found := matching(files, self._shard_pattern)):
            return None
        wanted = {split: _OFFICIAL_SHARDS[split] for split in self.image_counts}
        counts = defaultdict(set)
        for name in found:
            counts[name.partition("-")[0]].add(int(name[-5:]))
        for split, official in wanted.items():
            if len(counts[split]) > 1:
                raise Incomplete(
                    f"mixes {split} shards of different sets: of {sorted(counts[split])}"
                )
            count = max(counts[split], default=official)
            require((f"{split}-{index:05}-of-{count:05}" for index in range(max(count, 1))), found)
        if empty := [name for name, file in found.items() if not file.size]:
            raise Incomplete(f"has empty shards: {some(empty)}")
        is_partial = any(counts[split] != {count} for split, count in wanted.items())
        return Layout("TFRecord shards", list(found.values()), is_partial=is_partial)

    def inspect(self, layout: Layout, source: Source) -> Layout:
        """A plain tar's headers can be read without the files between them."""
        file, is_packed = layout.files[0], layout.action == "archives.unpack"
        if not (is_packed and file.name.endswith(".tar") and file.has_ranges):
            return layout
        try:
            with tarfile.open(fileobj=Window(source, file), mode="r:") as archive:  # type: ignore[call-overload]
                inside = [File(e.name, e.size, e.name, "") for e in archive if e.isfile()]
        except tarfile.TarError as error:
            raise Incomplete(f"has a corrupt or truncated {file.name}: {error}") from None
        found = self._shards([f for f in inside if not is_hidden(f.name)])
        if not found:
            example = self.prepared_names[0]
            names = some([each.name for each in inside]) or "nothing"
            raise Incomplete(f"has no shards such as {example} in {file.name}, but {names}")
        return replace(layout, is_partial=found.is_partial)


class _ValidationHalf(_ImageNet):
    part_of = "imagenet"
    read_by_name = r"validation-.*-of-.*"

    @property
    def image_counts(self) -> Mapping[str, int]:
        return {"validation": 50_000}

    def narrowed(self, manifest: dict[str, Any]) -> dict[str, Any]:
        files, counts = manifest["files"], manifest.get("images", {})
        return manifest | {
            "files": {name: files[name] for name in files if re.search(self._shard_pattern, name)},
            "partial": any(counts.get(split) != n for split, n in self.image_counts.items()),
        }


def _side(files: Sequence[File], side: str) -> dict[str, list[File]]:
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


IMAGENET = _ImageNet(
    name="imagenet",
    title="ImageNet (ILSVRC2012): 1,281,167 + 50,000 photographs in 1,000 classes",
    layout="TFRecords train-NNNNN-of-01024 and validation-NNNNN-of-00128, labels from 1",
    accepts="TFRecord shards, one tar of them, the official archives with the development "
    "kit, or folders train/ and val/ with a folder for each class",
    folder="imagenet/combined",
    raw_bytes=155 * GB,
    source="Your own copy. Make an account at https://image-net.org, accept its terms, and "
    "download ILSVRC2012_img_train.tar, ILSVRC2012_img_val.tar and "
    "ILSVRC2012_devkit_t12.tar.gz.",
    licence=_TERMS,
    downloads=(
        Download(
            "ILSVRC2012_img_train.tar",
            None,
            "md5:1d675b47d978889d74fa0da5fadfb00e",
            147897477120,
        ),
        *_VALIDATION,
    ),
)
IMAGENET_VALIDATION = _ValidationHalf(
    name="imagenet_val",
    title="ImageNet's 50,000 validation photographs, for mlperf_inference",
    layout="TFRecords validation-NNNNN-of-00128, labels from 1",
    accepts="validation shards, one tar of them, ILSVRC2012_img_val.tar with the development "
    "kit, or a folder val/ with a folder for each class, alone or in a whole ImageNet",
    folder="imagenet/validation",
    raw_bytes=6750 * 10**6,
    source="Your own copy. Make an account at https://image-net.org, accept its terms, and "
    "download ILSVRC2012_img_val.tar and ILSVRC2012_devkit_t12.tar.gz.",
    licence=_TERMS,
    downloads=_VALIDATION,
)
