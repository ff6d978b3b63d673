"""What S3's answer to a HEAD says of an object's content, as workloads/data writes checksums."""

import base64
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

_KINDS = ("crc32c", "crc32", "sha256", "sha1", "sha512", "md5")
"""Those that the machines can compute, the cheapest first."""
_ETAG = re.compile(r'"?([0-9a-f]{32})(?:-(\d+))?"?')
_OTHER_ETAGS = ("EXPRESS_", "FSX_")
"""The storage classes whose ETags are not MD5s."""


def of_whole(head: Mapping[str, Any]) -> dict[str, str]:
    """By kind, those that are of the content itself rather than of its parts' checksums."""
    return {kind: f"{kind}:{value}" for kind, value, parts in _stated(head) if not parts}


def best(head: Mapping[str, Any], size_of_part: Callable[[int], int]) -> str | None:
    if whole := of_whole(head):
        return next(iter(whole.values()))
    if not (stated := _stated(head)):
        return None
    (kind, value, parts), size = stated[0], head["ContentLength"]
    # Uploaders cut evenly, as a rule. The first and the last part show those that do not.
    step = size_of_part(1) if parts > 1 else size
    if not step or math.ceil(size / step) != parts:
        return None
    if parts > 2 and size_of_part(parts) != size - step * (parts - 1):
        return None
    return f"{kind}/{step}:{value}"


def _stated(head: Mapping[str, Any]) -> list[tuple[str, str, int]]:
    """Each kind, its value, and the number of parts that it is made from, or 0."""
    etag = _ETAG.fullmatch(head["ETag"])
    parts = int(etag[2] or 0) if etag else 0
    found = []
    for kind in _KINDS:
        if text := head.get(f"Checksum{kind.upper()}"):
            value, _, count = text.partition("-")
            own_parts = 0 if head.get("ChecksumType") == "FULL_OBJECT" else int(count or parts)
            found.append((kind, base64.b64decode(value).hex(), own_parts))
    is_md5 = head.get("ServerSideEncryption", "AES256") == "AES256"
    if etag and is_md5 and not head.get("StorageClass", "").startswith(_OTHER_ETAGS):
        found.append(("md5", etag[1], parts))
    return found
