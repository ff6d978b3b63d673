"""What the tests of `dlio` need from outside: wheels for the hosts, an S3 server and gcsfuse.

`make lab` fetches the wheels and gcsfuse, once.
"""

import contextlib
import hashlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

from packaging.requirements import Requirement

from accelbench.packages import python_environment
from tests.lab import conda, require
from tests.lab.image import IMAGE, USER
from tests.lab.sshd import free_port
from tests.lab.waiting import wait_until

_PINS = python_environment.requirements("dlio", "cpu").read_text()
_FOLDER = IMAGE.with_name(f"dlio-{hashlib.sha256(_PINS.encode()).hexdigest()[:12]}")
WHEELS = _FOLDER / "wheels"
GCSFUSE = _FOLDER / "gcsfuse/bin/gcsfuse"


def is_built():
    return (_FOLDER / "ready").exists()


def need():
    require(is_built(), "needs DLIO's wheels and gcsfuse: run `make lab`")


def start_hosts(lab, count, cache, storage):
    """They share `cache`, so the environment is built once, and have `storage` at /mnt/storage."""
    need()
    shared = {"/srv/wheels": WHEELS, f"/home/{USER}/.cache": cache, "/mnt/storage": storage}
    for folder in (cache, storage):
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
    hosts = lab.start_hosts(count, shared=shared)
    for host in hosts:
        profile = host.path(f"/home/{USER}/.bashrc")
        profile.write_text("export PIP_FIND_LINKS=/srv/wheels UV_OFFLINE=1\n")
    return hosts


@contextlib.contextmanager
def s3_server():
    """Gives its address. Start it inside the lab's network."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H127.0.0.1", f"-p{port}"]

    def answers():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(answers, 60)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@contextlib.contextmanager
def fuse_bucket():
    """Gives an emulator's address and its store. Start it inside the lab's network."""
    from gcp_storage_emulator import server

    # As published, it cannot delete the objects that stand for folders, whose names end in "/".
    routes = tuple((path.replace(".*[^/]+)$", ".+)$"), how) for path, how in server.HANDLERS)
    port = free_port()
    emulator = server.create_server("127.0.0.1", port, in_memory=True, default_bucket="data")
    with mock.patch.object(server, "HANDLERS", routes):
        emulator.start()
        try:
            yield f"http://127.0.0.1:{port}/storage/v1/", emulator._storage.objects
        finally:
            emulator.stop()


def build():
    if is_built():
        return
    shutil.rmtree(_FOLDER, ignore_errors=True)
    pins = map(Requirement, _PINS.splitlines())
    wanted = [f"{p.name}{p.specifier}" for p in pins if not p.marker or p.marker.evaluate()]
    pip = ["-m", "pip", "--quiet", "--disable-pip-version-check"]
    wheel = ["wheel", "--no-deps", f"--wheel-dir={WHEELS}"]  # One of them is published as source.
    subprocess.run([sys.executable, *pip, *wheel, *wanted], check=True)
    conda.create(GCSFUSE.parent.parent, "gcsfuse")
    Path(_FOLDER, "ready").touch()


if __name__ == "__main__":
    build()
