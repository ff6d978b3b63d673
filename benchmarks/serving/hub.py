"""A model's repository on the Hugging Face hub, at one commit, as the controller sees it."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from urllib.parse import quote

import msgspec

from accelbench import errors
from accelbench.config import text_files
from accelbench.config.addresses import without_secrets
from accelbench.config.secrets import Secret
from accelbench.files import user_path
from accelbench.storage.base import File, Refused, Source, StorageError, unreadable

if TYPE_CHECKING:
    import requests

_T = TypeVar("_T")
_TIMEOUT_SECONDS = 60
_MAY_YIELD_TO_A_TOKEN = (401, 403, 404, 429)
_GIVE_A_TOKEN = "run `hf auth login`, set HF_TOKEN or give --llm_serving_hub_token"


class _Revision(msgspec.Struct):
    sha: str


class _LargeFile(msgspec.Struct):
    oid: str


class _Entry(msgspec.Struct):
    type: str
    path: str
    oid: str
    size: int = 0
    lfs: _LargeFile | None = None


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def is_offline() -> bool:
    return os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE")


def token(given: Secret | None) -> Secret | None:
    """The flag's, or else the one that the hub's own tools would use."""
    text = given.reveal() if given else os.environ.get("HF_TOKEN")
    path = _place("HF_TOKEN_PATH", "token")
    text = (text or (text_files.read(path) if os.path.isfile(path) else "")).strip()
    secret = Secret(text) if text else None
    if not (text.isascii() and text.isprintable()) or " " in text:
        raise errors.Config.InvalidValue(
            f"The token for Hugging Face is not one word. To give another, {_GIVE_A_TOKEN}."
        )
    return secret


def snapshot(name: str, revision: str) -> Path | None:
    """The folder in which the hub's own tools keep the model here. It is named for its commit."""
    kept = _place("HF_HUB_CACHE", "hub") / f"models--{name.replace('/', '--')}"
    if os.path.isfile(reference := kept / "refs" / revision):
        revision = text_files.read(reference).strip()
    return folder if os.path.isdir(folder := kept / "snapshots" / revision) else None


def _place(variable: str, name: str) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("HF_HOME") or f"{cache}/huggingface"
    return user_path(os.environ.get(variable) or f"{home}/{name}")


class Repository(Source):
    """A token is sent only once the hub has refused us without, so an open model needs none."""

    def __init__(self, name: str, revision: str, given_token: Secret | None) -> None:
        super().__init__(name)
        self._revision = revision
        self._given_token = given_token
        self._endpoint = endpoint()
        self._token: Secret | None = None

    @property
    def needs_token(self) -> bool:
        return self._token is not None

    @cached_property
    def commit(self) -> str:
        path = f"api/models/{self.location}/revision/{quote(self._revision, safe='')}"
        return self._decoded(self._get(f"{self._endpoint}/{path}"), _Revision).sha

    def files(self, expected: Sequence[str] = ()) -> list[File]:
        top = f"{self._endpoint}/{self.location}/resolve/{self.commit}"
        # A gated model lists its files to anyone, but hides their checksums.
        files = self._list(top)
        if files and not self.needs_token:
            self.read(min(files, key=lambda file: (not file.checksum, not file.size)), 0, 1)
            files = self._list(top) if self.needs_token else files
        return files

    def _list(self, top: str) -> list[File]:
        page = f"{self._endpoint}/api/models/{self.location}/tree/{self.commit}?recursive=true"
        entries, address = list[_Entry](), page
        while True:
            entries += self._decoded(reply := self._get(address), list[_Entry])
            if "next" not in reply.links:
                break
            # A mirror passes on the hub's own address, where its token does not belong.
            address = f"{page.partition('?')[0]}?{reply.links['next']['url'].partition('?')[2]}"
        return [
            File(
                *(each.path, each.size, f"{top}/{quote(each.path)}", each.oid),
                checksum=f"sha256:{each.lfs.oid}" if each.lfs else None,
            )
            for each in entries
            if each.type == "file"
        ]

    def read(self, file: File, offset: int, size: int) -> bytes:
        is_whole = not offset and size >= file.size
        span = {} if is_whole else {"Range": f"bytes={offset}-{offset + size - 1}"}
        with self._get(file.address, span) as reply:
            if offset and reply.status_code != HTTPStatus.PARTIAL_CONTENT:
                raise unreadable(self, f"{self._shown} does not serve a part of a file")
            return self._content(reply, size)

    @cached_property
    def _session(self) -> "requests.Session":
        import requests
        from requests.adapters import HTTPAdapter, Retry

        retry = Retry(
            4, connect=1, backoff_factor=0.5, status_forcelist=(500, 502, 503, 504),
            raise_on_status=False, respect_retry_after_header=False,
        )  # fmt: skip
        session = requests.Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=16))
        return session

    def _get(self, address: str, headers: Mapping[str, str] | None = None) -> "requests.Response":
        sent = self._token
        reply = self._send(address, headers, sent)
        is_settled = sent or reply.headers.get("X-Error-Code") == "RevisionNotFound"
        if reply.status_code in _MAY_YIELD_TO_A_TOKEN and not is_settled:
            self._token = token(self._given_token)
            if self._token:
                reply.close()
                reply = self._send(address, headers, self._token)
        if not reply.ok:
            reply.close()
            raise self._refusal(reply)
        return reply

    def _send(
        self, address: str, headers: Mapping[str, str] | None, secret: Secret | None
    ) -> "requests.Response":
        def sign(request: "requests.PreparedRequest") -> "requests.PreparedRequest":
            # requests drops this header when a redirect leads to another host.
            request.headers["Authorization"] = f"Bearer {secret.reveal() if secret else ''}"
            return request

        auth, timeout = sign if secret else None, _TIMEOUT_SECONDS
        try:
            return self._session.get(
                address, headers=headers, auth=auth, timeout=timeout, stream=True
            )
        except (OSError, ValueError) as error:  # Of which are those of requests and urllib3.
            raise self._unreachable(error) from None

    def _content(self, reply: "requests.Response", most: int) -> bytes:
        content = bytearray()
        try:
            for block in reply.iter_content(1 << 18):
                content += block
                if len(content) > most:
                    break
        except OSError as error:
            raise self._unreachable(error) from None
        return bytes(content[:most])

    def _decoded(self, reply: "requests.Response", kind: type[_T]) -> _T:
        try:
            return msgspec.json.decode(self._content(reply, 64 << 20), type=kind)
        except msgspec.MsgspecError:
            raise unreadable(self, f"{self._shown} does not answer as the hub does") from None

    @property
    def _shown(self) -> str:
        return without_secrets(self._endpoint)

    def _unreachable(self, error: Exception) -> StorageError:
        return StorageError(
            f"Cannot reach {self._shown} for {self}: {type(error).__name__}. Give a folder with "
            "the model, or set HF_HUB_OFFLINE=1 if an earlier run has brought it to the machine."
        )

    def _refusal(self, reply: "requests.Response") -> StorageError:
        status, code = reply.status_code, reply.headers.get("X-Error-Code")
        page = f"{self._shown}/{self}"
        if "Invalid credentials" in reply.headers.get("X-Error-Message", ""):
            return Refused(f"{self._shown} does not know your token. For another, {_GIVE_A_TOKEN}.")
        if code == "GatedRepo" and self._token:
            return Refused(
                f"{self} is gated, and your token has no access. Ask for it at {page}. A "
                "fine-grained token also needs the right to read gated repositories."
            )
        if code == "GatedRepo":
            return Refused(f"{self} is gated. Ask for access at {page}, and then {_GIVE_A_TOKEN}.")
        if code == "RevisionNotFound":
            return Refused(
                f"{self} has no revision '{self._revision}'. Give a branch, a tag or a commit as "
                "--llm_serving_revision."
            )
        if status in (401, 404):
            remedy = "use a token that may read it" if self._token else _GIVE_A_TOKEN
            at = "" if code or self._revision == "main" else f" at the revision '{self._revision}'"
            return Refused(
                f"{self._shown} has no model {self}{at}, and there is no such folder here. Check "
                f"the name. If the model is private, {remedy}."
            )
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            remedy = "Try again later" if self._token else f"For a higher limit, {_GIVE_A_TOKEN}"
            return StorageError(f"{self._shown} has had too many requests from here. {remedy}.")
        kind = Refused if status < HTTPStatus.INTERNAL_SERVER_ERROR else StorageError
        return kind(
            f"{self._shown} answers HTTP {status} for {self}. Give a folder with the model."
        )
