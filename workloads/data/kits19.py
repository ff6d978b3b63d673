"""KiTS19's scans, resampled, normalised and padded to the arrays that MLPerf's 3D-UNet reads."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError
from numpy.typing import NDArray

from . import checksums, published, workers
from .kits19_split import CASES, EVALUATION_CASES
from .reporting import DataError, Progress
from .store import MANIFEST, Store, version_of

_SPACING_MM = (1.6, 1.2, 1.2)
_LEAST_SIDE = 128
_MOST_VOXELS = 2**31
_WINDOW = (-79, 304)
_MEAN, _DEVIATION = 101.0, 76.9
_SLAB_VOXELS = 1 << 19
_UNREADABLE: Any
_UNREADABLE = (OSError, EOFError, ValueError, isal_zlib.error, HeaderDataError, WrapStructError)

Array = NDArray[Any]
Shape = tuple[int, ...]
Resize = Callable[[Array, int, int], Array]


class _Case(NamedTuple):
    name: str
    image: str
    label: str
    shape: Shape
    """After resampling."""
    version: str
    partials: dict[str, Path]


def preprocess(cases: Mapping[str, list[str]], dest: str, prune: bool) -> dict[str, Any]:
    """`cases` holds each case's image and label files."""
    with Store.opened(dest, prune) as store:
        planned = [_plan(store, name, *paths) for name, paths in cases.items()]
        names = [name for case in planned for name in case.partials]
        due = [c for c in planned if not all(store.checksum(n, c.version) for n in c.partials)]
        if due:
            store.withdraw_manifest()
        store.prune(keep=[*names, MANIFEST])
        sizes = {c.name: 5 * math.prod(max(side, _LEAST_SIDE) for side in c.shape) for c in due}
        store.require_space(sum(sizes.values()))
        progress = Progress("converting", sum(sizes.values()))
        due.sort(key=lambda case: -sizes[case.name])  # So that no core is left with a big one.
        for case, sums in workers.each(_convert, due):
            for name, checksum in sums.items():
                store.commit(name, case.version, checksum)
            progress.add(sizes[case.name])

        held_out = [name for name in sorted(cases) if int(name[-5:]) in EVALUATION_CASES]
        unofficial = _unofficial(store, cases)
        facts = {
            "partial": len(cases) < CASES,
            "cases": {"train": len(cases) - len(held_out), "evaluation": len(held_out)},
            "labels_are_official": not unofficial if len(cases) == CASES else None,
        }
        store.write_manifest("kits19", names, **facts, evaluation_cases=held_out)
    return {"files": len(names), **facts, "unofficial_cases": unofficial}


def _unofficial(store: Store, cases: Iterable[str]) -> list[str]:
    """By their labels. The images are rounded differently from the reference's."""
    official, paths = published.kits19(), [store.path(f"{case}_y.npy") for case in cases]
    found = workers.each(partial(checksums.of_file, kind="md5"), paths)
    return sorted(path.name[:10] for path, md5 in found if md5 != official[path.name])


def _plan(store: Store, name: str, image: str, label: str) -> _Case:
    headers = []
    for path in (image, label):
        try:
            with _open(path) as file:
                headers.append(nibabel.Nifti1Header.from_fileobj(file))
        except _UNREADABLE as error:
            raise DataError(f"{path} is corrupt, or no NIfTI file: {error}.") from None
    old, label_shape = (header.get_data_shape() for header in headers)
    if len(old) != 3 or old != label_shape:
        raise DataError(f"{name}: expected two volumes of one shape, got {old} and {label_shape}.")
    spacing = headers[0]["pixdim"][1:4].astype(np.float64)
    sides = spacing / _SPACING_MM * old
    if not (sides.min() >= 1 and np.maximum(sides, _LEAST_SIDE).prod() <= _MOST_VOXELS):
        raise DataError(f"{image} has an impossible spacing of {spacing} mm for its shape {old}.")
    version = version_of(image, label)
    partials = {n: store.partial(n, version) for n in (f"{name}_x.npy", f"{name}_y.npy")}
    return _Case(name, image, label, tuple(map(int, sides)), version, partials)


def _open(path: str) -> Any:
    return igzip.open(path, "rb") if path.endswith(".gz") else open(path, "rb")


def _convert(case: _Case) -> dict[str, str]:
    image_path, label_path = case.partials.values()
    image = _resampled(case.image, case.shape, _linear, np.float32)
    np.clip(image, *_WINDOW, out=image)
    image -= _MEAN
    image /= _DEVIATION
    _save(image, image_path)
    del image
    _save(_resampled(case.label, case.shape, _nearest, np.uint8), label_path)
    return {name: checksums.of_file(path) for name, path in case.partials.items()}


def _resampled(path: str, shape: Shape, resize: Resize, dtype: type) -> Array:
    """With its axes in the file's order, which is the reverse of `shape`.

    Resampling one axis after another is the same as all at once. So each slab of planes can shrink
    as it is read, and the scan is never in memory whole.
    """
    try:
        with _open(path) as file:
            header = nibabel.Nifti1Header.from_fileobj(file)
            (fast, middle, slow), stored = header.get_data_shape(), header.get_data_dtype()
            slope, intercept = header.get_slope_inter()
            file.seek(header.get_data_offset())
            planes = np.empty((slow, shape[1], shape[0]), dtype)
            step = max(_SLAB_VOXELS // (fast * middle), 1)
            for start in range(0, slow, step):
                count = min(step, slow - start)
                content = file.read(count * middle * fast * stored.itemsize)
                slab = np.frombuffer(content, stored).reshape(count, middle, fast)
                if (slope or 1, intercept or 0) != (1, 0):
                    slab = slab * np.float64(slope) + intercept
                planes[start : start + count] = resize(resize(slab, 1, shape[1]), 2, shape[0])
            file.read(1)  # At its end, gzip checks its CRC.
    except _UNREADABLE as error:
        cause = "it is cut short" if isinstance(error, ValueError | EOFError) else error
        raise DataError(f"{path} is corrupt: {cause}.") from None
    return resize(planes, 0, shape[2])


def _linear(volume: Array, axis: int, size: int) -> Array:
    """With the corners aligned. Positions are in single precision, as they are in the reference."""
    last = volume.shape[axis] - 1
    step = np.float32(last) / np.float32(max(size - 1, 1))
    positions = np.arange(size, dtype=np.float32) * step
    below = np.minimum(positions.astype(np.intp), last)
    weights = (positions - below).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    lower = volume.take(below, axis).astype(np.float32, copy=False)
    upper = volume.take(np.minimum(below + 1, last), axis).astype(np.float32, copy=False)
    upper -= lower
    upper *= weights
    upper += lower
    return np.asarray(upper)


def _nearest(volume: Array, axis: int, size: int) -> Array:
    """Single precision here decides whether the labels match the official ones bit for bit."""
    scale = np.float32(volume.shape[axis]) / np.float32(size)
    chosen = (np.arange(size, dtype=np.float32) * scale).astype(np.intp)
    return np.asarray(volume.take(np.minimum(chosen, volume.shape[axis] - 1), axis))


def _save(reversed_volume: Array, path: Path) -> None:
    volume: Array = np.empty(reversed_volume.shape[::-1], reversed_volume.dtype)
    for row in range(volume.shape[1]):  # A plane at a time stays in the cache.
        volume[:, row] = reversed_volume[:, row].T
    lacking = [max(_LEAST_SIDE - side, 0) for side in volume.shape]
    if any(lacking):
        volume = np.pad(volume, [(each // 2, each - each // 2) for each in lacking], mode="edge")
    with path.open("wb") as file:
        # Written by us, because NumPy's own writing hides that a disk is full.
        header = np.lib.format.header_data_from_array_1_0(volume[None])
        np.lib.format.write_array_header_1_0(file, header)
        file.write(volume.data)
