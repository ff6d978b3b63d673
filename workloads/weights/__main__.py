"""`python -m weights JOB.json`. Progress and the outcome are lines of JSON on stdout."""

import errno
import hashlib
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from ..data.reporting import RESUMES, DataError, say
from ..data.store import version_of
from . import download
from .cache import Cache

_WRITER = ("convert.py", "vocabulary.py")


def bring(
    root: str,
    name: str,
    files: list[list[Any]],
    pre_tokenizer: str | None,
    quantization: str,
    folder: str | None = None,
    hub: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """From the `hub` or a `folder`. With a `pre_tokenizer` it becomes a GGUF of `quantization`."""
    cache, wanted = Cache(Path(root)), [download.File(*each) for each in files]
    names = [file.name for file in wanted]
    if hub:
        access = download.Hub(**hub)
        origin, version = f"{name} {access.revision} {names[0]}", repr(wanted)

        def source() -> Path:
            return cache.folder(
                "hub", origin, version, lambda to: download.fetch(access, name, wanted, to)
            )
    else:
        there = Path(str(folder))
        origin, version = str(there / names[0]), version_of(*(there / each for each in names))

        def source() -> Path:
            if pre_tokenizer or not any(_leads_out(there, each) for each in names):
                return there
            return cache.folder("linked", origin, version, lambda to: _gather(there, names, to))

    def write(to: Path) -> None:
        weights = source()
        from . import convert  # A run that finds its GGUF does without NumPy.

        say(notice=f"Writing {name} as a GGUF of {quantization}. Later runs reuse it.")
        convert.write(weights, names, str(pre_tokenizer), quantization, to / "model.gguf")

    if pre_tokenizer:
        written = cache.folder(quantization, origin, f"{version} {_writer_digest()}", write)
        path = written / "model.gguf"
    else:
        path = source()
    return {"path": str(path), "cached": not cache.made}


def _writer_digest() -> str:
    sources = (Path(__file__).with_name(name).read_bytes() for name in _WRITER)
    return hashlib.sha256(b"".join(sources)).hexdigest()


def _leads_out(folder: Path, name: str) -> bool:
    """As in the hub's own cache. A container that mounts the folder could not follow the link."""
    return (folder / name).resolve() != folder.resolve() / name


def _gather(folder: Path, names: list[str], into: Path) -> None:
    for name in names:
        real, place = (folder / name).resolve(), into / name
        place.parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)
        try:
            os.link(real, place)
        except OSError:  # It lies on another disk, or is another user's.
            shutil.copyfile(real, place)


def main() -> None:
    job = json.loads(Path(sys.argv[1]).read_bytes())
    os.unlink(sys.argv[1])  # It may hold a token.
    try:
        say(result=bring(**job))
    except DataError as error:
        say(error=str(error))
    except OSError as error:
        cause = f"{error.filename or job['root']}: {error.strerror or error}."
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        say(error=f"The disk is full: {cause} {RESUMES}" if is_full else cause)


if __name__ == "__main__":
    main()
