"""Calls to one namespace of a cluster. Objects are plain dicts, and failures are our errors."""

import json
import os
import ssl
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

from accelbench import errors
from accelbench.config.options import build
from accelbench.providers.kubernetes import credentials, kubeconfig
from accelbench.providers.kubernetes.options import Options

Json = dict[str, Any]

ROLE_ADVICE = "Ask for the Role in configs/kubernetes/role.yaml."
_CONNECT_SECONDS, _READ_SECONDS = 10, 45
"""An admission webhook may take 30."""
_PAGE = 500
_HEADERS = {"Accept": "application/json", "Accept-Encoding": "gzip", "User-Agent": "accelbench"}
_GROUPS = {
    "jobs": "apis/batch/v1",
    "selfsubjectaccessreviews": "apis/authorization.k8s.io/v1",
}
_WITHOUT_NAMESPACE = ("nodes", "selfsubjectaccessreviews")


class Refused(errors.Resource.CreationError):
    """The API server understood, and said no. The message is its own."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Forbidden(errors.Resource.AccessDenied):
    """The user is known, and lacks the right."""


@dataclass(frozen=True)
class Cluster:
    """Calls raise `Busy` if they may be repeated, and else `AccessDenied` or `Refused`."""

    server: str
    namespace: str
    files: tuple[str, ...]
    """The kubeconfigs. With none, it is the cluster of the pod that we run in."""
    context: str

    @classmethod
    def of(cls, flags: Mapping[str, Any]) -> "Cluster":
        options = build(Options, flags)
        files = kubeconfig.files_meant(options.kubeconfig)
        context = _first_read(files, options.context)
        return cls(context.server, options.namespace or context.namespace, files, context.name)

    def keep(self) -> tuple[str, str]:
        """The account and the endpoint for the journal. They hold no secret."""
        way_in = {"kubeconfig": self.files, "context": self.context}
        return f"{self.server}/{self.namespace}", json.dumps(way_in)

    @classmethod
    def restore(cls, account: str, endpoint: str | None) -> "Cluster":
        server, _, namespace = account.rpartition("/")
        way_in = json.loads(endpoint or "{}")
        return cls(
            server, namespace, tuple(way_in.get("kubeconfig", ())), way_in.get("context", "")
        )

    def __str__(self) -> str:
        return f"the namespace {self.namespace} of {self.context or self.server}"

    def configuration(self) -> Any:
        """The official client's, with credentials that have not expired."""
        return self._session.current()[0].configuration

    def headers(self) -> tuple[tuple[str, str], ...]:
        """Those that say who asks."""
        return self._session.current()[0].headers

    def forget_credentials(self) -> None:
        """After a 401. The kubeconfig is read again, and its plug-in asked again."""
        self._session.forget()

    def path(self, kind: str, name: str = "") -> str:
        """`kind` is the plural in the API's paths, such as `pods`."""
        place = "" if kind in _WITHOUT_NAMESPACE else f"/namespaces/{quote(self.namespace, '')}"
        return f"/{_GROUPS.get(kind, 'api/v1')}{place}/{kind}/{quote(name, '')}".rstrip("/")

    def get(self, kind: str, name: str) -> Json | None:
        return self._unless_missing("GET", kind, name)

    def items(self, kind: str, **query: str) -> list[Json]:
        """From all pages. `query` is the API's, such as labelSelector."""
        found: list[Json] = []
        while True:
            page = self.call("GET", self.path(kind), None, limit=str(_PAGE), **query)
            found += page.get("items") or ()
            if not (token := page.get("metadata", {}).get("continue")):
                return found
            query.pop("resourceVersion", None)  # The token holds it.
            query["continue"] = token

    def create(self, kind: str, body: Mapping[str, Any], *, is_dry_run: bool = False) -> Json:
        """A misspelt field is refused. By default the server would drop it."""
        query = {"dryRun": "All"} if is_dry_run else {}
        return self.call("POST", self.path(kind), body, fieldValidation="Strict", **query)

    def patch(self, kind: str, name: str, changes: Mapping[str, Any]) -> Json:
        return self.call("PATCH", self.path(kind, name), changes)

    def delete(self, kind: str, found: Json) -> None:
        """That very object, and before it all that it owns."""
        metadata = found["metadata"]
        how = {"propagationPolicy": "Foreground", "preconditions": {"uid": metadata["uid"]}}
        self._unless_missing("DELETE", kind, metadata["name"], how)

    def call(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, **query: str
    ) -> Json:
        target = f"{path}?{urlencode(query)}" if query else path
        status, content = self._send(method, target, body)
        if status == 401:
            self.forget_credentials()
            status, content = self._send(method, target, body)
        try:
            reply = json.loads(content)
        except ValueError:
            reply = None
        if status < 300 and isinstance(reply, dict):
            return reply
        raise self._failure(status, reply)

    def is_starting(self) -> bool:
        """A server that is starting knows neither its users nor their roles yet."""
        return self._send("GET", "/readyz")[0] >= 500

    def _unless_missing(
        self, method: str, kind: str, name: str, body: Json | None = None
    ) -> Json | None:
        try:
            return self.call(method, self.path(kind, name), body)
        except Refused as refusal:
            if refusal.status == 404:
                return None
            raise

    def _failure(self, status: int, reply: object) -> errors.Error:
        is_status = isinstance(reply, dict) and reply.get("kind") == "Status"
        said = reply.get("message") if isinstance(reply, dict) else None
        message = " ".join(str(said or f"HTTP {status}").split())
        lacks_right = status == 403 and " cannot " in message and "User " in message
        is_starting = (status == 401 or lacks_right) and self.is_starting()
        if is_starting or status in (408, 429) or status >= 500:
            return errors.Resource.Busy(f"{self.server} cannot answer now: {message}")
        if status == 401:
            return errors.Resource.AccessDenied(
                f"{self.server} does not accept the credentials of {self.context or 'this pod'}.",
                remedy="Log in to the cluster again.",
            )
        if lacks_right:
            return Forbidden(f"{message}.", remedy=ROLE_ADVICE)
        if not is_status:  # A proxy's 404 does not prove that anything is gone.
            return errors.Resource.AccessDenied(
                f"{self.server} does not answer as a Kubernetes API server: {message}."
            )
        return Refused(status, message)

    def _send(
        self, method: str, target: str, body: Mapping[str, Any] | None = None
    ) -> tuple[int, bytes]:
        login, client = self._session.current()
        import urllib3

        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = urllib3.HTTPHeaderDict(login.headers)
        headers.update(_HEADERS | {"Content-Type": f"application/{kind}"})
        try:
            reply = client.pool_manager.request(
                method,
                self.server + target,
                body=None if body is None else json.dumps(body),
                headers=headers,
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=_READ_SECONDS),
                redirect=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise self._unreachable(error) from None
        return reply.status, reply.data

    def _unreachable(self, error: BaseException) -> errors.Error:
        while inner := error.__cause__ or next(
            (each for each in error.args if isinstance(each, BaseException)), None
        ):
            error = inner
        is_cut = isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError | ssl.SSLSyscallError)
        if isinstance(error, ssl.SSLError | ValueError) and not is_cut:
            return errors.Resource.AccessDenied(
                f"There is no safe connection to {self.server}: {error}",
                remedy="Check the server and the certificates in the kubeconfig.",
            )
        cause = getattr(error, "strerror", None) or error
        return errors.Resource.Busy(f"Cannot reach {self.server}: {cause}.")

    @property
    def _session(self) -> "_Session":
        return _session_of(self, os.getpid())


class _Session:
    """The credentials and the connections that a process's threads share."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._lock = threading.Lock()
        self._current: tuple[credentials.Credentials, Any] | None = None
        self._has_worked = False

    def current(self) -> tuple[credentials.Credentials, Any]:
        with self._lock:
            if not self._current or self._current[0].good_until <= time.time():
                self._current = self._log_in()
                self._has_worked = True
            return self._current

    def forget(self) -> None:
        with self._lock:
            self._current = None

    def _log_in(self) -> tuple[credentials.Credentials, Any]:
        cluster = self._cluster
        try:
            context = kubeconfig.read(cluster.files, cluster.context)
            if context.server != cluster.server:  # There, everything would seem to be gone.
                raise errors.Resource.AccessDenied(
                    f"That is on {cluster.server}, and {cluster.context or 'this pod'} now "
                    f"leads to {context.server}."
                )
            login = credentials.load(context, cluster.files)
        except errors.Error as error:
            if self._has_worked:  # The file is being rewritten, or the issuer is down.
                raise errors.Resource.Busy(str(error)) from None
            raise
        from kubernetes.client.rest import RESTClientObject

        try:
            return login, RESTClientObject(login.configuration)
        except (ImportError, ValueError):
            raise errors.Setup.InvalidSetupError(
                f"Cannot use the proxy for {cluster.server}. It must begin with http://, or "
                "with socks5:// once PySocks is installed."
            ) from None


@cache
def _session_of(cluster: Cluster, process: int) -> _Session:
    return _Session(cluster)


@cache
def _first_read(files: tuple[str, ...], name: str | None) -> kubeconfig.Context:
    """A `kubectl config use-context` in another window must not move a command's later runs."""
    return kubeconfig.read(files, name)
