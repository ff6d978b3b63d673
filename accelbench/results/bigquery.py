"""Loads rows into a BigQuery table, once however often it is asked to."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import IO, Any

from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials

from accelbench.config.addresses import parse_table
from accelbench.results import records
from accelbench.storage import google_cloud
from accelbench.storage.base import Refused, StorageError

try:
    from google.cloud import bigquery
except ImportError:
    raise Refused("BigQuery needs its client: pip install google-cloud-bigquery") from None

_NAMES = (*records.FIELDS, "labels")
_TYPES = {"timestamp": "FLOAT", "value": "FLOAT", "official": "BOOLEAN"}
_REQUEST_SECONDS = 60
_JOB_SECONDS = 300


class Table:
    """Every method may raise `StorageError`."""

    def __init__(self, name: str, project: str | None) -> None:
        try:
            credentials, default = google_cloud.credentials_for(
                os.environ.get("BIGQUERY_EMULATOR_HOST")
            )
        except google_cloud.FAILURES as error:  # Federated ones are exchanged there and then.
            raise google_cloud.explained(
                f"the table {name}", error, "check the credentials"
            ) from None
        owner, dataset, table = parse_table(name)
        if not (project := project or default or owner):
            raise Refused(f"Cannot tell which project {name} is in. Give --bq_project.")
        self.project, self._name = project, name
        self._table = bigquery.DatasetReference(owner or project, dataset).table(table)
        self._client: Any = bigquery.Client(project, credentials or AnonymousCredentials())
        retry = bigquery.DEFAULT_RETRY.with_timeout(google_cloud.RETRY_SECONDS)
        self._how = {"retry": retry, "timeout": _REQUEST_SECONDS}

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise StorageError(f"The load into {self._name} has not finished yet.") from None
        except google_cloud.FAILURES as error:
            remedy = (
                "your account needs roles/bigquery.dataEditor on the data set and "
                f"roles/bigquery.jobUser on {self.project}"
            )
            raise google_cloud.explained(f"the table {self._name}", error, remedy) from None

    def check(self) -> None:
        with self._explaining():
            self._location()
            columns = self._columns()
        if columns and (missing := sorted({*_NAMES} - columns.keys())):
            raise Refused(f"The table {self._name} has no column {', '.join(missing)}.")
        if unfilled := [n for n, mode in columns.items() if mode == "REQUIRED" and n not in _NAMES]:
            raise Refused(
                f"The table {self._name} requires {', '.join(unfilled)}. Samples lack it."
            )

    def load(self, rows: IO[bytes], key: str) -> None:
        """BigQuery runs one job of each id, and a job adds all of its rows or none. So the ids come
        from `key`, and the next is used only when the one before is known to have failed."""
        with self._explaining():
            location = self._location()  # A job outside the US and the EU is not found without.
            for attempt in itertools.count():
                job_id = f"accelbench_{key}_{attempt}"
                try:
                    job = self._client.get_job(job_id, location=location, **self._how)
                except exceptions.NotFound:
                    job = self._start(rows, job_id, location)
                else:
                    if job.state == "DONE" and job.error_result:
                        continue
                job.result(retry=self._how["retry"], timeout=_JOB_SECONDS)
                return

    def _location(self) -> str:
        dataset = bigquery.DatasetReference(self._table.project, self._table.dataset_id)
        return str(self._client.get_dataset(dataset, **self._how).location)

    def _columns(self) -> dict[str, str]:
        """Each with its mode. One that has a default value need not be given."""
        try:
            schema = self._client.get_table(self._table, **self._how).schema
        except exceptions.NotFound:
            return {}
        return {c.name.lower(): "" if c.default_value_expression else c.mode for c in schema}

    def _start(self, rows: IO[bytes], job_id: str, location: str) -> Any:
        config = bigquery.LoadJobConfig(
            source_format="NEWLINE_DELIMITED_JSON", write_disposition="WRITE_APPEND"
        )
        if not self._columns():  # A table that exists keeps its types, such as TIMESTAMP.
            config.schema = [bigquery.SchemaField(n, _TYPES.get(n, "STRING")) for n in _NAMES]
        try:
            return self._client.load_table_from_file(
                rows,
                self._table,
                rewind=True,
                size=rows.seek(0, os.SEEK_END),
                num_retries=int(google_cloud.RETRY_SECONDS // 10),
                job_id=job_id,
                location=location,
                job_config=config,
                timeout=_REQUEST_SECONDS,
            )
        except exceptions.Conflict:  # Another runner was quicker, or a reply was lost.
            return self._client.get_job(job_id, location=location, **self._how)
