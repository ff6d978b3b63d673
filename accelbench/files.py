"""Files on the controller: the paths that users give, and writes that survive a crash."""

import errno
import fcntl
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

from accelbench import errors

HEAD_BYTES = 1 << 20
"""How much of a file is read to tell what it is."""
_LOCK_SECONDS = 300
_DESCRIPTOR = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")
_STANDARD = {"/dev/stdout": 1, "/dev/stderr": 2}


class Kind(NamedTuple):
    """A kind of file that we write, and how to know one by its start."""

    name: str
    matches: Callable[[bytes], object]

    @classmethod
    def marked(cls, name: str, pattern: bytes) -> "Kind":
        return cls(name, re.compile(pattern).search)


def user_path(first: str | Path, *more: str) -> Path:
    """With `~` expanded. As in a shell, `~NAME` stays as it is if there is no such user."""
    return Path(os.path.expanduser(os.path.join(first, *more)))


def absolute(name: str | Path) -> str:
    """A user's path that means the same in every working directory. Links are not followed."""
    return os.path.abspath(user_path(name))


def digest(*parts: str) -> str:
    """A short name for a file or folder that is made from these."""
    import hashlib  # It would slow --version.

    return hashlib.sha256(os.fsencode("\n".join(parts))).hexdigest()[:16]


def why_full(error: BaseException) -> str | None:
    """A message for the user, if the error is that of a full disk."""
    if not (isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)):
        return None
    return f"Cannot write {error.filename or 'a file on this machine'}: {error.strerror}."


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """A write that finds the disk full does not say to which file."""
    try:
        yield
    except OSError as error:
        if why_full(error) and not error.filename:
            error.filename = str(path)
        raise


def refuse_foreign(flag: str, path: Path, kind: Kind) -> None:
    """Raises if writing to `path` would spoil a file that is neither empty nor of that kind."""
    if is_stream(path) or not os.path.isfile(path):
        return
    try:
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
    except OSError as error:
        raise errors.Config.InvalidValue(
            f"--{flag}: cannot read {path} to see what it is: {error.strerror}."
        ) from None
    if head.strip() and not kind.matches(head):
        raise errors.Config.InvalidValue(
            f"--{flag}: {path} is not {kind.name}, so it was left as it is. "
            "Choose another name, or move that file away."
        )


def is_stream(path: Path) -> bool:
    """A pipe, a device, or a descriptor such as /dev/stdout, whatever the shell has made of it."""
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return is_special or _descriptor(path) is not None


def _descriptor(path: Path) -> int | None:
    match = _DESCRIPTOR.fullmatch(str(path))
    return int(match[1]) if match else _STANDARD.get(str(path))


def _stream(path: Path) -> Path | int:
    """Opened by its name, a descriptor that leads to a file would get a position of its own."""
    number = _descriptor(path)
    return path if number is None else os.dup(number)


@contextmanager
def replacing(path: Path) -> Iterator[TextIO]:
    """Yields a file that takes the place of `path`, and its mode, only once it is complete.

    For a path that the user names, call `refuse_foreign` first.
    """
    if is_stream(path):
        with naming(path), _open_text(_stream(path)) as file:
            yield file
        return
    path = path.resolve()
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with naming(path), _open_text(partial) as file:
            with suppress(OSError):  # There is none yet, or its file system has no modes.
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _open_text(target: Path | int) -> TextIO:
    return open(target, "w", encoding="utf-8", errors="backslashreplace", newline="")


def _lock(file: BinaryIO, path: Path) -> None:
    """With a limit, since a process that was stopped could hold the lock for ever."""
    deadline, pause = time.monotonic() + _LOCK_SECONDS, 0.001
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        if time.monotonic() > deadline:
            cause = f"another process has held its lock for {_LOCK_SECONDS} s"
            raise OSError(errno.ETIMEDOUT, cause, str(path))
        time.sleep(pause := min(pause * 2, 0.1))


@contextmanager
def locked(path: Path) -> Iterator[BinaryIO]:
    """Yields the file, made if need be, to read and append to under an exclusive lock."""
    while True:
        with naming(path), path.open("a+b") as file:
            _lock(file, path)
            # Whoever held the lock before us may have replaced the file.
            if path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield file
                return


@contextmanager
def appending(path: Path, *, syncs: bool = True) -> Iterator[BinaryIO]:
    """Yields `path` under an exclusive lock, at the start of a fresh line.

    Without `syncs`, what is written outlasts this process, but perhaps not a power cut.
    """
    if is_stream(path):
        with naming(path), open(_stream(path), "ab") as file:
            _lock(file, path)
            yield file
            file.flush()
            fcntl.flock(file, fcntl.LOCK_UN)
        return
    with locked(path) as file:
        # A writer that was killed may have left half a line, which must not swallow ours.
        size = file.seek(0, os.SEEK_END)
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            file.write(b"\n")
        yield file
        file.flush()
        if syncs:
            os.fsync(file.fileno())
