"""The inference workload's own packages, and small ONNX graphs to give it."""

import functools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from uv import find_uv_bin

from accelbench.packages import python_environment
from accelbench.workloads.inference.cache import Cache
from tests.driver import ROOT

_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "accelbench-lab"

# The detector has SSD-MobileNet's inputs and outputs. It finds the bounds of what is red as class
# 3, and after it leaves a surer box of nonsense, which num_detections says to leave out.
_GRAPHS = """
import onnx, onnx.parser, sys
GRAPHS = {
    "small": '''(float[batch, 64] x) => (float[batch, 64] y) {
        shape = Constant<value = int64[2] {64, 64}>()
        w = ConstantOfShape<value = float[1] {0.5}>(shape)
        y = MatMul(x, w) }''',
    "fixed": "(float[2, 3] x, float gain) => (float[2, 3] y) { y = Mul(x, gain) }",
    "tokens": "(int64[batch, length] ids) => (int64[batch, length] y) { y = Neg(ids) }",
    "text": "(string[batch] words) => (string[batch] y) { y = Identity(words) }",
    "detector": '''(uint8[batch, 300, 300, 3] inputs) => (
        float[batch, 2, 4] detection_boxes, float[batch, 2] detection_classes,
        float[batch, 2] detection_scores, float[batch] num_detections
    ) <int64 first = {0}, float half = {127.5}, float side = {300}, float one = {1},
       float[1, 2] classes = {3, 3}, float[1, 2] scores = {0.9, 0.99}, int64[1] middle = {1},
       float[1, 2, 1] shrink = {1, 0.1}> {
        pixels = Cast<to = 1>(inputs)
        channel = Gather<axis = 3>(pixels, first)
        is_red = Greater(channel, half)
        red = Cast<to = 1>(is_red)
        rows = ReduceMax<axes = [2], keepdims = 0>(red)
        columns = ReduceMax<axes = [1], keepdims = 0>(red)
        top = ArgMax<axis = 1>(rows)
        left = ArgMax<axis = 1>(columns)
        bottom = ArgMax<axis = 1, select_last_index = 1>(rows)
        right = ArgMax<axis = 1, select_last_index = 1>(columns)
        corners = Concat<axis = 1>(top, left, bottom, right)
        as_float = Cast<to = 1>(corners)
        past = Constant<value = float[4] {0, 0, 1, 1}>()
        edges = Add(as_float, past)
        shares = Div(edges, side)
        box = Unsqueeze(shares, middle)
        detection_boxes = Mul(box, shrink)
        most = ReduceMax<axes = [1], keepdims = 1>(rows)
        ones = Max(most, one)
        detection_classes = Mul(ones, classes)
        detection_scores = Mul(ones, scores)
        num_detections = Squeeze(most, middle) }''',
}
for name, text in GRAPHS.items():
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {name} {text}')
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, f"{sys.argv[1]}/{name}.onnx")
"""


@functools.cache
def python(workload="inference", device="cpu"):
    pins = python_environment.requirements(workload, device)

    def install(folder):
        uv = [find_uv_bin(), "--quiet", "--system-certs"]
        environment = folder / "environment"
        subprocess.run([*uv, "venv", "--python", sys.executable, environment], check=True)
        subprocess.run([*uv, "pip", "sync", "--python", environment, pins], check=True)

    key = [pins.read_text(), sys.version]
    return Cache(_CACHE).folder(workload, key, install) / "environment/bin/python"


def run(program, *arguments):
    """A program that may import `workloads.inference`. Returns its output."""
    command = [python(), "-E", "-s", "-c", textwrap.dedent(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout


def graph(name):
    return Cache(_CACHE).folder("graphs", [_GRAPHS], lambda f: run(_GRAPHS, f)) / f"{name}.onnx"


def logged(folder):
    """The entries of LoadGen's detailed log. The last line may be still being written."""
    *lines, _ = (folder / "mlperf_log_detail.txt").read_text().split("\n")
    entries = (json.loads(line.removeprefix(":::MLLOG"), strict=False) for line in lines)
    return {entry["key"]: entry["value"] for entry in entries}


if __name__ == "__main__":  # For `make perf`, which runs with no network.
    graph("small")
