"""MNIST's four IDX files, to the one NetCDF file that pnetcdf_mnist reads."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from . import cdf5, checksums, idx
from .reporting import DataError
from .store import Store, version_of

_OFFICIAL = {"train": 60_000, "test": 10_000}


def to_netcdf(
    splits: Mapping[str, Sequence[str]],
    dest: str,
    prune: bool,
    sizes: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """Each of the `splits` is a file of images and one of labels. `sizes` keeps the first few."""
    chosen = {name: _read(name, paths, (sizes or {}).get(name)) for name, paths in splits.items()}
    counts = {name: len(split.labels) for name, split in chosen.items()}
    version = f"{version_of(*splits['train'], *splits['test'])} {counts}"
    with Store.opened(dest, prune) as store:
        if not store.checksum(cdf5.FILE_NAME, version):
            store.require_space(sum(split.images.size for split in chosen.values()))
            store.withdraw_manifest()
            cdf5.write(partial := store.partial(cdf5.FILE_NAME, version), **chosen)
            store.commit(cdf5.FILE_NAME, version, checksums.of_file(partial))
        facts = {"partial": counts != _OFFICIAL, "images": counts}
        store.write_manifest("mnist_netcdf", [cdf5.FILE_NAME], **facts)
    return {"files": 1, **facts}


def _read(name: str, paths: Sequence[str], size: int | None) -> cdf5.Split:
    images_path, labels_path = paths
    images, labels = idx.read(Path(images_path)), idx.read(Path(labels_path))
    if images.shape[1:] != (28, 28) or not images.size:
        raise DataError(f"{images_path}: expected images of 28 x 28, got the shape {images.shape}.")
    if labels.shape != images.shape[:1]:
        raise DataError(f"{labels_path} has {labels.size:,} labels for {len(images):,} images.")
    if labels.max() > 9:
        raise DataError(f"{labels_path}: expected labels from 0 to 9, got {labels.max()}.")
    if size and size > len(labels):
        raise DataError(f"--{name}_size is {size:,}, and {images_path} has {len(labels):,} images.")
    return cdf5.Split(images[:size], labels[:size])
