"""From a context to the official client's configuration, and the time until which that holds."""

import base64
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from accelbench import errors
from accelbench.config import secrets
from accelbench.providers.kubernetes.kubeconfig import Context

_Denied = errors.Resource.AccessDenied
_PLUGIN_SECONDS = 180
"""Enough for a login in a browser."""
_REREAD_SECONDS = 60
"""A token in a file is replaced well before it ends."""
_EARLY_SECONDS = 10
_PEM_KEYS = ("certificate-authority", "client-certificate", "client-key")
_EXEC_EXTENSION = "client.authentication.k8s.io/exec"


class Credentials(NamedTuple):
    configuration: Any
    """A `kubernetes.client.Configuration`."""
    headers: tuple[tuple[str, str], ...]
    """A name may come several times."""
    good_until: float


def load(context: Context, files: Sequence[str]) -> Credentials:
    try:
        from kubernetes import client, config
    except ImportError:
        raise errors.Setup.InvalidSetupError(
            "--cloud=Kubernetes needs its client.",
            remedy="Install it with `pip install 'accelbench[kubernetes]'`.",
        ) from None

    user, good_until = _resolved_user(context)
    configuration = client.Configuration()
    try:
        if "auth-provider" in user:  # It writes a renewed token back to its file.
            config.load_kube_config(os.pathsep.join(files), context.name, configuration)
        else:
            config.load_kube_config_from_dict(_alone(context, user), "it", configuration)
        login = configuration.auth_settings().get("BearerToken", {}).get("value")
    except Exception as error:  # The loader checks nothing, and fails in whatever way follows.
        cause = error if isinstance(error, config.ConfigException | OSError) else "it is malformed"
        raise _Denied(f"Cannot use {_called(context)}: {cause}.") from None
    configuration.retries = False
    is_local = urlsplit(context.server).hostname in ("localhost", "127.0.0.1", "::1")
    if proxy := context.cluster.get("proxy-url"):
        configuration.proxy, configuration.no_proxy = proxy, None
    elif is_local:  # As kubectl does, for a tunnel.
        configuration.proxy = None
    headers = _impersonation(context)
    if login:
        secrets.learn_whole(login.partition(" ")[2])
        if not (login.isascii() and login.isprintable()):
            raise _Denied(f"The token of {_called(context)} is not one line of plain text.")
        headers.append(("Authorization", login))
    return Credentials(configuration, tuple(headers), good_until)


def _called(context: Context) -> str:
    return f"the context '{context.name}'" if context.name else "this pod's service account"


def _alone(context: Context, user: Mapping[str, Any]) -> dict[str, Any]:
    cluster = _off_the_disk({**context.cluster, "server": context.server})
    return {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": _off_the_disk(user)}],
    }


def _off_the_disk(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The client would write a private key to /tmp, and leave it there if we are killed."""
    found = dict(entry)
    for key in _PEM_KEYS if os.path.isdir("/proc/self/fd") and hasattr(os, "memfd_create") else ():
        if f"{key}-data" in found:
            found[key] = _in_memory(base64.b64decode(found.pop(f"{key}-data")))
    return found


@cache
def _in_memory(content: bytes) -> str:
    descriptor = os.memfd_create("kubeconfig")
    os.write(descriptor, content)
    return f"/proc/self/fd/{descriptor}"


def _impersonation(context: Context) -> list[tuple[str, str]]:
    """The client leaves this out, and would act with more rights than the user chose."""
    user, extra = context.user, context.user.get("as-user-extra") or {}
    lists = {name: [user[key]] for key, name in (("as", "User"), ("as-uid", "Uid")) if key in user}
    lists["Group"] = user.get("as-groups") or []
    if isinstance(extra, dict):
        lists |= {f"Extra-{quote(str(key), '')}": values for key, values in extra.items()}
    if not isinstance(extra, dict) or not all(isinstance(each, list) for each in lists.values()):
        raise _Denied(
            f"Cannot use {_called(context)}: as-groups must be a list, and as-user-extra a map "
            "of lists."
        )
    headers = [(f"Impersonate-{name}", str(each)) for name in lists for each in lists[name]]
    if headers and "as" not in user:
        raise _Denied(f"Cannot use {_called(context)}: it impersonates, and names no user in `as`.")
    if not all(value.isascii() and value.isprintable() for _, value in headers):
        raise _Denied(f"Cannot use {_called(context)}: whom it acts as is not plain text.")
    return headers


def _resolved_user(context: Context) -> tuple[dict[str, Any], float]:
    """The client reads a token's file once, and goes on with no login when a plug-in fails."""
    user = dict(context.user)
    plugin, path = user.pop("exec", None), user.pop("tokenFile", None)
    if path:
        try:
            user["token"] = Path(path).read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            raise _Denied(f"Cannot read the token in {path}: {error.strerror}.") from None
    if "token" in user:
        user["token"] = str(user["token"]).strip()
    if path or "auth-provider" in user:
        return user, time.time() + _REREAD_SECONDS
    if not plugin or "token" in user:
        return user, math.inf
    try:
        return _from_plugin(plugin, context)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise _Denied(
            f"The `exec` plug-in of {_called(context)} is malformed, or gave no ExecCredential."
        ) from None


def _from_plugin(plugin: Mapping[str, Any], context: Context) -> tuple[dict[str, Any], float]:
    status = json.loads(_run(plugin, context))["status"]
    user = {"token": status["token"]} if status.get("token") else {}
    if status.get("clientCertificateData") or not user:
        for key in ("Certificate", "Key"):
            pem = status[f"client{key}Data"].encode()
            user[f"client-{key.lower()}-data"] = base64.b64encode(pem).decode()
    ends = status.get("expirationTimestamp")
    good_until = datetime.fromisoformat(ends).timestamp() - _EARLY_SECONDS if ends else math.inf
    return {k: v for k, v in context.user.items() if k != "exec"} | user, good_until


def _run(plugin: Mapping[str, Any], context: Context) -> bytes:
    command = plugin["command"]
    may_ask = plugin.get("interactiveMode") != "Never" and os.isatty(0) and sys.stderr.isatty()
    spec: dict[str, Any] = {"interactive": may_ask}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = {k: v for k, v in context.cluster.items() if k != "extensions"}
        for each in context.cluster.get("extensions", ()):
            if each["name"] == _EXEC_EXTENSION:
                spec["cluster"]["config"] = each["extension"]
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    secrets.learn(variables)
    try:
        done = subprocess.run(
            [command, *map(str, plugin.get("args") or ())],
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if may_ask else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=None if may_ask else subprocess.PIPE,
            timeout=_PLUGIN_SECONDS,
        )
    except OSError as error:
        raise _Denied(
            f"Cannot run {command}, which logs in to {_called(context)}: {error.strerror}.",
            remedy=" ".join(str(plugin.get("installHint") or "").split()),
        ) from None
    except subprocess.TimeoutExpired:
        raise _Denied(f"{command} gave no credentials within {_PLUGIN_SECONDS} s.") from None
    if done.returncode:
        said = " ".join((done.stderr or b"").decode(errors="replace").split())[-400:]
        raise _Denied(
            f"{command} could not log in to {_called(context)}: "
            f"{said or f'it exited with {done.returncode}.'}"
        )
    return done.stdout
