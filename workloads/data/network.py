"""Reads ranges of buckets' objects, web addresses and files."""

import json
import os
import re
import urllib.parse
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import google.auth
import requests
from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import Request
from google.cloud.storage.retry import DEFAULT_RETRY

from . import checksums
from .reporting import DataError, shown

_T = TypeVar("_T")
_STREAMED: dict[str, Any] = {"stream": True, "timeout": 60}
_BLOCK_BYTES = 256 << 10
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_RETRY = DEFAULT_RETRY.with_delay(initial=0.2, maximum=30, multiplier=2)


class Access(NamedTuple):
    """How buckets are reached."""

    grant_file: str = ""
    """JSON that the controller renews: an `endpoint` with its `token`, or `links` by address."""
    retry_seconds: float = 300


class _Expired(requests.ConnectionError):
    """Of a kind that is tried again, since the controller may yet renew the grant."""


class Sink:
    """Writes to a file, and keeps the count and the CRC32C of what it wrote."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = self.crc = 0

    def write(self, block: bytes) -> None:
        self.size += self._file.write(block)
        self.crc = checksums.crc32c(block, self.crc)


def with_retries(access: Access, subject: str, work: Callable[[], _T]) -> _T:
    """Backs off and repeats after a dropped connection, a 429 or a 5xx."""
    try:
        result: _T = _RETRY.with_timeout(access.retry_seconds)(work)()
    except (exceptions.GoogleAPIError, GoogleAuthError, requests.RequestException) as error:
        cause = getattr(error, "cause", None) or error
        status = getattr(cause, "code", None)
        reason = f"HTTP {status}" if isinstance(status, int) else type(cause).__name__
        if isinstance(cause, _Expired):
            reason = f"{cause}, and run this again"
        raise DataError(f"Cannot transfer {shown(subject)}: {reason}.") from None
    return result


def read(
    access: Access, address: str, generation: int | str | None, span: range | None, into: Sink
) -> None:
    """One try. Without `span`, the whole."""
    if address.startswith("gs://"):
        _read_gs(_grant(access), address, generation, span, into)
    elif address.startswith("s3://"):
        _read_s3(_grant(access)["links"][address], address, str(generation), span, into)
    elif re.match("https?://", address):
        with _session(os.getpid()).get(address, headers=_headers(span), **_STREAMED) as reply:
            _drain(reply, span, into)
    else:
        with open(address, "rb") as file:
            file.seek(span.start if span else 0)
            into.write(file.read(len(span) if span else -1))


def _read_gs(
    grant: dict[str, Any], address: str, generation: object, span: range | None, into: Sink
) -> None:
    """Not by the library, whose reading 8 KiB at a time costs more than the transfer."""
    bucket, _, name = address.removeprefix("gs://").partition("/")
    path = f"/download/storage/v1/b/{bucket}/o/{urllib.parse.quote(name, safe='')}"
    query = f"alt=media&generation={generation}" if generation else "alt=media"
    url = f"{grant['endpoint']}{path}?{query}"
    # Or the service would unpack an object that is stored as gzip, and ignore the range.
    headers = _headers(span) | {"Accept-Encoding": "gzip"}
    if "token" in grant:
        headers["Authorization"] = f"Bearer {grant['token']}"
    elif grant["uses_own_credentials"]:
        _own_credentials().before_request(Request(_session(os.getpid())), "GET", url, headers)
    with _get(url, headers) as reply:
        if reply.status_code == 401 and "token" in grant:
            raise _Expired("its token has expired. Log in to Google Cloud on the controller")
        _drain(reply, span, into)


def _read_s3(link: str, address: str, etag: str, span: range | None, into: Sink) -> None:
    with _get(link, _headers(span) | {"If-Match": etag}) as reply:
        if reply.status_code in (404, 412):
            raise DataError(f"{address} has changed or gone since it was listed. Run this again.")
        if reply.status_code in (400, 403):
            # The rest of the reply repeats the link.
            code = "".join(re.findall(r"<Code>(\w+)</Code>", reply.text)[:1])
            if code == "RequestTimeout":
                raise requests.ConnectionError
            if code == "ExpiredToken" or "Request has expired" in reply.text:
                raise _Expired("its link has expired. Renew your AWS credentials")
            raise DataError(
                f"S3 refuses {address}: {code or reply.status_code}. The bucket's policy may not "
                "admit this machine."
            )
        _drain(reply, span, into)


def _get(url: str, headers: dict[str, str]) -> requests.Response:
    # Not the session's own preparing, which would add what ~/.netrc holds to a signature.
    request = requests.Request("GET", url, headers).prepare()
    request.url = url  # Preparing drops a key's `./`, which is signed.
    return _session(os.getpid()).send(request, **_settings("/".join(url.split("/")[:3])))


@cache
def _settings(server: str) -> dict[str, Any]:
    """Looking up the proxy for each request would be a third of a small one."""
    return {
        **requests.Session().merge_environment_settings(server, {}, None, None, None),
        **_STREAMED,
    }


def _grant(access: Access) -> dict[str, Any]:
    status = os.stat(access.grant_file)
    return _read_grant(access.grant_file, (status.st_ino, status.st_mtime_ns))


@lru_cache(maxsize=1)
def _read_grant(path: str, version: tuple[int, int]) -> dict[str, Any]:
    return dict(json.loads(Path(path).read_bytes()))


@cache
def _own_credentials() -> Any:
    return google.auth.default([_SCOPE])[0]


def _headers(span: range | None) -> dict[str, str]:
    headers = {"Accept-Encoding": "identity"}
    return headers | ({"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {})


def _drain(reply: requests.Response, span: range | None, into: Sink) -> None:
    if reply.status_code != (206 if span else 200):
        raise exceptions.from_http_status(reply.status_code, "")
    # As stored: some servers call a .gz file's compression its encoding.
    for block in reply.raw.stream(_BLOCK_BYTES, decode_content=False):
        into.write(block)


@cache
def _session(process: int) -> requests.Session:
    """One for each process, since they must not share sockets."""
    return requests.Session()
