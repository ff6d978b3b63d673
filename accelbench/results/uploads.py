"""Publishing to Cloud Storage and BigQuery. Without their flags, no client is imported."""

import contextlib
import logging
import uuid
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from accelbench import errors
from accelbench.config.invocation import Invocation
from accelbench.parallel import in_parallel
from accelbench.storage.base import Refused, StorageError

_BUCKET_FLAGS = (
    "cloud_storage_bucket",
    "hourly_partitioned_cloud_storage_bucket",
    "archive_bucket",
)
_log = logging.getLogger(__name__)


def _is_wanted(flags: Invocation) -> bool:
    places = (getattr(flags, flag) for flag in _BUCKET_FLAGS)
    return any((*places, flags.bigquery_table, flags.history_bucket))


def check(flags: Invocation) -> None:
    """Refuses a place that results could never reach. One that is only down gets a warning."""
    if not _is_wanted(flags):
        return

    checks: dict[str, Callable[[], None]] = {
        flag: partial(_check_bucket, place)
        for flag in _BUCKET_FLAGS
        if (place := getattr(flags, flag))
    }
    if flags.bigquery_table:
        checks["bigquery_table"] = partial(_check_table, flags.bigquery_table, flags.bq_project)
    if flags.history_bucket:
        checks["history_db"] = partial(_check_history, flags.history_bucket)
    if flags.hourly_partitioned_cloud_storage_bucket:
        _check_time_zone()

    def run(flag: str) -> None:
        try:
            checks[flag]()
        except Refused as error:
            raise errors.Config.InvalidValue(f"--{flag}: {error}") from None
        except StorageError as error:
            _log.warning("--%s: %s What cannot be sent will be kept.", flag, error)

    in_parallel(run, checks)


def _check_bucket(location: str) -> None:
    from accelbench.storage.gcs import GcsBucket

    bucket = GcsBucket(location)
    if not bucket.may_create():
        raise (StorageError if bucket.prefix else Refused)(
            f"Your account may not create objects in {bucket}. It needs "
            "roles/storage.objectCreator; log in with `gcloud auth application-default login`."
        )


def _check_table(name: str, project: str | None) -> None:
    from accelbench.results.bigquery import Table

    Table(name, project).check()


def _check_history(location: str) -> None:
    from accelbench.storage.gcs import GcsBucket

    bucket, name = GcsBucket(location), f"probes/{uuid.uuid4().hex}"
    bucket.names("probes")
    bucket.put(name, b"")
    bucket.delete(name)


def _check_time_zone() -> None:
    import zoneinfo

    from accelbench.results.upload_batches import HOURLY_ZONE

    try:
        zoneinfo.ZoneInfo(HOURLY_ZONE)
    except zoneinfo.ZoneInfoNotFoundError:
        raise errors.Setup.InvalidSetupError(
            "--hourly_partitioned_cloud_storage_bucket needs time zones: install tzdata."
        ) from None


def deliver(flags: Invocation, run_folder: Path | None) -> list[str]:
    """Queues what is new in the folder, and tries all that is queued. Returns what went wrong."""
    if not _is_wanted(flags):
        return []
    from accelbench.results import upload_batches
    from accelbench.results.history.bucket_objects import HistoryBucket
    from accelbench.results.outbox import Outbox

    outbox, problems = Outbox(flags.history_bucket), []

    @contextlib.contextmanager
    def noting(what: str) -> Iterator[None]:
        try:
            yield
        except (errors.Error, OSError, ValueError, LookupError) as error:
            problems.append(f"{what}: {str(error).rstrip('.')}.")

    if run_folder:
        with noting(f"Could not queue the results in {run_folder}"):
            upload_batches.queue_rows(outbox, flags, run_folder, _job_project(flags))
        if flags.archive_bucket:
            with noting(f"Could not archive {run_folder}"):
                upload_batches.queue_archive(outbox, flags.archive_bucket, run_folder)
    if flags.history_bucket:
        with noting("Runs are waiting on this machine to enter the history"):
            HistoryBucket(flags.history_bucket).send_waiting()
    return problems + outbox.send_all()


def _job_project(flags: Invocation) -> str | None:
    """It is kept with the rows, since only there would another runner find this one's load job."""
    if flags.bigquery_table:
        with contextlib.suppress(errors.Error):  # Sending will say what is wrong.
            from accelbench.results.bigquery import Table

            return Table(flags.bigquery_table, flags.bq_project).project
    return flags.bq_project
