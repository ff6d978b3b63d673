"""Google Cloud Storage, for data sets and results. Importing this loads Google's client."""

import base64
import contextlib
import hashlib
import io
import logging
import os
from collections.abc import Iterator, Sequence
from functools import cache
from typing import IO, Any, NamedTuple

from google.api_core import exceptions
from google.auth import downscoped
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import Request
from google.cloud.storage.client import Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse
from google.cloud.storage.retry import DEFAULT_RETRY
from requests.adapters import HTTPAdapter

from accelbench.config.addresses import parse_bucket
from accelbench.storage import google_cloud
from accelbench.storage.base import File, Refused, StorageError, unreadable
from accelbench.storage.bucket import Bucket

CONNECTIONS = 32

_log = logging.getLogger(__name__)
_FIELDS = "items(name,size,crc32c,generation,contentEncoding),nextPageToken"
_CHUNK_BYTES = 8 << 20  # The library's 100 MiB would outlast our timeout, and not be repeated.
_UPLOAD_TRIES = 3
_READER, _WRITER = "roles/storage.objectViewer", "roles/storage.objectUser"


class Version(NamedTuple):
    generation: int
    created: float


@cache
def _connect(endpoint: str | None, process: int) -> tuple[Any, Any]:
    """A client and its credentials, if any. A forked worker must not share its parent's sockets."""
    credentials = google_cloud.credentials_for(endpoint)[0]
    client = Client("<none>", credentials or AnonymousCredentials())
    for adapter in client._http.adapters.values():
        if type(adapter) is HTTPAdapter:
            adapter.init_poolmanager(1, CONNECTIONS)
    return client, credentials


class GcsBucket(Bucket):
    """Names are relative to the prefix. Every method may raise `StorageError`."""

    cloud = "GCP"

    def __init__(self, location: str, retry_seconds: float | None = None) -> None:
        try:
            super().__init__("gs://{}/{}".format(*parse_bucket(location)))
        except ValueError as error:
            raise unreadable(location, str(error).rstrip(".")) from None
        self._endpoint = os.environ.get("STORAGE_EMULATOR_HOST")
        seconds = retry_seconds or google_cloud.RETRY_SECONDS
        self._retry = DEFAULT_RETRY.with_timeout(seconds).with_delay(seconds / 100)

    @property
    def local_name(self) -> str:
        """For what this machine keeps of the bucket, such as a cache, a lock or unsent runs."""
        place = f"{self._endpoint or ''} {self}/"
        return hashlib.sha256(place.encode(errors="replace")).hexdigest()[:16]

    @contextlib.contextmanager
    def _using(self, name: str = "", role: str = _READER) -> Iterator[Any]:
        """Yields the library's bucket, and turns its errors into ours."""
        remedy = google_cloud.LOG_IN
        try:
            client, credentials = _connect(self._endpoint, os.getpid())  # It may ask for a token.
            if credentials:
                remedy = f"your account needs {role} on the bucket"
            yield client.bucket(self._name)
        except exceptions.NotFound:
            raise Refused(f"Cannot use {self}/{name}: there is no such bucket or object.") from None
        except (*google_cloud.FAILURES, DataCorruption, InvalidResponse, ValueError) as error:
            raise google_cloud.explained(f"{self}/{name}", error, remedy) from None

    def _list(self) -> list[File]:
        return self._files(self._blobs("", _FIELDS))

    def _files(self, blobs: Sequence[Any]) -> list[File]:
        packed = (blob.name for blob in blobs if blob.content_encoding == "gzip")
        if misleading := next((name for name in packed if not name.endswith("gz")), None):
            message = "%s%s is stored with Content-Encoding: gzip. Such objects stay packed."
            _log.warning(message, self._root, misleading)
        return list(map(self._file, blobs))

    def names(self, folder: str) -> list[str]:
        blobs = self._blobs(f"{folder}/", "items(name),nextPageToken")
        return [b.name.removeprefix(self.prefix) for b in blobs if not b.name.endswith("/")]

    def _blobs(self, folder: str, fields: str) -> list[Any]:
        with self._using() as bucket:
            prefix = self.prefix + folder
            return list(bucket.list_blobs(prefix=prefix, fields=fields, retry=self._retry))

    def _stat(self, key: str) -> File | None:
        with self._using() as bucket:
            blob = bucket.get_blob(key, retry=self._retry)
        return self._files([blob])[0] if blob else None

    def version(self, name: str) -> Version | None:
        with self._using(name) as bucket:
            blob = bucket.get_blob(self.prefix + name, retry=self._retry)
        return Version(blob.generation, blob.time_created.timestamp()) if blob else None

    def _file(self, blob: Any) -> File:
        # An object under a customer-supplied key shows none.
        checksum = blob.crc32c and f"crc32c:{base64.b64decode(blob.crc32c).hex()}"
        version = f"{checksum or blob.generation} {blob.size}"
        return File(
            blob.name, blob.size, self._root + blob.name, version, checksum, blob.generation
        )

    def read(self, file: File, offset: int, size: int) -> bytes:
        if not size or offset >= file.size:  # The service refuses a range that holds nothing.
            return b""
        with self._using(file.name) as bucket:
            blob = bucket.blob(self._key(file), generation=file.generation)
            how = {"raw_download": True, "checksum": None, "retry": self._retry}
            return bytes(blob.download_as_bytes(start=offset, end=offset + size - 1, **how))

    def download(self, name: str, file: IO[bytes], generation: int | None = None) -> bool:
        """Returns whether it exists."""
        with self._using(name) as bucket, contextlib.suppress(exceptions.NotFound):
            blob = bucket.blob(self.prefix + name, generation=generation)
            blob.download_to_file(file, retry=self._retry)
            return True
        return False

    def get(self, name: str, generation: int | None = None) -> bytes | None:
        file = io.BytesIO()
        return file.getvalue() if self.download(name, file, generation) else None

    def put(
        self,
        name: str,
        content: bytes | IO[bytes],
        *,
        replaces: bool = False,
        checksum: str | None = None,
        generation: int = 0,
    ) -> bool:
        """With a `generation`, it replaces that one and no other."""
        file = io.BytesIO(content) if isinstance(content, bytes) else content
        how = {"size": file.seek(0, os.SEEK_END), "rewind": True, "retry": self._retry}
        how["if_generation_match"] = None if replaces else generation
        with self._using(name, _WRITER) as bucket:
            blob = bucket.blob(self.prefix + name, chunk_size=_CHUNK_BYTES)
            if checksum:
                blob.crc32c = base64.b64encode(bytes.fromhex(checksum.partition(":")[2])).decode()
            for _ in range(_UPLOAD_TRIES):
                try:
                    blob.upload_from_file(file, checksum=None if checksum else "auto", **how)
                except exceptions.PreconditionFailed:
                    return False
                except exceptions.BadRequest as error:
                    if "crc32c" not in str(error).lower():
                        raise
                else:
                    return True
        raise StorageError(f"{self}/{name} arrived damaged {_UPLOAD_TRIES} times.")

    def delete(self, name: str, generation: int | None = None) -> None:
        """Does nothing if it is gone, or is no longer that generation."""
        gone = exceptions.NotFound, exceptions.PreconditionFailed
        with self._using(name, _WRITER) as bucket, contextlib.suppress(*gone):
            key = self.prefix + name
            bucket.delete_blob(key, if_generation_match=generation, retry=self._retry)

    def may_create(self) -> bool:
        """By the roles on the whole bucket. One that is limited to a prefix does not show."""
        with self._using(role=_WRITER) as bucket:
            return bool(bucket.test_iam_permissions(["storage.objects.create"], retry=self._retry))

    def regions(self) -> list[str] | None:
        """Where reading it is free, or a multi-region's name. None if we may not ask."""
        with self._using() as bucket:
            try:
                bucket.reload(retry=self._retry)
            except (exceptions.Forbidden, exceptions.Unauthorized):
                return None
        return [each.lower() for each in bucket.data_locations or [bucket.location]]

    def require_readable(self, files: Sequence[File]) -> None:
        super().require_readable(files)
        self.grant(files)

    def grant(self, files: Sequence[File], *, is_controller: bool = False) -> dict[str, Any]:
        """Another machine gets a token that can only read this bucket."""
        with self._using():
            client, own = _connect(self._endpoint, os.getpid())
            if is_controller or not own:
                return {"endpoint": client.api_endpoint, "uses_own_credentials": bool(own)}
            resource = f"//storage.googleapis.com/projects/_/buckets/{self._name}"
            rule = downscoped.AccessBoundaryRule(resource, [f"inRole:{_READER}"])
            narrow = downscoped.Credentials(own, downscoped.CredentialAccessBoundary([rule]))
            narrow.refresh(Request())
        return {"endpoint": client.api_endpoint, "token": narrow.token}
