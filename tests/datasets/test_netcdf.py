"""`pkb data prepare mnist_netcdf` and our reader of headers, against PnetCDF's own tools."""

import contextlib
import gzip
import io
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors, storage
from accelbench.benchmarks.pnetcdf import netcdf
from accelbench.datasets import catalogue, inventory
from accelbench.datasets.layouts import Incomplete
from accelbench.workloads.data import cdf5, mnist
from accelbench.workloads.data.reporting import DataError
from tests.datasets import made
from tests.lab import pnetcdf

TRAIN_IMAGES, TRAIN_LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
THEIRS = """netcdf theirs {
dimensions: n = UNLIMITED; m = 2; y = 28; x = 28;
variables:
  ubyte train_samples(n, y, x);
  ubyte train_labels(n); train_labels:range = 0., 9.;
  short weights(m);
  ubyte test_samples(m, y, x);
  ubyte test_labels(m);
  :title = "odd";
data: train_labels = 1, 2, 3;
}"""


def prepare(pkb, *flags, status=0):
    flags = ["--source=raw", "--dest=out", "--format=json", *flags]
    done = pkb("data", "prepare", "mnist_netcdf", *flags, status=status)
    return done.stderr if status else json.loads(done.stdout)


def dumped(path, name):
    text = pnetcdf.tool("ncmpidump", "-v", name, path).partition("data:")[2].partition("=")[2]
    return [255 if word == "_" else int(word) for word in re.findall(r"\d+|_", text)]


def generated(folder, description, version=5):
    (folder / "it.cdl").write_text(description)
    pnetcdf.tool("ncmpigen", "-v", str(version), "-o", folder / "it.nc", folder / "it.cdl")
    return folder / "it.nc"


def take(path):
    return inventory.take(catalogue.named("mnist_netcdf"), storage.at(str(path)))


def written(path, train=5, test=3):
    cdf5.write(path, cdf5.Split(*made.digits(train, 1)), cdf5.Split(*made.digits(test, 2)))
    return path


@pytest.mark.slow
def test_the_first_images_become_a_file_that_pnetcdf_reads(pkb):
    packed = {f"{name}.gz": gzip.compress(content) for name, content in made.mnist().items()}
    made.write(pkb.folder / "raw", packed)
    assert prepare(pkb)["images"] == {"train": 70, "test": 20}
    facts = prepare(pkb, "--train_size=61", "--test_size=13")
    assert (facts["images"], facts["partial"]) == ({"train": 61, "test": 13}, True)

    path = pkb.folder / "out/mnist_images.nc"
    assert "is a valid NetCDF classic CDF-5 file" in pnetcdf.tool("ncvalidator", path)
    header = pnetcdf.tool("ncmpidump", "-h", path)
    for line in ("height = 28", "width = 28", "train_num = 61", "test_num = 13", '\t:url = "http'):
        assert line in header
    for split, count, size in (("train", 70, 61), ("test", 20, 13)):
        assert f"ubyte {split}_samples({split}_num, height, width)" in header
        assert f"ubyte {split}_labels({split}_num)" in header
        for part, values in zip(("samples", "labels"), made.digits(count, count), strict=True):
            assert f"{split}_{part}:long_name = " in header
            assert dumped(path, f"{split}_{part}") == values[:size].ravel().tolist()
    assert "All are sound" in pkb("data", "verify", "mnist_netcdf", "--source=out").stdout


def test_sizes_that_cannot_be_honoured_are_refused(pkb):
    made.write(pkb.folder / "raw", made.mnist())
    assert "--test_size is 21, and " in prepare(pkb, "--test_size=21", status=1)
    written(pkb.folder / "raw/mine.nc")
    assert "holds NetCDF already" in prepare(pkb, "--test_size=2", status=1)
    assert "are for `pkb data prepare" in pkb.refusal("data", "fetch", "mnist", "--train_size=1")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (TRAIN_IMAGES, made.mnist()[TRAIN_IMAGES][:-1], "corrupt, or no IDX file"),
        (TRAIN_IMAGES, b"<html>Not found</html>", "corrupt, or no IDX file"),
        (TRAIN_IMAGES, gzip.compress(b"\0" * 99)[:10] + b"\xff" * 20, "corrupt, or no IDX file"),
        (TRAIN_IMAGES, made.idx(np.zeros((70, 32, 32))), "expected images of 28 x 28"),
        (TRAIN_LABELS, made.idx([1] * 69), "has 69 labels for 70 images"),
        (TRAIN_LABELS, made.idx([26] * 70), "expected labels from 0 to 9, got 26"),
    ],
    ids=["cut", "a web page", "bad gzip", "other images", "too few labels", "letters"],
)
def test_idx_files_that_are_not_mnist_are_named(tmp_path, name, content, message):
    paths = [str(made.write(tmp_path, made.mnist() | {name: content}) / n) for n in made.mnist()]
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        mnist.to_netcdf({"train": paths[:2], "test": paths[2:]}, str(tmp_path / "out"), False)


def test_somebody_elses_file_may_have_records_and_more_in_it(tmp_path):
    content = generated(tmp_path, THEIRS).read_bytes()
    assert netcdf.count_images(io.BytesIO(content).read, len(content)) == {"train": 3, "test": 2}
    with pytest.raises(Incomplete, match="is cut short"):
        netcdf.count_images(io.BytesIO(content).read, len(content) - 1)


@pytest.mark.parametrize("version", [1, 2, 5])
def test_a_file_with_other_variables_is_refused_by_name(tmp_path, version):
    other = "netcdf x { dimensions: n = 2; variables: float wind(n); int train_labels(n); }"
    expected = "lacks the variables train_samples, test_samples, test_labels; it has wind, train_l"
    with pytest.raises(errors.Config.InvalidValue, match=rf"it\.nc {expected}"):
        take(generated(tmp_path, other, version))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ubyte test_samples", "float test_samples", "test_samples as float of shape (2, 28, 28)"),
        ("x = 28", "x = 27", "train_samples as ubyte of shape (3, 28, 27); expected"),
        ("test_labels(m)", "test_labels(y)", "test_labels as ubyte of shape (28,); expected"),
        ("data: train_labels = 1, 2, 3;", "", "no images in train_samples"),
    ],
)
def test_variables_of_another_type_or_shape_are_refused(tmp_path, old, new, message):
    with pytest.raises(errors.Config.InvalidValue, match=re.escape(message)):
        take(generated(tmp_path, THEIRS.replace(old, new)))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.nc": b"\x89HDF\r\n\x1a\n"}, "has a.nc, which is NetCDF-4"),
        ({"a.nc": b""}, "has a.nc, which is no NetCDF file"),
        ({"a.nc": b"CDF\x05\0\0"}, "a header that is corrupt or cut short"),
        ({"a.nc": b"", "b.nc": b""}, "several NetCDF files: a.nc, b.nc"),
        ({TRAIN_IMAGES: b""}, "lacks t10k-images-idx3-ubyte.gz"),
        ({}, "does not hold mnist_netcdf"),
    ],
)
def test_a_folder_without_one_readable_file_says_why(tmp_path, files, message):
    with pytest.raises(errors.Config.InvalidValue, match=message):
        take(made.write(tmp_path, files))


def test_only_all_of_mnist_is_whole(tmp_path):
    assert take(written(tmp_path / "any name")).is_partial
    train, test = (np.zeros((count, 28, 28), np.uint8) for count in (60_000, 10_000))
    cdf5.write(tmp_path / "all", *(cdf5.Split(each, each[:, 0, 0]) for each in (train, test)))
    assert not take(tmp_path / "all").is_partial


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 500), st.integers(0, 255))
def test_a_header_is_read_as_written_and_damage_never_crashes(
    tmp_path_factory, train, test, place, byte
):
    path = written(tmp_path_factory.getbasetemp() / "header.nc", train, test)
    content = bytearray(path.read_bytes())
    counts = netcdf.count_images(io.BytesIO(content).read, len(content))
    assert counts == {"train": train, "test": test}
    with pytest.raises(Incomplete):
        netcdf.count_images(io.BytesIO(content[:place]).read, place)
    content[place] = byte
    with contextlib.suppress(Incomplete):
        assert netcdf.count_images(io.BytesIO(content).read, len(content)) == counts
