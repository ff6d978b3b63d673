"""What Cloud Storage and S3 share: how objects are listed as files, and how a folder is sent."""

import contextlib
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import IO, ClassVar

from accelbench import errors, progress
from accelbench.config.spelling import some
from accelbench.parallel import in_parallel
from accelbench.storage.base import MANIFEST, File, Refused, Source, is_hidden, unreadable
from accelbench.storage.folder import crc32c_of

_UPLOADS_AT_ONCE = 8


class Bucket(Source):
    """The objects below a path, or a single object. A key is an object's whole name."""

    largest_upload: ClassVar[float] = math.inf

    def __init__(self, location: str) -> None:
        scheme, _, rest = location.partition("://")
        self._name, _, self._path = rest.rstrip("/").partition("/")
        self._root = f"{scheme}://{self._name}/"
        self.prefix = f"{self._path}/" if self._path else ""
        super().__init__(f"{self._root}{self._path}".rstrip("/"))

    @abstractmethod
    def _list(self) -> Iterable[File]:
        """The objects below the prefix, each named by its key."""

    @abstractmethod
    def _stat(self, key: str) -> File | None: ...

    @abstractmethod
    def put(self, name: str, content: IO[bytes], *, replaces: bool, checksum: str) -> bool:
        """The service refuses bytes that lack this CRC32C. Returns False if the name is taken.

        If a reply is lost, the next try finds the name taken by the first.
        """

    def files(self, expected: Sequence[str] = ()) -> list[File]:
        try:
            objects = [each for each in self._list() if not each.name.endswith("/")]
        except Refused:
            # One may be allowed to read an object, such as a public model, but not to list.
            with contextlib.suppress(Refused):  # It would say less.
                if found := self._single():
                    return found
            raise
        named = (replace(each, name=_path_of(each.name[len(self.prefix) :])) for each in objects)
        return [file for file in named if file.name and not is_hidden(file.name)] or self._single()

    def _single(self) -> list[File]:
        found = self._stat(self._path) if self._path else None
        return [replace(found, name=self._path.rpartition("/")[2])] if found else []

    def _key(self, file: File) -> str:
        return file.address.removeprefix(self._root)

    def require_sendable(self, files: Sequence[File]) -> list[File]:
        """Raises if one is too large and is not there yet. Returns those that are there."""
        names = {file.name for file in files}
        there = {file.name: file for file in self.files() if file.name in names}
        if large := [f.name for f in files if f.size > self.largest_upload and f.name not in there]:
            raise Refused(
                f"We send files of {self.largest_upload / 2**30:g} GiB at most to {self}. Copy "
                f"{some(large)} with the cloud's own tool."
            )
        return list(there.values())

    def upload(self, files: Sequence[File]) -> list[File]:
        """Returns those of the controller's files that it sent. It replaces only the manifest."""
        there = {file.name: file for file in self.with_checksums(self.require_sendable(files))}
        total, done, sent = sum(file.size for file in files), list[int](), list[File]()
        failures: list[Exception] = []

        def send(file: File) -> None:
            try:
                if not failures and self._send(file, there.get(file.name)):
                    sent.append(file)
            except errors.Error as error:
                failures.append(error)
                raise
            if not failures:
                done.append(file.size)
                progress.report("uploading", round(sum(done) / 1e6, 1), round(total / 1e6, 1), "MB")

        for is_last in (False, True):
            in_parallel(
                send, [f for f in files if (f.name == MANIFEST) == is_last], _UPLOADS_AT_ONCE
            )
        return sent

    def _send(self, file: File, theirs: File | None) -> bool:
        checksum, is_manifest = crc32c_of(file.address), file.name == MANIFEST
        if theirs and theirs.checksum == checksum:
            return False
        if is_manifest or not theirs:
            try:
                with open(file.address, "rb") as content:
                    if self.put(file.name, content, replaces=is_manifest, checksum=checksum):
                        return True
            except OSError as error:
                raise unreadable(file.address, error.strerror) from None
            first_try = self._stat(self.prefix + file.name)
            if first_try and self.with_checksums([first_try])[0].checksum == checksum:
                return True
        raise Refused(
            f"{self}/{file.name} exists, and is not known to equal {file.address}. "
            "Choose another --dest."
        )


def _path_of(key: str) -> str:
    return "/".join(part for part in key.split("/") if part not in ("", "."))
