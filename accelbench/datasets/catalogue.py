"""Every data set that accelbench knows. A checksum is here only if others have published it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from accelbench import errors
from accelbench.config.settings import Data
from accelbench.config.spelling import suggest

GB = 10**9
KITS19_CASES = 210
NETCDF_FILE = "mnist_images.nc"


class Download(NamedTuple):
    name: str
    url: str | None
    """None if it cannot be fetched without an account."""
    checksum: str | None = None
    size: int | None = None


@dataclass(frozen=True)
class DataSet:
    name: str
    title: str
    layout: str
    """Of what a benchmark reads."""
    accepts: str
    folder: str
    """Where that is, under a machine's data folder."""
    raw_bytes: int
    prepared_bytes: int
    source: str
    licence: str
    downloads: tuple[Download, ...]

    @property
    def whole(self) -> str:
        """The name of the data set that this is a part of, or else its own."""
        return Data.whole_of(self.name)

    @property
    def is_part(self) -> bool:
        return self.whole != self.name

    @property
    def flag(self) -> str:
        return f"{self.whole}_data_dir"

    @property
    def is_public(self) -> bool:
        return all(download.url for download in self.downloads)


@cache
def kits19_checksums() -> dict[str, Download]:
    """Of the label volumes and the official arrays, by name. Nobody publishes the scans'."""
    table = Path(__file__).parent.parent / "workloads/data/kits19-checksums.txt"
    rows = (line.split() for line in table.read_text().splitlines() if not line.startswith("#"))
    return {
        name: Download(name, None, checksum, None if size == "-" else int(size))
        for name, size, checksum in rows
    }


def _kits19() -> Iterator[Download]:
    scans = "https://huggingface.co/datasets/neheller/KiTS-Challenge-Imaging/resolve/main/images"
    commit = "456b293435b25303bbc7995f094f83a0afdff0eb"
    labels = f"https://raw.githubusercontent.com/neheller/kits19/{commit}/data"
    for case in (f"case_{number:05}" for number in range(KITS19_CASES)):
        yield Download(f"{case}/imaging.nii.gz", f"{scans}/{case}.nii.gz")
        name = f"{case}/segmentation.nii.gz"
        yield kits19_checksums()[name]._replace(url=f"{labels}/{name}")


def _at(url: str, md5: str | None = None) -> Download:
    return Download(url.rpartition("/")[2], url, md5 and f"md5:{md5}")


_MNIST = "https://storage.googleapis.com/cvdf-datasets/mnist"
_MNIST_FILES = (
    _at(f"{_MNIST}/train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
    _at(f"{_MNIST}/train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
    _at(f"{_MNIST}/t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
    _at(f"{_MNIST}/t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
)
_MNIST_TERMS = "None stated by its makers (LeCun, Cortes and Burges)"
_COCO = "http://images.cocodataset.org"  # Its certificate is for another name.
_IMAGENET_TERMS = "Non-commercial research and teaching (Russakovsky et al.)"
_IMAGENET_VALIDATION = (
    Download("ILSVRC2012_img_val.tar", None, "md5:29b22e2961454d5413ddabcf34fc5622", 6744924160),
    Download("ILSVRC2012_devkit_t12.tar.gz", None, "md5:fa75699e90414af021442c21a62c3abf"),
)
# The sizes and SHA-256s are those that TensorFlow Datasets records for wmt_t2t_translate.
_WMT_FILES = {
    "https://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz": (
        657632379,
        "0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
    ),
    "https://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz": (
        918311367,
        "c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
    ),
    "https://data.statmt.org/wmt18/translation-task/training-parallel-nc-v13.tgz": (
        113157482,
        "17992b7e919cfb754c60f4e754148bc23b80706ad0ed7b34150831a554b40c91",
    ),
    "https://data.statmt.org/wmt19/translation-task/dev.tgz": (
        38654961,
        "7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7",
    ),
}
_ALL = (
    DataSet(
        name="imagenet",
        title="ImageNet (ILSVRC2012): 1,281,167 + 50,000 photographs in 1,000 classes",
        layout="TFRecords train-NNNNN-of-01024 and validation-NNNNN-of-00128, labels from 1",
        accepts="TFRecord shards, one tar of them, the official archives with the development "
        "kit, or folders train/ and val/ with a folder for each class",
        folder="imagenet/combined",
        raw_bytes=155 * GB,
        prepared_bytes=155 * GB,
        source="Your own copy. Make an account at https://image-net.org, accept its terms, and "
        "download ILSVRC2012_img_train.tar, ILSVRC2012_img_val.tar and "
        "ILSVRC2012_devkit_t12.tar.gz.",
        licence=_IMAGENET_TERMS,
        downloads=(
            Download(
                "ILSVRC2012_img_train.tar",
                None,
                "md5:1d675b47d978889d74fa0da5fadfb00e",
                147897477120,
            ),
            *_IMAGENET_VALIDATION,
        ),
    ),
    DataSet(
        name="imagenet_val",
        title="ImageNet's 50,000 validation photographs, for mlperf_inference",
        layout="TFRecords validation-NNNNN-of-00128, labels from 1",
        accepts="validation shards, one tar of them, ILSVRC2012_img_val.tar with the development "
        "kit, or a folder val/ with a folder for each class, alone or in a whole ImageNet",
        folder="imagenet/validation",
        raw_bytes=6750 * 10**6,
        prepared_bytes=6750 * 10**6,
        source="Your own copy. Make an account at https://image-net.org, accept its terms, and "
        "download ILSVRC2012_img_val.tar and ILSVRC2012_devkit_t12.tar.gz.",
        licence=_IMAGENET_TERMS,
        downloads=_IMAGENET_VALIDATION,
    ),
    DataSet(
        name="kits19",
        title="KiTS19: 210 CT scans with kidneys and tumours labelled, split 168 + 42",
        layout="case_NNNNN_x.npy (float32) and case_NNNNN_y.npy (uint8), of shape (1, D, H, W)",
        accepts="those arrays, or case_NNNNN/imaging.nii.gz and segmentation.nii.gz",
        folder="kits19/preprocessed",
        raw_bytes=29 * GB,
        prepared_bytes=31 * GB,
        source="https://github.com/neheller/kits19",
        licence="CC BY-NC-SA 4.0 (Heller et al.)",
        downloads=tuple(_kits19()),
    ),
    DataSet(
        name="mnist",
        title="MNIST: 60,000 + 10,000 handwritten digits",
        layout="the four IDX files, such as train-images-idx3-ubyte.gz",
        accepts="the four IDX files, packed or not",
        folder="mnist/idx",
        raw_bytes=12 * 10**6,
        prepared_bytes=12 * 10**6,
        source=_MNIST,
        licence=_MNIST_TERMS,
        downloads=_MNIST_FILES,
    ),
    DataSet(
        name="mnist_netcdf",
        title="MNIST as one NetCDF file, for pnetcdf_mnist",
        layout=f"{NETCDF_FILE} (CDF-5), with the unsigned bytes train_samples, train_labels, "
        "test_samples and test_labels",
        accepts="one such .nc file, or MNIST's four IDX files",
        folder="mnist/netcdf",
        raw_bytes=12 * 10**6,
        prepared_bytes=55 * 10**6,
        source=_MNIST,
        licence=_MNIST_TERMS,
        downloads=_MNIST_FILES,
    ),
    DataSet(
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
            _at(f"{_COCO}/zips/val2017.zip", "442b8da7639aecaf257c1dceb8ba8c80"),
            _at(
                f"{_COCO}/annotations/annotations_trainval2017.zip",
                "f4bbac642086de4f52a3fdda2de5fa2c",
            ),
        ),
    ),
    DataSet(
        name="wmt",
        title="WMT English-German: about 4.6 million sentence pairs, and newstest2013",
        layout="train.de, train.en, dev.de and dev.en, with a sentence on each line",
        accepts="WMT's archives, or your own pairs of files NAME.de and NAME.en",
        folder="wmt/pairs",
        raw_bytes=1750 * 10**6,
        prepared_bytes=1400 * 10**6,
        source="https://www.statmt.org/wmt18/translation-task.html",
        licence="For research, under the terms of Europarl, Common Crawl and News Commentary",
        downloads=tuple(
            Download(url.rpartition("/")[2], url, f"sha256:{sha256}", size)
            for url, (size, sha256) in _WMT_FILES.items()
        ),
    ),
)
DATA_SETS = {each.name: each for each in _ALL}


def named(name: str) -> DataSet:
    if name.lower() not in DATA_SETS:
        raise errors.Config.InvalidValue(
            f"There is no data set '{name}'.{suggest(name, DATA_SETS)}"
        )
    return DATA_SETS[name.lower()]
