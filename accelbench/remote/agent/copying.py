"""Files and folders as a stream of frames. Both ends use this, one to pack and one to unpack."""

from __future__ import annotations

import errno
import os
import stat
import subprocess
from typing import BinaryIO, Iterable, Iterator

from . import wire

REMOVAL_SECONDS = 1800


def pack(paths: Iterable[str]) -> Iterator[tuple[int, bytes]]:
    """Follows symbolic links, as scp does."""
    for path in paths:
        yield from _pack(path, [os.path.basename(os.path.abspath(path))])
    yield wire.END, b""


def _pack(path: str, names: list[str]) -> Iterator[tuple[int, bytes]]:
    mode = os.stat(path).st_mode
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        raise OSError(errno.EINVAL, "Neither a file nor a folder", path)
    yield wire.ENTRY, wire.encode({"names": names, "mode": mode})
    if stat.S_ISDIR(mode):
        for name in sorted(os.listdir(path)):
            yield from _pack(os.path.join(path, name), [*names, name])
    else:
        with open(path, "rb") as file:
            for chunk in iter(lambda: file.read(wire.CHUNK), b""):
                yield wire.DATA, chunk


def remove_tree(path: str, may_sudo: bool = False) -> None:
    """Also removes what was made read-only, or made by root."""
    for sudo in ([], ["sudo", "-n"]) if may_sudo else ([],):
        script = 'rm -rf "$0" || { chmod -R u+rwX "$0"; rm -rf "$0"; }'
        command = [*sudo, "sh", "-c", script, path]
        try:
            subprocess.run(command, capture_output=True, timeout=REMOVAL_SECONDS)
        except FileNotFoundError:
            pass
        except subprocess.TimeoutExpired:
            raise OSError(errno.ETIMEDOUT, f"Not removed in {REMOVAL_SECONDS} s", path) from None
        if not os.path.lexists(path):
            return
    raise OSError(errno.EACCES, "Cannot remove all of it", path)


def _private(path: str, flags: int) -> int:
    """Nobody else may open a secret in the moment before it gets its mode."""
    return os.open(path, flags, 0o600)


class Unpacker:
    """Writes into `destination` if that is a folder, and otherwise under that name.

    A file gets its final name only when it is complete.
    """

    def __init__(self, destination: str) -> None:
        self._destination = destination
        self._into_folder = os.path.isdir(destination) or destination.endswith("/")
        self._first_name: str | None = None
        self._file: BinaryIO | None = None
        self._path = ""

    def feed(self, kind: int, payload: bytes) -> None:
        if kind == wire.DATA and self._file:
            self._file.write(payload)
            return
        if self._file:
            self._file.close()
            os.replace(self._file.name, self._path)
            self._file = None
        if kind == wire.ENTRY:
            entry = wire.decode(payload)
            self._begin(self._place(entry["names"]), entry["mode"])

    def abandon(self) -> None:
        file, self._file = self._file, None
        if file:
            os.unlink(file.name)
            file.close()

    def _place(self, names: list[str]) -> str:
        if any(name in ("", ".", "..") or "/" in name for name in names):
            raise OSError(errno.EINVAL, "Refusing a name that leaves the folder", "/".join(names))
        if self._into_folder:
            return os.path.join(self._destination, *names)
        if self._first_name not in (None, names[0]):
            raise OSError(errno.ENOTDIR, "Several files need a folder", self._destination)
        self._first_name = names[0]
        return os.path.join(self._destination, *names[1:])

    def _begin(self, path: str, mode: int) -> None:
        folder = path if stat.S_ISDIR(mode) else os.path.dirname(path)
        os.makedirs(folder or ".", exist_ok=True)
        if not stat.S_ISDIR(mode):
            self._path = path
            partial = os.path.join(folder, f".{os.urandom(8).hex()}.partial")
            try:
                self._file = open(partial, "wb", opener=_private)  # noqa: SIM115 (fed across calls)
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
            os.fchmod(self._file.fileno(), mode & 0o777)
