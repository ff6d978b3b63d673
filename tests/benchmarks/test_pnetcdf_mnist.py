"""pnetcdf_mnist, with the real PnetCDF-Python, PyTorch and MPICH."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench import errors
from accelbench.benchmarks.pnetcdf import log
from accelbench.workloads.data import cdf5
from accelbench.workloads.pnetcdf_mnist.shares import shares
from tests.datasets import made
from tests.driver import ROOT, Pkb
from tests.lab import caches, docker_image, pnetcdf, require_programs

BENCHMARK = "--benchmarks=pnetcdf_mnist"
LOCAL = [BENCHMARK, "--cloud=Local"]
START = {"event": "start", "ranks": 2, "device": "cpu", "time": 1}
EPOCH = {"event": "epoch", "epoch": 1, "loss": 0.5, "examples": 60, "seconds": 2, "time": 3}
EPOCH |= {"bytes_read": 2**20, "read_seconds": 0.25, "learning_rate": 1}
EPOCH |= {"test_loss": 0.7, "correct": 9, "test_examples": 12}
# Two ranks, with shares of 2 and 1 and then of 1 and 0, against one model that sees each batch.
SAME_GRADIENTS = """
import copy, sys
sys.path.append(sys.argv[1])
import pnetcdf, numpy as np, torch
from types import SimpleNamespace
from workloads.pnetcdf_mnist import group, reader, shares, training

file = reader.Reader(sys.argv[2])
request = SimpleNamespace(seed=1, learning_rate=1.0, gamma=0.7)
trainer = training.Trainer(request, file, group.join(None, "cpu"))
trainer.model.eval()  # No dropout.
batches = shares.shares(np.arange(4), 3, torch.distributed.get_rank(), 2)
for share, rows in zip(batches, ([0, 1, 2], [3]), strict=True):
    alone = copy.deepcopy(trainer.model.module)
    images, labels = map(torch.from_numpy, file.read("train", np.array(rows)))
    scores = alone((images[:, None] / 255 - 0.1307) / 0.3081)
    torch.nn.functional.cross_entropy(scores, labels.long()).backward()
    trainer.step(share)
    for ours, theirs in zip(trainer.model.parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=1e-3)
print("the same")
del trainer
torch.distributed.destroy_process_group()
file.close()
"""
IMAGE_OF_THE_CACHE = """
cd /host/home/bench/.cache/accelbench/environments
folder() { echo "${PWD#/host}/$(dirname $1/ready)"; }
library=$(folder 'pnetcdf-????????????????')
cat >/usr/local/bin/python3 <<END
#!/bin/sh
export PYTHONPATH=$(folder 'pnetcdf-python-*') MPI4PY_LIBMPI=$library/lib/libmpi.so.12
PATH=$library/bin:\\$PATH exec $(folder 'pnetcdf_mnist-*')/bin/python "\\$@"
END
chmod +x /usr/local/bin/python3
"""
SCORE = """
import sys, numpy as np, torch
from torch.nn.functional import conv2d, cross_entropy, linear, max_pool2d
weights, test = list(torch.load(sys.argv[1]).values()), np.load(sys.argv[2])
images, labels = torch.from_numpy(test["images"]), torch.from_numpy(test["labels"]).long()
x = (images[:, None] / 255 - 0.1307) / 0.3081
x = max_pool2d(conv2d(conv2d(x, *weights[:2]).relu(), *weights[2:4]).relu(), 2).flatten(1)
scores = linear(linear(x, *weights[4:6]).relu(), *weights[6:])
print(int((scores.argmax(1) == labels).sum()), cross_entropy(scores, labels).item())
"""


def flags(**options):
    return [f"--pnetcdf_mnist_{name}={value}" for name, value in options.items()]


def write_file(path, train=60, test=12):
    cdf5.write(path, cdf5.Split(*made.digits(train, 1)), cdf5.Split(*made.digits(test, 2)))
    return path


def counted(pkb, metric):
    return [int(sample["labels"]["examples"]) for sample in pkb.samples(metric)]


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    """One for all of pytest's workers, so that PnetCDF-Python is compiled once."""
    require_programs("micromamba", "gcc")
    folder = caches.common_folder(tmp_path_factory, "pnetcdf-cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "accelbench/environments"


def built(cache, name):
    [ready] = cache.glob(f"{name}-{'?' * 16}/ready")
    return ready.parent


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    """Leaves on the PATH only what the search itself needs, and the folders given."""

    def narrow(*folders):
        (tmp_path / "bin").mkdir(exist_ok=True)
        for name in ("bash", "sh", "head", "sed", "expr"):
            (tmp_path / "bin" / name).symlink_to(shutil.which(name))
        monkeypatch.setenv("PATH", ":".join(map(str, (tmp_path / "bin", *folders))))

    return narrow


@given(st.integers(1, 80), st.integers(1, 20), st.integers(1, 9))
def test_every_example_is_taken_once_and_every_rank_takes_every_step(count, batch_size, ranks):
    order = np.random.default_rng(count).permutation(count)
    steps = list(zip(*(shares(order, batch_size, r, ranks) for r in range(ranks)), strict=True))
    taken = [row for step in steps for share in step for row in share.rows]
    assert sorted(taken) == list(range(count))
    for step in steps:
        sizes = [len(share.rows) for share in step]
        assert {share.batch_size for share in step} == {sum(sizes)}
        assert max(sizes) - min(sizes) <= 1


def test_the_share_of_the_time_that_went_to_reading():
    assert log.Log({}, [EPOCH, EPOCH | {"read_seconds": 0.75}]).input_wait == 0.25


def test_a_log_gives_samples_whatever_mpi_prints_in_between():
    text = "\n".join([json.dumps(START), "[17] UCX  WARN no device", "3", json.dumps(EPOCH)])
    result = log.parse(text, ranks=2, epochs=1)
    assert result.facts == {"ranks": 2, "device": "cpu"}
    assert {sample.metric: sample.value for sample in result.samples()} == {
        "Accuracy": 75,
        "Loss": 0.5,
        "Eval Loss": 0.7,
        "Examples Per Second": 30,
        "Read Rate": 4,
    }


@given(st.data())
def test_a_log_that_is_cut_short_gives_none(data):
    text = "\n".join(map(json.dumps, [START, EPOCH, EPOCH]))
    with pytest.raises(errors.Benchmarks.RunError, match="of 2 epochs"):
        log.parse(text[: data.draw(st.integers(0, len(text) - 1))], ranks=2, epochs=2)


@pytest.mark.parametrize(
    "damage", [{"seconds": 0}, {"loss": "x"}, {"time": None}, {"correct": 10**400}, {"event": []}]
)
def test_a_garbled_epoch_gives_none(damage):
    text = "\n".join([json.dumps(START), "[" * 5000, json.dumps(EPOCH | damage)])
    with pytest.raises(errors.Benchmarks.RunError, match="after 0 of 1 epochs"):
        log.parse(text, ranks=2, epochs=1)


def test_ranks_that_did_not_find_each_other_give_none():
    alone = "\n".join(map(json.dumps, [START | {"ranks": 1}, EPOCH] * 2))
    with pytest.raises(errors.Benchmarks.RunError, match="Expected 2 ranks in one group, got 1"):
        log.parse(alone, ranks=2, epochs=2)


@pytest.mark.parametrize(
    ("given_flags", "message"),
    [
        (flags(input_file="other.nc"), "lacks the variables test_labels; it has "),
        (flags(input_file="cut.nc"), "cut.nc is cut short"),
        (flags(input_file="absent.nc"), "absent.nc: No such file"),
        ([*flags(input_file="cut.nc"), "--mnist_netcdf_data_dir=."], "not both"),
        (["--num_vms=5"], "some of the 5 machines would be idle"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(pkb, cache, given_flags, message):
    content = write_file(pkb.folder / "sound.nc").read_bytes()
    other = content.replace(b"test_labels", b"test_digits")
    made.write(pkb.folder, {"other.nc": other, "cut.nc": content[:-1]})
    assert message in pkb.refusal(*LOCAL, *given_flags)


def test_a_run_and_the_doctor_say_how_to_get_what_is_missing(pkb, bare_path):
    bare_path()
    for said in (pkb.refusal(*LOCAL), pkb("doctor", *LOCAL, status=1).stdout):
        assert "sudo apt install gcc" in said


def test_an_installed_pnetcdf_does_in_place_of_micromamba(pkb, bare_path):
    pnetcdf.need()
    require_programs("gcc")
    compiler = shutil.which("gcc")
    bare_path(pnetcdf.PREFIX / "bin")
    (pkb.folder / "bin/gcc").symlink_to(compiler)
    assert f"in {pnetcdf.PREFIX}, with its MPI" in pkb("doctor", *LOCAL).stdout
    assert "from conda-forge" in pkb("doctor", *LOCAL, *flags(use_installed=False)).stdout


def test_one_for_open_mpi_is_passed_over(pkb, bare_path):
    require_programs("gcc")
    compiler, site = shutil.which("gcc"), pkb.folder / "site"
    answers = f"--cc) echo mpicc;; --includedir) echo {site};; *) echo PnetCDF 1.14.0;;"
    for name, script in {"pnetcdf-config": f"case $1 in {answers} esac", "mpicc": ""}.items():
        pkb.write(f"site/bin/{name}", f"#!/bin/sh\n{script}").chmod(0o755)
    pkb.write("site/pnetcdf.h", "")
    bare_path(site / "bin")
    (pkb.folder / "bin/gcc").symlink_to(compiler)
    for mpi, verdict in (("HYDRA", f"in {site}"), ("mpiexec (Open MPI) 5.0", "from conda-forge")):
        pkb.write("site/bin/mpiexec", f"#!/bin/sh\necho '{mpi}'").chmod(0o755)
        assert verdict in pkb("doctor", *LOCAL).stdout


def test_a_cloud_needs_nothing_of_the_controller(pkb, bare_path):
    bare_path()
    plan = [BENCHMARK, "--project=some-project", "--dry_run", "--os_type=ubuntu2204"]
    assert "n2-standard-8" in pkb(*plan).stdout


@pytest.mark.slow
def test_with_no_other_flag_it_learns_real_digits(pkb, cache):
    pkb(*LOCAL)
    last = pkb.samples("Accuracy")[-1]
    assert last["value"] >= 95
    assert (counted(pkb, "Loss"), counted(pkb, "Accuracy")) == ([4000] * 3, [1000] * 3)
    assert pkb.values("Loss") == sorted(pkb.values("Loss"), reverse=True)
    assert {s["labels"]["bytes_read"] for s in pkb.samples("Read Rate")} == {str(4000 * 785)}
    expected = {"ranks": "4", "scale": "mini", "comparable": "False", "dataset": "mnist_5k"}
    assert expected.items() <= last["labels"].items()


@pytest.mark.slow
def test_the_tiny_case_in_which_some_ranks_get_nothing_to_test(pkb, cache):
    made.write(pkb.folder / "raw", made.mnist())
    dest = "it's at 12:00 $(here)"
    sizes = ["--train_size=60", "--test_size=12"]
    pkb("data", "prepare", "mnist_netcdf", "--source=raw", f"--dest={dest}", *sizes)
    path = f"{dest}/mnist_images.nc"
    pkb(*LOCAL, *flags(input_file=path, batch_size=4, test_batch_size=2, epochs=3, gamma=0.5))
    assert (counted(pkb, "Loss"), counted(pkb, "Accuracy")) == ([60] * 3, [12] * 3)
    rates = [sample["labels"]["epoch_learning_rate"] for sample in pkb.samples("Loss")]
    assert rates == ["1.0", "0.5", "0.25"]
    assert pkb.values("Accuracy")[-1] > 50

    bindings, library = built(cache, "pnetcdf-python"), built(cache, "pnetcdf")
    python = built(cache, "pnetcdf_mnist-cpu") / "bin/python"
    program = [python, "-m", "mpi4py", "-c", SAME_GRADIENTS, bindings, pkb.folder / path]
    said = subprocess.check_output(
        [library / "bin/mpiexec", "-n", "2", *program],
        cwd=ROOT,
        env=os.environ | {"MPI4PY_LIBMPI": f"{library}/lib/libmpi.so.12"},
        timeout=200,
    )
    assert said.count(b"the same") == 2

    users = Pkb(pkb.folder / "with the user's Python")
    users.folder.mkdir()
    variables = {"PYTHONPATH": str(bindings), "PATH": f"{library}/bin:{os.environ['PATH']}"}
    variables["MPI4PY_LIBMPI"] = f"{library}/lib/libmpi.so.12"
    given = flags(input_file=pkb.folder / path, ranks=2, epochs=1)
    users(*LOCAL, *given, f"--workload_python={python}", env=os.environ | variables)
    assert counted(users, "Loss") == [60]
    assert users.samples("Loss")[0]["labels"]["pnetcdf_python_version"] == "1.0.0"


@pytest.mark.slow
def test_a_single_pass_finds_a_label_that_is_no_digit(pkb, cache):
    path = write_file(pkb.folder / "bad.nc")
    path.write_bytes(path.read_bytes()[:-1] + b"\x2a")
    said = pkb(*LOCAL, *flags(input_file=path, ranks=1, batch_size=8, single_pass=True), status=1)
    assert "expected 0 to 9 in test_labels[11], got 42" in said.stderr
    [output] = pkb.run_folder.glob("*/result_0.txt")
    events = filter(None, map(log.parse_line, output.read_text().splitlines()))
    assert [event["done"] for event in events if event["event"] == "step"] == [8]
    assert not pkb.samples("Loss")


@pytest.mark.slow
def test_bare_hosts_install_it_and_count_sizes_that_do_not_divide(pkb, lab):
    pnetcdf.need()
    require_programs("micromamba")
    cache = pkb.folder / "cache"  # Shared, as a cluster's homes are. The file is on each host.
    cache.mkdir()
    cache.chmod(0o777)
    hosts = lab.start_hosts(2, shared={"/home/bench/.cache": cache, "/srv/conda": pnetcdf.MIRROR})
    for host in hosts:
        host.run("""
            echo 'deb [trusted=yes] file:/srv/debian ./' >/etc/apt/sources.list
            echo 'channel_alias: file:///srv/conda' >/home/bench/.condarc
        """)
    path = write_file(pkb.folder / "uneven.nc", train=61, test=13)
    pkb(
        BENCHMARK,
        pkb.on_hosts(*(host.static_vm() for host in hosts), name="pnetcdf_mnist"),
        *(f"--workload_wheels={pnetcdf.WHEELS}", "--data_root=/home/bench/data"),
        *flags(input_file=path, ranks=3, batch_size=4, test_batch_size=5, save_model=True),
    )
    assert (counted(pkb, "Loss"), counted(pkb, "Accuracy")) == ([61] * 3, [13] * 3)
    assert pkb.values("Accuracy")[-1] > 50

    images, labels = made.digits(13, 2)
    np.savez(pkb.folder / "test.npz", images=images, labels=labels)
    [model] = pkb.run_folder.glob("*/mnist_cnn_0.pt")
    shutil.copy(model, cache)
    shutil.copy(pkb.folder / "test.npz", cache)
    (cache / "score.py").write_text(SCORE)
    correct, loss = (
        hosts[0]
        .run("""
        cd /home/bench/.cache
        accelbench/environments/pnetcdf_mnist-*/bin/python score.py mnist_cnn_0.pt test.npz
    """)
        .split()
    )
    assert pkb.values("Accuracy")[-1] == pytest.approx(100 * int(correct) / 13)
    assert pkb.values("Eval Loss")[-1] == pytest.approx(float(loss), rel=1e-3, abs=1e-6)

    environments = "/home/bench/.cache/accelbench/environments"
    image = docker_image.provide(hosts[:1], IMAGE_OF_THE_CACHE, environments)
    on_first = pkb.on_hosts(hosts[0].static_vm(), name="pnetcdf_mnist")
    given = flags(input_file=path, ranks=2, epochs=1)
    in_image = Pkb(pkb.folder / "in an image")
    in_image.folder.mkdir()
    given += [f"--workload_wheels={pnetcdf.WHEELS}", "--data_root=/home/bench/data"]
    in_image(BENCHMARK, on_first, *given, f"--container_image={image}")
    assert counted(in_image, "Loss") == [61]
    assert in_image.samples("Loss")[0]["labels"]["container_image"] == image
    shutil.rmtree(cache)
