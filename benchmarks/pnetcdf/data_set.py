"""MNIST as one NetCDF file."""

from collections.abc import Sequence
from dataclasses import replace

from accelbench.benchmarks.common.mnist import MNIST
from accelbench.benchmarks.pnetcdf import netcdf
from accelbench.config.spelling import some
from accelbench.datasets.catalogue import DataSet
from accelbench.datasets.layouts import Incomplete, Layout, Window, matching
from accelbench.storage.base import File, Source

NETCDF_FILE = "mnist_images.nc"


class _MnistNetcdf(DataSet):
    takes_sizes = True

    @property
    def prepared_names(self) -> list[str]:
        return [NETCDF_FILE]

    def recognise(self, files: Sequence[File]) -> Layout | None:
        found = list(matching(files, r"(?i)[^/]+\.(nc|cdf)$").values())
        if len(found) > 1:
            raise Incomplete(f"has several NetCDF files: {some([f.name for f in found])}. Name one")
        if not found and (raw := MNIST.recognise(files)):
            names = [file.name for file in raw.files]
            splits = {"train": names[:2], "test": names[2:]}
            return replace(
                raw,
                action="mnist.to_netcdf",
                arguments=lambda place: {
                    "splits": {k: list(map(place, v)) for k, v in splits.items()}
                },
            )
        # A file that is alone may have any name. Its header will tell.
        return Layout("NetCDF", found or files) if found or len(files) == 1 else None

    def inspect(self, layout: Layout, source: Source) -> Layout:
        if layout.action:
            return layout
        [file] = layout.files
        try:
            counts = netcdf.count_images(Window(source, file).read, file.size)
        except Incomplete as error:
            is_the_source = str(source).endswith(file.name) or source.location == file.address
            raise (
                error if is_the_source else Incomplete(f"has {file.name}, which {error}")
            ) from None
        return replace(layout, is_partial=counts != netcdf.OFFICIAL_IMAGES)


MNIST_NETCDF = _MnistNetcdf(
    name="mnist_netcdf",
    title="MNIST as one NetCDF file, for pnetcdf_mnist",
    layout=f"{NETCDF_FILE} (CDF-5), with the unsigned bytes train_samples, train_labels, "
    "test_samples and test_labels",
    accepts="one such .nc file, or MNIST's four IDX files",
    folder="mnist/netcdf",
    raw_bytes=12 * 10**6,
    prepared_bytes=55 * 10**6,
    source=MNIST.source,
    licence=MNIST.licence,
    downloads=MNIST.downloads,
)
