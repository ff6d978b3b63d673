"""What a run's folder has to send, in PKB's formats and under its names. No row is queued twice."""

import hashlib
import json
import tarfile
import tempfile
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, NamedTuple
from zoneinfo import ZoneInfo

from accelbench import files
from accelbench.config.invocation import Invocation
from accelbench.results import records
from accelbench.results.json_file import RESULTS_FILE
from accelbench.results.outbox import BIGQUERY, STORAGE, Destination, Outbox

FORMAT = 1
HOURLY_ZONE = "America/Los_Angeles"
_PROGRESS_FILE = "uploads.json"
_HOURLY = "hourly_partitioned_cloud_storage_bucket"
_ROW_FLAGS = ("bigquery_table", "cloud_storage_bucket", _HOURLY)


class _ByteRange(NamedTuple):
    """A stretch of the results file. It is saved first, so a crash cannot change what it holds."""

    start: int
    end: int
    time: float


def queue_rows(outbox: Outbox, flags: Invocation, folder: Path, project: str | None) -> None:
    """Those that came since the last call. May raise OSError or ValueError."""
    results, progress = folder / RESULTS_FILE, folder / _PROGRESS_FILE
    if not results.exists():
        return
    cuts, size = _read_cuts(progress), results.stat().st_size

    def save(key: str, cut: _ByteRange) -> None:
        cuts[key] = cut
        with files.replacing(progress) as file:
            json.dump({"format": FORMAT, "cuts": cuts}, file, indent=1)

    for flag in _ROW_FLAGS:
        if not (place := getattr(flags, flag)):
            continue
        key = f"{flag}={place}"
        while (cut := cuts.setdefault(key, _ByteRange(0, 0, 0))).start < size:
            if cut.start == cut.end:
                save(key, cut := _ByteRange(cut.start, size, time.time()))
            with tempfile.TemporaryFile() as rows:
                rows.writelines(_rows(results, cut))
                if rows.tell() and flag == "bigquery_table":
                    outbox.put(Destination(BIGQUERY, place, project=project), rows)
                elif rows.tell():
                    name = _object_name(rows, cut.time, is_hourly=flag == _HOURLY)
                    outbox.put(Destination(STORAGE, place, name), rows)
            save(key, cut._replace(start=cut.end))


def _read_cuts(path: Path) -> dict[str, _ByteRange]:
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > FORMAT:
            raise ValueError("it was written by a newer accelbench")
        return {key: _ByteRange(*cut) for key, cut in content["cuts"].items()}
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} does not say what was sent ({error})") from None


def _rows(results: Path, cut: _ByteRange) -> Iterator[bytes]:
    with results.open("rb") as file:
        file.seek(cut.start)
        while line := file.readline(cut.end - file.tell()):
            try:
                row = json.loads(line)
            except ValueError:
                continue  # Half a line from a writer that was killed.
            row = row if "labels" in row else records.collapsed(row)
            yield json.dumps({k: records.storable(v) for k, v in row.items()}).encode() + b"\n"


def _object_name(rows: IO[bytes], when: float, *, is_hourly: bool) -> str:
    rows.seek(0)
    name = f"{int(when * 100)}_{hashlib.sha256(rows.readline()).hexdigest()}"[:20]
    if is_hourly:
        return f"{datetime.fromtimestamp(when, ZoneInfo(HOURLY_ZONE)):%Y/%m/%d/%H}/{name}"
    return name


def queue_archive(outbox: Outbox, bucket: str, folder: Path) -> None:
    """May raise OSError."""
    name = f"{folder.name}_{time.strftime('%Y%m%d%H%M%S', time.gmtime())}.tar.gz"
    with tempfile.TemporaryFile() as content:
        with tarfile.open(fileobj=content, mode="w:gz", compresslevel=6) as archive:
            archive.add(folder, folder.name, filter=_unless_private)
        outbox.put(Destination(STORAGE, bucket, name), content)


def _unless_private(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Leaves out SSH keys, and the disks of Local machines."""
    return None if member.name.endswith((".key", ".machine")) else member
