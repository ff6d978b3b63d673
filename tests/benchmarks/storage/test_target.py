"""What happens around DLIO: the storage's checks, kept data, and reading what a run left."""

import json
import struct
from types import SimpleNamespace

import pytest

from accelbench import errors
from accelbench.benchmarks.storage import plan, report
from accelbench.benchmarks.storage.options import Options
from accelbench.benchmarks.storage.sizing import Files
from accelbench.benchmarks.storage.target import Target
from accelbench.packages import gcsfuse
from accelbench.workloads.data import tfrecord
from accelbench.workloads.dlio import tfrecord_index
from tests.driver import ROOT
from tests.lab import apt
from tests.machines import open_vm

LOCAL = ("--benchmarks=dlio", "--cloud=Local")


def target_on(vms, **options):
    return Target(SimpleNamespace(options=Options(**options), vms=vms, uuid="run"))


def test_a_scratch_disk_that_is_too_small_is_not_rented(pkb):
    flags = ["--project=lab", "--dry_run", "--scale=full", "--dlio_num_accelerators=8"]
    assert "Raise --data_disk_size" in pkb.refusal("--benchmarks=dlio", *flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--scale=full", "--dlio_num_accelerators=1000000"], "GB free, and the data and"),
        (["--dlio_checkpoint_dir=/not/mounted"], "has no folder /not/mounted"),
        (["--nodlio_generate"], "train has 8 npz files. DLIO needs it to hold 80"),
        (["--nodlio_generate", "--dlio_files=8"], "files of 3 bytes, which is not 1 records"),
    ],
)
def test_the_storage_is_checked_before_anything_is_installed(pkb, flags, message):
    files = {pkb.write(f"storage/train/{number}.npz", "abc") for number in range(8)}
    storage = pkb.folder / "storage"
    done = pkb(*LOCAL, f"--dlio_data_dir={storage}", *flags, status=1)
    assert message in done.stderr
    assert "Building" not in done.stderr
    assert set(storage.rglob("*")) == {storage / "train", *files}


def test_kept_data_is_reused_if_it_is_whole_and_large_enough(tmp_path):
    planned, storage = plan.make(Options(), "mini"), tmp_path / "my [data]"
    with open_vm(tmp_path) as vm:
        target = target_on([vm], data_dir=str(storage))
        names = {count: target.name_to_keep(planned, Files(count, 0)) for count in (8, 20, 90, 100)}
        for count, name in names.items():
            (storage / name).mkdir(parents=True)
            if count != 20:
                target.mark_complete(name)
        assert target.find_kept(planned, Files(10, 0)) == (names[90], (90, 0))
        assert target.find_kept(planned, Files(10, 1)) is None
        assert target.find_kept(plan.make(Options(format="npy"), "mini"), Files(1, 0)) is None
        target.close(unfinished=names.pop(20))
    assert {path.name for path in storage.iterdir()} == set(names.values())


def test_hosts_with_disks_of_their_own_are_told_from_those_that_share(lab, tmp_path):
    (storage := tmp_path / "storage").mkdir()
    storage.chmod(0o777)
    hosts = lab.start_hosts(2, shared={"/mnt/storage": storage})
    with (
        open_vm(tmp_path / "a", hosts[0].static_vm()) as first,
        open_vm(tmp_path / "b", hosts[1].static_vm()) as second,
    ):
        assert target_on([first, second], data_dir="/mnt/storage").open() is True
        assert target_on([first, second], data_dir="/tmp").open() is False
        assert target_on([first, second], data_dir="/usr").open() is None


def test_slurm_nodes_share_one_scratch_folder_and_files_that_stay_are_named(pkb, cluster):
    body = """
        from accelbench.benchmarks.storage.options import Options
        from accelbench.benchmarks.storage.target import Target

        def Run(spec):
            note(Target(spec).open())
            note(len({Target(spec).folder(vm) for vm in spec.vms}))
            spec.vms[0].RobustRemoteCommand("scancel $SLURM_JOB_ID; sleep 60")

        def Cleanup(spec):
            Target(spec).close(None)
    """
    flags = [*pkb.module(body), *cluster.flags, "--num_vms=2", "--dlio_checkpoint_dir=/tmp"]
    said = pkb(*flags, status=1).stderr
    assert pkb.notes()[1:] == ["True", "1"]
    assert "may remain. Remove /tmp/accelbench-" in said


@pytest.mark.slow
def test_gcsfuse_is_installed_with_a_source_for_its_release(host, tmp_path):
    """The key comes from a stand-in curl, and the package from the host's own repository."""
    curl = (ROOT / "tests/lab/stand_ins/curl").read_text()
    apt.offer(host, "curl", {"/usr/bin/curl": curl}, version="99")
    apt.put(host, "/srv/web/packages.cloud.google.com/apt/doc/apt-key.gpg", "the key")
    apt.offer(host, "gcsfuse", {"/usr/bin/gcsfuse": '#!/bin/sh\necho "$@" >/tmp/mounted\n'})
    only_ours = 'Dir::Etc { SourceList "sources.list.d/lab.list"; SourceParts "/dev/null"; };'
    apt.put(host, "/etc/apt/apt.conf.d/lab", only_ours)
    with open_vm(tmp_path, host.static_vm()) as vm:
        gcsfuse.mount(vm, "bucket", "name")
        folder = gcsfuse.mount_point(vm, "name")
        assert not folder.startswith(vm.transport.folder)
    assert host.path("/tmp/mounted").read_text() == f"--implicit-dirs bucket {folder}\n"
    assert "gcsfuse-bookworm main" in host.path("/etc/apt/sources.list.d/gcsfuse.list").read_text()


def test_an_index_points_at_each_whole_record(tmp_path):
    records = [b"", b"a" * 300, b"bc"]
    with (path := tmp_path / "a.tfrecord").open("wb") as file:
        for record in records:
            tfrecord.write(file, record)
    tfrecord_index.write(path, tmp_path / "index")
    lines = (tmp_path / "index/a.tfrecord.idx").read_text().splitlines()
    for record, line in zip(records, lines, strict=True):
        offset, size = map(int, line.split())
        framed = path.read_bytes()[offset : offset + size]
        assert (framed[:8], framed[12:-4]) == (struct.pack("<Q", len(record)), record)


class TestReport:
    def read(self, folder, utilization, observed=None, **options):
        metric = {
            "train_au_mean_percentage": utilization,
            "train_throughput_mean_samples_per_second": 10,
            "train_io_mean_MB_per_second": 20,
        }
        (folder / "summary.json").write_text(json.dumps({"metric": metric, "num_accelerators": 2}))
        return report.Report(plan.make(Options(**options), "full"), folder, observed or {})

    @pytest.mark.parametrize(
        ("workload", "utilization", "passes"),
        [("unet3d", 90, True), ("unet3d", 89.99, False), ("cosmoflow", 70, True)],
    )
    def test_the_threshold(self, tmp_path, workload, utilization, passes):
        assert self.read(tmp_path, utilization, workload=workload).has_passed == passes

    @pytest.mark.parametrize("utilization", [0, float("nan"), None])
    def test_untimed_steps_are_no_result(self, tmp_path, utilization):
        with pytest.raises(errors.Benchmarks.RunError, match="without timing its steps"):
            self.read(tmp_path, utilization)

    def test_synthetic_data_has_no_io_rate_but_its_checkpoints_count(self, tmp_path):
        observed = {"checkpoint_seconds": [1, 3], "checkpoint_bytes": 8 * 2**20}
        samples = self.read(tmp_path, 95, observed, format="synthetic").samples()
        values = {sample.metric: sample.value for sample in samples}
        assert "io_rate" not in values
        assert (values["checkpoint_time"], values["checkpoint_rate"]) == (2, 2)


def test_a_runs_files_go_even_if_cleanup_is_never_called(tmp_path):
    folders = {name: tmp_path / name for name in ("data_dir", "checkpoint_dir")}
    with open_vm(tmp_path / "vm") as vm:
        target = target_on([vm], **{name: str(path) for name, path in folders.items()})
        for folder in folders.values():
            (folder / target.own / "data").mkdir(parents=True)
            (folder / "mine").touch()
        target.open()
        vm.transport.stop_all(tidy_up=True)
    assert [each.name for folder in folders.values() for each in folder.iterdir()] == ["mine"] * 2
