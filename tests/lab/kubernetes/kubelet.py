"""Stands in for the kubelets of a test's nodes.

A real one would change kernel settings and cgroups for the whole machine. This one enforces no
limit on memory or cores, and restarts no container. A spec that it cannot act out fails the test.
"""

import contextlib
import ssl
import threading
import time
import traceback
import uuid
from http.server import ThreadingHTTPServer

import requests

from tests.lab.hosts import CONTROLLER_ADDRESS
from tests.lab.kubernetes.api import ApiError
from tests.lab.kubernetes.images import public_images
from tests.lab.kubernetes.names import name_server
from tests.lab.kubernetes.pods import Pod
from tests.lab.kubernetes.streams import NodeHandler


def tls_server(handler, control_plane):
    """On a free port of the lab's bridge."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(control_plane.certificate, control_plane.key)
    server = ThreadingHTTPServer((CONTROLLER_ADDRESS, 0), handler)
    server.socket.listen(128)
    server.socket = context.wrap_socket(
        server.socket, server_side=True, do_handshake_on_connect=False
    )
    return server


class Node:
    def __init__(self, kubelet, name):
        self.kubelet, self.name = kubelet, name
        self.boot_id = str(uuid.uuid4())
        self.pulled = set()
        self.is_silent = False
        """It reports nothing, stops no pod, and carries no stream."""
        self.sandbox_failure = None
        """Why it can give no pod a network, for example."""

    def pod(self, name):
        pods = (pod for pod in self.kubelet.pods if pod.node is self and not pod.is_deleted)
        return next((pod for pod in pods if pod.name == name), None)

    def lose(self):
        """It goes silent, and is marked as the node life-cycle controller would after 50 s."""
        self.is_silent, api = True, self.kubelet.api
        unknown = {"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}
        api.patch("nodes", f"{self.name}/status", {"status": {"conditions": [unknown]}})
        key = "node.kubernetes.io/unreachable"
        taints = [{"key": key, "effect": effect} for effect in ("NoSchedule", "NoExecute")]
        api.patch("nodes", self.name, {"spec": {"taints": taints}})
        not_ready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
        for pod in api.list("pods", fieldSelector=f"spec.nodeName={self.name}"):
            api.patch("pods", f"{pod['metadata']['name']}/status", not_ready, "strategic-merge")


class Kubelet:
    def __init__(self, control_plane, api, folder):
        self._control_plane, self.lab = control_plane, control_plane.lab
        self.api, self.folder = api, folder
        self.nodes, self.images = {}, public_images()
        self.pods = []
        """All that a node has ever been given."""
        self.execs = []
        """The words of each."""
        self.on_arrival = lambda pod: None
        self.on_start = lambda pod: None
        """Called once a pod's containers run, before its node says so."""
        self.is_closing = False
        self._servers, self._threads, self._failures = [], [], []
        self._lock = threading.Lock()

    def __enter__(self):
        self.serve(name_server(self.api))
        threading.Thread(target=self.guard, args=[self._watch], daemon=True).start()
        return self

    def __exit__(self, *exception):
        with self._lock:
            self.is_closing = True
        for thread in self._threads:
            thread.join()
        for server in self._servers:
            server.shutdown()
            server.server_close()
        assert not self._failures, self._failures[0]

    def add_node(self, name):
        """Returns its port."""
        server = tls_server(NodeHandler, self._control_plane)
        server.node = self.nodes[name] = Node(self, name)
        self.serve(server)
        return server.server_port

    def serve(self, server):
        self._servers.append(server)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()

    def guard(self, function, *arguments):
        """A failure in the background fails the test."""
        try:
            function(*arguments)
        except Exception:
            self._failures.append(traceback.format_exc())
            traceback.print_exc()

    def _watch(self):
        while not self.is_closing:
            with contextlib.suppress(ApiError, requests.RequestException):
                listing = self.api.request("GET", self.api.path("pods")).json()
                present = {manifest["metadata"]["uid"] for manifest in listing["items"]}
                for pod in self.pods:
                    pod.is_deleted = pod.uid not in present
                for manifest in listing["items"]:
                    self._update("ADDED", manifest)
                since = listing["metadata"]["resourceVersion"]
                for change, manifest in self.api.watch(
                    "pods", resourceVersion=since, timeoutSeconds=30
                ):
                    if change == "ERROR" or self.is_closing:
                        break
                    self._update(change, manifest)
            time.sleep(0.1)

    def _update(self, change, manifest):
        node = self.nodes.get(manifest["spec"].get("nodeName"))
        pod = next((pod for pod in self.pods if pod.uid == manifest["metadata"]["uid"]), None)
        with self._lock:
            if pod:
                pod.manifest, pod.is_deleted = manifest, change == "DELETED"
            elif node and change != "DELETED" and not self.is_closing:
                self.pods.append(pod := Pod(self, node, manifest))
                self.on_arrival(pod)
                self._threads.append(threading.Thread(target=self.guard, args=[pod.live]))
                self._threads[-1].start()
