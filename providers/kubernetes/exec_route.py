"""The way into a pod: the agent is started by exec, through the API server."""

import json
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from accelbench import errors
from accelbench.providers.kubernetes import exec_socket
from accelbench.providers.kubernetes.cluster import ROLE_ADVICE, Cluster
from accelbench.providers.kubernetes.exec_link import ExecLink
from accelbench.providers.kubernetes.pod import ENTRY
from accelbench.remote.resuming import FragileRoute
from accelbench.remote.session import Link, agent_arguments

# Commands need bash, so an image that has none is found out here.
_PYTHON = (*ENTRY, "bash", "--norc", "-c", 'exec python3 "$@"', "bash")


@dataclass(frozen=True)
class PodRoute(FragileRoute):
    cluster: Cluster
    pod: str
    container: str

    def __str__(self) -> str:
        return f"pod {self.pod}"

    def open(self) -> Link:
        try:
            return ExecLink(self._exec_with_valid_credentials())
        except (OSError, errors.Resource.Busy) as error:
            raise self._unreachable(getattr(error, "strerror", None) or str(error)) from None

    def _exec_with_valid_credentials(self, *, may_renew: bool = True) -> Any:
        try:
            return self._exec()
        except exec_socket.Refused as refusal:
            if refusal.status != 401 or not may_renew:
                raise self._explained(refusal) from None
        self.cluster.forget_credentials()
        return self._exec_with_valid_credentials(may_renew=False)

    def _exec(self) -> Any:
        argv = (*_PYTHON, *agent_arguments(resumable=True))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), "true")
        query = urlencode({"container": self.container, "command": argv, **streams}, doseq=True)
        url = f"{self.cluster.server}{self.cluster.path('pods', self.pod)}/exec?{query}"
        return exec_socket.connect(url, self.cluster.configuration(), self.cluster.headers())

    def _explained(self, refusal: exec_socket.Refused) -> errors.Error:
        said = _message_in(refusal.body) or f"HTTP {refusal.status}"
        if refusal.status == 401:
            cause = f"{self.cluster.server} does not accept the credentials. Log in to it again"
            return self._unreachable(cause)
        if refusal.status == 403 and not self.cluster.is_starting():
            advice = ROLE_ADVICE if "pods/exec" in said else ""
            return errors.Resource.AccessDenied(
                f"Cannot run commands in {self}: {said}.", remedy=advice
            )
        return self._unreachable(said)

    def _unreachable(self, cause: str) -> errors.Error:
        return errors.VirtualMachine.UnreachableError(f"Cannot reach {self}: {cause.rstrip('.')}.")


def _message_in(body: bytes) -> str:
    """The API server answers with a Status, and a kubelet or a proxy with text."""
    try:
        text = str(json.loads(body)["message"])
    except (ValueError, LookupError, TypeError):
        text = body.decode(errors="replace")
    return " ".join(text.split())[:500].rstrip(".")
