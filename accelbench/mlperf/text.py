"""Reads a log of any size as clean lines."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from accelbench import errors

MAX_LINE_BYTES = 16 << 20
MAX_UNPACKED_BYTES = 2 << 30
MAX_REPORT_BYTES = 64 << 20
NOT_UTF8 = "it is binary, or text that has to be saved as UTF-8"
TERMINAL_CODE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\([A-Z])"

_BLOCK_BYTES = 1 << 20
_GZIP_MARK = b"\x1f\x8b"
_TERMINAL_CODE = re.compile(TERMINAL_CODE.encode())


class Unreadable(errors.Error):
    """The file gives no result. The message says why, and follows the file's name."""


def blocks(path: Path) -> Iterator[bytes]:
    """Runs of whole lines in UTF-8, with plain newlines and no terminal codes."""
    rest = b""
    for chunk in _chunks(path):
        # A carriage return at the very end may be the first half of a CRLF.
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
        if end:
            yield _clean(rest + chunk[:end])
            rest = b""
        rest += chunk[end:]
        if len(rest) > MAX_LINE_BYTES:
            raise Unreadable(f"it has a line beyond the limit of {MAX_LINE_BYTES >> 20} MiB")
    if rest:
        yield _clean(rest)


def read(path: Path, on_error: str = "replace") -> str:
    """The whole of a report, as opposed to a log that grows with the run."""
    content = bytearray()
    for block in blocks(path):
        content += block
        if len(content) > MAX_REPORT_BYTES:
            raise Unreadable(f"it is beyond the limit of {MAX_REPORT_BYTES >> 20} MiB for a report")
    return content.decode(errors=on_error).rstrip("\x1a")


def why_foreign(path: Path, expected: str) -> str:
    """Describes a file in which a reader found nothing."""
    start = next(blocks(path), b"")
    if not start.strip():
        return "it is empty"
    return NOT_UTF8 if b"\0" in start else f"it holds no {expected}"


def _clean(block: bytes) -> bytes:
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return _TERMINAL_CODE.sub(b"", block) if b"\x1b" in block else block


def _chunks(path: Path) -> Iterator[bytes]:
    try:
        if path.exists() and not path.is_file():  # A pipe would not survive a second reading.
            raise Unreadable("it is not a regular file")
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            is_packed = file.peek(2).startswith(_GZIP_MARK)
            source = stack.enter_context(gzip.open(file)) if is_packed else file
            if source.peek(3).startswith(codecs.BOM_UTF8):
                source.read(3)
            while chunk := source.read(_BLOCK_BYTES):
                if is_packed and source.tell() > MAX_UNPACKED_BYTES:
                    limit = MAX_UNPACKED_BYTES >> 30
                    raise Unreadable(f"it unpacks to more than the limit of {limit} GiB")
                yield chunk
    except EOFError:
        raise Unreadable("its gzip stream is cut short") from None
    except (zlib.error, gzip.BadGzipFile) as error:
        raise Unreadable(f"its gzip stream is damaged ({error})") from None
    except OSError as error:
        raise Unreadable(f"it cannot be read ({error.strerror})") from None
