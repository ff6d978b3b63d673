"""The way into a pod, and what is said when there is none."""

import base64
import contextlib
import json
import random
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit

import pytest
import yaml

from accelbench import errors
from accelbench.providers.kubernetes.exec_link import failure
from tests.lab.kubernetes.machines import open_pod

_RUNC = (
    'failed to start exec "1f": OCI runtime exec failed: exec failed: unable to start container '
    'process: exec: "sh": executable file not found in $PATH: unknown'
)
_DYING = "failed to load task: no running task found: task 1f not found: not found"


@pytest.mark.parametrize(
    ("message", "stderr", "kind", "words"),
    [
        (_RUNC, "", errors.Setup.InvalidSetupError, "its image has no sh"),
        ("exit code 1", "  f(x := 1)\nSyntaxError\n", errors.Setup.InvalidSetupError, "3.8 or"),
        (_DYING, "", ConnectionError, "no running task"),
        ("exit code 137", "A profile's warning\n", ConnectionError, "137"),
        (None, "", ConnectionError, "closed"),
    ],
)
def test_only_a_fault_of_the_image_is_final(message, stderr, kind, words):
    found = failure(json.dumps({"message": message}).encode(), stderr)
    assert isinstance(found, kind)
    assert words in str(found)


def test_any_status_gives_an_error():
    generator = random.Random(0)
    noise = (generator.randbytes(generator.randrange(20)) for _ in range(200))
    for status in (b"[]", b"null", b'{"message": 5}', *noise):
        assert isinstance(failure(status, ""), ConnectionError)


class Tunnel(socketserver.BaseRequestHandler):
    """An HTTP proxy that leads to the API server, whatever it is asked for."""

    def handle(self):
        self.server.requests.append(self.request.recv(4096).decode())
        with socket.create_connection(self.server.target) as far, contextlib.suppress(OSError):
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {far: self.request, self.request: far}
            while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


def kubeconfig_with(kubernetes, path, **cluster):
    config = yaml.safe_load(kubernetes.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster
    path.write_text(yaml.safe_dump(config))
    return path


@pytest.mark.slow
def test_exec_follows_the_kubeconfigs_proxy_and_tls_settings(kubernetes, tmp_path):
    kubernetes.add_node()
    pod, real = kubernetes.start_pod(), urlsplit(kubernetes.admin.server)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.requests, proxy.target, proxy.daemon_threads = [], (real.hostname, real.port), True
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        cluster = {
            "server": "https://cluster.invalid:6443",
            "proxy-url": f"http://me:p%40ss@127.0.0.1:{proxy.server_address[1]}",
        }
        misnamed = kubeconfig_with(kubernetes, tmp_path / "misnamed", **cluster)
        cluster["tls-server-name"] = real.hostname
        named = kubeconfig_with(kubernetes, tmp_path / "named", **cluster)
        with open_pod(tmp_path, named, pod) as vm:
            assert vm.RemoteCommand("hostname")[0] == "pod\n"
        with (
            open_pod(tmp_path, misnamed, pod) as vm,
            pytest.raises(errors.VirtualMachine.UnreachableError, match="CERTIFICATE_VERIFY"),
        ):
            vm.RemoteCommand("true")
        proxy.shutdown()
    assert proxy.requests[0].startswith("CONNECT cluster.invalid:6443 ")
    assert base64.b64encode(b"me:p@ss").decode() in proxy.requests[0]


@pytest.mark.slow
def test_an_image_or_a_role_that_lacks_something_is_named(kubernetes, tmp_path):
    def refusal(pod, kind):
        with open_pod(tmp_path, kubernetes.kubeconfig, pod) as vm, pytest.raises(kind) as raised:
            vm.RemoteCommand("true")
        return str(raised.value)

    kubernetes.add_node()
    for program, lacks in {
        "python3": {"has_python": False},
        "bash": {"without": ["/usr/bin/bash"]},
        "sh": {"without": ["/usr/bin/sh"]},
    }.items():
        image = kubernetes.add_image(f"no-{program}", **lacks)
        pod = kubernetes.start_pod(image, {"image": image, "command": ["sleep", "600"]})
        said = refusal(pod, errors.Setup.InvalidSetupError)
        assert said.startswith(f"Cannot use pod {image}: its image has no {program}. "), said

    kubernetes.user.revoke("pods/exec", "get", "create")
    said = refusal(pod, errors.Resource.AccessDenied)
    assert '"pods/exec"' in said
    assert "configs/kubernetes/role.yaml" in said
