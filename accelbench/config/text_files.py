"""Finds and reads the text files that users hand us."""

from collections.abc import Iterable
from pathlib import Path

from accelbench import errors
from accelbench.files import user_path

MAX_BYTES = 1024 * 1024
SHIPPED_CONFIGS = Path(__file__).parent.parent / "configs"


def find(name: str, folders: Iterable[str | Path]) -> Path | None:
    candidates = (user_path(folder) / user_path(name) for folder in folders)
    try:
        return next((path for path in candidates if path.exists()), None)
    except (OSError, ValueError, RuntimeError) as error:
        raise errors.Config.InvalidValue(f"Cannot look for {name}: {error}") from None


def read(path: Path) -> str:
    """The file's text with plain newlines."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise errors.Config.InvalidValue(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise errors.Config.InvalidValue(f"{path} is larger than the limit of 1 MiB.")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error.object[: error.start]) from None
    if "\0" in text:  # UTF-16 without a mark passes for UTF-8.
        raise _not_utf8(path, data.partition(b"\0")[0])
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _not_utf8(path: Path, before: bytes) -> errors.Error:
    line = before.count(b"\n") + 1
    return errors.Config.ParseError(f"{path}:{line}: it is not UTF-8 text. Save it as UTF-8.")
