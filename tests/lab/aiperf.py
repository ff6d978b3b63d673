"""NVIDIA's AIPerf, to hold our serving client against, in an environment of its own.

`make peers` builds it, once.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.lab import require

VERSION = "0.13.0"
_TOKENIZER = """
import huggingface_hub, sys
wanted = ["config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
huggingface_hub.snapshot_download(
    "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted, local_dir=sys.argv[1]
)
"""
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
FOLDER = _CACHE / f"accelbench-lab/aiperf-{VERSION}"
PYTHON = FOLDER / "bin/python"
TOKENIZER = FOLDER / "SmolLM2-135M-Instruct"


def need():
    require((FOLDER / "ready").exists(), "needs AIPerf: run `make peers`")


def command(url, model, folder, *arguments):
    """Streams from `url` alone: by default AIPerf would also try the ports of GPU exporters."""
    return [
        *(FOLDER / "bin/aiperf", "profile", "--url", url, "--model", model, "--streaming"),
        *("--tokenizer", TOKENIZER, "--use-server-token-count", "--artifact-dir", folder),
        *("--no-gpu-telemetry", "--no-server-metrics", "--ui", "none", *map(str, arguments)),
    ]


def profile(url, model, folder, *arguments):
    """AIPerf's summary, by its own names."""
    need()
    folder.mkdir(parents=True, exist_ok=True)
    line = command(url, model, folder, *arguments)
    done = subprocess.run(line, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads((folder / "profile_export_aiperf.json").read_text())


def build():
    if (FOLDER / "ready").exists():
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    uv = [find_uv_bin(), "--quiet", "--system-certs"]
    subprocess.run([*uv, "venv", "--python", sys.executable, FOLDER], check=True)
    subprocess.run([*uv, "pip", "install", "--python", PYTHON, f"aiperf=={VERSION}"], check=True)
    subprocess.run([PYTHON, "-c", _TOKENIZER, TOKENIZER], check=True)
    (FOLDER / "ready").touch()


if __name__ == "__main__":
    build()
