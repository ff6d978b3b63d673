"""The argument parsers of vLLM and SGLang, from the makers' own wheels at the pinned versions.

Each wheel is installed without its GPU libraries, beside the packages that its parser imports.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from accelbench.benchmarks.serving.engines import SGLANG, VLLM

WHEELS = {
    "vllm": VLLM.builds["gpu"].version,
    "vllm-tpu": VLLM.builds["tpu"].version,
    "sglang": SGLANG.builds["gpu"].version,
}
_IMPORTED = [
    *("torch==2.13.0", "transformers==5.12.1", "fastapi<0.137", "aiohttp", "anthropic", "blake3"),
    *("cachetools", "cbor2", "cloudpickle", "einops", "gguf", "ijson", "IPython", "jsonschema"),
    *("mistral_common", "msgspec", "openai", "openai-harmony", "orjson", "partial-json-parser"),
    *("pillow", "prometheus-client", "psutil", "py-cpuinfo", "pybase64", "python-multipart"),
    *("pyzmq", "requests", "sentencepiece", "setproctitle", "tiktoken", "uvicorn", "uvloop"),
    *("watchfiles", "dill"),
]
_ALONE = [
    *("triton", "torchvision==0.28.0", "compressed-tensors==0.17.0", "loguru"),
    *("xgrammar==0.2.1", "apache-tvm-ffi"),
]
_PARSE = """
import argparse, contextlib, io, json, sys
from unittest.mock import MagicMock

sys.modules["torchvision._meta_registrations"] = MagicMock()  # Its operators need CUDA.
if sys.argv[1] == "sglang":
    from sglang.srt.server_args import ServerArgs
    ServerArgs.add_cli_args(parser := argparse.ArgumentParser())
else:
    import vllm.platforms
    from vllm.platforms.interface import UnspecifiedPlatform
    UnspecifiedPlatform.device_type = "cuda"
    vllm.platforms.current_platform = UnspecifiedPlatform()
    from vllm.entrypoints.openai.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser
    parser = make_arg_parser(FlexibleArgumentParser())

def parsed(words):
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.suppress(SystemExit):
        return vars(parser.parse_args(words))
    return said.getvalue().splitlines()[-1]

outcomes = [parsed(words) for words in json.loads(sys.argv[2])]
print(json.dumps([list(parser._option_string_actions), outcomes], default=str))
"""
_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
_DIGEST = hashlib.sha256(repr([WHEELS, _IMPORTED, _ALONE]).encode()).hexdigest()[:12]
FOLDER = _CACHE / f"accelbench-lab/engine-parsers-{_DIGEST}"
_PYTHON = FOLDER / "bin/python"


def parse(wheel, command_lines):
    """Returns all of its flags, and for each list of words the values or else the complaint."""
    build()
    env = os.environ | {"PYTHONPATH": str(FOLDER / wheel), "HF_HUB_OFFLINE": "1"}
    command = [_PYTHON, "-c", _PARSE, wheel, json.dumps(command_lines)]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def source(wheel, path):
    return (FOLDER / wheel / path).read_text()


def build():
    if (FOLDER / "ready").exists():
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    uv = [find_uv_bin(), "--quiet", "--system-certs"]
    subprocess.run([*uv, "venv", "--python", sys.executable, FOLDER], check=True)
    install = [*uv, "pip", "install", "--python", _PYTHON]
    install += [f"--find-links={each}" for each in os.environ.get("PIP_FIND_LINKS", "").split()]
    subprocess.run([*install, *_IMPORTED], check=True)
    subprocess.run([*install, "--no-deps", *_ALONE], check=True)
    # Some are built only for the Python of their image. No compiled part of them is loaded.
    as_in_the_images = ["--python-version=3.12", "--python-platform=x86_64-manylinux_2_34"]
    for name, version in WHEELS.items():
        alone = ["--no-deps", "--no-build", f"--target={FOLDER / name}", *as_in_the_images]
        subprocess.run([*install, *alone, f"{name}=={version}"], check=True)
    (FOLDER / "ready").touch()
