"""How the server is reached: its key, and what its refusals say."""

import json
import os

from ..data.reporting import DataError, shown
from .request import KEY_VARIABLE

LONGEST_REFUSAL_BYTES = 1 << 16
_LONGEST_MESSAGE = 300


def headers() -> dict[str, str]:
    """Compression would hold tokens back."""
    check_key()
    found = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    return {**found, "Authorization": f"Bearer {key}"} if (key := _key()) else found


def refused(status: int, location: str | None, body: bytes) -> str:
    if location:
        return f"HTTP {status}, a redirect to {message_in(shown(location))}, which is not followed"
    return f"HTTP {status}: {message_in(body.decode(errors='replace')) or 'no reason given'}"


def message_in(text: str) -> str:
    """The words of a server's error, on one short line. Some servers quote the key in them."""
    try:
        found = json.loads(text)
    except ValueError:
        found = text
    for name in ("error", "message", "detail"):
        if isinstance(found, dict) and found.get(name):
            found = found[name]
    message = str(found).replace(key, "***") if (key := _key()) else str(found)
    line = " ".join(message.split())[:_LONGEST_MESSAGE].rstrip(".")
    return "".join(filter(str.isprintable, line))


def check_key() -> None:
    if not (_key().isascii() and _key().isprintable()):
        raise DataError("--llm_serving_api_key holds a line break or is not ASCII.")


def _key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()
