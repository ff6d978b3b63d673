"""Every cloud resource that may exist, one file each, written before it is asked for.

It lives in the user's state folder and not with the run, so that it outlasts a cleaned /tmp. With
a history in a bucket, each file is there too, so that it outlasts this machine.
"""

import contextlib
import hashlib
import json
import logging
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from accelbench import errors, files, providers
from accelbench.parallel import in_parallel
from accelbench.providers.base import Resource

if TYPE_CHECKING:
    from accelbench.storage.gcs import GcsBucket

FORMAT = 1
_PREFIX = "journal"
_log = logging.getLogger(__name__)
_place: str | None = None


@dataclass(frozen=True)
class Entry:
    resource: Resource
    is_answered: bool = False
    """Until the cloud has answered the request, "not found" does not prove that it never comes."""
    is_abandoned: bool = False
    """Its run tried to delete it and failed, so a sweep need not wait for it to expire."""


def keep_in(bucket: str | None) -> None:
    """For the rest of this process, and its workers."""
    global _place
    _place = bucket


def _bucket(resource: Resource | None = None) -> "GcsBucket | None":
    """A cluster's job is left out, as its name means something only on its own cluster."""
    if not _place or (resource and not providers.bills(resource.cloud)):
        return None
    from accelbench.storage.gcs import GcsBucket

    return GcsBucket(_place)


def folder() -> Path:
    import platformdirs

    return platformdirs.user_state_path("accelbench") / "journal"


def identity(resource: Resource) -> tuple[str, ...]:
    """The same for a resource from the journal and from a listing, where labels are lower case."""
    place = (resource.cloud, resource.account, resource.location)
    return (*place, resource.kind, resource.name, resource.run_id.lower())


def _path(resource: Resource) -> Path:
    digest = hashlib.sha256(repr(identity(resource)).encode()).hexdigest()[:16]
    return folder() / f"{resource.name}-{digest}.json"


def _object_name(resource: Resource) -> str:
    return f"{_PREFIX}/{_path(resource).name}"


def write(entry: Entry) -> None:
    text = json.dumps({"format": FORMAT, **asdict(entry)}, indent=1)
    if bucket := _bucket(entry.resource):
        try:
            bucket.put(_object_name(entry.resource), text.encode(), replaces=True)
        except errors.Error as error:
            if not entry.is_answered and not entry.is_abandoned:  # It has not been asked for yet.
                raise errors.Setup.InvalidSetupError(f"Cannot write the journal. {error}") from None
            _log.warning("The journal's entry for %s is out of date. %s", entry.resource, error)
    try:
        folder().mkdir(parents=True, exist_ok=True)
        with files.replacing(_path(entry.resource)) as file:
            file.write(text)
        descriptor = os.open(folder(), os.O_RDONLY)  # Or a power cut could undo the renaming.
        os.fsync(descriptor)
        os.close(descriptor)
    except OSError as error:
        raise errors.Setup.InvalidSetupError(
            f"Cannot write the journal in {folder()}: {error.strerror}."
        ) from None


def remove(resource: Resource) -> None:
    _path(resource).unlink(missing_ok=True)
    if bucket := _bucket(resource):
        try:
            bucket.delete(_object_name(resource))
        except errors.Error as error:
            _log.warning("%s is gone, but is in the journal until a sweep. %s", resource, error)


def entry_for(resource: Resource) -> Entry | None:
    with contextlib.suppress(OSError, ValueError):
        return _decode(_path(resource).read_bytes())
    with contextlib.suppress(errors.Error, ValueError):
        if (bucket := _bucket(resource)) and (content := bucket.get(_object_name(resource))):
            return _decode(content)
    return None


def read_all() -> tuple[list[Entry], list[str]]:
    """The entries, and what is wrong with each file that is not one."""
    contents, problems = _in_bucket()
    for path in sorted(folder().glob("*.json")):
        try:
            contents[str(path)] = path.read_bytes()
        except FileNotFoundError:
            continue  # Its run has just finished.
        except OSError as error:
            problems.append(f"the journal file {path}: {error}")
    entries = []
    for where, content in contents.items():
        try:
            entries.append(_decode(content))
        except ValueError as error:
            problems.append(f"the journal file {where}: {error}")
    entries.sort(key=lambda entry: (entry.is_abandoned, entry.is_answered))  # The later copy wins.
    return list({identity(entry.resource): entry for entry in entries}.values()), problems


def _in_bucket() -> tuple[dict[str, bytes], list[str]]:
    if not (bucket := _bucket()):
        return {}, []
    try:
        names = bucket.names(_PREFIX)
        contents = zip(names, in_parallel(bucket.get, names, 16), strict=True)
    except errors.Error as error:
        return {}, [f"the journal in the bucket. {error}"]
    return {f"{bucket}/{name}": each for name, each in contents if each is not None}, []


def _decode(text: bytes) -> Entry:
    try:
        content = dict(json.loads(text))
        if content.pop("format") > FORMAT:
            raise ValueError("it was written by a newer accelbench")
        return Entry(Resource(**content.pop("resource")), **content)
    except (KeyError, TypeError) as error:
        raise ValueError(f"it is damaged ({error})") from None
