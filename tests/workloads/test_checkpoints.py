"""The workload's checkpoints, with the real Orbax."""

import json
import os
import shutil
import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import flax.linen as nn
import numpy as np
import optax
import pytest

from accelbench.benchmarks.training.llama import plan
from accelbench.benchmarks.training.llama.shape import LLAMA31_8B
from accelbench.mlperf import log
from accelbench.workloads.training import loop, session
from accelbench.workloads.training.checkpoint_store import Store
from accelbench.workloads.training.evaluation import InBatches
from accelbench.workloads.training.inputs.dataset import Dataset
from accelbench.workloads.training.recipes import classifiers
from accelbench.workloads.training.request import Request
from accelbench.workloads.training.task import Schedule, Task
from accelbench.workloads.training.trainer import Trainer
from accelbench.workloads.training.watcher import Diverged, Watcher
from tests.lab.storage import Emulator

pytestmark = pytest.mark.slow

PLAIN = Request("mnist", "mini")


class Net(nn.Module):
    """With each kind of state: weights, averages and a random key."""

    width: int = 8
    dtype = np.float32

    @nn.compact
    def __call__(self, inputs, *, training):
        hidden = nn.BatchNorm(use_running_average=not training)(nn.Dense(self.width)(inputs))
        return nn.Dense(8)(nn.Dropout(0.3, deterministic=not training)(hidden))


class Noisy(Dataset):
    name, train_keys, eval_keys = "noisy", np.arange(22), np.arange(8)

    def __init__(self, shift=0, fill=1):
        self._shift, self._fill = shift, fill

    def blank(self):
        return np.zeros(3, np.float32), np.zeros((), np.int32)

    def load(self, key, seed):
        noise = np.random.default_rng(seed or 0).normal(size=3)
        return self._fill * (key + noise), (key + self._shift) % 8


class Killed(BaseException):
    pass


def task(**changes):
    parts = (Noisy(), optax.adam(0.01), classifiers.loss, 4, Schedule(3, 7))
    return replace(Task(Net(), *parts, InBatches(classifiers.metrics, 4)), **changes)


def saving(folder, **changes):
    return replace(PLAIN, checkpoints=str(folder), checkpoint_seconds=1e-6, **changes)


def curves(text):
    events = list(log.parse(text.splitlines()))
    losses = [e.value["loss"] for e in events if e.key == "tracked_stats"]
    losses += [e.value for e in events if e.key in ("eval_stats", "eval_accuracy")]
    places = [
        (e.key, e.metadata.get("epoch_num")) for e in events if e.key[:6] in ("epoch_", "block_")
    ]
    return losses, places


def attempts(text):
    return [e.metadata["step"] for e in log.parse(text.splitlines()) if e.key == "attempt_start"]


def die_after_saving(step, request):
    """The first save from that step on is the last."""
    real = Store.save

    def save(self, at, *rest):
        if at >= step:
            real(self, at, *rest)
            self.wait()
            raise Killed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "save", save)
        with pytest.raises(Killed):
            loop.train(task(), request)


@pytest.fixture(scope="module")
def left(tmp_path_factory):
    """By a run that died in the middle of its second epoch."""
    folder = tmp_path_factory.mktemp("left") / "a 'run' #1: %41 é"
    die_after_saving(10, saving(folder))
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_that_dies_twice_has_the_losses_of_one_that_does_not(left, tmp_path, capsys):
    loop.train(task(), PLAIN)
    whole = curves(capsys.readouterr().out)
    assert len(set(whole[0][:3])) == 3
    folder = shutil.copytree(left, tmp_path / "run")
    die_after_saving(14, saving(folder))  # Just after an evaluation.
    assert os.listdir(folder) == ["step_14"]
    # What a death during the next save leaves.
    torn = shutil.copytree(folder / "step_14", folder / "step_15.orbax-checkpoint-tmp")
    shutil.rmtree(torn / "state")
    capsys.readouterr()
    loop.train(task(), saving(folder))
    said = capsys.readouterr().out
    assert (curves(said), attempts(said)) == (whole, [0, 10, 14])
    assert "run_start" not in said
    assert not folder.exists()


def test_a_checkpoint_that_was_given_is_only_read(left, tmp_path, capsys):
    before, own = contents(left), tmp_path / "own"
    loop.train(task(), saving(own, from_checkpoint=str(left), keeps_checkpoint=True))
    assert attempts(capsys.readouterr().out) == [0, 10]
    assert (contents(left), os.listdir(own)) == (before, ["step_21"])
    with pytest.raises(SystemExit, match="has ended: no step is left"):
        loop.train(task(), replace(PLAIN, from_checkpoint=str(own)))


@pytest.mark.parametrize(
    ("of_task", "of_request", "message"),
    [
        ({}, {"seed": 2}, "its seed is 1, not 2"),
        ({}, {"recipe": "resnet"}, "its benchmark is mnist, not resnet"),
        ({"batch_size": 2}, {}, "its batch size is 4, not 2"),
        ({"model": Net(9)}, {"only_evaluates": True}, "its number of parameters is 120, not 134"),
        ({"dataset": Noisy(shift=1)}, {}, "its data's fingerprint"),
        ({"hyperparameters": {"rate": 2}}, {}, "its rate is not set, not 2"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused(left, of_task, of_request, message):
    with pytest.raises(SystemExit, match=f"is of another run: {message}"):
        loop.train(task(**of_task), replace(PLAIN, from_checkpoint=str(left), **of_request))


def test_a_missing_or_damaged_checkpoint_is_named(left, tmp_path):
    def refusal(folder):
        with pytest.raises(SystemExit) as raised:
            loop.train(task(), replace(PLAIN, from_checkpoint=str(folder), only_evaluates=True))
        assert str(folder) in str(raised.value)
        return str(raised.value)

    assert "no whole checkpoint" in refusal(left.parent)
    assert "no whole checkpoint" in refusal(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()
    cut = shutil.copytree(left, tmp_path / "cut")
    for path in cut.glob("*/state/**/d/*"):
        path.write_bytes(path.read_bytes()[:-20])
    assert "Cannot read the checkpoint" in refusal(cut)
    for notes in ("[]", "{}", '{"format": 1', '{"format": 1}'):
        Path(cut, "step_10/notes/metadata").write_text(notes)
        refusal(cut)


def test_a_disk_without_room_fails_before_training(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2000))
    with pytest.raises(SystemExit, match="needs room for two checkpoints"):
        loop.train(task(), saving(tmp_path / "run"))
    assert "run_start" not in capsys.readouterr().out


def test_a_gpu_may_pin_enough_memory_for_the_whole_of_llama(tmp_path, monkeypatch):
    """XLA reads its limit as it starts, which is when the devices are first looked at."""
    name = "XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB"
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k != name})
    monkeypatch.setattr(session.devices, "prove", lambda *_: sys.exit(os.environ.get(name, "64")))
    with pytest.raises(SystemExit) as limit:
        session.train(saving(tmp_path, platform="gpu"))
    assert int(limit.value.code) * 2**30 > 12 * LLAMA31_8B.parameters


def test_a_run_that_diverges_leaves_nothing(tmp_path):
    with pytest.raises(Diverged):
        loop.train(task(dataset=Noisy(fill=np.nan)), saving(tmp_path / "run"))
    assert not os.listdir(tmp_path)


def test_the_result_stands_if_the_last_checkpoint_cannot_be_written(tmp_path, monkeypatch, capsys):
    def step(self, *batch, real=Trainer.step):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        (tmp_path / "run").touch()
        return real(self, *batch)

    monkeypatch.setattr(Trainer, "step", step)
    request = replace(saving(tmp_path / "run", keeps_checkpoint=True), checkpoint_seconds=1e6)
    assert loop.train(task(), request)
    said = capsys.readouterr()
    assert "Cannot write a checkpoint" in said.err
    assert "checkpoint_kept" not in said.out


def test_saving_is_left_out_of_the_step_times(tmp_path, monkeypatch, capsys):
    """On its clock a step takes 1 s, or 5 s beside a write, and a save stops all for 60 s."""
    now, saves, steps_beside = [0.0], [], [0]

    def save(self, step, *_):
        now[0] += 60
        steps_beside[0] = 2
        saves.append(step)

    def add(self, *step, real=Watcher.add, **how):
        now[0] += 5 if steps_beside[0] else 1
        steps_beside[0] = max(steps_beside[0] - 1, 0)
        real(self, *step, **how)
        self.catch_up()

    clock = SimpleNamespace(monotonic=lambda: now[0], perf_counter=lambda: now[0])
    for module in ("loop", "watcher", "checkpoints"):
        monkeypatch.setattr(f"{session.__package__}.{module}.time", clock)
    monkeypatch.setattr(Store, "save", save)
    monkeypatch.setattr(Store, "is_writing", property(lambda _: steps_beside[0] > 0))
    monkeypatch.setattr(Watcher, "add", add)
    request = replace(saving(tmp_path / "run"), checkpoint_seconds=20)
    loop.train(task(schedule=Schedule(2, 25)), request)
    assert saves == [20, 32, 44]
    events = list(log.parse(capsys.readouterr().out.splitlines()))
    assert [e.value["throughput"] for e in events if e.key == "tracked_stats"] == [4, 4]
    [facts] = [e.metadata for e in events if e.key == "performance"]
    assert (facts["step_p99"], facts["throughput"]) == (1, 4)


def start(request, hosts=1, devices=1, **variables):
    with socket.create_server(("127.0.0.1", 0)) as free:
        request = request | {"hosts": hosts, "coordinator": f"127.0.0.1:{free.getsockname()[1]}"}
    return [
        subprocess.Popen(
            [sys.executable, "-m", session.__package__, json.dumps(request | {"rank": rank})],
            env=os.environ | {"JAX_NUM_CPU_DEVICES": str(devices)} | variables,
            stdout=subprocess.PIPE if rank == 0 else subprocess.DEVNULL,
            text=True,
        )
        for rank in range(hosts)
    ]


def output(ranks):
    said = ranks[0].communicate()[0]
    assert [rank.wait() for rank in ranks] == [0] * len(ranks)
    return said


def kill_once_saved(ranks):
    try:
        assert any("checkpoint_saved" in line for line in ranks[0].stdout)
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()


DIGITS = {"recipe": "mnist", "scale": "mini", "max_epochs": 3, "steps": 150, "batch_size": 8}


@pytest.mark.long
def test_a_llama_that_is_split_over_two_hosts_goes_on_with_the_same_losses(tmp_path):
    planned = plan.choose("mini", plan.Hardware(4, 2, 2**33), tensor_parallelism=2)
    request = {"recipe": "mlperf_llama31_8b", "scale": "mini", "max_epochs": 2, "steps": 10}
    request |= planned.settings() | {"eval_examples": 16}
    whole = output(start(request, 2, 2))
    request |= {"checkpoints": str(tmp_path / "run"), "checkpoint_seconds": 0.5}
    kill_once_saved(start(request, 2, 2))
    said = output(start(request, 2, 2))
    assert (curves(said), len(attempts(said))) == (curves(whole), 2)
    assert not os.listdir(tmp_path)


@pytest.mark.long
def test_in_a_bucket(lab):
    with Emulator() as emulator:
        variables = {
            "STORAGE_EMULATOR_HOST": emulator.endpoint,
            "TENSORSTORE_GCS_HTTP_URL": emulator.endpoint,
            # These keep the clients from asking anybody else for a token or for the bucket's kind.
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "dummy",
            "GCE_METADATA_ROOT": f"127.0.0.1:{emulator.port}",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "TENSORSTORE_GCS_BACKEND": "gcs",
        }

        def probe(*arguments):
            command = [sys.executable, "-m", f"{session.__package__}.checkpoint_probe", *arguments]
            env = os.environ | variables
            return subprocess.run(command, env=env, capture_output=True, text=True)

        emulator.put("saved/theirs", b"kept")
        assert probe("gs://data/saved/trial", "0").stdout == "[0]\n"
        assert "Cannot write to gs://absent" in probe("gs://absent/trial", "0").stderr
        whole = output(start(DIGITS))
        request = DIGITS | {"checkpoints": "gs://data/saved/run", "checkpoint_seconds": 0.01}
        kill_once_saved(start(request, **variables))
        assert "no whole checkpoint in gs://data/saved." in probe("gs://data/saved").stderr
        step = int(probe("gs://data/saved/run").stdout)
        for torn in (step + 1, 449):  # These lack the mark, and the next save is of the first.
            emulator.put(f"saved/run/step_{torn}/state/ocdbt.process_0/manifest.ocdbt", b"cut")
        said = output(start(request, **variables))
        assert (curves(said), len(attempts(said))) == (curves(whole), 2)
        assert emulator.names() == ["saved/theirs"]
