"""The real DLIO. Each rank takes seconds to start, so each test shows several things."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from accelbench.benchmarks.storage import job, needs, plan, settings
from accelbench.benchmarks.storage.options import Options
from accelbench.benchmarks.storage.workloads import DEFAULTS, STOCK
from accelbench.packages import python_environment
from accelbench.runtimes import MPIEXEC
from accelbench.runtimes.python_packages import PACKAGES
from tests.lab import apt, caches, dlio, docker_image, require
from tests.lab.hosts import DROPPED
from tests.lab.waiting import wait_until
from tests.machines import open_vm

pytestmark = pytest.mark.slow

LOCAL = ("--benchmarks=dlio", "--cloud=Local")
# Each rank notes the files that it opens, and is slow if there is a crowd.
READER = """
    import os, time
    from dlio_benchmark.reader.npy_reader import NPYReader

    class Noting(NPYReader):
        def open(self, filename):
            name = f"{self._args.comm_size}-{self._args.my_rank}"
            with open(f"{os.environ['NOTES']}/{name}", "a") as notes:
                print(os.path.basename(filename), file=notes)
            time.sleep(1 if self._args.comm_size > 1 else 0)
            return super().open(filename)
"""
TRACED_THREADS = """
import os, threading
from dftracer.logger import dftracer

def read():
    descriptor = os.open(os.path.abspath("data/file"), os.O_RDONLY)
    for _ in range(20_000):
        os.pread(descriptor, 1, 0)

tracer = dftracer.initialize_log(os.path.abspath("trace.pfw"), os.path.abspath("data"), 0)
threads = [threading.Thread(target=read) for _ in range(8)]
[thread.start() for thread in threads]
[thread.join() for thread in threads]
tracer.finalize()
"""


@pytest.fixture(autouse=True)
def cache(_own_home, tmp_path_factory, monkeypatch):
    """One for all of pytest's workers, so that the environment's bytecode is compiled once."""
    folder = caches.common_folder(tmp_path_factory, "dlio")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "local"))
    return folder


@pytest.fixture
def environment(tmp_path):
    """Ask for it before `lab`, from where there is no way to the packages."""
    with open_vm(tmp_path / "build") as vm:
        return Path(python_environment.ensure(vm, "dlio", "cpu"))


def output(pkb, name, run=0):
    return pkb.run_folder / f"dlio0/run_{run}" / name


def summary(pkb, run=0):
    return json.loads(output(pkb, "summary.json", run).read_text())


def test_by_default_it_is_mini_and_the_samples_are_dlios_own(pkb):
    done = pkb(*LOCAL, "--cpu_stand_in")  # It has no effect here.
    assert "Scale: mini" in done.stderr
    metric = summary(pkb)["metric"]
    assert pkb.values("accelerator_utilization") == [metric["train_au_mean_percentage"]]
    assert pkb.values("throughput") == [metric["train_throughput_mean_samples_per_second"]]
    assert pkb.values("io_rate") == [pytest.approx(pkb.values("throughput")[0] / 4)]
    assert pkb.values("threshold_met") == [metric["train_au_meet_expectation"] == "success"]
    assert 0 < pkb.values("host_cpu_utilization")[0] <= 100
    assert pkb.values("host_peak_memory")[0] > 100
    [checkpoint] = pkb.samples("checkpoint_rate")
    assert int(checkpoint["labels"]["checkpoint_bytes"]) == pytest.approx(523_910, rel=0.02)
    for sample in pkb.samples():
        assert (sample["labels"]["scale"], sample["labels"]["comparable"]) == ("mini", "False")
        assert sample["labels"]["not_comparable_reason"]
        assert "cpu_stand_in" not in sample["labels"]
    assert not list(output(pkb, "").glob("trace-*"))


def test_the_tracer_survives_threads_that_read_at_once(pkb, environment):
    pkb.write("data/file", "x")
    variables = os.environ | job.environment(Options(), traces=True)
    command = [environment / "bin/python", "-c", TRACED_THREADS]
    subprocess.run(command, cwd=pkb.folder, env=variables, check=True)
    assert (pkb.folder / "trace.pfw").read_text().count('"name":"pread64"') == 160_000


def test_in_a_users_python_it_needs_only_what_is_declared(pkb, environment):
    declared = needs.of(plan.make(Options(), "mini")) - {MPIEXEC}
    declared |= {"h5py", "ml_dtypes"}  # TensorFlow's own dependencies.
    others = {each.module for each in PACKAGES.values()} - {PACKAGES[n].module for n in declared}
    # Python refuses to import a name whose entry is None. The controller has its own needs.
    refusal = f"if sys.prefix != {sys.prefix!r}: sys.modules.update(dict.fromkeys({others}))"
    pkb.write("mine/sitecustomize.py", f"import sys\n{refusal}")
    variables = {"PYTHONPATH": str(pkb.folder / "mine")}
    pkb(*LOCAL, f"--workload_python={environment}/bin/python", env=os.environ | variables)
    [sample] = pkb.samples("throughput")
    assert sample["labels"]["torch_version"].startswith("2.13")


def test_across_two_hosts_with_evaluation_checkpoints_traces_and_index_files(pkb, cache, lab):
    storage = pkb.folder / "storage"
    hosts = dlio.start_hosts(lab, 2, cache / "hosts", storage)
    pkb(
        *("--benchmarks=dlio", pkb.on_hosts(*(host.static_vm() for host in hosts), name="dlio")),
        *("--dlio_workload=bert", "--dlio_evaluate", "--dlio_trace", "--dlio_keep_data"),
        *("--dlio_data_dir=/mnt/storage", "--dlio_overrides=checkpoint.type=all_ranks"),
        "--dlio_overrides=metric.au=1",
    )
    ranks = [json.loads(output(pkb, f"{rank}_output.json").read_text()) for rank in range(2)]
    assert [rank["hostname"] for rank in ranks] == [host.name for host in hosts]
    labels = pkb.samples("throughput")[0]["labels"]
    assert labels["verdict"] == "fail"  # Nothing reaches 100%, and at mini that is no failure.
    assert labels["shared_storage"] == labels["caches_cleared"] == "True"
    assert [host.path(DROPPED).read_text() for host in hosts] == ["3\n"] * 2
    assert len(pkb.values("host_cpu_utilization")) == 2

    evaluations = [rank["1"]["throughput"]["eval"] for rank in ranks]
    assert pkb.values("eval_throughput") == [pytest.approx(sum(evaluations))]
    [checkpoint] = pkb.samples("checkpoint_rate")
    assert checkpoint["labels"]["checkpoints"] == "2"
    assert int(checkpoint["labels"]["checkpoint_bytes"]) == pytest.approx(2 * 4_059_470, rel=0.01)
    for rank in range(2):
        assert '"cat":"POSIX"' in output(pkb, f"trace-{rank}-of-2.pfw").read_text()

    [kept] = storage.iterdir()
    for part in ("train", "valid"):
        records = min((kept / part).iterdir())
        index = (kept / "index" / part / f"{records.name}.idx").read_text()
        places = [tuple(map(int, line.split())) for line in index.splitlines()]
        assert (len(places), sum(places[-1])) == (16, records.stat().st_size)


def test_in_an_image_it_writes_as_the_login_and_keeps_only_the_data(pkb, cache, lab):
    [host] = dlio.start_hosts(lab, 1, cache / "hosts", storage := pkb.folder / "storage")
    with open_vm(pkb.folder / "build", host.static_vm()) as vm:
        environment = python_environment.ensure(vm, "dlio", "cpu")
    apt.put(host, "/opt/python3", f'#!/bin/sh\nexec {environment}/bin/python "$@"\n')
    image = docker_image.provide([host], "cp /host/opt/python3 /usr/local/bin", environment)
    flags = ["--dlio_data_dir=/mnt/storage", "--dlio_keep_data", f"--container_image={image}"]
    pkb("--benchmarks=dlio", pkb.on_hosts(host.static_vm(), name="dlio"), *flags)
    assert pkb.samples("throughput")[0]["labels"]["container_image"] == image
    [kept] = storage.iterdir()
    assert {path.stat().st_uid for path in kept.rglob("*")} == {1000}
    assert not host.run("docker ps --all --quiet")


def test_a_search_with_the_users_workload_and_reader_outlives_the_controller(pkb, monkeypatch):
    monkeypatch.setenv("NOTES", str(notes := pkb.folder / "opened"))
    notes.mkdir()
    (storage := pkb.folder / "it's a, [b] ${c}").mkdir()
    pkb.write("plugins/mine.py", READER)
    workload = {
        "framework": "tensorflow",
        "dataset": {"format": "npy", "record_length": 1024},
        "reader": {"reader_classname": "mine.Noting"},
        "train": {"computation_time": 0.2, "total_training_steps": 4},
        "metric": {"au": 0.45},
    }
    pkb.write("configs/workload/mine.yaml", workload)
    process = pkb.start(
        *(*LOCAL, "--run_uri=search", "--scale=short", "--dlio_search_up_to=2", "--dlio_files=8"),
        *("--dlio_workload=mine", "--dlio_config_dir=configs", "--dlio_plugin_dir=plugins"),
        f"--dlio_data_dir={storage}",
    )
    wait_until(lambda: (notes / "1-0").exists() or process.poll() is not None, 250)
    process.kill()
    pkb.finish(process, status=-9)
    pkb("resume", "search")

    trials = [sample["labels"] for sample in pkb.samples("throughput")]
    assert [(t["num_accelerators"], t["verdict"]) for t in trials] == [("1", "pass"), ("2", "fail")]
    assert pkb.values("max_accelerators") == [1]
    assert len(pkb.values("host_cpu_utilization")) == 2
    assert len((notes / "1-0").read_text().split()) == 8
    opened = [(notes / f"2-{rank}").read_text().split() for rank in range(2)]
    assert len({*opened[0], *opened[1]}) == 8  # Not the same four for both.
    assert not list(storage.iterdir())


def test_a_missed_threshold_fails_a_full_run_on_a_mounted_bucket(
    pkb, environment, lab, monkeypatch
):
    dlio.need()
    require(os.path.exists("/dev/fuse"), "needs FUSE")
    monkeypatch.setenv("PATH", f"{dlio.GCSFUSE.parent}:{os.environ['PATH']}")
    small = ["dataset.record_length=4096", "dataset.record_length_stdev=0", "metric.au=1"]
    with dlio.fuse_bucket() as (endpoint, objects):
        fuse = ["--anonymous-access", "--enable-hns=false", f"--custom-endpoint={endpoint}"]
        done = pkb(
            *(*LOCAL, "--scale=full", "--dlio_workload=cosmoflow", "--dlio_epochs=1"),
            *("--dlio_files=6", "--dlio_subset=4", "--dlio_keep_data"),
            "--dlio_data_dir=gs://data/some/folder",
            *(f"--dlio_gcsfuse_flags={flag}" for flag in fuse),
            *(f"--dlio_overrides={each}" for each in small),
            status=1,
        )
        names = list(objects["data"])
    assert re.search("did not keep up.* is below the threshold of 100%", done.stderr)
    assert "cleanup failed" not in done.stderr
    labels = pkb.samples("throughput")[0]["labels"]
    assert (labels["verdict"], labels["comparable"]) == ("fail", "False")
    assert summary(pkb)["num_files_train"] == 4
    assert sum(bool(re.fullmatch(r"some/folder/dlio-.*/train/.*\.tfrecord", n)) for n in names) == 6
    assert str(os.environ["XDG_CACHE_HOME"]) not in Path("/proc/mounts").read_text()


def test_dlios_own_s3_back_end(pkb, environment, lab, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "lab")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "lab")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with dlio.s3_server() as endpoint:
        fetch(urllib.request.Request(f"{endpoint}/data", method="PUT")).close()
        flags = [f"--dlio_s3_endpoint={endpoint}", "--dlio_data_dir=s3://data/some/folder"]
        process = pkb.start(*LOCAL, "--dlio_workload=resnet50", "--dlio_epochs=1", *flags)

        def stored():
            with fetch(f"{endpoint}/data") as listing:
                return listing.read().count(b".tfrecord</Key>")

        said = next((line for line in process.stderr if line.endswith(" run\n")), None)
        assert said, (pkb.run_folder / "pkb.log").read_text()
        assert stored() == 5
        pkb.finish(process)
        assert stored() == 0
    assert pkb.samples("throughput")[0]["labels"]["file_system"] == "s3"


def test_what_we_know_of_dlio_is_what_it_ships(environment):
    [package] = environment.glob("lib/*/site-packages/dlio_benchmark")
    for name, stock in STOCK.items():
        for accelerator in stock.profiles or [None]:
            planned = plan.make(Options(workload=name, accelerator=accelerator), "full")
            shipped = settings.read_workload(package / f"configs/workload/{planned.file}.yaml")
            known = {key: planned[key] for key in DEFAULTS.keys() - stock.adapted.keys()}
            if planned.file == "resnet50_v100":  # It does not evaluate unless told to.
                del shipped["reader.batch_size_eval"]
            assert known == {key: (DEFAULTS | shipped)[key] for key in known}


def test_text_passes_through_hydra_unchanged(environment):
    texts = ["", "a b", "it's", "a,b]", "${x}", "\\${x}", "\\", "\\'", "a\\\\b", "null", "1", "é"]
    program = """if 1:
        import hydra, json, sys
        from omegaconf import OmegaConf
        with hydra.initialize(version_base=None):
            config = hydra.compose(overrides=sys.argv[1:])
        print(json.dumps(OmegaConf.to_container(config.workload, resolve=True)))
    """
    values = {f"key{number}": text for number, text in enumerate(texts)}
    values |= {"rate": 1e-05, "sizes": [1, 2], "none": [], "flag": False}
    command = [environment / "bin/python", "-I", "-c", program, *settings.as_overrides(values)]
    assert json.loads(subprocess.check_output(command)) == values
