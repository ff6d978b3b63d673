"""MNIST as it is published, which `mnist` reads and `pnetcdf_mnist` converts."""

from collections.abc import Sequence
from dataclasses import replace

from accelbench.datasets.catalogue import DataSet, Download
from accelbench.datasets.layouts import Layout, matching, require
from accelbench.storage.base import File

_SITE = "https://storage.googleapis.com/cvdf-datasets/mnist"


class _Mnist(DataSet):
    read_by_name = r"(train|t10k)-\w+-idx\d-ubyte.*"

    def recognise(self, files: Sequence[File]) -> Layout | None:
        if not (found := matching(files, r"(?<![^/])(train|t10k)-\w+[-.]idx\d-ubyte(\.gz)?$")):
            return None
        found = {name.replace(".idx", "-idx"): file for name, file in found.items()}
        stems = [
            f"{s}-{kind}-ubyte"
            for s in ("train", "t10k")
            for kind in ("images-idx3", "labels-idx1")
        ]
        names = [
            stem if stem in found and f"{stem}.gz" not in found else f"{stem}.gz" for stem in stems
        ]
        require(names, found)
        return Layout("IDX files", [replace(found[name], name=name) for name in names])


MNIST = _Mnist(
    name="mnist",
    title="MNIST: 60,000 + 10,000 handwritten digits",
    layout="the four IDX files, such as train-images-idx3-ubyte.gz",
    accepts="the four IDX files, packed or not",
    folder="mnist/idx",
    raw_bytes=12 * 10**6,
    source=_SITE,
    licence="None stated by its makers (LeCun, Cortes and Burges)",
    downloads=(
        Download.at(f"{_SITE}/train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        Download.at(f"{_SITE}/train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        Download.at(f"{_SITE}/t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        Download.at(f"{_SITE}/t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ),
)
