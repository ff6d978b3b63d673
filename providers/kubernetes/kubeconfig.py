"""Finds a context by kubectl's rules.

The Python client has other rules: in a list of files its last `current-context` wins, which would
send a run to another cluster than kubectl shows.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from accelbench import errors
from accelbench.config import secrets
from accelbench.config.spelling import suggest
from accelbench.files import absolute

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_Invalid = errors.Config.InvalidValue
_SERVER = re.compile(
    r"https?://([^\s/]*@)?([\w.-]+|\[[0-9A-Fa-f:.]+\])(:[0-9]{1,5})?(/[!-~]*)?", re.ASCII
)
_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


@dataclass(frozen=True)
class Context:
    """Its paths are absolute."""

    name: str
    namespace: str
    cluster: Mapping[str, Any] = field(repr=False)
    user: Mapping[str, Any] = field(repr=False)

    @property
    def server(self) -> str:
        """Without a password."""
        scheme, _, rest = self.cluster["server"].partition("://")
        host, slash, path = rest.partition("/")
        return f"{scheme}://{host.rpartition('@')[2]}{slash}{path}".rstrip("/")


def files_meant(flag: str | None) -> tuple[str, ...]:
    """Empty in a pod that has no kubeconfig."""
    if flag and os.path.exists(absolute(flag)):
        return (absolute(flag),)
    listed = flag or os.environ.get("KUBECONFIG")
    names = filter(None, (listed or "~/.kube/config").split(os.pathsep))
    if found := tuple(dict.fromkeys(filter(os.path.exists, map(absolute, names)))):
        return found
    if listed:
        raise _Invalid(f"{'--kubeconfig' if flag else 'KUBECONFIG'}: there is no file {listed}.")
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return ()
    raise errors.Config.MissingOption(
        "There is no ~/.kube/config. Name your cluster's with --kubeconfig or KUBECONFIG."
    )


def read(files: Sequence[str], name: str | None) -> Context:
    """The first file to give a name, or a current context, wins."""
    if not files:
        return _of_this_pod(name)
    documents = {path: _document(path) for path in files}
    where = ", ".join(files)
    contexts, clusters, users = (_named(documents, kind) for kind in ("context", "cluster", "user"))
    current = (str(each.get("current-context") or "") for each in documents.values())
    if not (name := name or next(filter(None, current), None)):
        others = f" It has {', '.join(contexts)}." if contexts else ""
        raise errors.Config.MissingOption(
            f"{where} has no current context. Give --context.{others}"
        )

    def entry(kind: str, entries: Mapping[str, dict[str, Any]], key: object) -> dict[str, Any]:
        if (key := str(key)) not in entries:
            raise _Invalid(f"{where} has no {kind} '{key}'.{suggest(key, entries)}")
        return entries[key]

    context = entry("context", contexts, name)
    cluster = entry("cluster", clusters, context.get("cluster", ""))
    user = entry("user", users, context["user"]) if context.get("user") else {}
    if not (server := cluster.get("server")) or not isinstance(server, str):
        raise _Invalid(f"The cluster of the context '{name}' in {where} has no server.")
    secrets.learn([server, cluster.get("proxy-url")])
    cluster["server"] = server if "://" in server else f"https://{server}"
    if not _SERVER.fullmatch(cluster["server"]):
        raise _Invalid(f"The server of the context '{name}' in {where} is not an address.")
    return Context(name, str(context.get("namespace") or "default"), cluster, user)


def _document(path: str) -> dict[str, Any]:
    """An error quotes nothing, as any line may hold a credential."""
    try:
        document = yaml.safe_load(Path(path).read_bytes())
    except OSError as error:
        raise _Invalid(f"Cannot read the kubeconfig {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        raise errors.Config.ParseError(f"The kubeconfig {path} is not valid YAML{line}.") from None
    if not isinstance(document, dict | None):
        raise _Invalid(f"{path} is not a kubeconfig.")
    return document or {}


def _named(documents: Mapping[str, dict[str, Any]], kind: str) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for path, document in documents.items():
        entries = document.get(f"{kind}s") or []
        if not isinstance(entries, list) or not all(
            isinstance(each, dict) and isinstance(each.get(kind), dict | None) for each in entries
        ):
            raise _Invalid(f"In {path}, `{kind}s` must be a list, each with a name and a {kind}.")
        for each in entries:
            found.setdefault(str(each.get("name")), _anchored(each.get(kind) or {}, Path(path)))
    return found


def _anchored(entry: Mapping[str, Any], file: Path) -> dict[str, Any]:
    """Without empty values, and with its paths taken from the folder of its own file."""
    entry = {key: value for key, value in entry.items() if value not in (None, "")}
    entry |= {key: str(file.parent / str(entry[key])) for key in _PATHS if key in entry}
    plugin = entry.get("exec")
    if isinstance(plugin, dict) and os.sep in (command := str(plugin.get("command"))):
        entry["exec"] = plugin | {"command": str(file.parent / command)}
    return entry


def _of_this_pod(name: str | None) -> Context:
    if name:
        raise _Invalid(f"There is no kubeconfig to have a context '{name}'. Give --kubeconfig.")
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not host:
        raise errors.Resource.AccessDenied(
            "That was made from inside a pod. Run `pkb sweep` there, or with a --kubeconfig."
        )
    try:
        namespace = (SERVICE_ACCOUNT / "namespace").read_text(encoding="utf-8").strip()
    except OSError:
        raise errors.Resource.AccessDenied(
            "This pod has no service account token. Set automountServiceAccountToken in its "
            "spec, or give --kubeconfig."
        ) from None
    port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    cluster = {
        "server": f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        "certificate-authority": str(SERVICE_ACCOUNT / "ca.crt"),
    }
    return Context("", namespace, cluster, {"tokenFile": str(SERVICE_ACCOUNT / "token")})
