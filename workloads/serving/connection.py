"""How the server is reached: its key, and what its refusals say."""

import json
import os
from typing import Any

import aiohttp

from ..data.reporting import DataError, shown
from .request import KEY_VARIABLE

_LONGEST_MESSAGE = 300


def session(*, keeps_connections: bool = True, **more: Any) -> aiohttp.ClientSession:
    """Has no limit on connections and uses no proxy, as either would be timed as the server."""
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    if key := _key():
        headers["Authorization"] = f"Bearer {key}"
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0, ttl_dns_cache=None, force_close=not keeps_connections
        ),
        headers=headers,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
        **more,
    )


async def refusal(response: aiohttp.ClientResponse) -> str:
    status = f"HTTP {response.status}"
    if location := response.headers.get("Location"):
        return f"{status}, a redirect to {message_in(shown(location))}, which is not followed"
    body = b""
    while len(body) < 1 << 16 and (data := await response.content.readany()):
        body += data
    return f"{status}: {message_in(body.decode(errors='replace')) or response.reason}"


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
