"""A job that a full disk has stopped goes on, once there is room for what it makes."""

import os
import subprocess

import pytest

from accelbench.workloads.data import archives, checksums, download, mnist, sentences
from accelbench.workloads.data.reporting import DataError
from accelbench.workloads.data.store import Store
from tests.datasets import made

MIB = 1 << 20


@pytest.fixture
def disk(tmp_path, lab):
    (folder := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=12m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def leave(disk, name, version, content):
    with Store.opened(str(disk)) as store:
        store.partial(name, version).write_bytes(content)


def offered(folder, size):
    path = made.write(folder, {"big": os.urandom(size)}) / "big"
    return download.File("big", size, str(path), "1", checksums.of_file(path))._asdict()


@pytest.mark.parametrize("finished", [0, 1])
def test_a_download_does_not_ask_again_for_the_room_of_its_cut_slices(
    tmp_path, disk, monkeypatch, finished
):
    monkeypatch.setattr(download, "SLICE_BYTES", 2 * MIB)
    file = offered(tmp_path, 10 * MIB)
    content = (tmp_path / "big").read_bytes()
    leave(disk, "big", "1", content[: 7 * MIB])
    with Store.opened(str(disk), resumes=True) as store:
        if finished:
            store.note_slice(store.partial("big", "1"), 0, checksums.crc32c(content[: 2 * MIB], 0))

    (disk / "other").write_bytes(bytes(3 * MIB))
    with pytest.raises(DataError, match="needs 3 MB more, and its disk has 2 MB free"):
        download.stage([file], str(disk))
    (disk / "other").unlink()
    assert download.stage([file], str(disk))["fetched_bytes"] == (10 - 2 * finished) * MIB
    assert (disk / "big").read_bytes() == content


def test_a_file_that_was_sent_in_part_makes_room_for_the_whole(tmp_path, disk):
    leave(disk, "big", "1", bytes(7 * MIB))
    assert download.missing([offered(tmp_path, 10 * MIB)], str(disk))["big"]


def unpack_archive(source, dest):
    made.write(source, {"a.tar": made.tar({"big": bytes(2 * MIB)})})
    return archives.unpack("any", [str(source / "a.tar")], dest, "big")


def pair_sentences(source, dest):
    made.write(source, {"x.de": b"eins\nzwei\n", "x.en": b"one\ntwo\n"})
    return sentences.pair([str(source / "x.de"), str(source / "x.en")], dest, False)


def convert_digits(source, dest):
    paths = [str(made.write(source, {name: data}) / name) for name, data in made.mnist().items()]
    return mnist.to_netcdf({"train": paths[:2], "test": paths[2:]}, dest, False)


@pytest.mark.parametrize("convert", [unpack_archive, pair_sentences, convert_digits])
def test_a_conversion_clears_away_what_the_last_one_left_unfinished(tmp_path, disk, convert):
    leave(disk, "unfinished", "1", bytes(11 * MIB))
    assert convert(tmp_path / "source", str(disk))["files"]
    assert not list(disk.glob(".accelbench/partial/*"))
