"""The real boto3, and the real downloader, against moto's S3."""

import base64
import hashlib
import json
import logging
import sys
import zlib
from dataclasses import replace

import pytest

from accelbench import errors, storage
from accelbench.cli.main import main
from accelbench.config.settings import Data, Software
from accelbench.datasets import access, catalogue, inventory, transfer
from accelbench.providers import abilities_of
from accelbench.storage import aws, s3_checksums
from accelbench.storage import s3 as s3_source
from accelbench.storage.base import File
from accelbench.workloads.data import checksums, download, network
from accelbench.workloads.data.reporting import DataError
from tests.datasets import made
from tests.lab.image import WHEELS
from tests.lab.s3 import FLIP, REGION, SECRET
from tests.lab.waiting import wait_until
from tests.machines import open_vm

ODD_KEYS = ("a b+c", "why?#%41&=", "größe/日本", "it's $(x)", "./dot", "two//slashes", "empty")
PARTS = [b"a" * 300, b"b" * 300, b"c" * 7]


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", 1)


def checked(location):
    source = storage.at(location)
    source.require_readable(files := source.files())
    return source, files


def refusal(location):
    with pytest.raises(errors.Config.InvalidValue) as caught:
        checked(location)
    return str(caught.value)


@pytest.mark.slow
def test_a_host_stages_by_renewed_links_and_keeps_no_secret(
    s3, host, tmp_path, monkeypatch, caplog
):
    contents = {key: key.encode() * (key != "empty") for key in ODD_KEYS}
    for key, content in (contents | {"folder/": b"", ".hidden": b"x"}).items():
        s3.put(f"my set/{key}", content)
    s3.put_in_parts("my set/parts", PARTS)
    s3.page_size, contents["parts"] = 3, b"".join(PARTS)
    source, files = checked("s3://data/my set/")
    assert source.regions() == [REGION]

    monkeypatch.setattr(access, "_RENEWAL_SECONDS", 0.3)
    monkeypatch.setattr(s3_source, "_LINK_REUSE_SECONDS", 0)
    tries = []

    def until_renewed(request):  # And the first that gets through is damaged.
        if request.path.endswith("/parts"):
            tries.append(request.args["X-Amz-Signature"])
            renewed = [each for each in tries if each != tries[0]]
            return {0: (403, "AccessDenied", "Request has expired"), 1: FLIP}.get(len(renewed))
        return None

    s3.fault_for = until_renewed
    caplog.set_level(logging.DEBUG)
    with open_vm(tmp_path, host.static_vm(), Software(workload_wheels=str(WHEELS))) as vm:
        assert transfer.fetch(vm, source, files, "/tmp/data").files == len(contents)
        assert {request.remote_addr for request in s3.fetches} == {host.address}
        s3.fault_for, s3.fetches[:] = lambda request: None, []
        assert transfer.fetch(vm, *checked("s3://data/my set"), "/tmp/data") == (0, 0)
        assert not s3.fetches
        with access.granted(vm, source, files) as granted:
            assert host.path(granted["grant_file"]).stat().st_mode & 0o777 == 0o600
        kept = f"{vm.transport.folder} /tmp/data"
        assert not host.run(f"grep -rlE 'X-Amz-Signature|{SECRET}' {kept} || true")
    assert {key: host.path(f"/tmp/data/{key}").read_bytes() for key in contents} == contents
    assert "Signature" not in caplog.text
    assert SECRET not in caplog.text


def test_what_a_machine_says_of_a_changed_object_and_of_a_dead_link(s3, tmp_path):
    s3.put("what?", b"first")
    source, [file] = checked("s3://data/what?")
    piece = download._Slice(download.File(**vars(file)), range(2), tmp_path / "partial")
    with open_vm(tmp_path) as vm, access.granted(vm, source, [file]) as granted:
        download._fetch_slice(network.Access(**granted), piece)
        assert piece.partial.read_bytes() == b"fi"
        s3.put("what?", b"other")
        with pytest.raises(DataError, match=r"s3://data/what\? has changed or gone"):
            download._fetch_slice(network.Access(**granted), piece)
        with pytest.raises(errors.Error, match="has changed or gone"):
            source.read(file, 0, 1)
        for fault, message in {
            (400, "ExpiredToken"): "its link has expired. Renew your AWS credentials",
            (403, "AccessDenied"): "AccessDenied. The bucket's policy",
            (503, "SlowDown"): "HTTP 503",
        }.items():
            s3.fault_for = lambda request, fault=fault: fault
            with pytest.raises(DataError, match=message) as caught:
                download._fetch_slice(network.Access(**granted | {"retry_seconds": 0}), piece)
            assert "Signature" not in str(caught.value)


def test_links_are_signed_again_when_the_credentials_change(s3):
    s3.put("a", b"x")
    source, files = checked("s3://data")
    assert "Credential=lab%2F" in source.grant(files)["links"]["s3://data/a"]
    aws.session().get_credentials().access_key = "next"
    assert "Credential=next%2F" in source.grant(files)["links"]["s3://data/a"]


def test_each_object_gets_the_checksum_that_its_content_has(s3, tmp_path, caplog):
    (path := tmp_path / "content").write_bytes(content := b"".join(PARTS))
    s3.put("crc32", content, ChecksumAlgorithm="CRC32")
    s3.put("sha256", content, ChecksumAlgorithm="SHA256", ServerSideEncryption="aws:kms")
    s3.put_in_parts("even", PARTS)
    s3.put_in_parts("one", [content])
    s3.put_in_parts("uneven", [content[:300], content[300:500], content[500:]])
    s3.put_in_parts("kms", PARTS, ServerSideEncryption="aws:kms")
    source, files = checked("s3://data")
    found = {file.name: file.checksum for file in source.with_checksums(files)}
    assert (found.pop("uneven"), found.pop("kms")) == (None, None)
    assert "no checksum that we can compute for kms, uneven" in caplog.text
    kinds = {"crc32": "crc32", "sha256": "sha256", "even": "md5/300", "one": "md5/607"}
    assert found == {name: checksums.of_file(path, kind) for name, kind in kinds.items()}

    [listed] = (replace(file, checksum="sha256:00") for file in files if file.name == "sha256")
    with pytest.raises(errors.Error, match="has a corrupt sha256: expected sha256:00, got"):
        source.with_checksums([listed])


def test_checksums_that_moto_does_not_give(tmp_path):
    (path := tmp_path / "content").write_bytes(content := b"".join(PARTS))

    def crc(data):
        return zlib.crc32(data).to_bytes(4)

    def best(**head):
        head = {"ContentLength": len(content), "ETag": f'"{"0" * 32}-3"'} | head
        return s3_checksums.best(head, lambda number: len(PARTS[number - 1]))

    of_parts = base64.b64encode(crc(b"".join(map(crc, PARTS)))).decode()
    assert best(ChecksumCRC32=f"{of_parts}-3") == checksums.of_file(path, "crc32/300")
    whole = base64.b64encode(checksums.crc32c(content).to_bytes(4)).decode()
    assert best(ChecksumCRC32C=whole, ChecksumType="FULL_OBJECT") == checksums.of_file(path)
    plain = {"ETag": f'"{hashlib.md5(content).hexdigest()}"', "ChecksumCRC64NVME": "AAAAAAAAAAA="}
    assert best(**plain) == checksums.of_file(path, "md5")
    assert best(**plain, ServerSideEncryption="aws:kms") is None
    assert best(**plain, StorageClass="EXPRESS_ONEZONE") is None


def test_mistakes_are_named(s3, monkeypatch):
    s3.put("set/warm", b"the largest")
    s3.put("set/cold", b"x", StorageClass="DEEP_ARCHIVE")
    assert "S3 has archived cold; `aws s3api restore-object`" in refusal("s3://data/set")
    s3.client.restore_object(Bucket="data", Key="set/cold", RestoreRequest={"Days": 1})
    wait_until(lambda: "false" in s3.client.head_object(Bucket="data", Key="set/cold")["Restore"])
    assert len(checked("s3://data/set")[1]) == 2

    for key in ("up/../x", "clash/a", "clash/a/b"):
        s3.put(key, b"x")
    assert "'../x' would be written outside" in refusal("s3://data/up")
    assert "'a/b' would clash" in refusal("s3://data/clash")
    assert "there is no such bucket" in refusal("s3://typo/set")
    assert "'' is no bucket" in refusal("s3://")
    for fault, message in {
        (403, "AccessDenied"): "you need s3:ListBucket and s3:GetObject",
        (400, "ExpiredToken"): "credentials have expired",
        (301, "PermanentRedirect"): "in another region",
    }.items():
        s3.fault_for = lambda request, fault=fault: fault
        assert message in refusal("s3://data/set")
    s3.fault_for = lambda request: (403, "AccessDenied") if request.path.endswith("cold") else None
    assert "cold: access is denied" in refusal("s3://data/set")

    def without_checksums(request):  # As under a KMS key, with kms:Decrypt alone.
        asks = request.method == "HEAD" and "x-amz-checksum-mode" in request.headers
        return (403, "AccessDenied") if asks else None

    s3.fault_for = without_checksums
    assert len(checked("s3://data/set")[1]) == 2
    with pytest.raises(errors.Error, match=r"s3://data/typo does not hold mnist.*found nothing"):
        inventory.take(catalogue.named("mnist"), storage.at("s3://data/typo"))
    monkeypatch.setattr(s3_source, "_MOST_OBJECTS", 1)
    assert "it has 2 objects, and we stage 1 at most" in refusal("s3://data/set")


def test_without_credentials_what_is_public_is_read(s3, monkeypatch):
    s3.put("open/model", b"x", ACL="public-read")
    s3.put("shut/model", b"x")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    source, files = checked("s3://data/open")
    assert [*source.grant(files)["links"].values()] == [f"{s3.endpoint}/data/open/model"]
    assert "there are no AWS credentials" in refusal("s3://data/shut")
    s3.fault_for = lambda request: (403, "AccessDenied") if "list-type" in request.args else None
    assert checked("s3://data/open/model")[1] == files


@pytest.mark.parametrize(
    ("bucket", "start"),
    [
        ("data", "https://data.s3.af-south-1.amazonaws.com/a?"),
        ("my.data", "https://s3.af-south-1.amazonaws.com/my.data/a?"),
    ],
)
def test_links_name_the_buckets_own_region(s3, monkeypatch, bucket, start):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    source = storage.at(f"s3://{bucket}")
    source._region = "af-south-1"  # So nothing is sent: signing needs no request.
    [link] = source.grant([File("a", 1, f"s3://{bucket}/a", "")])["links"].values()
    assert link.startswith(start)


def test_without_boto3_the_extra_is_named(monkeypatch):
    aws._session.cache_clear()
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(errors.Error, match=r"accelbench\[aws\]"):
        storage.at("s3://data").files()


@pytest.mark.slow
def test_data_is_prepared_from_one_prefix_into_another(pkb, s3, offline):
    shards = made.shards()
    s3.put("raw/all.tar", made.tar(shards))
    prepare = ["data", "prepare", "imagenet", "--source=s3://data/raw", "--dest=s3://data/tf"]
    assert f"{len(shards) + 1} had to be sent" in pkb(*prepare, offline).stdout
    found = inventory.take(catalogue.named("imagenet"), source := storage.at("s3://data/tf"))
    source.require_readable(found.layout.files)
    files = [file for file in found.layout.files if file.name in shards]
    assert {file.name: source.read(file, 0, file.size) for file in files} == shards


def test_an_upload_skips_what_is_there_and_replaces_only_the_manifest(s3, tmp_path, monkeypatch):
    folder = storage.at(str(made.write(tmp_path, {"a": b"a", "b/c": b"c", "manifest.json": b"1"})))

    def upload(is_seen=True):
        bucket = storage.at("s3://data/out")
        if not is_seen:  # As if it had been put there since the listing.
            bucket.files = list
        return len(bucket.upload(folder.files()))

    for fault, message in {FLIP: "BadDigest", (403, "AccessDenied"): "need s3:PutObject"}.items():
        s3.fault_for = lambda request, fault=fault: fault if request.path.endswith("/a") else None
        with pytest.raises(errors.Error, match=f"Cannot write s3://data/out/a: .*{message}"):
            upload()
    assert not {"out/a", "out/manifest.json"} & {*s3.names()}
    s3.fault_for = lambda request: None
    upload()
    assert (s3.names(), upload()) == (["out/a", "out/b/c", "out/manifest.json"], 0)
    (tmp_path / "manifest.json").write_bytes(b"2")
    assert (upload(), upload(is_seen=False)) == (1, 3)
    (tmp_path / "a").write_bytes(b"A")
    for is_seen in (True, False):
        with pytest.raises(errors.Error, match="s3://data/out/a exists"):
            upload(is_seen)
    monkeypatch.setattr(s3_source.S3Bucket, "largest_upload", 0)
    with pytest.raises(errors.Error, match=r"Copy .* with the cloud's own tool"):
        upload(is_seen=False)


def test_a_dry_run_does_not_look(monkeypatch, capsys):
    aws._session.cache_clear()
    monkeypatch.setitem(sys.modules, "boto3", None)
    plan = ["--dry_run", "--format=json"]
    assert main(["data", "prepare", "imagenet", "--source=s3://typo/a", *plan]) == 0
    said = json.loads(capsys.readouterr().out)
    assert said == {"source": "s3://typo/a", "form": None, "bytes": None}
    for flags in (
        ["--imagenet_data_dir=s3://typo/a"],
        [
            "--mlperf_implementation=nvidia",
            "--container_image=trainer",
            "--mlperf_data_dir=s3://typo/a",
        ],
    ):
        assert main(["--benchmarks=mlperf", "--project=lab", *flags, *plan]) == 0


def test_machines_read_the_preprovisioned_bucket_of_their_own_cloud():
    both = Data(bucket="google", aws_bucket="s3://amazon/")
    assert both.preprovisioned_for({abilities_of("AWS").bucket_scheme}) == "s3://amazon"
    assert both.preprovisioned_for({abilities_of("GCP").bucket_scheme}) == "gs://google"
    assert (
        Data(aws_bucket="amazon").preprovisioned_for({abilities_of("GCP").bucket_scheme})
        == "s3://amazon"
    )
    assert Data().preprovisioned_for({abilities_of("AWS").bucket_scheme}) is None
