"""Patches of labelled volumes, with the sampling and augmentation of MLPerf's 3D-UNet."""

from abc import abstractmethod
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from ...data.kits19_split import EVALUATION_CASES
from ...data.reporting import DataError
from . import shapes
from .dataset import Array, Dataset, Example

Box = tuple[slice, ...]


class Volumes(Dataset):
    oversampling = 0.4
    """The share of patches that are taken around the foreground."""

    def __init__(self, side: int) -> None:
        self._side = side
        self._boxes: dict[int, list[list[Box]]] = {}

    @abstractmethod
    def volume(self, key: int) -> Example:
        """A whole image and its label."""

    def blank(self) -> Example:
        return shapes.volume(self._side)

    def load(self, key: Any, seed: int | None) -> tuple[Array, Array]:
        chance, (image, label) = np.random.default_rng(seed), self.volume(key)
        patch = self._patch(int(key), label, chance)
        flipped = tuple(np.flatnonzero(chance.random(3) < 1 / 3).tolist())
        image, label = np.flip(image[patch], flipped), np.flip(label[patch], flipped)
        if chance.random() < 0.1:  # The reference adds 1 to its factor, and its results rest on it.
            image = image * np.float32(1 + chance.uniform(0.7, 1.3))
        if chance.random() < 0.1:
            noise = chance.standard_normal(image.shape, np.float32)
            image = image + noise * np.float32(chance.uniform(0, 0.1))
        return image[..., None], label

    def _patch(self, key: int, label: Array, chance: np.random.Generator) -> Box:
        """Anywhere, or else around one of the two largest pieces of one of the classes."""
        spare = np.array(label.shape) - self._side
        starts = chance.integers(np.maximum(spare, 1))
        if chance.random() < self.oversampling and (classes := self._foreground(key, label)):
            boxes = classes[chance.integers(len(classes))]
            box = boxes[chance.integers(len(boxes))]
            slack = np.array([self._side - (side.stop - side.start) for side in box])
            shifts = np.sign(slack) * chance.integers(np.maximum(abs(slack), 1))
            starts = np.clip([side.start for side in box] - shifts, 0, spare)
        return tuple(slice(start, start + self._side) for start in starts)

    def _foreground(self, key: int, label: Array) -> list[list[Box]]:
        if key not in self._boxes:
            self._boxes[key] = []
            for value, bounds in enumerate(ndimage.find_objects(label), start=1):
                if bounds:
                    pieces = ndimage.find_objects(ndimage.label(label[bounds] == value)[0])
                    pieces.sort(key=lambda box: np.prod([side.stop - side.start for side in box]))
                    self._boxes[key].append([_within(bounds, box) for box in pieces[-2:]])
        return self._boxes[key]


def _within(outer: Box, inner: Box) -> Box:
    pairs = zip(outer, inner, strict=True)
    return tuple(slice(a.start + b.start, a.start + b.stop) for a, b in pairs)


class Kits19(Volumes):
    name = "kits19"
    is_costly = True

    def __init__(self, folder: str, side: int) -> None:
        super().__init__(side)
        self._folder = Path(folder)
        cases = np.array(sorted(int(path.name[5:10]) for path in self._folder.glob("case_*_x.npy")))
        is_held_out = np.isin(cases, EVALUATION_CASES)
        self.train_keys, self.eval_keys = cases[~is_held_out], cases[is_held_out]
        if is_held_out.all() or not is_held_out.any():
            raise DataError(
                f"{folder} needs a training case, such as 1, and a held-out one, as 0 is."
            )

    def volume(self, key: int) -> Example:
        stem = self._folder / f"case_{key:05}"
        try:
            image, label = (np.load(f"{stem}_{part}.npy", mmap_mode="r")[0] for part in "xy")
        except (OSError, ValueError, EOFError) as error:
            raise DataError(f"{stem} is corrupt or cut short: {error}.") from None
        if image.shape != label.shape or image.ndim != 3 or min(image.shape) < self._side:
            raise DataError(f"{stem}: expected sides of {self._side} or more, got {image.shape}.")
        return image, label


class Brain(Volumes):
    """The ICBM152 template (Fonov et al.) that nilearn carries, with its grey and white matter.

    It is symmetric from left to right, so the cases are slabs from back to front.
    """

    name = "icbm152"
    train_keys, eval_keys = np.array([0, 1, 3]), np.array([2])

    def volume(self, key: int) -> Example:
        image, label = self._halved
        slab = slice(10 + 24 * key, 34 + 24 * key)
        return image[10:90, slab, :80], label[10:90, slab, :80]

    @cached_property
    def _halved(self) -> Example:
        import nibabel

        def read(kind: str) -> Array:
            name = f"nilearn/datasets/data/mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
            scan: Any = nibabel.load(str(metadata.distribution("nilearn").locate_file(name)))
            volume = np.asarray(scan.dataobj, np.float32)[::2, ::2, ::2]
            return np.asarray(volume / volume.max())

        image, grey, white = map(read, ("t1", "gm", "wm"))
        label = np.argmax([1 - grey - white, grey, white], axis=0).astype(np.uint8)
        return image * 4 - 2, label
