"""MLPerf's tokenised C4 in `pkb data` and in a run, and the files that are not taken for it."""

import functools
import json
import os
import shutil
import sys
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from accelbench import errors, storage
from accelbench.benchmarks.training import c4
from accelbench.datasets import inventory, tasks
from accelbench.storage.s3 import S3Bucket
from accelbench.workloads.data.reporting import DataError
from accelbench.workloads.training.inputs.tokens import TRAINING, VALIDATION, Tokens
from tests.datasets import made_tokens

LLAMA = 128_256
PAGE = b"<!DOCTYPE html>\n<title>403 Forbidden</title>" + b" " * 100
OWN_PYTHON = f"--workload_python={sys.executable}"
READER = """
    from accelbench.benchmarks.training.c4 import C4
    from accelbench.datasets import staging

    DATA_SETS = [C4]
    def DataSets(config): return ["c4"]
    def Prepare(spec):
        staged = staging.stage(spec.vms, spec.config, "c4")
        spec.facts = {"why": staged.why_not_comparable("c4")}
    def Run(spec): return [Sample("staged", 1, "", spec.facts)]
"""


@pytest.fixture
def folder(tmp_path):
    return made_tokens.write(tmp_path / "c4 files", 5000, 2000, LLAMA)


@pytest.fixture
def address(folder):
    """A server of whole files only."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def take(location):
    return inventory.take(c4.C4, storage.at(str(location)))


def overwrite(path, offset, content):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(content)


def holdings(folder):
    return {path.name: path.read_bytes() for path in folder.glob("c4-*")}


def first_sequences(dataset):
    return [dataset.load(keys[0], None) for keys in (dataset.train_keys, dataset.eval_keys)]


FAULTS = {
    "idx.* no Megatron index: it starts with b'<!DOC": lambda idx, _: idx.write_bytes(PAGE),
    "idx.* no Megatron index: it starts with b''": lambda idx, _: idx.write_bytes(b""),
    "idx.* of version 2": lambda idx, _: overwrite(idx, 9, b"\2"),
    "idx.* not an index of tokens: its type is 7": lambda idx, _: overwrite(idx, 17, b"\7"),
    "idx.* corrupt or cut short": lambda idx, _: os.truncate(idx, idx.stat().st_size - 1),
    "idx.* lists no documents": lambda idx, _: made_tokens.write_index(idx.with_suffix(""), []),
    "idx.* uint16 tokens cannot hold": lambda idx, _: made_tokens.write_pair(
        idx.with_suffix(""), range(99), [99], "uint16"
    ),
    "bin.* cut short.* got 400": lambda _, tokens: os.truncate(tokens, 400),
    "bin.* cut short.* got 144": lambda _, tokens: tokens.write_bytes(PAGE),
    "bin.* not the one.* expected 396 bytes": lambda idx, _: made_tokens.write_index(
        idx.with_suffix(""), [90, 9]
    ),
    "bin.* another tokenizer's.* the id 128,256": lambda _, tokens: overwrite(
        tokens, 8, LLAMA.to_bytes(4, "little")
    ),
}


@pytest.mark.parametrize("name", [TRAINING, VALIDATION])
@pytest.mark.parametrize("said", FAULTS)
def test_the_controller_and_the_workload_refuse_a_cut_or_foreign_file_by_name(folder, name, said):
    FAULTS[said](folder / f"{name}.idx", folder / f"{name}.bin")
    with pytest.raises(errors.Config.InvalidValue, match=f"{name}.{said}"):
        take(folder)
    with pytest.raises(DataError, match=f"{name}.{said}"):
        first_sequences(Tokens(str(folder), 8, LLAMA))


def test_only_the_four_files_are_taken_from_wherever_they_lie(folder):
    for other in ("NOTICE.txt", "c4-train.en_7_text_document.bin", f"old-{TRAINING}.bin"):
        (folder / other).write_text("?")
    found = take(folder.parent)
    assert {file.name for file in found.layout.files} == {each.name for each in c4.C4.downloads}
    (folder / f"{VALIDATION}.idx").unlink()
    with pytest.raises(errors.Config.InvalidValue, match=f"lacks {VALIDATION}.idx"):
        take(folder)


def test_files_of_the_official_sizes_are_the_whole_and_are_held_to_the_published_md5s(folder):
    """They are sparse, with every token in the last document."""

    def hollow(name, documents, tokens):
        made_tokens.write_index(folder / name, [0])
        counts = np.array([documents, documents + 1], "<u8")
        overwrite(index := folder / f"{name}.idx", 18, counts.tobytes())
        os.truncate(index, 42 + 20 * documents)
        overwrite(index, 30 + 4 * documents, bytes(4))
        overwrite(index, 26 + 12 * documents, (4 * tokens).to_bytes(8, "little"))
        os.truncate(folder / f"{name}.bin", 4 * tokens)

    hollow(TRAINING, 45_608_611, 20_994_193_570)
    assert take(folder).is_partial
    hollow(VALIDATION, 91_205, 41_642_091)
    found, dataset = take(folder), Tokens(str(folder), 8192, LLAMA)
    assert not found.is_partial
    assert found.size < c4.C4.raw_bytes < found.size * 1.02
    published = {each.name: each.checksum for each in c4.C4.downloads}
    assert {file.name: file.checksum for file in found.layout.files} == published
    assert (len(dataset.train_keys), len(dataset.eval_keys)) == (2_562_767, 1024)
    assert not dataset.load(dataset.train_keys[-1], 1)[1].any()
    hollow(TRAINING, 45_608_611, 23_000_000_000)
    with pytest.raises(errors.Config.InvalidValue, match=f"another tokenizer's {TRAINING}.bin"):
        take(folder)
    shutil.rmtree(folder)


def test_a_server_of_other_files_than_the_official_ones_is_refused_before_the_download(address):
    with pytest.raises(errors.Config.InvalidValue, match="and MLPerf's has 45,608,611"):
        take(address)


@pytest.mark.parametrize("task", [tasks.prepare, tasks.upload])
def test_what_is_too_large_for_s3_is_refused_before_it_is_fetched_or_read(
    task, folder, monkeypatch
):
    monkeypatch.setattr(S3Bucket, "files", lambda _: [])
    monkeypatch.setattr(S3Bucket, "largest_upload", 10_000)
    with pytest.raises(errors.Error, match=f"Copy {TRAINING}.bin with the cloud's own tool"):
        task(None, take(folder), "s3://data/c4")  # With no machine, it can do neither.


@pytest.mark.slow
def test_a_subset_is_prepared_served_staged_and_labelled(pkb, folder, address):
    module, before = pkb.module(READER), holdings(folder)
    pkb("data", "prepare", "c4", f"--source={folder}", f"--dest={folder}", OWN_PYTHON)
    assert json.loads((folder / "manifest.json").read_text())["partial"]
    where = [f"--c4_data_dir={address}", f"--data_root={pkb.folder}/root"]
    pkb(*module, "--cloud=Local", *where, OWN_PYTHON)
    [labels] = [sample["labels"] for sample in pkb.samples("staged")]
    assert labels["why"] == "only a part of c4"
    assert holdings(pkb.folder / "root/c4/llama31_8b") == before


@pytest.mark.slow
def test_verify_reads_every_token_and_every_entry_of_the_index(pkb, folder):
    command = ["data", "verify", "c4", f"--source={folder}", OWN_PYTHON]
    assert "a partial set" in pkb(*command).stdout
    overwrite(folder / f"{TRAINING}.bin", 4 * 4000, b"\xff" * 4)
    overwrite(folder / f"{VALIDATION}.idx", 34, b"\xff\xff")
    done = pkb(*command, status=1)
    assert "token 4,000 has the id -1" in done.stdout + done.stderr
    assert f"{VALIDATION}.idx is corrupt" in done.stdout + done.stderr


@pytest.mark.slow
def test_a_bucket_is_looked_into_before_a_run(pkb, gcs, offline, folder):
    flags = [*pkb.module(READER), "--cloud=Local", f"--data_root={pkb.folder}/root", offline]
    for name, content in holdings(folder).items():
        gcs.emulator.put(f"whole/{name}", content)
        gcs.emulator.put(f"cut/{name}", content[: -4 if name == f"{VALIDATION}.bin" else None])
    said = pkb.refusal(*flags, "--c4_data_dir=gs://data/cut")
    assert f"{VALIDATION}.bin that is cut short" in said
    pkb(*flags, "--c4_data_dir=gs://data/whole")
    assert holdings(pkb.folder / "root/c4/llama31_8b") == holdings(folder)


@pytest.mark.slow
def test_a_pair_that_only_looks_like_the_official_one_stops_the_run(pkb, folder):
    made_tokens.write_index(folder / VALIDATION, [0] * 91_204 + [41_642_091])
    os.truncate(folder / f"{VALIDATION}.bin", 4 * 41_642_091)
    done = pkb(*pkb.module(READER), "--cloud=Local", f"--c4_data_dir={folder}", status=1)
    assert f"by the publisher's checksums: {VALIDATION}.bin" in done.stderr
    assert "md5:85944abe86263a9a12f283b34af10a2b" in done.stderr
