"""Folders, buckets and web addresses behind one interface, `base.Source`.

A cloud's client is imported only when one of its addresses is opened.
"""

import re

from accelbench.config.addresses import without_secrets
from accelbench.files import absolute
from accelbench.storage.base import Source, unreadable
from accelbench.storage.folder import Folder

BUCKETS = ("gs://", "s3://")
ON_MACHINE = "vm:"
"""The start of a path on a run's machines, which only `datasets` can reach."""

_DATA_RETRY_SECONDS = 120


def at(location: str) -> Source:
    shown = without_secrets(location)
    if re.match(r"(gs|s3)://[^/]*@", location):
        cause = "a bucket's address takes no user or password. The cloud's own credentials are used"
        raise unreadable(shown, cause)
    if location.startswith("gs://"):
        from accelbench.storage.gcs import GcsBucket

        return GcsBucket(location, _DATA_RETRY_SECONDS)
    if location.startswith("s3://"):
        from accelbench.storage.s3 import S3Bucket

        return S3Bucket(location)
    if re.match("https?://", location):
        from accelbench.storage.web import Web

        return Web(location)
    if re.match(r"\w+://", location):
        cause = f"expected gs://, s3://, https://, a folder or, for a run, {ON_MACHINE}PATH"
        raise unreadable(shown, cause)
    return Folder(absolute(location))
