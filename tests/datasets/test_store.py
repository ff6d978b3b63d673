"""A folder that we write to: no file of the user's is lost, and no wait is endless."""

import json
import os

import pytest

from accelbench.workloads.data import checksums, download, links, sentences, store
from accelbench.workloads.data.reporting import DataError
from tests.datasets import made
from tests.datasets.test_integrity import spoil


@pytest.fixture
def stage(tmp_path):
    def into_dest(files, **rights):
        source = made.write(tmp_path / "source", files)
        listed = [
            download.File(n, len(c), str(source / n), repr(c), checksums.of_file(source / n))
            for n, c in files.items()
        ]
        result = download.stage([f._asdict() for f in listed], str(tmp_path / "dest"), **rights)
        return result["fetched_files"]

    return into_dest


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "ledger")
    return {path.read_bytes() for path in files}


@pytest.mark.parametrize("prune", [False, True])
def test_a_file_that_was_there_first_is_never_replaced_or_pruned(tmp_path, stage, prune):
    dest = made.write(tmp_path / "dest", {"same": b"equal", "other": b"theirs"})
    (dest / "link").symlink_to("nowhere")
    assert stage({"same": b"equal"}, prune=prune) == 0
    for name in ("same", "other", "link"):
        with pytest.raises(DataError, match=f"{name} exists, and differs"):
            stage({name: b"ours"}, prune=prune)
    stage({"new": b"ours"}, prune=prune)
    assert contents(dest) == {b"equal", b"theirs", b"ours"}
    assert os.readlink(dest / "link") == "nowhere"


def test_a_file_of_ours_that_the_user_has_changed_is_set_aside(tmp_path, stage):
    stage({"a": b"ours", "b": b"ours", "c": b"old"}, prune=True)
    dest = made.write(tmp_path / "dest", {"a": b"their a", "b": b"their b"})
    stage({"a": b"ours"}, prune=True)
    assert sorted(os.listdir(dest)) == [".accelbench", "a"]
    assert contents(dest) == {b"ours", b"their a", b"their b"}
    made.write(dest, {"c": b"their c"})
    stage({"a": b"ours"}, prune=True)
    assert (dest / "c").read_bytes() == b"their c"


def test_converting_spares_the_users_texts_and_manifest(tmp_path):
    texts = {"x.de-en.de": b"eins\nzwei\n", "x.de-en.en": b"one\ntwo\n"}
    archive, dest = tmp_path / "a.tar", made.write(tmp_path / "dest", texts)
    archive.write_bytes(made.tar(texts))
    sentences.pair([str(archive)], str(dest), False)
    assert {name: (dest / name).read_bytes() for name in texts} == texts
    (dest / "manifest.json").write_text("their own")
    os.utime(archive, (0, 0))
    with pytest.raises(DataError, match=r"manifest\.json exists, and differs"):
        sentences.pair([str(archive)], str(dest), False)
    assert (dest / "manifest.json").read_text() == "their own"


def test_a_file_is_not_replaced_by_a_link_to_itself(tmp_path):
    made.write(tmp_path, {"a": b"theirs", "sub/b": b"too"})
    for _ in range(2):
        links.gather({"a": f"{tmp_path}/a", "b": f"{tmp_path}/sub/b"}, str(tmp_path))
    assert [(tmp_path / name).read_bytes() for name in "ab"] == [b"theirs", b"too"]


def test_a_staged_file_that_was_spoiled_is_fetched_again(tmp_path, stage):
    stage({"a": b"sound", "b": b"sound"})
    ledger = tmp_path / "dest/.accelbench/ledger"
    entries = [json.loads(line) for line in ledger.read_text().splitlines()]
    for entry in entries:  # As version 0.1.0 wrote them.
        entry.pop("changed", None)
    ledger.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    assert stage({"a": b"sound", "b": b"sound"}) == 0
    noted = (tmp_path / "dest/a").stat().st_ctime_ns
    while (tmp_path / "dest/a").stat().st_ctime_ns == noted:
        os.chmod(tmp_path / "dest/a", 0o644)
    spoil(tmp_path / "dest/a")
    assert stage({"a": b"sound", "b": b"sound"}) == 1
    assert contents(tmp_path / "dest") == {b"sound"}


def test_the_wait_for_another_job_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_LOCK_SECONDS", 0.1)
    first, second = (store.Store.opened(str(tmp_path)) for _ in range(2))
    with first, pytest.raises(DataError, match="Another job has held"), second:
        pass


def test_only_a_job_that_resumes_keeps_what_was_left_unfinished(tmp_path):
    with store.Store.opened(str(tmp_path)) as opened:
        (partial := opened.partial("a", "1")).write_bytes(b"half")
    with store.Store.opened(str(tmp_path), resumes=True):
        assert partial.exists()
    with store.Store.opened(str(tmp_path)):
        assert not partial.exists()
