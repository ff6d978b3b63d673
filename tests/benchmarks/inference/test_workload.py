"""The workload alone, with the real LoadGen and ONNX Runtime."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench.benchmarks.inference import models, needs
from accelbench.benchmarks.inference.options import Portable
from accelbench.config.options import build
from accelbench.runtimes.python_packages import PACKAGES
from accelbench.workloads.inference import search
from tests.lab import inference

_START = """
import sys
{before}
from workloads.inference import __main__, engine, system
{setup}
__main__.main(*sys.argv[1:])
"""


@pytest.fixture
def work(tmp_path):
    """Returns what it said, as lists by kind."""

    def call(graph="small", *, before="", setup="", tests=True, **fields):
        path = inference.graph(graph) if isinstance(graph, str) else graph
        request = {"task": "any", "cache": str(tmp_path / "cache"), "path": str(path)}
        request |= {"threads": 1, "seconds": 0.3, "trial_seconds": 0.05, "offline_samples": 8}
        folder = [tmp_path / "logs"] * tests
        said = {}
        output = inference.run(
            _START.format(before=before, setup=setup), json.dumps(request | fields), *folder
        )
        for line in output.splitlines():
            for kind, value in json.loads(line).items():
                said.setdefault(kind, []).append(value)
        return said

    return call


@pytest.mark.parametrize(("edge", "most_trials"), [(90, 6), (110, 6), (5000, 15), (2, 15)])
def test_a_small_stride_saves_trials_after_a_good_guess_and_survives_a_bad_one(edge, most_trials):
    tried = []
    found = search.highest(lambda r: tried.append(r) or r <= edge, 100, 1, 0.02, stride=1.2)

    assert edge / 1.02 <= found <= edge
    assert len(tried) <= most_trials


@given(st.floats(1, 1e6), st.floats(1, 1e6), st.floats(0.005, 0.2))
def test_the_search_ends_just_under_the_edge(edge, start, precision):
    tried = []
    found = search.highest(lambda r: tried.append(r) or r <= edge, start, 0.4, precision)

    assert edge / (1 + precision) <= found <= edge
    assert found in tried
    assert len(tried) <= abs(math.log2(edge / start)) + 11


def test_the_search_gives_up_at_its_floor():
    tried = []
    assert search.highest(tried.append, 100, 10, 0.01) is None
    assert tried == [100, 50, 25, 12.5]


@given(st.floats(1, 1e4), st.floats(1, 3), st.floats(0.02, 0.1))
def test_long_runs_end_just_under_the_edge_that_short_ones_overshot(edge, excess, precision):
    tried = []
    found = search.refined(lambda r: tried.append(r) or r <= edge, edge * excess, 0.1, precision)

    assert edge / (1 + precision) / (1 + 1e-6) <= found <= edge
    assert found == max(each for each in tried if each <= edge)
    assert len(tried) <= 2 * math.log2(math.log(excess, 1 + precision) + 2) + 3


def test_a_rate_that_a_long_run_does_not_bear_is_lowered():
    assert search.confirmed(lambda rate: True, 100, 0.01) == 100
    assert search.confirmed(lambda rate: rate < 95, 100, 0.01) == pytest.approx(94.08)
    assert search.confirmed(lambda rate: False, 100, 0.01) is None


@pytest.mark.parametrize("scenario", ["SingleStream", "Offline"])
def test_a_run_that_outpaces_its_calibration_is_repeated(work, tmp_path, scenario):
    busy = "system.System.time = lambda self, size: 0.05"
    said = work(setup=busy, scenario=scenario, seconds=1)

    assert "It ran faster than expected, and so ended too soon." in said["note"]
    assert inference.logged(tmp_path / "logs")["result_validity"] == "VALID"


def test_the_server_batches_what_is_waiting_up_to_the_limit(work):
    slow = """
import time
infer = system.System._infer
def noting(self, indices):
    if len(self._rows) > 1:
        system.say(size=len(indices))
        time.sleep(0.004)
    return infer(self, indices)
system.System._infer = noting
"""
    sizes = work(setup=slow, scenario="Server", qps=5000, batch_size=5)["size"]

    assert max(sizes) == 5


def test_an_engine_is_built_once_for_each_model(work):
    def was_cached(graph):
        return {name: cached for name, _, cached in work(graph, tests=False)["step"]}[
            "build_engine"
        ]

    assert [was_cached(graph) for graph in ("small", "small", "fixed")] == [False, True, False]


def test_tensorrt_sees_both_ends_of_the_batches_while_its_engine_is_built(work):
    on_the_cpu = """
engine.TENSORRT, engine.PROVIDERS["tensorrt"] = engine.CPU, [engine.CPU]
engine._hardware, engine.onnxruntime.preload_dlls = repr, dict
sys.modules["tensorrt_libs"] = sys
timed = system.System.time
system.System.time = lambda self, size: system.say(size=size) or timed(self, size)
"""
    said = work(setup=on_the_cpu, tests=False, provider="tensorrt", batch_size=6)

    assert said["size"] == [1, 6]


def test_a_provider_that_silently_leaves_the_work_to_the_cpu_fails(work):
    """This one is in every build, is accepted by the session, and takes no ordinary node."""
    setup = "engine.PROVIDERS['cuda'] = ['AzureExecutionProvider']"

    assert work(setup=setup, provider="cuda")["error"] == [
        "ONNX Runtime fell back from AzureExecutionProvider for MatMul."
    ]


@pytest.mark.parametrize(
    ("graph", "fields", "cause"),
    [
        ("small", {"provider": "tensorrt"}, "has no TensorrtExecutionProvider"),
        ("small", {"sha256": "0" * 64}, f"not {'0' * 64}"),
        ("tokens", {}, "--mlperf_inference_dimensions=length=SIZE"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("small", {"scenario": "Server", "bound_ms": 0.001}, "INVALID at any rate"),
                ("small", {"scenario": "Offline", "qps": 1e7, "seconds": 1e5}, "GB of memory"),
                ("small", {"task": "detection"}, "lacks SSD-MobileNet's outputs num_detections"),
                ("tokens", {"dimensions": {"width": 3}}, "no free dimension width. It has length"),
                ("fixed", {"batch_size": 4, "insists_on_batch": True}, "takes no batches"),
                ("text", {}, "Cannot make up the input words, which is a tensor(string)"),
            ]
        ),
    ],
)
def test_what_cannot_be_measured_is_named(work, graph, fields, cause):
    [error] = work(graph, **fields)["error"]

    assert cause in error


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.onnx", "model.safetensors"])
def test_a_file_that_is_no_model_is_named(work, tmp_path, name):
    (path := tmp_path / name).write_text("<html>")

    assert str(path) in work(path)["error"][0]


@pytest.mark.slow
def test_a_failure_in_mid_test_ends_it(work):
    broken = "system.System.time = lambda self, size: 0.01; system.System._infer = lambda *_: 1 / 0"
    said = work(setup=broken, scenario="Offline")

    assert said["error"] == ["The model failed in mid-test: division by zero"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("graph", "fields", "batch_size"),
    [("fixed", {}, 1), ("tokens", {"dimensions": {"length": 16}}, 8)],
)
def test_inputs_are_made_up_for_any_model(work, tmp_path, graph, fields, batch_size):
    said = work(graph, scenario="Offline", batch_size=8, **fields)

    assert said["labels"][0]["batch_size"] == batch_size
    assert inference.logged(tmp_path / "logs")["result_validity"] == "VALID"


def test_a_model_of_the_users_imports_only_what_is_declared(work):
    options = build(Portable, {"onnx": "small.onnx"})
    declared = needs.packages(models.USERS_OWN, options, "cpu", has_data=False)
    others = {each.module for each in PACKAGES.values()} - {PACKAGES[n].module for n in declared}
    # Python refuses to import a name whose entry is None.
    said = work(tests=False, before=f"sys.modules.update(dict.fromkeys({sorted(others)}))")
    assert said["labels"]
