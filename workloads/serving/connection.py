"""How the server is reached: its key, a proxy, and what its refusals say."""

import ipaddress
import json
import os
import urllib.request
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from ..data.reporting import DataError, shown
from .request import KEY_VARIABLE

_LONGEST_MESSAGE = 300


def session(url: str, *, keeps_connections: bool = True, **more: Any) -> aiohttp.ClientSession:
    """With no limit on connections, as a request that waited for one would be sent late."""
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    if key := _key():
        headers["Authorization"] = f"Bearer {key}"
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0, ttl_dns_cache=None, force_close=not keeps_connections
        ),
        headers=headers,
        proxy=proxy_for(url),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None),
        **more,
    )


def proxy_for(url: str) -> str | None:
    """Looked up once. aiohttp would do it for every request, in a thread."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    try:
        address = ipaddress.ip_address(host)
        is_here = address.is_loopback or address.is_unspecified
    except ValueError:
        is_here = host == "localhost"
    if is_here or urllib.request.proxy_bypass(parts.netloc):
        return None
    return urllib.request.getproxies().get(parts.scheme)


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
    return " ".join(message.split())[:_LONGEST_MESSAGE].rstrip(".")


def check_key() -> None:
    if not _key().isprintable():
        raise DataError("--llm_serving_api_key has a line break or a control character in it.")


def _key() -> str:
    return os.environ.get(KEY_VARIABLE, "").strip()
