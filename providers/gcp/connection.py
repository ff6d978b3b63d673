"""Credentials, and the clients of Google's libraries, which are imported on first use."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

from accelbench import errors
from accelbench.providers.gcp import failures

Json = dict[str, Any]

_CALL: Json = {"timeout": 60, "retry": None}
"""For every call. The runner does the retrying, where it can be bounded and stopped."""

# They log each request, and warn of failures that they also raise.
for _library in ("google", "urllib3"):
    logging.getLogger(_library).setLevel(logging.ERROR)

_lock = threading.Lock()
_PROJECT_ID = re.compile(r"([-a-z0-9.]+:)?[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_NO_CLOUD = "To run on this machine, add --cloud=Local."


@cache
def _default_credentials() -> tuple[Any, str | None]:
    import google.auth
    from google.auth.exceptions import DefaultCredentialsError

    with failures.translated():  # Federated credentials are exchanged here, to find the project.
        try:
            found = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
        except DefaultCredentialsError as error:
            is_named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
            cause = f" ({error.args[0]})" if is_named else ""
            raise errors.Resource.AccessDenied(
                f"There are no Google Cloud credentials{cause}.",
                remedy="Run `gcloud auth application-default login`, or set "
                f"GOOGLE_APPLICATION_CREDENTIALS.\n{_NO_CLOUD}",
            ) from None
    return found[0], found[1]


def _is_plain_text(endpoint: str | None) -> bool:
    return (endpoint or "").startswith("http://")


def credentials(endpoint: str | None) -> Any:
    from google.auth.credentials import AnonymousCredentials

    return AnonymousCredentials() if _is_plain_text(endpoint) else _default_credentials()[0]


def project(named: str | None, endpoint: str | None, *, is_dry_run: bool = False) -> str:
    found = named or os.environ.get("GOOGLE_CLOUD_PROJECT")
    if not found and is_dry_run:
        return "(your project)"
    if not found and not _is_plain_text(endpoint):
        found = _default_credentials()[1]
    if not found:
        raise errors.Config.MissingOption(
            "No Google Cloud project is set. Give --project, or set GOOGLE_CLOUD_PROJECT.",
            remedy=_NO_CLOUD,
        )
    if not _PROJECT_ID.fullmatch(found):
        raise errors.Config.InvalidValue(
            f"'{found}' is not the id of a project. `gcloud projects list` shows each name's id."
        )
    return found


def client(kind: Any, endpoint: str | None) -> Any:
    with _lock:
        return _client(kind, endpoint, os.getpid())  # A forked worker must not share sockets.


@cache
def _client(kind: Any, endpoint: str | None, process: int) -> Any:
    options = {"api_endpoint": endpoint.rstrip("/")} if endpoint else None
    return kind(transport="rest", credentials=credentials(endpoint), client_options=options)


def call(kind: Any, method: str, endpoint: str | None, **request: Any) -> Any:
    """Calls a method of the client of that class."""
    with failures.translated():
        return getattr(client(kind, endpoint), method)(request=request, **_CALL)


def read(kind: Any, endpoint: str | None, **request: Any) -> Json:
    return as_json(call(kind, "get", endpoint, **request))


def pages(kind: Any, method: str, endpoint: str | None, **request: Any) -> Iterator[Json]:
    """Asks for each page itself, so that the failure of a later one is translated too."""
    while True:
        reply = call(kind, method, endpoint, **request)
        page = as_json(next(reply.pages) if hasattr(reply, "pages") else reply)
        yield page
        if not (token := page.get("nextPageToken")):
            return
        request["page_token"] = token


def as_json(message: Any) -> Json:
    """A reply, spelt as in the API's documentation."""
    from google.protobuf.json_format import MessageToDict

    return MessageToDict(type(message).pb(message) if hasattr(type(message), "pb") else message)


def send(verb: str, url: str, endpoint: str | None, **parts: Any) -> Json:
    """For calls that are not worth another SDK, and replies that a client would refuse to parse."""
    with failures.translated():
        session = _session(endpoint, os.getpid())
        response = session.request(verb, url, timeout=_CALL["timeout"], **parts)
        if not response.ok:
            raise failures.of_reply(response)
        return dict(response.json())


@cache
def _session(endpoint: str | None, process: int) -> Any:
    from google.auth.transport.requests import AuthorizedSession

    return AuthorizedSession(credentials(endpoint))
