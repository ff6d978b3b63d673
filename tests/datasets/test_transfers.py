"""The real Cloud Storage client against an emulator, on a bad day."""

import json
import os
import subprocess
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from google.auth import downscoped
from google.oauth2.credentials import Credentials

from accelbench.config.settings import Software
from accelbench.datasets import catalogue, inventory, transfer
from accelbench.storage.gcs import GcsBucket, _connect
from tests.datasets import made
from tests.datasets.test_integrity import ARRAYS
from tests.lab.image import WHEELS
from tests.lab.storage import DROP, FLIP
from tests.lab.waiting import wait_until
from tests.machines import open_vm

pytestmark = pytest.mark.slow

BIG = "train-00000-of-00003"
SHARDS = made.shards()
WITH_A_BIG_ONE = SHARDS | {BIG: made.shards(3, 0, padding=70 << 20)[BIG]}


def stock(gcs, files, prefix="image net"):
    for name, content in files.items():
        gcs.emulator.put(f"{prefix}/{name}", content)


def held(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.fixture
def fetch(pkb, offline):
    return ["data", "fetch", "imagenet", "--source=gs://data/image net", "--dest=out", offline]


def test_faults_of_every_kind_are_outlasted_and_nothing_is_fetched_twice(pkb, gcs, fetch):
    stock(gcs, {f"{name[:3]}/{name}": content for name, content in WITH_A_BIG_ONE.items()})
    gcs.fail_in_turn(429, DROP, 503, FLIP)
    done = pkb(*fetch)
    assert held(pkb.folder / "out") == WITH_A_BIG_ONE
    assert len({span for name, span, *_ in gcs.reads if name.endswith(BIG)}) == 3
    assert "MB/s" in done.stderr
    assert "left" in done.stderr

    gcs.reads.clear()
    assert "0 had to be fetched" in pkb(*fetch).stdout
    (pkb.folder / "out/train-00001-of-00003").write_bytes(b"changed")
    (pkb.folder / "out/train-00002-of-00003").touch()
    assert "1 had to be fetched" in pkb(*fetch).stdout
    assert [p.read_bytes() for p in pkb.folder.glob("out/.accelbench/changed/*/*")] == [b"changed"]
    assert held(pkb.folder / "out") == WITH_A_BIG_ONE


def test_a_file_that_never_arrives_whole_is_named_and_never_gets_its_name(pkb, gcs, fetch):
    stock(gcs, SHARDS)
    gcs.fault_for = lambda name, request: FLIP if name.endswith(BIG) else None
    assert f"gs://data/image net/{BIG} is corrupt: expected crc32c:" in pkb(*fetch, status=1).stderr
    assert held(pkb.folder / "out").keys() == SHARDS.keys() - {BIG}


def test_after_a_kill_only_the_unfinished_slice_is_fetched(pkb, gcs, fetch):
    stock(gcs, WITH_A_BIG_ONE)
    last_slice, ledger = f"bytes={64 << 20}-", pkb.folder / "out/.accelbench/ledger"
    gcs.fault_for = lambda name, request: 503 if last_slice in str(request.headers) else None
    process = pkb.start(*fetch)
    wait_until(lambda: ledger.exists() and ledger.read_text().count('"offset"') == 2, 120)
    wait_until(lambda: len(held(pkb.folder / "out")) == 4)
    process.kill()
    pkb.finish(process, status=-9)
    wait_until(lambda: subprocess.run(["flock", "-n", ledger, "true"]).returncode == 0)
    gcs.fault_for, gcs.reads[:] = lambda name, request: None, []
    pkb(*fetch)
    assert [span.startswith(last_slice) for _, span, *_ in gcs.reads] == [True]
    assert held(pkb.folder / "out") == WITH_A_BIG_ONE


@pytest.fixture
def small_disk(pkb, lab):
    (folder := pkb.folder / "out").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", folder], check=True)
    yield lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", folder], check=True)
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_is_a_clear_error_and_the_next_try_resumes(pkb, gcs, fetch, small_disk):
    stock(gcs, WITH_A_BIG_ONE)
    assert "needs 73 MB more, and its disk has 21 MB free" in pkb(*fetch, status=1).stderr
    assert not gcs.reads

    def shrink(name, request):  # As if something else filled it, once the small files are in.
        if request.headers["Range"]:
            wait_until(lambda: len(held(pkb.folder / "out")) == 4)
            subprocess.run(["fallocate", "-l", "60M", pkb.folder / "out/.other"], check=False)

    small_disk("100m")
    gcs.fault_for = shrink
    assert "The disk is full" in pkb(*fetch, status=1).stderr
    assert BIG not in held(pkb.folder / "out")
    (pkb.folder / "out/.other").unlink()
    gcs.fault_for, gcs.reads[:] = lambda name, request: None, []
    pkb(*fetch)
    assert {name for name, *_ in gcs.reads} == {f"image net/{BIG}"}
    assert held(pkb.folder / "out") == WITH_A_BIG_ONE


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_download_with_no_published_checksum_is_held_to_its_first(pkb, gcs, offline, has_ranges):
    def fetch_into(dest, status=0):
        source = f"--source={gcs.web}/w/a.tgz?signature=secret"
        done = pkb("data", "fetch", "wmt", source, f"--dest={dest}", offline, status=status)
        assert "secret" not in done.stdout + done.stderr
        return done.stderr

    gcs.has_ranges = has_ranges
    stock(gcs, {"a.tgz": b"first"}, "w")
    gcs.fail_in_turn(503, 429)
    assert "1 of the files have no published checksum" in fetch_into("one")
    stock(gcs, {"a.tgz": b"other"}, "w")
    said = fetch_into("two", status=1)
    assert "a.tgz is corrupt: expected sha256:" in said
    assert "If it was meant to change, drop its line in" in said
    assert (held(pkb.folder / "one"), held(pkb.folder / "two")) == ({"a.tgz": b"first"}, {})


def test_a_mirror_is_held_to_the_catalogues_checksums(pkb, gcs, offline):
    stock(gcs, {each.name: b"cut" for each in catalogue.named("mnist").downloads}, "m")
    said = pkb("data", "fetch", "mnist", f"--source={gcs.web}/m", offline, status=1).stderr
    assert "train-images-idx3-ubyte.gz is corrupt: expected md5:f68b3c2d" in said
    assert "drop its line" not in said


def test_from_a_bucket_to_a_bucket_and_on_over_the_web(pkb, gcs, offline):
    stock(gcs, made.imagenet_archives(), "raw")
    gcs.fail_in_turn(503, FLIP, DROP)
    prepare = [
        "data",
        "prepare",
        "imagenet",
        "--source=gs://data/raw",
        "--dest=gs://data/tf",
        offline,
    ]
    assert "3 had to be sent" in pkb(*prepare).stdout
    gcs.fail_in_turn()
    assert "0 had to be sent" in pkb(*prepare).stdout
    pkb("data", "fetch", "imagenet", f"--source={gcs.web}/tf", "--dest=out", offline)
    pkb("data", "verify", "imagenet", "--source=out", offline)

    shard = "train-00000-of-00001"
    stock(gcs, {shard: bytes(len(held(pkb.folder / "out")[shard]))}, "tf")
    said = pkb("data", "verify", "imagenet", "--source=gs://data/tf", offline, status=1).stderr
    assert f"has a corrupt {shard}: expected crc32c:" in said
    upload = ["data", "upload", "imagenet", "--source=out", "--dest=gs://data/tf", offline]
    assert (
        f"gs://data/tf/{shard} exists, and is not known to equal" in pkb(*upload, status=1).stderr
    )


def test_a_machine_gets_a_token_for_one_bucket_and_does_not_keep_it(
    gcs, host, tmp_path, monkeypatch
):
    asked = {}

    class TokenService(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            asked.update(urllib.parse.parse_qsl(body))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"access_token": "narrow", "expires_in": 3600}')

    stock(gcs, SHARDS)
    found = inventory.take(catalogue.named("imagenet"), GcsBucket("gs://data/image net"))
    client, own = _connect(gcs.endpoint, os.getpid())[0], Credentials("the user's own")
    monkeypatch.setattr("accelbench.storage.gcs._connect", lambda *key: (client, own))
    monkeypatch.setattr(type(own), "refresh", lambda self, request: None)
    with (
        HTTPServer(("127.0.0.1", 0), TokenService) as service,
        open_vm(tmp_path, host.static_vm(), Software(workload_wheels=str(WHEELS))) as vm,
    ):
        threading.Thread(target=service.handle_request, daemon=True).start()
        address = f"http://127.0.0.1:{service.server_port}/{{}}"
        monkeypatch.setattr(downscoped, "_STS_TOKEN_URL_PATTERN", address)
        transfer.fetch(vm, found.source, found.layout.files, "/tmp/data")
        assert not host.run(
            'grep -rlE "token.: .(narrow|the user)" /home/*/.cache/*/runs /tmp || true'
        )
    assert {read[2:] for read in gcs.reads} == {(host.address, "Bearer narrow")}
    [rule] = json.loads(urllib.parse.unquote(asked["options"]))["accessBoundary"][
        "accessBoundaryRules"
    ]
    assert rule["availableResource"].endswith("/buckets/data")
    assert rule["availablePermissions"] == ["inRole:roles/storage.objectViewer"]


def test_a_ready_subset_reaches_a_bucket_with_a_manifest_and_its_folder_is_left_alone(
    pkb, gcs, offline
):
    folder = made.write(pkb.folder / "arrays/sub", ARRAYS)
    pkb("data", "prepare", "kits19", "--source=arrays", "--dest=gs://data/k", offline)
    assert "a partial set" in pkb("data", "verify", "kits19", "--source=gs://data/k").stdout
    assert (held(folder), list(folder.parent.iterdir())) == (ARRAYS, [folder])
