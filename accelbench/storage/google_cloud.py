"""The credentials and the errors of Google's clients, for Cloud Storage and BigQuery."""

import contextlib
import os
from typing import Any

import google.auth
import requests
from google.api_core import exceptions
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError

from accelbench.storage.base import Refused, StorageError

RETRY_SECONDS = 30.0
"""How long a call for results is repeated. Machines may be waiting, and what fails is kept."""
FAILURES = (exceptions.GoogleAPIError, GoogleAuthError, requests.RequestException, ConnectionError)
LOG_IN = "run `gcloud auth application-default login`"
_OVER_A_LIMIT = ("rateLimitExceeded", "quotaExceeded")
_REFUSALS = (exceptions.BadRequest, exceptions.Unauthorized, exceptions.Forbidden)


def credentials_for(endpoint: str | None) -> tuple[Any, str | None]:
    """With their project. None where there are none, or where they would travel unencrypted."""
    if not (endpoint or "").startswith("http://"):
        with contextlib.suppress(DefaultCredentialsError):  # A bucket may be public.
            return google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    return None, os.environ.get("GOOGLE_CLOUD_PROJECT")


def explained(place: str, error: Exception, remedy: str) -> StorageError:
    """`remedy` is for a missing permission."""
    cause = getattr(error, "cause", None) or error  # Of the last try.
    text = " ".join(str(getattr(cause, "message", cause)).split()).rstrip(".")[:400]
    reasons = (each.get("reason") for each in getattr(cause, "errors", ()))
    if any(reason in _OVER_A_LIMIT for reason in reasons):  # BigQuery says so with 403.
        return StorageError(f"Cannot use {place} for now: {text}.")
    if isinstance(cause, exceptions.Unauthorized):
        text = f"you are not logged in; {LOG_IN}"
    elif isinstance(cause, exceptions.Forbidden):
        text = f"access is denied ({text}); {remedy}"
    is_lasting = isinstance(cause, (*_REFUSALS, exceptions.NotFound))
    return (Refused if is_lasting else StorageError)(f"Cannot use {place}: {text}.")
