"""Gives a throw-away host a stand-in for the Python that trains Llama."""

import json
from pathlib import Path

from tests.lab import apt

_PATH = "/usr/local/bin/llama-python"
FLAGS = ["--benchmarks=mlperf", f"--workload_python={_PATH}", "--telemetry_seconds=0.3"]


def put(host, tokens_per_device):
    text = (Path(__file__).parent / "stand_ins/llama-python").read_text()
    apt.put(host, _PATH, text.replace("@TOKENS@", str(tokens_per_device)))


def last_request(host):
    path = host.path("/tmp/request.json")
    return json.loads(path.read_text()) if path.exists() else None
