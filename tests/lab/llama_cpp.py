"""A real llama-server with SmolLM2: `with llama_cpp.serve(tmp_path) as url`.

`make peers` has the product fetch both into a cache of the lab's, once.
"""

import contextlib
import os
import socket
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from accelbench.benchmarks.serving import command_lines
from accelbench.benchmarks.serving.engines import LLAMA_CPP
from tests.driver import COMMAND
from tests.lab import require
from tests.lab.waiting import wait_until

MODEL = "smollm2"
"""What the server calls it."""
_USERS_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = _USERS_CACHE / f"accelbench-lab/llama.cpp-{LLAMA_CPP.on_own_cpu.version.split('-')[0]}"
"""A run that has this as its XDG_CACHE_HOME downloads nothing."""


def need():
    require((CACHE / "ready").exists(), "needs llama.cpp and SmolLM2: run `make peers`")


def _newest(pattern):
    need()
    return max((CACHE / "accelbench").glob(pattern), key=lambda path: path.stat().st_mtime)


def binary():
    return _newest("environments/llama.cpp-*/bin/llama-server")


def gguf():
    return _newest("data/models/**/model.gguf")


@contextlib.contextmanager
def serve(folder, *arguments, streams=4, context=512):
    """Gives its URL. It starts as the product starts it, with `arguments` last, on one thread."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    setup = command_lines.Setup(str(gguf()), port, "cpu", 1, context, streams, 1, None, "")
    command = [binary(), *command_lines.llama_cpp(setup).arguments, "--alias", MODEL, *arguments]
    url, log = f"http://127.0.0.1:{port}", folder / "llama-server.log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:

        def is_ready():
            assert server.poll() is None, log.read_text()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with contextlib.suppress(OSError), direct.open(f"{url}/health"):
                return True

        try:
            wait_until(is_ready)
            yield url
        finally:
            server.kill()


def build():
    if (CACHE / "ready").exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        env = {"UV_CACHE_DIR": str(_USERS_CACHE / "uv"), **os.environ}
        env |= {"XDG_CACHE_HOME": str(CACHE), "XDG_STATE_HOME": scratch, "XDG_DATA_HOME": scratch}
        flags = ["--benchmarks=llm_serving", "--cloud=Local", "--cpu_stand_in"]
        flags += ["--llm_serving_requests=1", f"--temp_dir={scratch}"]
        subprocess.run([*COMMAND, *flags], env=env, cwd=scratch, check=True)
    (CACHE / "ready").touch()


if __name__ == "__main__":
    build()
