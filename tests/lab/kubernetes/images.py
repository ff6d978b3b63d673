"""The images that nodes can pull. Each is the lab's Debian, less sudo and SSH, with changes."""

import dataclasses
import hashlib
import os
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.lab.image import IMAGE

_IN_NO_IMAGE = ("/usr/bin/sudo", "/usr/sbin/sshd", "/usr/bin/ssh", "/home/bench")
_PYTHON = ("/usr/bin/python3", "/usr/bin/python3.11", "/usr/lib/python3.11")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


@dataclasses.dataclass
class Image:
    env: Mapping = dataclasses.field(default_factory=dict)
    user: int = 0
    workdir: str = "/"
    entrypoint: Sequence = ()
    cmd: Sequence = ("bash",)
    has_python: bool = True
    without: Sequence = ()
    """Paths that it lacks."""
    files: Mapping = dataclasses.field(default_factory=dict)
    """Maps paths to the text of programs."""
    shared: Mapping = dataclasses.field(default_factory=dict)
    """Maps paths to folders here."""
    layers: Sequence = ()
    pull_seconds: float = 0
    pull_secret: str | None = None
    """The name of a secret that the pod must list."""

    @property
    def variables(self):
        return {"PATH": _PATH, **self.env}

    @property
    def lower_folders(self):
        return ":".join(map(str, (*self.layers, IMAGE)))

    def unpack(self, upper):
        """Into the upper folder of an overlay, where the device 0:0 hides what lies below."""

        def place(path):
            (upper / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            return upper / path[1:]

        for path in (*_IN_NO_IMAGE, *self.without, *(() if self.has_python else _PYTHON)):
            os.mknod(place(path), stat.S_IFCHR)
        for path, text in self.files.items():
            place(path).write_text(text)
            place(path).chmod(0o755)
        if self.has_python:
            for path in {"/usr/local/bin/python3", "/usr/local/bin/python"} - set(self.files):
                place(path).symlink_to(Path("/usr/bin/python3"))


def public_images():
    return {
        "python:3.12-bookworm": Image(),
        "python:3.12-slim-bookworm": Image(),
        "debian:bookworm": Image(has_python=False),
    }


def full_name(name):
    first, slash, _ = name.partition("/")
    if not slash:
        return f"docker.io/library/{name}"
    return name if "." in first or ":" in first else f"docker.io/{name}"


def image_id(name):
    folder, _, last = full_name(name).rpartition("/")
    last, _, digest = last.partition("@")
    digest = digest or f"sha256:{hashlib.sha256(name.encode()).hexdigest()}"
    return f"{folder}/{last.partition(':')[0]}@{digest}"
