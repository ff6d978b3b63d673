"""A proxy in front of the real API server, with the hooks for faults that the clouds' servers have.

A call is named by its verb and its resource, as in `list pods`, `dry-run jobs` and `exec pods`. The
same call is made at several points of a run, so the name begins with the last verb that changed a
Job, as in `after patch: get jobs`.
"""

import contextlib
import http.client
import json
import select
import ssl
from urllib.parse import urlsplit

from tests.lab.cloud import LOSE_THE_REPLY, RUN_ID, CloudHandler, CloudServer, Creation
from tests.lab.hosts import CONTROLLER_ADDRESS
from tests.lab.kubernetes.api import ApiError
from tests.lab.kubernetes.control_plane import PORT
from tests.lab.kubernetes.kubelet import tls_server

_VERBS = {"GET": "get", "POST": "create", "PATCH": "patch", "PUT": "update", "DELETE": "delete"}
_INDEX = "batch.kubernetes.io/job-completion-index"


def _error(code, reason, message):
    status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code}
    return ApiError(code, json.dumps(status | {"reason": reason, "message": message}))


def unavailable():
    return _error(500, "InternalError", "etcdserver: leader changed")


def rate_limited():
    return ApiError(429, "Too many requests, please try again later.\n")


def forbidden():
    return _error(403, "Forbidden", 'it is forbidden: User "lab" cannot do that in the namespace')


def _verb_and_resource(method, target):
    address = urlsplit(target)
    parts = address.path.strip("/").split("/")
    parts = parts[{"api": 2, "apis": 3}.get(parts[0], 0) :] or ["discovery", ""]
    resource, *rest = parts[2:] if parts[0] == "namespaces" and len(parts) > 2 else parts
    if "dryRun=" in address.query:
        return "dry-run", resource
    if len(rest) == 2:
        return rest[1], resource
    return "list" if method == "GET" and not rest else _VERBS[method], resource


class _Steps(CloudHandler):
    def do_GET(self):
        self.server.cloud.note_step(self.path)
        self.answer((200, ""))


class _Proxy(CloudHandler):
    def do_GET(self):
        front, body = self.server.front, self.read_body()
        verb, resource = _verb_and_resource(self.command, self.path)
        call = front.note_call(verb, resource)
        try:
            is_lost = front.before(call) is LOSE_THE_REPLY
        except ApiError as error:
            self.answer((error.status, error.text), "application/json")
            return
        server = http.client.HTTPSConnection(CONTROLLER_ADDRESS, PORT, context=front.trust)
        with contextlib.closing(server):
            server.request(self.command, self.path, body or None, dict(self.headers))
            if verb == "exec":
                self._tunnel(server.sock, call, is_lost)
                return
            reply = server.getresponse()
            text = reply.read().decode()
        if reply.status < 300:
            front.note_effect(verb, resource, text)
        front.after(call)
        self.answer(None if is_lost else (reply.status, text), reply.headers["Content-Type"])

    do_POST = do_PATCH = do_PUT = do_DELETE = do_GET  # noqa: N815

    def _tunnel(self, server, call, is_lost):
        self.close_connection = True
        reply = server.recv(2**16)
        self.server.front.after(call)
        if is_lost:
            return
        self.connection.sendall(reply)
        others = {server: self.connection, self.connection: server}
        while True:
            for source in select.select(others, [], [])[0]:
                if not (data := source.recv(2**16)):
                    return
                others[source].sendall(data)


class Front(CloudServer):
    """The user's kubeconfig leads through it. `port` is where benchmarks report their steps."""

    def __init__(self, cluster):
        super().__init__(_Steps)
        self._cluster, self._last_change = cluster, None
        self.flags, self.holdings = cluster.flags, cluster.holdings
        self.trust = ssl.create_default_context(cafile=cluster.admin.authority)

    def __enter__(self):
        cluster = self._cluster
        proxy = tls_server(_Proxy, cluster.control_plane)
        proxy.front = self
        cluster.kubelet.serve(proxy)
        cluster.kubelet.on_arrival = self._note_pod
        cluster.user.connect_to(f"https://{CONTROLLER_ADDRESS}:{proxy.server_port}")
        return super().__enter__()

    def note_call(self, verb, resource):
        prefix = f"after {self._last_change}: " if self._last_change else ""
        self.calls.append(call := f"{prefix}{verb} {resource}")
        return call

    def note_effect(self, verb, resource, reply):
        if resource == "jobs" and verb in ("create", "patch", "delete"):
            self._last_change = verb
        if verb == "create" and "uid" in (made := json.loads(reply))["metadata"]:
            self._note_creation(made, made["kind"], made["metadata"]["name"])

    def preempt_all(self):
        for pod in list(self._cluster.pods):
            pod.preempt()

    def _note_pod(self, pod):
        self._note_creation(pod.manifest, "Pod", pod.manifest["metadata"]["annotations"][_INDEX])

    def _note_creation(self, body, kind, name):
        attempt = body["metadata"]["labels"][RUN_ID]
        self.creations.append(Creation(kind, self._cluster.namespace, name, body, attempt))
