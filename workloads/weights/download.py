"""Fetches a model's files from the Hugging Face hub, side by side, and verifies them."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from ..data import checksums
from ..data.reporting import DataError, Progress, say
from .cache import require_space

_AT_ONCE = 8
_CLIENTS_FOLDER = ".cache"
"""Where the hub's client keeps what is unfinished."""


class File(NamedTuple):
    name: str
    size: int
    checksum: str | None
    """Of a large file."""
    version: str
    """Of a small one, this is Git's id of its content."""


class Hub(NamedTuple):
    revision: str
    endpoint: str | None
    token: str | None
    is_offline: bool


def fetch(hub: Hub, name: str, files: Sequence[File], folder: Path) -> None:
    """What a killed run had finished is kept."""
    shutil.rmtree(folder / _CLIENTS_FOLDER, ignore_errors=True)
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        are_there = pool.map(lambda file: _is_intact(file, folder), files)
        due = [file for file, is_there in zip(files, are_there, strict=True) if not is_there]
        if due and hub.is_offline:
            raise DataError(
                f"HF_HUB_OFFLINE is set, and this machine lacks {due[0].name} of {name}. Run once "
                "without it, or give the model's folder as --llm_serving_model."
            )
        for file in due:
            (folder / file.name).unlink(missing_ok=True)
        size, before = sum(file.size for file in due), _bytes_in(folder)
        require_space(folder, size)
        if due:
            say(notice=f"Downloading {name}, {size / 1e6:,.0f} MB. Later runs reuse it.")
        progress = Progress("downloading", size)
        downloads = [pool.submit(_download, hub, name, file, folder) for file in due]
        while wait(downloads, timeout=0.5).not_done:
            # Silence is how the controller knows that a download hangs.
            if (more := _bytes_in(folder) - before - progress.done) > 0:
                progress.add(more)
    for each in downloads:
        each.result()
    shutil.rmtree(folder / _CLIENTS_FOLDER, ignore_errors=True)


def _download(hub: Hub, name: str, file: File, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    try:
        hf_hub_download(
            name,
            file.name,
            revision=hub.revision,
            local_dir=folder,
            endpoint=hub.endpoint or None,
            token=hub.token or False,
        )
    except Exception as error:  # The hub's client passes on those of its HTTP library.
        if isinstance(error, OSError) and error.errno:
            raise
        first = error.__cause__ or error
        status = getattr(getattr(first, "response", None), "status_code", None)
        # Its text may hold a signed address.
        cause = f"HTTP {status}" if status else type(first).__name__
        raise DataError(
            f"Cannot download {file.name} of {name}: {cause}. Try again, or give a folder or a "
            "bucket as --llm_serving_model."
        ) from None
    if not _is_intact(file, folder):
        (folder / file.name).unlink(missing_ok=True)
        raise DataError(f"{file.name} of {name} arrived with the wrong checksum. Try again.")
    with (folder / file.name).open("rb") as written:
        os.fsync(written.fileno())  # Or a loss of power could leave a hole in what is recorded.


def _is_intact(file: File, folder: Path) -> bool:
    path = folder / file.name
    if not (path.is_file() and path.stat().st_size == file.size):
        return False
    if file.checksum:
        return checksums.matches(path, file.checksum)
    return hashlib.sha1(b"blob %d\0" % file.size + path.read_bytes()).hexdigest() == file.version


def _bytes_in(folder: Path) -> int:
    total = 0
    for path in folder.rglob("*"):
        with contextlib.suppress(FileNotFoundError):  # It was finished, and has its name now.
            total += path.stat().st_blocks * 512
    return total
