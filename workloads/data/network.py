"""Reads ranges of buckets' objects, web addresses and files."""

import contextlib
import datetime
import json
import os
import re
import urllib.parse
from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import google.auth
import requests
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.auth.transport.requests import AuthorizedSession
from google.cloud.storage.client import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY
from google.oauth2.credentials import Credentials

from . import checksums
from .reporting import DataError, shown

_T = TypeVar("_T")
_STREAMED: dict[str, Any] = {"stream": True, "timeout": 60}
_BLOCK_BYTES = 256 << 10
_GOOGLE_STORAGE = "https://storage.googleapis.com"
_RETRY = DEFAULT_RETRY.with_delay(initial=0.2, maximum=30, multiplier=2)
_TOKEN_REREAD = datetime.timedelta(minutes=5)  # The library asks again 3:45 before this is up.


class Access(NamedTuple):
    """How buckets are reached."""

    endpoint: str | None = None
    token_file: str | None = None
    """Holds a short-lived token, which the controller renews."""
    links_file: str | None = None
    """Holds a signed link for each s3:// address, and is renewed likewise."""
    uses_own_credentials: bool = False
    patience_seconds: float = 300


class _Expired(requests.ConnectionError):
    """Of a kind that is tried again, since the controller may yet send a new link."""


class Sink:
    """Writes to a file, and keeps the count and the CRC32C of what it wrote."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = self.crc = 0

    def write(self, block: bytes) -> None:
        self.size += self._file.write(block)
        self.crc = checksums.crc32c(block, self.crc)


def retry(access: Access) -> Any:
    return _RETRY.with_timeout(access.patience_seconds)


def patiently(access: Access, subject: str, work: Callable[[], _T]) -> _T:
    """Backs off and repeats after a dropped connection, a 429 or a 5xx."""
    try:
        result: _T = retry(access)(work)()
    except (
        exceptions.GoogleAPIError,
        GoogleAuthError,
        InvalidResponse,
        DataCorruption,
        requests.RequestException,
    ) as error:
        cause = getattr(error, "cause", None) or error
        status = getattr(cause, "code", None)
        reason = f"HTTP {status}" if isinstance(status, int) else type(cause).__name__
        if isinstance(cause, _Expired):
            reason = "its link has expired. Renew your AWS credentials, and run this again"
        raise DataError(f"Cannot transfer {shown(subject)}: {reason}.") from None
    return result


def blob_at(access: Access, address: str, generation: int | str | None = None) -> Any:
    bucket, _, name = address.removeprefix("gs://").partition("/")
    return _client(access, os.getpid()).bucket(bucket).blob(name, generation=generation)


@cache
def _client(access: Access, process: int) -> Any:
    session = _google_session(access, process)
    options = {"api_endpoint": access.endpoint} if access.endpoint else None
    return Client("<none>", session.credentials, _http=session, client_options=options)


@cache
def _google_session(access: Access, process: int) -> Any:
    """One for each process, since they must not share sockets."""
    credentials: Any = AnonymousCredentials()
    if access.token_file:
        credentials = Credentials(None, refresh_handler=partial(_token, access.token_file))
    elif access.uses_own_credentials:
        with contextlib.suppress(DefaultCredentialsError):  # The bucket may be public.
            credentials = google.auth.default(Client.SCOPE)[0]
    session = AuthorizedSession(credentials)
    # The proxy settings are read once. Reading them for each request is a third of a small one.
    address = access.endpoint or _GOOGLE_STORAGE
    settings = session.merge_environment_settings(address, {}, None, None, None)
    session.proxies, session.verify, session.trust_env = (
        settings["proxies"],
        settings["verify"],
        False,
    )
    return session


def _token(path: str, request: object, scopes: object) -> tuple[str, datetime.datetime]:
    now = datetime.datetime.now(datetime.timezone.utc).replace(tzinfo=None)
    return Path(path).read_text().strip(), now + _TOKEN_REREAD


def read(
    access: Access, address: str, generation: int | str | None, span: range | None, into: Sink
) -> None:
    """One try. Without `span`, the whole."""
    if address.startswith("gs://"):
        _read_gs(access, address, generation, span, into)
    elif address.startswith("s3://"):
        _read_s3(str(access.links_file), address, str(generation), span, into)
    elif re.match("https?://", address):
        with _session(os.getpid()).get(address, headers=_headers(span), **_STREAMED) as reply:
            _drain(reply, span, into)
    else:
        with open(address, "rb") as file:
            file.seek(span.start if span else 0)
            into.write(file.read(len(span) if span else -1))


def _read_gs(
    access: Access, address: str, generation: int | str | None, span: range | None, into: Sink
) -> None:
    """Not by the library, whose reading 8 KiB at a time costs more than the transfer."""
    bucket, _, name = address.removeprefix("gs://").partition("/")
    root = _client(access, os.getpid()).api_endpoint
    url = f"{root}/download/storage/v1/b/{bucket}/o/{urllib.parse.quote(name, safe='')}"
    query = {"alt": "media", "generation": generation}
    # Or the service would unpack an object that is stored as gzip, and ignore the range.
    headers = _headers(span) | {"Accept-Encoding": "gzip"}
    session = _google_session(access, os.getpid())
    with session.get(url, params=query, headers=headers, **_STREAMED) as reply:
        _drain(reply, span, into)


def _read_s3(links_file: str, address: str, etag: str, span: range | None, into: Sink) -> None:
    status = os.stat(links_file)
    link = _links(links_file, (status.st_ino, status.st_mtime_ns))[address]
    session = _session(os.getpid())
    # Not the session's own preparing, which would add what ~/.netrc holds to the signature.
    request = requests.Request("GET", link, _headers(span) | {"If-Match": etag}).prepare()
    request.url = link  # Preparing drops a key's `./`, which is signed.
    settings = session.merge_environment_settings(link, {}, None, None, None)
    with session.send(request, **{**settings, **_STREAMED}) as reply:
        if reply.status_code in (404, 412):
            raise DataError(f"{address} has changed or gone since it was listed. Run this again.")
        if reply.status_code in (400, 403):
            # The rest of the reply repeats the link.
            code = "".join(re.findall(r"<Code>(\w+)</Code>", reply.text)[:1])
            if code == "RequestTimeout":
                raise requests.ConnectionError
            if code == "ExpiredToken" or "Request has expired" in reply.text:
                raise _Expired
            raise DataError(
                f"S3 refuses {address}: {code or reply.status_code}. The bucket's policy may not "
                "admit this machine."
            )
        _drain(reply, span, into)


@lru_cache(maxsize=1)
def _links(path: str, version: tuple[int, int]) -> dict[str, str]:
    return dict(json.loads(Path(path).read_bytes()))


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
    return requests.Session()
