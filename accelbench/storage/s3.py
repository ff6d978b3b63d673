"""Amazon S3, as the controller sees it: listings, checksums, uploads, and links for machines."""

import base64
import contextlib
import logging
import re
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import IO, Any

from accelbench import progress
from accelbench.config.spelling import some
from accelbench.parallel import in_parallel
from accelbench.storage import aws, s3_checksums
from accelbench.storage.base import File, Refused, StorageError, unreadable
from accelbench.storage.bucket import Bucket

_log = logging.getLogger(__name__)

_AT_ONCE = 32
_BATCH = 500
_LINK_SECONDS = 3600
_LINK_REUSE_SECONDS = 1200
_MOST_OBJECTS = 100_000
"""Each costs a request before it is fetched, and a link in every worker's memory."""
_SETTINGS: dict[str, Any] = {
    "connect_timeout": 10,
    "read_timeout": 30,
    "max_pool_connections": _AT_ONCE,
    "retries": {"mode": "standard", "total_max_attempts": 5},
}
_RESTORE = "`aws s3api restore-object` brings one back, which can take hours"
_CAUSES = {
    "there is no such bucket": "NoSuchBucket",
    "an object has changed or gone since it was listed": "PreconditionFailed NoSuchKey 404 412",
    "your AWS credentials have expired; renew them": "ExpiredToken TokenRefreshRequired",
    "your AWS credentials are not valid here; see `aws sts get-caller-identity`": """
        InvalidAccessKeyId SignatureDoesNotMatch InvalidToken""",
    "the bucket is in another region; set AWS_DEFAULT_REGION to it, and check AWS_ENDPOINT_URL": """
        PermanentRedirect AuthorizationHeaderMalformed IllegalLocationConstraintException 301""",
    f"an object is archived; {_RESTORE}": "InvalidObjectState",
    "your AWS credentials have expired, or it is encrypted with a key of your own (SSE-C)": "400",
}
_CAUSE_OF = {code: cause for cause, codes in _CAUSES.items() for code in codes.split()}


class S3Bucket(Bucket):
    """A file's `generation` is its ETag, and every read is on condition that it still holds."""

    cloud = "AWS"
    largest_upload = 5 << 30
    """Of one request. Parts would stay behind after a kill, unseen and billed."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        if not re.fullmatch(r"[-.\w]{3,255}", self._name, re.ASCII):
            raise unreadable(self, f"expected s3://BUCKET/PATH, and '{self._name}' is no bucket")
        self._checksums: dict[File, str | None] = {}
        self._links: dict[str, str] = {}
        self._signed_at, self._signed_by = 0.0, None
        self._lock = threading.Lock()  # The hosts of a run all ask the same at the same time.

    @cached_property
    def _has_credentials(self) -> bool:
        return aws.session().get_credentials() is not None

    def _new_client(self, region: str | None = None, **config: Any) -> Any:
        from botocore import UNSIGNED

        signing = "s3v4" if self._has_credentials else UNSIGNED  # A bucket may be public.
        return aws.client("s3", region, signature_version=signing, **_SETTINGS, **config)

    @cached_property
    def _region(self) -> str | None:
        """S3 names it even to those whom it refuses. The listing will say what else is wrong."""
        from botocore.exceptions import ClientError

        try:
            reply = self._new_client().head_bucket(Bucket=self._name)
        except ClientError as error:
            reply = error.response
        region: str | None = reply["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        return region

    @cached_property
    def _client(self) -> Any:
        client = self._new_client(self._region)
        if client.meta.endpoint_url.endswith(".amazonaws.com"):
            # Or else links name the global host, which does not serve every region.
            return self._new_client(self._region, s3={"addressing_style": "virtual"})
        return client

    @contextlib.contextmanager
    def _explaining(self, file: File | None = None, *, writes: str = "") -> Iterator[None]:
        aws.session()  # It says how to get boto3.
        from botocore.exceptions import BotoCoreError, ClientError

        failure = f"Cannot write {self}/{writes}" if writes else f"Cannot read {self}"
        failure += f": {file.name}" if file else ""
        try:
            yield
        except ClientError as error:
            cause = self._cause(error.response["Error"], is_writing=bool(writes))
            raise Refused(f"{failure}: {cause}.") from None
        except RecursionError:  # botocore's, if a server redirects without naming the region.
            raise Refused(f"{failure}: {_CAUSE_OF['301']}.") from None
        except (BotoCoreError, RuntimeError) as error:  # The second: credentials stay expired.
            raise StorageError(f"{failure}: {str(error).strip().rstrip('.')}.") from None

    def _cause(self, error: dict[str, str], *, is_writing: bool) -> str:
        code = error.get("Code", "")
        if code not in ("AccessDenied", "403"):
            return (
                _CAUSE_OF.get(code)
                or f"{(error.get('Message') or 'S3 refuses').rstrip('.')} ({code})"
            )
        if is_writing:
            return "access is denied; you need s3:PutObject"
        if self._has_credentials:
            return (
                "access is denied; you need s3:ListBucket and s3:GetObject, and kms:Decrypt if a "
                "KMS key encrypts it. Requester Pays buckets are not read"
            )
        return "it is not public, and there are no AWS credentials; run `aws configure`"

    def _list(self) -> Iterator[File]:
        with self._explaining():
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self._name, Prefix=self.prefix):
                for each in page.get("Contents", ()):
                    yield self._file(each["Key"], each["Size"], each["ETag"])

    def _stat(self, key: str) -> File | None:
        with self._explaining():
            try:
                head = self._client.head_object(Bucket=self._name, Key=key)
            except self._client.exceptions.ClientError as error:
                if error.response["Error"]["Code"] != "404":
                    raise
                return None
        return self._file(key, head["ContentLength"], head["ETag"])

    def _file(self, key: str, size: int, etag: str) -> File:
        return File(key, size, self._root + key, f"{etag} {size}", generation=etag)

    def _object(self, file: File) -> dict[str, str]:
        return {"Bucket": self._name, "Key": self._key(file)}

    def read(self, file: File, offset: int, size: int) -> bytes:
        asked = {"Range": f"bytes={offset}-{offset + size - 1}", "IfMatch": file.generation}
        with self._explaining(file):
            return bytes(self._client.get_object(**self._object(file), **asked)["Body"].read())

    def require_readable(self, files: Sequence[File]) -> None:
        if unverified := [file.name for file in self.with_checksums(files) if not file.checksum]:
            _log.warning(
                "%s has no checksum that we can compute for %s, so only sizes will be checked.",
                self,
                some(unverified),
            )
        super().require_readable(files)

    def with_checksums(self, files: Sequence[File]) -> list[File]:
        """A listing has none, so each object is asked. That also shows which are archived."""
        if len(files) > _MOST_OBJECTS:
            raise unreadable(
                self,
                f"it has {len(files):,} objects, and we stage {_MOST_OBJECTS:,} at most from S3. "
                "Copy them with `aws s3 sync`, and give that folder to `pkb data prepare`",
            )
        with self._lock:
            due = [file for file in files if file not in self._checksums]
            archived = [*filter(None, map(self._examine, due[:1]))]  # One shows what ails them all.
            for start in range(1, len(due), _BATCH):  # And a failure ends it with its batch.
                batch = due[start : start + _BATCH]
                archived += filter(None, in_parallel(self._examine, batch, _AT_ONCE))
                if len(due) > _BATCH:
                    progress.report("checking", start + len(batch), len(due), "objects")
        if archived:
            raise unreadable(self, f"S3 has archived {some(archived)}; {_RESTORE}")
        return [replace(file, checksum=self._checksums[file]) for file in files]

    def _examine(self, file: File) -> str | None:
        """Notes its checksum, or returns its name if it is archived."""
        with self._explaining(file):
            ask = partial(self._client.head_object, **self._object(file), IfMatch=file.generation)
            try:
                head = ask(ChecksumMode="ENABLED")
            except self._client.exceptions.ClientError as error:
                if error.response["Error"]["Code"] != "403":
                    raise
                head = ask()  # Under a KMS key, the checksum takes a right that reading does not.
            if _is_archived(head):
                return file.name
            kind = (file.checksum or "").partition(":")[0]
            if (stored := s3_checksums.of_whole(head).get(kind)) not in (None, file.checksum):
                raise Refused(
                    f"{self} has a corrupt {file.name}: expected {file.checksum}, got {stored}."
                )
            self._checksums[file] = file.checksum or s3_checksums.best(
                head, lambda number: ask(PartNumber=number)["ContentLength"]
            )
        return None

    def regions(self) -> list[str] | None:
        with self._explaining():
            return [self._region] if self._region else None

    def grant(self, files: Sequence[File], *, is_controller: bool = False) -> dict[str, Any]:
        """A link for each object. It ends sooner if the credentials that signed it do."""
        with self._lock, self._explaining():
            credentials = aws.session().get_credentials()
            signer = credentials and credentials.get_frozen_credentials().access_key
            if signer != self._signed_by or time.time() >= self._signed_at + _LINK_REUSE_SECONDS:
                self._links, self._signed_at, self._signed_by = {}, time.time(), signer
            for file in files:
                if file.address not in self._links:
                    self._links[file.address] = self._client.generate_presigned_url(
                        "get_object", self._object(file), _LINK_SECONDS
                    )
            return {"links": {file.address: self._links[file.address] for file in files}}

    def put(self, name: str, content: IO[bytes], *, replaces: bool, checksum: str) -> bool:
        crc = base64.b64encode(bytes.fromhex(checksum.removeprefix("crc32c:"))).decode()
        asked = {"Bucket": self._name, "Key": self.prefix + name, "ChecksumAlgorithm": "CRC32C"}
        asked |= {"ChecksumCRC32C": crc} | ({} if replaces else {"IfNoneMatch": "*"})
        with self._explaining(writes=name):
            try:
                self._client.put_object(Body=content, **asked)
            except self._client.exceptions.ClientError as error:
                if error.response["Error"]["Code"] != "PreconditionFailed":
                    raise
                return False
        return True


def _is_archived(head: dict[str, Any]) -> bool:
    is_cold = head.get("StorageClass") in ("GLACIER", "DEEP_ARCHIVE")
    is_restored = 'ongoing-request="false"' in head.get("Restore", "")
    return "ArchiveStatus" in head or (is_cold and not is_restored)
