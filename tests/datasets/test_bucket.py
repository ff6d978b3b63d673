"""What Cloud Storage does with objects that are large, empty, packed or encrypted."""

import gzip
import io
import json
import os

import pytest
from google.oauth2.credentials import Credentials

from accelbench.storage.base import StorageError
from accelbench.storage.folder import Folder
from accelbench.storage.gcs import GcsBucket
from accelbench.workloads.data import network
from accelbench.workloads.data.reporting import DataError
from tests.lab.gcp.credentials import federated_without_a_token
from tests.lab.storage import FLIP


@pytest.fixture
def staged(gcs, tmp_path):
    def read(file, span=None, retry_seconds=0, **grant):
        target, path = io.BytesIO(), tmp_path / f"grant-{len(gcs.reads)}"
        path.write_text(json.dumps(GcsBucket("gs://data").grant([file]) | grant))
        access, sink = network.Access(str(path), retry_seconds), network.Sink(target)
        network.with_retries(
            access,
            file.address,
            lambda: network.read(access, file.address, file.generation, span, sink),
        )
        return target.getvalue()

    return read


def test_objects_of_unusual_kinds(gcs, staged, caplog):
    packed = gzip.compress(b"cat\ndog\n")
    for name, content in {"empty": b"", "keyed": b"x", "labels #1?.txt": packed}.items():
        gcs.emulator.put(f"set/{name}", content)
    gcs.properties["set/keyed"] = {"crc32c": None}
    gcs.properties["set/labels #1?.txt"] = {"contentEncoding": "gzip"}
    bucket = GcsBucket("gs://data/set")
    empty, keyed, labels = bucket.files()
    assert (bucket.read(empty, 0, 1), keyed.checksum) == (b"", None)
    assert bucket.read(labels, 2, 5) == staged(labels, range(2, 7)) == packed[2:7]
    assert staged(labels) == packed
    assert "labels #1?.txt is stored with Content-Encoding" in caplog.text


def test_a_machine_waits_for_a_new_token_and_then_says_what_to_do(gcs, staged):
    gcs.emulator.put("a", b"x")
    file = GcsBucket("gs://data").file("a")
    gcs.fail_in_turn(401)
    assert staged(file, retry_seconds=60, token="narrow") == b"x"
    gcs.fault_for = lambda name, request: 401
    with pytest.raises(DataError, match=r"gs://data/a: its token has expired. Log in"):
        staged(file, token="narrow")


def test_the_controller_stages_with_its_own_credentials(gcs, staged, monkeypatch):
    monkeypatch.setattr("google.auth.default", lambda scopes: (Credentials("own"), None))
    network._own_credentials.cache_clear()
    gcs.emulator.put("a", b"x")
    assert staged(GcsBucket("gs://data/a").file(), uses_own_credentials=True) == b"x"
    network._own_credentials.cache_clear()
    assert gcs.reads[-1][-1] == "Bearer own"


def test_an_upload_that_always_arrives_damaged_leaves_nothing(gcs, tmp_path):
    (tmp_path / "shard").write_bytes(os.urandom(100))
    gcs.fault_for = lambda name, request: FLIP
    with pytest.raises(StorageError, match="gs://data/set/shard arrived damaged 3 times"):
        GcsBucket("gs://data/set").upload(Folder(str(tmp_path)).files())
    assert not gcs.emulator.names()


def test_a_large_upload_repeats_only_the_chunk_that_failed(gcs, tmp_path):
    (path := tmp_path / "shard").write_bytes(os.urandom(9 << 20))
    faults, files = iter([None, 503, None]), Folder(str(path)).files()
    gcs.fault_for = lambda name, request: next(faults)
    assert GcsBucket("gs://data").upload(files) == files
    assert gcs.emulator.bucket.blob("shard").download_as_bytes() == path.read_bytes()
    assert len(gcs.sessions) == 1


def test_credentials_that_cannot_be_exchanged(monkeypatch):
    monkeypatch.setattr("google.auth.default", federated_without_a_token)
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "https://127.0.0.1:1")
    with pytest.raises(StorageError, match="no-token"):
        GcsBucket("gs://data").files()
