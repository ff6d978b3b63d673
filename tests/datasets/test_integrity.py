"""Data is held to its checksums wherever it lies, and what `prepare` leaves can be run on."""

import gzip
import hashlib
import io
import json
import os
import re
import shlex
import shutil
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from accelbench import errors
from accelbench.benchmarks.pnetcdf.data_set import NETCDF_FILE
from accelbench.benchmarks.training import kits19
from accelbench.config.settings import Software, Ssh
from accelbench.datasets import catalogue, integrity, inventory, jobs, staging, tasks
from accelbench.datasets.on_machine import OnMachine
from accelbench.remote.transport import Timeouts
from accelbench.runner import data_checks, this_machine
from accelbench.storage.folder import Folder
from accelbench.workloads.data import checking, checksums, mnist
from tests.datasets import made, made_tokens

pytestmark = pytest.mark.slow

SHARDS = made.shards()
FIRST = "train-00000-of-00003"


def array(dtype, value=0):
    np.save(content := io.BytesIO(), np.full((1, 2, 2, 2), value, dtype))
    return content.getvalue()


ARRAYS = {
    f"case_{number:05}_{part}.npy": array(dtype, number)
    for number in (0, 1)
    for part, dtype in (("x", np.float32), ("y", np.uint8))
}


@pytest.fixture
def vm(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    software = Software(workload_python=sys.executable)
    with this_machine.as_vm(software, Timeouts.of(Ssh())) as machine:
        yield machine


def take(name, folder):
    return inventory.take(catalogue.named(name), Folder(str(folder)))


def as_released(folder, dataset, files, **facts):
    """With the manifest that version 0.1.0 wrote."""
    listed = {
        name: {"size": len(content), "checksum": checksums.as_text(checksums.crc32c(content))}
        for name, content in files.items()
    }
    manifest = {"format": 1, "dataset": dataset, "partial": True, **facts, "files": listed}
    return made.write(folder, files | {"manifest.json": json.dumps(manifest, indent=1).encode()})


def spoil(path):
    """Its size and its time of modification stay."""
    status, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_a_file_is_read_once_and_again_when_it_has_changed(tmp_path):
    folder = made.write(tmp_path / "data", {"a": b"one", "b": b"three"})
    required = {str(path): checksums.of_file(path) for path in folder.iterdir()}

    def check(memory=tmp_path / "memory"):
        found = checking.check(required, {}, str(folder), str(memory))
        return list(found["corrupt"]), found["read_bytes"]

    assert [check(), check()] == [([], 8), ([], 0)]
    assert sorted(os.listdir(folder)) == ["a", "b"]
    with (tmp_path / "memory").open("a") as file:
        file.write('\n[]\n{"format": 1, "pa')
    spoil(folder / "a")
    assert [check(), check()] == [([str(folder / "a")], 3)] * 2
    (folder / "a").write_bytes(b"one")
    assert [check(), check()] == [([], 3), ([], 0)]
    assert check(memory="/dev/null/cannot-be-written") == ([], 8)


def test_a_disk_remembers_for_every_machine_that_mounts_it(tmp_path):
    made.write(tmp_path / "here/data", {"a": b"one"})
    checksum = checksums.of_file(tmp_path / "here/data/a")
    checking.check({f"{tmp_path}/here/data/a": checksum}, {}, f"{tmp_path}/here/data", None)
    (tmp_path / "here").rename(tmp_path / "there")
    shutil.copytree(tmp_path / "there", tmp_path / "copy")
    spoil(tmp_path / "copy/data/a")
    there, copy = (
        checking.check({f"{folder}/a": checksum}, {}, folder, f"{tmp_path}/memory")
        for folder in (f"{tmp_path}/there/data", f"{tmp_path}/copy/data")
    )
    assert (there["corrupt"], there["read_bytes"], len(copy["corrupt"])) == ({}, 0, 1)


@pytest.mark.parametrize("is_on_machine", [False, True])
def test_data_that_contradicts_its_manifest_is_not_provided(vm, tmp_path, is_on_machine):
    folder = as_released(tmp_path / "it's data", "imagenet", SHARDS)
    source = OnMachine(vm, str(folder)) if is_on_machine else Folder(str(folder))

    def provide():
        found = inventory.take(catalogue.named("imagenet"), source)
        return staging.provide(vm, found, f"{tmp_path}/unused", f"{tmp_path}/raw")[0]

    assert provide() == str(folder)
    spoil(folder / FIRST)
    with pytest.raises(errors.BadInput, match=f"is corrupt, by its manifest.json: {FIRST} "):
        provide()
    made.write(folder, {FIRST: SHARDS[FIRST], "train-00000-of-00009": b"unchecked"})
    with pytest.raises(errors.BadInput, match="has train-00000-of-00009, which its manifest"):
        provide()


def test_a_job_whose_worker_hangs_on_a_read_ends(vm, tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "_LIMIT", replace(jobs._LIMIT, stall_seconds=0.4))
    os.mkfifo(path := tmp_path / "never answers")
    job = {"required": {str(path): "md5:0"}, "compared": {}, "folder": str(tmp_path)}
    with pytest.raises(errors.VmUtil.IssueCommandTimeoutError, match="stopped answering"):
        jobs.run(vm, "checking.check", **job, memory=None)


def test_a_corrupt_folder_is_found_before_a_machine_is_rented(vm, tmp_path):
    spoil(as_released(tmp_path / "data", "imagenet", SHARDS) / FIRST)
    run = SimpleNamespace(
        snapshots={},
        datasets={"imagenet": str(tmp_path / "data")},
        machines=[SimpleNamespace(host=None)],
        flags={},
    )
    with pytest.raises(errors.BadInput, match="is corrupt"):
        data_checks._load(run, "imagenet", placed=["an order"], keeps=False)


def test_a_case_beyond_the_official_ones_is_not_trained_on_without_a_manifest(vm, tmp_path):
    more = {name.replace("00000", "00300"): content for name, content in ARRAYS.items()}
    found = take("kits19", made.write(tmp_path / "data", ARRAYS | more))
    with pytest.raises(errors.BadInput, match=r"case_00300_x\.npy, which MLPerf's kits19 does not"):
        staging.provide(vm, found, str(tmp_path / "dest"), str(tmp_path / "raw"))


def ready_netcdf(folder):
    names = [str(made.write(folder / "idx", made.mnist()) / name) for name in made.mnist()]
    mnist.to_netcdf({"train": names[:2], "test": names[2:]}, str(folder / "nc"), False)
    return {"digits": (folder / "nc" / NETCDF_FILE).read_bytes()}


def ready_tokens(folder):
    written = made_tokens.write(folder / "tokens", 8193, 8193, 100)
    return {path.name: path.read_bytes() for path in written.iterdir()}


READY = {
    "c4": ready_tokens,
    "kits19": ARRAYS,
    "imagenet": {f"{name[:3]}/{name}": content for name, content in SHARDS.items()},
    "imagenet_val": SHARDS,
    "mnist": {f"{name}.gz": gzip.compress(content) for name, content in made.mnist().items()},
    "mnist_netcdf": ready_netcdf,
    "coco": {"val2017/1.jpg": made.picture(1), "annotations/instances_val2017.json": b"{}"},
    "wmt": {f"{split}.{side}": b"a\n" for split in ("train", "dev") for side in ("de", "en")},
}


@pytest.mark.parametrize(
    ("name", "dest"),
    [*((name, "source") for name in catalogue.every()), ("kits19", "out"), ("imagenet", ".")],
)
def test_ready_data_gets_a_manifest_that_a_run_accepts(vm, tmp_path, name, dest):
    files = READY[name](tmp_path) if callable(READY[name]) else READY[name]
    source, dest = made.write(tmp_path / "top/source", files), tmp_path / "top" / dest
    tasks.prepare(vm, take(name, source), str(dest))
    found = take(name, dest)
    found.require_whole()
    assert found.manifest["dataset"] == name
    assert all(file.checksum for file in found.layout.files if file.name != "manifest.json")
    assert found.is_partial == (name not in ("mnist", "wmt"))
    integrity.require_intact(vm, found)
    assert {each: (source / each).read_bytes() for each in files} == files


def test_the_advice_for_a_subset_leads_to_a_run_that_names_its_unofficial_cases(pkb):
    body = """
        from accelbench.datasets import staging

        def DataSets(config): return ["kits19"]
        def Prepare(spec):
            staged = staging.stage(spec.vms, spec.config, "kits19")
            spec.run_labels |= staged.labels("kits19")
            note(staged.why_not_comparable("kits19"))
        def Run(spec): return [Sample("read", 1, "")]
    """
    folder = made.write(pkb.folder / "my arrays", ARRAYS)
    flags = [*pkb.module(body), "--cloud=Local", f"--kits19_data_dir={folder}"]
    [advice] = re.findall("`pkb (.*?)`", pkb.refusal(*flags))
    said = pkb(*(word.replace("DIR", str(folder)) for word in shlex.split(advice))).stdout
    assert "differs from the official md5s in case_00000, case_00001" in said
    pkb(*flags)
    assert pkb.samples("read")[0]["labels"]["unofficial_cases"] == "case_00000,case_00001"
    assert any("md5s in case_00000, case_00001" in each for each in pkb.notes())


@pytest.mark.parametrize(
    ("facts", "changed", "named"),
    [
        ({}, None, []),
        ({}, "case_00001_x.npy", ["case_00001"]),
        ({"labels_are_official": None}, "case_00001_x.npy", []),
        ({"labels_are_official": None}, "case_00000_y.npy", ["case_00000"]),
    ],
)
def test_only_cases_that_differ_are_named(vm, tmp_path, monkeypatch, facts, changed, named):
    official = {
        name: catalogue.Download(name, None, f"md5:{hashlib.md5(content).hexdigest()}")
        for name, content in ARRAYS.items()
    }
    monkeypatch.setattr(kits19, "checksums", lambda: official)
    files = ARRAYS | ({changed: b"another"} if changed else {})
    found = take("kits19", as_released(tmp_path / "data", "kits19", files, **facts))
    assert integrity.unofficial_cases(vm, found) == named
    assert bool(staging.Staged([], False, named).why_not_comparable("kits19")) == bool(named)


@pytest.mark.parametrize(
    "entry", [{"size": "3"}, {"checksum": None}, {"checksum": "sha9:00"}, {"checksum": "md5/0:00"}]
)
def test_a_damaged_manifest_is_refused(tmp_path, entry):
    path = as_released(tmp_path, "imagenet", SHARDS) / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["files"][FIRST] |= entry
    path.write_text(json.dumps(manifest))
    with pytest.raises(errors.BadInput, match=r"has a damaged manifest\.json"):
        take("imagenet", tmp_path)


def test_every_download_is_pinned_but_for_the_scans_of_kits19():
    downloads = (each for dataset in catalogue.every().values() for each in dataset.downloads)
    assert {each.name[11:] for each in downloads if not each.checksum} == {"imaging.nii.gz"}
