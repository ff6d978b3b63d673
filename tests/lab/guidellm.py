"""GuideLLM, to hold our serving client's speed against, in an environment of its own."""

import os
import shutil
import subprocess
import sys

from uv import find_uv_bin

from tests.lab import aiperf, require

VERSION = "0.8.1"
FOLDER = aiperf.FOLDER.with_name(f"guidellm-{VERSION}")


def need():
    require((FOLDER / "ready").exists(), "needs GuideLLM: run `make perf`")


def command(url, model, folder, *, streams, requests, input_tokens, output_tokens):
    """It borrows the tokenizer that was fetched for AIPerf."""
    return [
        *(FOLDER / "bin/guidellm", "run", "--disable-progress"),
        f"--backend=kind=openai_http,target={url},model={model}",
        f"--profile=kind=concurrent,streams={streams}",
        f"--constraint=kind=max_requests,count={requests}",
        f"--tokenizer=kind=huggingface_auto,model={aiperf.TOKENIZER}",
        f"--data=kind=synthetic_text,prompt_tokens={input_tokens},output_tokens={output_tokens}",
        f"--output=kind=json,path={folder / 'guidellm.json'}",
    ]


def build():
    if (FOLDER / "ready").exists():
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    uv = [find_uv_bin(), "--quiet", "--system-certs"]
    subprocess.run([*uv, "venv", "--python", sys.executable, FOLDER], check=True)
    install = [*uv, "pip", "install", "--python", FOLDER / "bin/python"]
    install += [f"--find-links={each}" for each in os.environ.get("PIP_FIND_LINKS", "").split()]
    subprocess.run([*install, f"guidellm=={VERSION}", "torch==2.13.0"], check=True)
    (FOLDER / "ready").touch()


if __name__ == "__main__":
    build()
