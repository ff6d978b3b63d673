"""Stand-ins for the engines that need an accelerator, as programs and in the pinned images."""

import json
from pathlib import Path

from accelbench.benchmarks.serving.engines import ENGINES
from tests.lab import docker_image

_LAB = Path(__file__).parent
_ON_A_HOST = "/opt/engines"


def write(folder, version="9.9.9"):
    """The folder gets a program with the name of each engine's."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "llm_server.py").write_text((_LAB / "llm_server.py").read_text())
    text = (_LAB / "stand_ins/llm-engine").read_text().replace("@VERSION@", version)
    for engine in ENGINES.values():
        (folder / engine.program).write_text(text)
        (folder / engine.program).chmod(0o755)
    return folder


def provide_images(host):
    """The host's Docker gets every pinned image. llama-server is off the PATH, as in its own."""
    write(host.path(_ON_A_HOST))
    script = f"""
        cp /host{_ON_A_HOST}/* /usr/local/bin/
        mkdir /app; mv /usr/local/bin/llama-server /app/; cp /usr/local/bin/llm_server.py /app/
    """
    image = docker_image.provide([host], script)
    builds = (build for engine in ENGINES.values() for build in engine.builds.values())
    host.run("; ".join(f"docker tag {image} {b.image}" for b in builds if b and b.image))


def starts(folder):
    """How each engine was started, by the logs under a run's folder."""
    logs = sorted(folder.glob("**/*service*.stdout"))
    return [json.loads(text.partition("\n")[0]) for log in logs if (text := log.read_text())]
