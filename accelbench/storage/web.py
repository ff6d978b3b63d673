"""Files behind https:// addresses. A web server cannot be listed, so names must be known."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from urllib.parse import quote, unquote, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from accelbench.config.addresses import without_secrets
from accelbench.parallel import in_parallel
from accelbench.storage.base import MANIFEST, MAX_MANIFEST_BYTES, File, Refused, Source, unreadable

_AT_ONCE = 8
_TIMEOUT_SECONDS = 30
_RETRY = Retry(
    6,
    connect=2,
    backoff_factor=0.2,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    respect_retry_after_header=False,  # It may name hours.
)
_SINGLE_FILE = re.compile(r"\.(tar|tgz|gz|zip|nc)$")


class Web(Source):
    """A folder's address, or an archive's."""

    def __str__(self) -> str:
        return without_secrets(self.location)

    @cached_property
    def _session(self) -> requests.Session:
        session = requests.Session()
        session.headers["Accept-Encoding"] = "identity"
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        return session

    def files(self, expected: Sequence[str] = ()) -> list[File]:
        if _SINGLE_FILE.search(self._last_part()):
            return list(filter(None, [self.file()]))
        names = expected
        if manifest := self.file(MANIFEST):
            try:
                content = self.read(manifest, 0, min(manifest.size, MAX_MANIFEST_BYTES))
                names = [MANIFEST, *dict.keys(json.loads(content)["files"])]
            except (ValueError, KeyError, TypeError, RecursionError):
                pass  # It is somebody else's.
        return self._probe_all({name: self._address(name) for name in names})

    def file(self, name: str | None = None) -> File | None:
        return self._probe(
            name or self._last_part(), self._address(name) if name else self.location
        )

    def _last_part(self) -> str:
        try:
            return unquote(urlsplit(self.location).path.rpartition("/")[2])
        except ValueError:
            raise unreadable(self, "it is no valid address") from None

    def _address(self, name: str) -> str:
        folder, mark, query = self.location.partition("?")
        return f"{folder.rstrip('/')}/{quote(name)}{mark}{query}"

    def _probe_all(self, addresses: Mapping[str, str]) -> list[File]:
        first, others = list(addresses.items())[:1], list(addresses.items())[1:]
        found = [self._probe(*item) for item in first]  # If the server is down, one try shows it.
        found += in_parallel(lambda item: self._probe(*item), others, _AT_ONCE)
        return [file for file in found if file]

    def _probe(self, name: str, address: str) -> File | None:
        """By a GET of one byte, since a signed address is not signed for HEAD."""
        with self._get(address, 0, 1) as reply:
            if reply.status_code == 404 or (reply.status_code == 403 and name == MANIFEST):
                return None
            has_ranges, headers = reply.status_code in (206, 416), reply.headers
            if not (has_ranges or reply.status_code == 200):
                raise _unreadable(address, f"HTTP {reply.status_code}")
        length = headers.get("Content-Range" if has_ranges else "Content-Length", "")
        size = length.rpartition("/")[2]
        if not size.isdecimal():
            raise _unreadable(address, "the server does not say how long it is")
        version = (
            f"{without_secrets(address)} {size} {headers.get('ETag', headers.get('Last-Modified'))}"
        )
        return File(name, int(size), address, version, has_ranges=has_ranges)

    def read(self, file: File, offset: int, size: int) -> bytes:
        with self._get(file.address, offset, size) as reply:
            if reply.status_code != 206 and (offset or reply.status_code != 200):
                raise _unreadable(file.address, f"HTTP {reply.status_code}")
            try:
                content, blocks = b"", reply.iter_content(size)  # A chunked reply has several.
                while len(content) < size and (block := next(blocks, b"")):
                    content += block
                return content[:size]
            except requests.RequestException as error:
                raise _unreadable(file.address, type(error).__name__) from None

    def _get(self, address: str, offset: int, size: int) -> requests.Response:
        headers = {"Range": f"bytes={offset}-{offset + size - 1}"}
        try:
            return self._session.get(
                address, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS
            )
        except (requests.RequestException, ValueError) as error:  # urllib3's, for a bad host.
            cause = re.search(r"\[(?:Errno -?\d+|SSL.*?)\] ([^'\"(]+)|too many \d+", str(error))
            said = (cause[1] or cause[0]).strip() if cause else type(error).__name__
            raise _unreadable(address, said) from None


class Downloads(Web):
    """Files that each have an address of their own."""

    def __init__(self, description: str, addresses: Mapping[str, str]) -> None:
        super().__init__(description)
        self._addresses = addresses

    def files(self, expected: Sequence[str] = ()) -> list[File]:
        return self._probe_all(self._addresses)


def _unreadable(address: str, cause: str) -> Refused:
    return unreadable(without_secrets(address), cause)
