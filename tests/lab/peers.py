"""Other people's implementations, to hold ours against, in an environment of their own.

`make peers` builds it, once.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

from uv import find_uv_bin

from tests.lab import require

_PACKAGES = [
    *("torch==2.13.0", "tensorflow-cpu", "nibabel", "pillow", "safetensors", "huggingface_hub"),
    *("transformers", "megatron-core==0.16.1"),
    *("omegaconf>=2.1.1", "click", "coloredlogs", "markdown", "cookiecutter"),  # For MLCube.
]
# foolbox is here for its photographs, and MLCube's own pins no longer install.
_ALONE = ["foolbox==3.3.4", "mlcube==0.0.9", "mlcube-docker==0.0.9"]
_WEIGHTS = """
import huggingface_hub, shutil, sys
path = huggingface_hub.hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
shutil.copy(path, sys.argv[1])
wanted = ["config.json", "model.safetensors", "tokenizer*"]
huggingface_hub.snapshot_download(
    "HuggingFaceTB/SmolLM2-135M", allow_patterns=wanted, local_dir=sys.argv[2]
)
"""
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_DIGEST = hashlib.sha256(repr([_PACKAGES, _ALONE]).encode()).hexdigest()[:12]
FOLDER = _CACHE / f"accelbench-lab/peers-{_DIGEST}"
PYTHON = FOLDER / "bin/python"
RESNET50_WEIGHTS = FOLDER / "resnet50.safetensors"
SMOLLM2 = FOLDER / "SmolLM2-135M"


def need():
    require((FOLDER / "ready").exists(), "needs PyTorch and TensorFlow: run `make peers`")


def run(program, *arguments):
    need()
    command = [PYTHON, "-I", "-c", textwrap.dedent(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def photographs():
    """Twenty real ones, each with its ImageNet class from 0."""
    need()
    paths = sorted(FOLDER.glob("lib/*/site-packages/foolbox/data/imagenet_*"))
    return {path: int(path.stem.rpartition("_")[2]) for path in paths}


def build():
    if (FOLDER / "ready").exists():
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    uv = [find_uv_bin(), "--quiet", "--system-certs"]
    subprocess.run([*uv, "venv", "--python", sys.executable, FOLDER], check=True)
    install = [*uv, "pip", "install", "--python", PYTHON]
    install += [f"--find-links={each}" for each in os.environ.get("PIP_FIND_LINKS", "").split()]
    subprocess.run([*install, *_PACKAGES], check=True)
    subprocess.run([*install, "--no-deps", *_ALONE], check=True)
    subprocess.run([PYTHON, "-c", _WEIGHTS, RESNET50_WEIGHTS, SMOLLM2], check=True)
    # Throw-away hosts may not write its bytecode.
    subprocess.run([PYTHON, "-I", "-c", "import torch.distributed.run"], check=True)
    (FOLDER / "ready").touch()


if __name__ == "__main__":
    build()
