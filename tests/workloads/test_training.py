"""The loop, the loader and the recipes."""

import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest

from accelbench.benchmarks.training import ours
from accelbench.mlperf import log
from accelbench.workloads.data.reporting import DataError
from accelbench.workloads.training import devices, loop, recipes, session
from accelbench.workloads.training.evaluation import InBatches
from accelbench.workloads.training.inputs import imagenet, shapes, volumes
from accelbench.workloads.training.inputs.dataset import Dataset
from accelbench.workloads.training.inputs.loader import Loader
from accelbench.workloads.training.models import initializers
from accelbench.workloads.training.models.resnet import BatchNorm, ResNet
from accelbench.workloads.training.recipes import classifiers, sizes, unet3d
from accelbench.workloads.training.request import Request
from accelbench.workloads.training.sliding_window import SlidingWindow
from accelbench.workloads.training.task import Schedule, Task
from accelbench.workloads.training.trainer import Trainer
from tests.datasets import made
from tests.workloads import ranks

pytestmark = pytest.mark.slow

REQUEST = Request("mlperf_resnet", "mini")


class Linear(nn.Module):
    @nn.compact
    def __call__(self, inputs, *, training):
        return nn.Dense(8)(inputs)


class Ramp(Dataset):
    """Seven held-out examples, which no batch size here divides."""

    name, train_keys, eval_keys = "ramp", np.arange(6), np.arange(7)

    def __init__(self, fill=1.0, seconds=0):
        self._fill, self._seconds = fill, seconds

    def blank(self):
        return np.zeros(1, np.float32), np.zeros((), np.int32)

    def load(self, key, seed):
        time.sleep(self._seconds)
        return self._fill * key, key


def tiny_task(dataset=None, **changes):
    evaluation = InBatches(lambda _, labels: {"accuracy": (labels + 1.0, 1.0)}, 4)
    parts = (dataset or Ramp(), optax.sgd(0.1), classifiers.loss, 4, Schedule(2, 15), evaluation)
    return replace(Task(Linear(), *parts), **changes)


def events(capsys):
    return {event.key: event for event in log.parse(capsys.readouterr().out.splitlines())}


def size_of(model, example):
    outline = jax.eval_shape(lambda: model.init(jax.random.key(0), example[None], training=False))
    return sum(leaf.size for leaf in jax.tree.leaves(outline["params"]))


@pytest.mark.parametrize(
    ("recipe", "options", "parameters"),
    [
        ("mlperf_resnet", {}, 25_557_032),
        ("resnet", {"depth": 34}, 21_797_672),
        ("resnet", {"depth": 200}, 64_673_832),
        ("mlperf_unet3d", {}, 31_190_243),
        ("transformer", {"hparams_set": "transformer_big"}, 209_842_176),
    ],
)
def test_the_full_models_sizes_and_their_synthetic_data(recipe, options, parameters):
    task = recipes.task_for(Request(recipe, "short", **options))
    assert size_of(task.model, task.dataset.blank()[0]) == parameters
    assert task.dataset.name.startswith("synthetic_")
    assert [each.shape for each in task.dataset.load(0, 1)] == [
        e.shape for e in task.dataset.blank()
    ]


@pytest.mark.parametrize(
    ("count", "resnet", "unet"), [(1, 1632, 28), (8, 1632, 56), (32, 3264, 64), (64, 4096, 64)]
)
def test_the_default_batch_has_a_reference_convergence_point(monkeypatch, count, resnet, unet):
    monkeypatch.setattr(jax, "device_count", lambda: count)
    assert sizes.reference_batch(REQUEST, classifiers.REFERENCE_POINTS, 64) == resnet
    assert sizes.reference_batch(REQUEST, unet3d.REFERENCE_POINTS, 1) == unet


def with_gpus(monkeypatch, *gib, capability="8.0"):
    """As JAX shows them, which takes three quarters of a GPU's memory."""
    stats = [
        {"bytes_limit": int(each * 0.75 * 2**30), "peak_bytes_in_use": 5 << 30} for each in gib
    ]
    found = [
        SimpleNamespace(platform="gpu", compute_capability=capability, memory_stats=each.copy)
        for each in stats
    ]
    monkeypatch.setattr(jax, "local_devices", lambda: found)
    monkeypatch.setattr(jax, "device_count", lambda: len(found))


@pytest.mark.parametrize(
    ("gib", "capability", "batches"),
    [
        ([15], "7.5", [32, 1, 64, 8192]),  # A T4, in float32.
        ([39.5], "8.0", [256, 4, 512, 8192]),
        ([79.2], "9.0", [512, 8, 512, 8192]),
        ([178], "10.0", [1024, 8, 512, 8192]),
        ([79.2, 22], "8.9", [2 * 128, 2 * 4, 2 * 256, 2 * 8192]),
    ],
)
def test_the_short_batch_fills_the_smallest_device(monkeypatch, gib, capability, batches):
    with_gpus(monkeypatch, *gib, capability=capability)
    names = ("mlperf_resnet", "mlperf_unet3d", "transformer", "mnist")
    tasks = [recipes.task_for(Request(name, "short")) for name in names]
    assert [task.batch_size for task in tasks] == batches
    assert {task.accumulation for task in tasks} == {1}


def test_the_peak_of_device_memory_is_logged_where_there_is_one(monkeypatch, capsys):
    loop.train(tiny_task(evaluation=None), REQUEST)
    assert events(capsys)["performance"].metadata["peak_memory"] is None
    with_gpus(monkeypatch, 40)
    assert devices.peak_memory_bytes() == 5 * 2**30


@pytest.mark.parametrize(
    ("platform", "per_host", "hosts"), [("gpu", 1, 1), ("cpu", 8, 1), ("cpu", 1, 2)]
)
def test_missing_accelerators_are_a_failure(platform, per_host, hosts):
    devices.prove("cpu", 1, 1)
    with pytest.raises(SystemExit, match="JAX sees 1 cpu devices here and 1 in all"):
        devices.prove(platform, per_host, hosts)


def test_weights_drawn_as_a_row_are_those_of_the_usual_initializer():
    given = jax.random.key(1), (3, 5, 7), np.float32
    ours = jax.jit(initializers.he_normal, static_argnums=(1, 2))(*given)
    assert (ours == jax.jit(nn.initializers.he_normal(), static_argnums=(1, 2))(*given)).all()


def test_evaluation_counts_each_example_once(capsys):
    assert loop.train(tiny_task(), REQUEST)
    assert events(capsys)["eval_accuracy"].value == sum(range(1, 8)) / 7


def test_the_sliding_window_compiles_nothing_on_the_clock():
    traces = []

    def apply(variables, inputs, training):
        traces.append(inputs.shape)
        return inputs * variables["params"]["Dense_0"]["kernel"][0, :3]

    volume = np.zeros((6, 6, 4), np.float32), np.zeros((6, 6, 4), np.uint8)
    cases = SimpleNamespace(blank=lambda: shapes.volume(4), eval_keys=[0], volume=lambda _: volume)
    trainer, window = Trainer(tiny_task(), seed=0), SlidingWindow()
    task = tiny_task(cases, model=SimpleNamespace(apply=apply))
    trainer.initialize()
    window.compile(task, trainer.outline.variables, trainer.mesh)
    window.run(trainer.state.variables, SimpleNamespace(host=0, hosts=1))
    assert len(traces) == 1


def test_time_spent_waiting_for_input_is_seen(capsys):
    loop.train(tiny_task(Ramp(seconds=0.01), evaluation=None), REQUEST)
    assert events(capsys)["performance"].metadata["input_wait"] > 0.5


def test_a_loss_that_is_not_a_number_aborts_the_run(capsys):
    with pytest.raises(SystemExit, match="diverged") as raised:
        loop.train(tiny_task(Ramp(np.nan)), REQUEST)
    assert raised.value.STATUS == ours._DIVERGED
    assert events(capsys)["run_stop"].metadata["status"] == "aborted"


def test_running_out_of_memory_is_said_plainly(monkeypatch):
    class Huge(Linear):
        dtype = np.float32

        @nn.compact
        def __call__(self, inputs, *, training):
            return inputs * self.param("weights", nn.initializers.ones, (2**22, 2**22))[0, :8]

    monkeypatch.setattr(recipes, "task_for", lambda request: tiny_task(model=Huge()))
    with pytest.raises(SystemExit, match="Out of memory"):
        session.train(REQUEST)


def test_accumulating_gives_the_step_of_the_whole_batch():
    batch = np.float32([[1], [2], [3], [5]]), np.int32([0, 1, 2, 3])

    def after_a_step(parts):
        trainer = Trainer(tiny_task(accumulation=parts), seed=0)
        trainer.initialize()
        state, loss = trainer.step_function(trainer.state, *batch)
        return np.append(state.parameters["Dense_0"]["kernel"], loss)

    assert after_a_step(2) == pytest.approx(after_a_step(1), abs=1e-6)


def test_batch_norm_in_groups_is_batch_norm_of_each_group():
    inputs = np.random.default_rng(0).normal(2, 3, (4, 2, 2, 3)).astype(np.float32)

    def through(layer, x):
        y, kept = layer.apply(layer.init(jax.random.key(0), x), x, mutable="batch_stats")
        return y, kept["batch_stats"]

    halves = [through(nn.BatchNorm(False, momentum=0.9), half) for half in np.split(inputs, 2)]
    variables = BatchNorm(2, training=False).init(jax.random.key(0), inputs)
    ours, kept = BatchNorm(2, training=True).apply(variables, inputs, mutable="batch_stats")
    assert np.asarray(ours) == pytest.approx(np.concatenate([y for y, _ in halves]), abs=1e-5)
    for name, value in kept["batch_stats"].items():
        theirs = np.mean([each[name] for _, each in halves], axis=0)
        assert np.asarray(value) == pytest.approx(theirs, abs=1e-5)


def test_on_eight_devices_short_accumulates_and_norms_each_devices_share(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 8)
    monkeypatch.setattr(devices, "memory_bytes", lambda: 16e9)
    task = recipes.task_for(Request("resnet", "short", batch_size=1024, precision="float32"))
    assert (task.accumulation, task.hyperparameters["model_bn_span"]) == (2, 64)


def test_bfloat16_computes_on_float32_weights(capsys):
    model = ResNet(blocks_per_stage=(1,), width=4, dtype=jax.numpy.bfloat16)
    task = recipes.task_for(Request("mlperf_resnet", "short", batch_size=2, max_epochs=1))
    loop.train(replace(task, model=model), REQUEST)
    assert events(capsys)["tracked_stats"].value["loss"] == pytest.approx(np.log(1000), rel=0.3)
    weights = Trainer(replace(task, model=model), 0).outline.parameters
    assert {leaf.dtype.name for leaf in jax.tree.leaves(weights)} == {"float32"}


@pytest.mark.parametrize("recipe", ["mlperf_resnet", "mlperf_unet3d", "transformer", "mnist"])
def test_the_step_lowers_for_tpu_and_cuda(recipe):
    trainer = Trainer(recipes.task_for(Request(recipe, "short", precision="bfloat16")), seed=0)
    traced = trainer.step_function.trace(trainer.outline, *trainer.batch)
    for platform in ("tpu", "cuda"):
        assert "bf16" in traced.lower(lowering_platforms=(platform,)).as_text()
    if recipe == "mlperf_resnet":  # Known to take 4.09 billion multiplications an image.
        assert trainer.flops_per_example() == pytest.approx(6 * 4.09e9, rel=0.005)


@pytest.mark.parametrize(
    "recipe", ["mlperf_resnet", pytest.param("mlperf_unet3d", marks=pytest.mark.long)]
)
def test_one_device_eight_devices_and_two_hosts_agree(recipe):
    request = {"recipe": recipe, "scale": "mini", "max_epochs": 1, "steps": 4, "batch_size": 8}
    results = partial(ranks.results, request | {"eval_batch_size": 200})
    alone = results(1, 1)
    assert results(1, 8) == pytest.approx(alone, abs=2e-3)
    assert results(2, 1) == pytest.approx(alone, abs=2e-3)


@pytest.fixture
def shards(tmp_path):
    return str(made.write(tmp_path / "shards", made.shards()))


def batches(dataset, count, **where):
    with Loader(dataset, **where) as loader:
        stream = loader.training(6, 1, lambda arrays: [array.copy() for array in arrays])
        return [next(stream) for _ in range(count)]


def test_the_stream_is_the_same_on_any_hosts_and_workers_and_through_the_cache(shards, tmp_path):
    whole = batches(imagenet.ImageNet(shards), 8, workers=2)
    cached = imagenet.ImageNet(shards, str(tmp_path), str(tmp_path / "decoded"))
    halves = [batches(cached, 8, host=host, hosts=2, workers=1) for host in range(2)]
    for batch, *shares in zip(whole, *halves, strict=True):
        for part in range(2):
            assert (batch[part] == np.concatenate([share[part] for share in shares])).all()
    assert len(list(tmp_path.glob("decoded/*/*/*"))) == 12
    images, labels = (np.concatenate([batch[part] for batch in whole[:2]]) for part in range(2))
    assert sorted(labels) == [0] * 6 + [1] * 3 + [2] * 3  # Each of the twelve once, and from 0.
    assert (images[:, 9, 9, 0] // 80 == labels).all()


def test_a_corrupt_record_stops_training_and_is_named(shards):
    dataset = imagenet.ImageNet(shards)
    with open(f"{shards}/train-00001-of-00003", "r+b") as shard:
        shard.seek(100)
        shard.write(b"?")
    with pytest.raises(DataError, match="train-00001-of-00003 is corrupt"):
        batches(dataset, 2, workers=1)


def test_four_patches_in_ten_are_taken_around_the_foreground():
    class Speck(volumes.Volumes):
        label = np.zeros((100, 100, 100), np.uint8)
        label[70:73, 20:23, 96:99] = 2

        def volume(self, key):
            return np.float32(self.label), self.label

    patches = [Speck(8).load(0, seed) for seed in range(300)]
    assert all(((image[..., 0] > 1) == (label > 0)).all() for image, label in patches)
    assert np.mean([label.sum() == 54 for _, label in patches]) == pytest.approx(0.4, abs=0.07)
