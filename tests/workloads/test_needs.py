"""What the controller asks of a user's Python, beside what the workloads really import."""

import ast
import builtins
import importlib
import sys
from importlib import metadata
from types import ModuleType, SimpleNamespace

import jax
import pytest

from accelbench.benchmarks.training import needs
from accelbench.datasets.needs import _TO_CONVERT, to_fetch
from accelbench.packages.python_environment import WORKLOADS
from accelbench.runtimes.python_packages import OLDEST_PYTHON, PACKAGES
from tests.datasets import made

_COPY = "workloads_anew"
_BY_MODULE = {each.module.partition(".")[0]: name for name, each in reversed(PACKAGES.items())}


@pytest.fixture
def anew(monkeypatch):
    """`load` imports our modules afresh, and `used` gathers the packages that they reach for."""
    used, real_import, real_distribution = set(), builtins.__import__, metadata.distribution

    def note(name, importer):
        top = name.partition(".")[0]
        if importer.get("__name__", "").startswith(_COPY) and top not in sys.stdlib_module_names:
            used.add(_BY_MODULE.get(top, top))

    def noting_import(name, globals=None, locals=None, fromlist=(), level=0):
        if not level:
            note(name, globals or {})
        return real_import(name, globals, locals, fromlist, level)

    def noting_distribution(name):
        note(name, sys._getframe(1).f_globals)
        return real_distribution(name)

    monkeypatch.setattr(builtins, "__import__", noting_import)
    monkeypatch.setattr(metadata, "distribution", noting_distribution)
    sys.modules[_COPY] = ModuleType(_COPY)
    sys.modules[_COPY].__path__ = [str(WORKLOADS)]
    yield SimpleNamespace(used=used, load=lambda name: importlib.import_module(f"{_COPY}.{name}"))
    for name in [name for name in sys.modules if name.startswith(_COPY)]:
        del sys.modules[name]


def write_data(folder, recipe):
    if recipe == "mlperf_unet3d":
        for case in ("case_00000", "case_00001"):
            for part, kind in (("x", "float32"), ("y", "uint8")):
                jax.numpy.save(
                    folder / f"{case}_{part}.npy", made.blobs((64,) * 3)[None].astype(kind)
                )
    elif recipe == "transformer":
        names = ("train.en", "train.de", "dev.en", "dev.de")
        made.write(folder, dict.fromkeys(names, b"one two three\n"))
    else:
        made.write(folder, made.mnist() if recipe == "mnist" else made.shards())


@pytest.mark.parametrize("scale", ["mini", "short", "full"])
@pytest.mark.parametrize(
    "recipe", ["mlperf_resnet", "resnet", "mnist", "mlperf_unet3d", "transformer"]
)
def test_a_recipe_imports_what_is_declared_and_no_more(anew, tmp_path, recipe, scale):
    if has_data := scale == "full":
        write_data(tmp_path, recipe)
    anew.load("training.session")
    data = str(tmp_path) if has_data else None
    request = anew.load("training.request").Request(recipe, scale, data=data, patch_size=64)
    task = anew.load("training.recipes").task_for(request)
    task.dataset.load(task.dataset.train_keys[0], 1)
    if task.evaluation and recipe == "transformer":
        with pytest.raises(AttributeError):  # It has imported, and finds that it was not compiled.
            task.evaluation.run(None, None)
    assert anew.used == needs.of(recipe, scale, "cpu", has_data=has_data)


@pytest.mark.parametrize("action", _TO_CONVERT)
def test_a_conversion_imports_what_is_declared(anew, action):
    module, _, function = action.partition(".")
    assert callable(getattr(anew.load(f"data.{module}"), function))
    anew.load("data.checksums").crc32c(b"")  # Each records the checksums of what it writes.
    assert anew.used == _TO_CONVERT[action] - {"scipy"}  # That is only for the development kit.


def test_files_that_the_controller_sent_need_no_client_of_a_cloud(anew, tmp_path):
    download, checksums = anew.load("data.download"), anew.load("data.checksums")
    # This process has JAX's threads, and so must not fork.
    anew.load("data.workers").each = lambda work, items, count=0: [(i, work(i)) for i in items]
    file = {"name": "a", "size": 3, "address": None, "version": "1"}
    file["checksum"] = checksums.as_text(checksums.crc32c(b"abc"))
    with open(download.missing([file], str(tmp_path))["a"], "wb") as place:
        place.write(b"abc")
    download.stage([file], str(tmp_path))
    assert (tmp_path / "a").read_bytes() == b"abc"
    assert anew.used == to_fetch("/data", is_local=False)


def test_the_workloads_parse_on_the_oldest_python():
    oldest = tuple(map(int, OLDEST_PYTHON.split(".")))
    sources = list(WORKLOADS.rglob("*.py"))
    assert len(sources) > 50
    for path in sources:
        ast.parse(path.read_text(), str(path), feature_version=oldest)
