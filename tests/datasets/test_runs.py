"""Data in a benchmark run: checked first, then staged on every machine."""

import hashlib
import json
import re
import threading

import pytest

from tests.datasets import made
from tests.forked import ForkedPkb
from tests.lab import gpu_machine
from tests.lab.hosts import CONTROLLER_ADDRESS

SHARDS = made.shards()
READER = """
    from accelbench.datasets import staging

    def DataSets(config): return ["imagenet"]
    def Prepare(spec): spec.folders = staging.stage(spec.vms, spec.config, "imagenet").folders
    def Run(spec):
        for vm, folder in zip(spec.vms, spec.folders):
            said = vm.RemoteCommand(["sh", "-c", 'cat "$0"/*-of-* | sha256sum', folder])[0]
            yield Sample("read", 1, "", {"folder": folder, "sum": said.split()[0]})
"""
SUM = hashlib.sha256(b"".join(SHARDS[name] for name in sorted(SHARDS))).hexdigest()
CPU = "--machine_type=n1-standard-4"


def sums(pkb):
    return [sample["labels"]["sum"] for sample in pkb.samples("read")]


def fetched(pkb):
    return [int(sample["labels"]["fetched_files"]) for sample in pkb.samples("staging_time")]


def stock(gcs, files=SHARDS):
    for name, content in files.items():
        gcs.emulator.put(f"tf/{name}", content)
    return "--imagenet_data_dir=gs://data/tf"


@pytest.mark.slow
def test_hosts_stage_side_by_side_straight_from_the_bucket_and_only_once(pkb, gcs, lab, offline):
    hosts, seen, both = lab.start_hosts(2), set(), threading.Event()

    def hold(name, request):  # No host gets a byte until the other has asked too.
        if request.headers["Range"] == "bytes=0-0":  # The preflight's proof that it may read.
            return None
        seen.add(request.client_address[0])
        if len(seen) == 2:
            both.set()
        return None if both.wait(100) else 404

    gcs.fault_for = hold
    where = pkb.on_hosts(*(host.static_vm() for host in hosts))
    flags = [*pkb.module(READER), where, stock(gcs), offline, "--run_uri=again"]
    pkb(*flags)
    pkb(*flags)
    assert (sums(pkb), fetched(pkb)) == ([SUM] * 4, [5, 5, 0, 0])
    assert len(pkb.values("staging_rate")) == 2
    assert CONTROLLER_ADDRESS not in seen


@pytest.mark.slow
def test_from_a_folder_here_and_from_one_on_the_host(pkb, host, offline):
    files = {f"{name[:3]}/{name}": content for name, content in SHARDS.items()}
    flags = [*pkb.module(READER), pkb.on_hosts(host.static_vm()), offline, "--run_uri=again"]
    here = made.write(pkb.folder / "it's here", files)
    made.write(host.path("/srv/it's there"), files)
    for location in (here, here, "/srv/it's there"):
        pkb(*flags, f"--imagenet_data_dir={location}")
    assert (sums(pkb), fetched(pkb)) == ([SUM] * 3, [5, 0, 0])
    assert "No such file" in pkb(*flags, "--imagenet_data_dir=vm:/typo", status=1).stderr


def test_on_local_a_folder_is_read_where_it_lies(pkb):
    folder = made.write(pkb.folder / "shards", SHARDS)
    pkb(*pkb.module(READER), "--cloud=Local", f"--imagenet_data_dir={folder}")
    assert [sample["labels"]["folder"] for sample in pkb.samples("read")] == [str(folder)]
    assert sorted(path.name for path in folder.iterdir()) == sorted(SHARDS)


@pytest.mark.slow
def test_preprovisioned_data(pkb, gcs, host, offline):
    contents = {"a b": b"from the bucket", "c": b"from the web", "d": b"from here"}
    gcs.emulator.put("probe/a b", contents["a b"])
    gcs.emulator.put("elsewhere/c", contents["c"])
    (pkb.folder / "d").write_bytes(contents["d"])
    body = f"""
        BENCHMARK_DATA = { {name: hashlib.sha256(c).hexdigest() for name, c in contents.items()} }
        BENCHMARK_DATA_URL = {{"c": "{gcs.web}/elsewhere/c"}}
        def Prepare(spec):
            spec.vms[0].InstallPreprovisionedBenchmarkData("probe", BENCHMARK_DATA, "/tmp/all")
            spec.vms[0].DownloadPreprovisionedData("one", "probe", "a b")
            note(spec.vms[0].RemoteCommand("cat one/* /tmp/all/*")[0])
    """
    flags = [*pkb.module(body), pkb.on_hosts(host.static_vm()), offline]
    pkb(*flags, "--gcp_preprovisioned_data_bucket=data")
    assert pkb.notes()[0] == "from the bucketfrom the bucketfrom the webfrom here"
    gcs.emulator.put("probe/a b", b"something else")
    said = pkb(*flags, "--gcp_preprovisioned_data_bucket=data", status=1).stderr
    assert "gs://data/probe/a b is corrupt: expected sha256:" in said


@pytest.fixture
def cloud(tmp_path, lab, gcp, gcs, offline):
    driver = ForkedPkb(tmp_path, lab, [*gcp.flags, offline])
    yield driver
    driver.stop_all()
    assert gcp.holdings() == []


@pytest.mark.slow
def test_mistakes_are_found_before_anything_is_rented(cloud, gcp, gcs):
    module = [*cloud.module(READER), CPU]
    source = stock(gcs, {k: v for k, v in SHARDS.items() if k != "train-00001-of-00003"})
    for flag, message in (
        (source, "gs://data/tf lacks train-00001-of-00003."),
        ("--imagenet_data_dir=gs://typo/tf", "there is no such bucket"),
        ("--imagenet_data_dir=gs://data/typo", "does not hold imagenet"),
        ("--imagenet_data_dir=/typo", "Cannot read /typo: No such file"),
        ("--imagenet_data_dir=snapshot:accelbench-imagenet-10gb-a", "There is no snapshot"),
        ("--imagenet_data_dir=", "Make an account at"),
    ):
        assert message in cloud.refusal(*module, flag)
    gcs.fault_for = lambda name, request: 403
    assert "access is denied" in cloud.refusal(*module, stock(gcs))
    missing = cloud.module("BENCHMARK_DATA = {'absent': '0'}", name="other")
    assert "Cannot find absent" in cloud.refusal(*missing, CPU)

    gcs.fault_for = lambda name, request: None
    gcs.properties["tf/train-00000-of-00003"] = {"size": str(150 * 10**9)}
    said = cloud.refusal(*cloud.module(READER), "--tpu_type=v6e-8", stock(gcs))
    assert "The data needs 151 GB, and the machines have 62 GB for it. A TPU's disk" in said
    assert not gcp.creations


@pytest.mark.slow
def test_a_bucket_in_another_region_warns_and_counts_towards_the_cap(cloud, gcp, gcs):
    prices = cloud.write("prices.yaml", "GCP: {egress: {far: 1000000}}")
    flags = [*cloud.module(READER), CPU, stock(gcs), f"--price_file={prices}", "--max_cost_usd=5"]
    gcs.location = "EUROPE-WEST4"
    said = cloud.refusal(*flags)
    assert "gs://data/tf is in europe-west4, so moving" in said
    assert "does not fit --max_cost_usd=5" in said
    gcs.location = "US-CENTRAL1"
    assert "egress" not in cloud(*flags).stderr
    assert cloud.samples("read")[0]["labels"]["folder"] == "/data/imagenet/combined"


def test_a_snapshots_disks_have_names_that_the_cloud_takes(pkb):
    snapshot = "accelbench-mnist-netcdf-10gb-a"
    flags = [*pkb.module(READER.replace("imagenet", "mnist_netcdf")), "--project=lab"]
    flags += [f"--mnist_netcdf_data_dir=snapshot:{snapshot}", "--dry_run", "--format=json"]
    for machine in (CPU, "--tpu_type=v4-8"):
        [run] = json.loads(pkb(*flags, machine).stdout)["runs"]
        sent = json.dumps(run["requests"] + run["supporting_requests"])
        assert snapshot in sent
        assert not re.search("(?<!/mnt/datasets/)mnist_netcdf", sent)


def test_egress_is_priced_by_the_cloud_that_holds_the_data(s3, cloud, gcp):
    for name, content in SHARDS.items():
        s3.put(f"tf/{name}", content)
    prices = cloud.write("prices.yaml", "AWS: {egress: {far: 1000000}}")
    flags = [*cloud.module(READER), CPU, f"--price_file={prices}", "--max_cost_usd=5"]
    said = cloud.refusal(*flags, "--imagenet_data_dir=s3://data/tf")
    assert "s3://data/tf is in AWS, so moving" in said
    assert "does not fit --max_cost_usd=5" in said
    assert not gcp.creations


@pytest.mark.slow
def test_from_s3_to_an_instance_in_its_region(aws, s3, lab, tmp_path, offline):
    for name, content in SHARDS.items():
        s3.put(f"tf/{name}", content)
    pkb = ForkedPkb(tmp_path, lab, [*aws.flags, offline, "--imagenet_data_dir=s3://data/tf"])
    flags = [*pkb.module(READER), "--zone=eu-west-1a"]
    assert "is in eu-west-1" in pkb.refusal(
        *flags, "--failover_zones=us-east-1a", "--max_cost_usd=0.001"
    )
    assert "egress" not in pkb(*flags).stderr
    assert sums(pkb) == [SUM]
    assert aws.holdings() == []


@pytest.mark.slow
def test_a_data_disk_is_made_once_attached_listed_and_deleted_on_request(cloud, gcp, gcs):
    gcp.on_boot = lambda host, machine: gpu_machine.attach_disks(host, ["data-0-0"])
    source = stock(gcs, {"all.tar": made.tar({f"a/{n}": c for n, c in SHARDS.items()})})
    cloud("data", "disk", "imagenet", source.replace("imagenet_data_dir", "source"))
    [disk] = json.loads(cloud("data", "disk", "--format=json").stdout)["disks"]
    assert (disk["regions"], disk["monthly_usd"]) == (["us-central1"], 0.05 / 16)
    assert gcp.holdings() == []

    gcs.reads.clear()
    flags = [*cloud.module(READER), f"--imagenet_data_dir=snapshot:{disk['name']}"]
    for machine in ("--machine_type=g2-standard-4", "--tpu_type=v4-16"):
        cloud.temp_dir = cloud.folder / machine[-5:]
        cloud(*flags, machine)
        assert set(sums(cloud)) == {SUM}
    assert (len(sums(cloud)), gcs.reads) == (2, [])
    cloud.temp_dir = cloud.folder / "half"
    cloud(*cloud.module(READER.replace('"imagenet"', '"imagenet_val"')), flags[-1], CPU)
    assert cloud.samples("read")[0]["labels"]["folder"].endswith("/imagenet/imagenet/combined")

    assert disk["name"] in cloud("sweep", "--delete").stdout
    cloud("data", "disk", disk["name"], "--delete")
    assert not gcp.compute.snapshots


def test_a_submissions_own_data_is_checked_before_anything_is_rented(cloud, gcp, gcs):
    flags = ["--benchmarks=mlperf", "--mlperf_implementation=nvidia", "--container_image=trainer"]
    assert "gs://data/typo has no" in cloud.refusal(*flags, "--mlperf_data_dir=gs://data/typo")
    assert not gcp.creations


@pytest.mark.slow
def test_runs_that_take_turns_move_their_data_and_pay_for_that_once(cloud, gcp, gcs):
    prices = cloud.write("prices.yaml", "GCP: {egress: {far: 1000000}}")
    gcs.location = "EUROPE-WEST4"
    flags = [*cloud.module(READER), CPU, stock(gcs), f"--price_file={prices}"]
    cloud(*flags, "--num_benchmark_copies=2", "--reuse_machines")
    assert sums(cloud) == [SUM] * 2
    moved = [int(each["labels"]["fetched_bytes"]) for each in cloud.samples("staging_time")]
    assert moved[0] > moved[1] == 0
    first, second = cloud.values("cost")
    assert first > 5 > 1 > second
