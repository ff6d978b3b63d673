"""A node's port, where the API server asks for exec and for logs."""

import contextlib
import json
import os
import select
import socket
import ssl
import subprocess
import time
from urllib.parse import parse_qs, urlsplit

from tests.lab.kubernetes.channels import ERROR, PROTOCOL, STDERR, STDIN, STDOUT, Spdy, WebSocket
from tests.lab.kubernetes.containers import ExecError
from tests.lab.serving import QuietHandler

_CHUNK, _BUFFER = 32 * 1024, 256 * 1024
_TICK = 0.05


class NodeHandler(QuietHandler):
    def do_GET(self):
        node, address = self.server.node, urlsplit(self.path)
        _, verb, _, pod_name, name = address.path.split("/")
        query = parse_qs(address.query, keep_blank_values=True)
        self.close_connection = True
        if node.is_silent:
            return
        pod = node.pod(pod_name)
        container = pod and pod.containers.get(name)
        if not pod:
            self._answer(404, b"pod does not exist")
        elif verb == "containerLogs":
            self._send_log(pod, container, name, query)
        elif not container or _is_known_to_be_over(pod, name):
            self._answer(500, f'container not found ("{name}")'.encode())
        else:
            node.kubelet.guard(self._exec, pod, container, query)

    do_POST = do_GET  # noqa: N815

    def _answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _send_log(self, pod, container, name, query):
        if not container:
            self._answer(
                400, f'container "{name}" in pod "{pod.name}" is waiting to start'.encode()
            )
            return
        while "follow" in query and container.is_running:
            time.sleep(_TICK)
        lines = container.log.read_bytes().splitlines(keepends=True)
        count = int(query.get("tailLines", [len(lines)])[0])
        self._answer(200, b"".join(lines[max(len(lines) - count, 0) :]))

    def _exec(self, pod, container, query):
        assert "tty" not in query, "The stand-in for the kubelet has no terminals."
        kind = WebSocket if self.headers.get("Upgrade", "").lower() == "websocket" else Spdy
        offers = ",".join(self.headers.get_all(kind.offer_header, ())).replace(" ", "")
        if PROTOCOL not in offers.split(","):
            self._answer(403, b"unable to upgrade: unable to negotiate protocol")
            return
        names = {"input": STDIN, "output": STDOUT, "error": STDERR}
        channels = {ERROR, *(channel for name, channel in names.items() if name in query)}
        protocol = kind(self.headers, channels)
        headers = {"Connection": "Upgrade", kind.offer_header: PROTOCOL} | protocol.reply_headers
        lines = ["HTTP/1.1 101 Switching Protocols", *map(": ".join, headers.items()), "", ""]
        protocol.outgoing[:0] = "\r\n".join(lines).encode()
        stream = Stream(self.connection, protocol, pod.node)
        pod.node.kubelet.execs.append(query["command"])
        pod.streams.add(stream)
        try:
            stream.serve(container, query["command"], channels)
        finally:
            pod.streams.discard(stream)


def _is_known_to_be_over(pod, name):
    statuses = pod.reported.get("containerStatuses", ())
    return any(s["name"] == name and "terminated" in s["state"] for s in statuses)


def _verdict(words, code):
    if code == 0:
        return {"status": "Success"}
    failure = f"error executing command [{' '.join(words)}], exit code {code}"
    return {
        "status": "Failure",
        "message": f"command terminated with non-zero exit code: {failure}",
        "reason": "NonZeroExitCode",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }


def _internal_error(error):
    cause = f"error executing command in container: failed to exec in container: {error}"
    return {
        "status": "Failure",
        "message": f"Internal error occurred: {cause}",
        "reason": "InternalError",
        "details": {"causes": [{"message": cause}]},
        "code": 500,
    }


class Stream:
    """One exec. One thread does all of it, as two may not share a TLS connection."""

    def __init__(self, connection, protocol, node):
        self._connection, self._protocol, self._node = connection, protocol, node
        self._is_open = True
        self._stdin, self._outputs = None, {}
        self.is_frozen = False
        connection.setblocking(False)

    def cut(self):
        self._is_open = self.is_frozen = False
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._connection, socket.SHUT_RDWR)

    def serve(self, container, words, channels):
        while self._is_open and not self._protocol.is_ready:
            self._turn()
        if not self._is_open:
            return
        try:
            verdict = _verdict(words, self._run(container, words, channels))
        except ExecError as error:
            verdict = _internal_error(error)
        self._protocol.send(ERROR, json.dumps({"metadata": {}} | verdict).encode())
        self._protocol.finish()
        while self._is_open and self._protocol.outgoing:
            self._turn()
        # Closing with input unread would reset the connection, and lose what was just sent.
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._connection, socket.SHUT_WR)
            while select.select([self._connection], [], [], 1)[0]:
                if not socket.socket.recv(self._connection, _CHUNK):
                    break

    def _run(self, container, words, channels):
        names = {"stdin": STDIN, "stdout": STDOUT, "stderr": STDERR}
        ends = {
            n: subprocess.PIPE if c in channels else subprocess.DEVNULL for n, c in names.items()
        }
        with container.exec(words, bufsize=0, **ends) as process:
            if process.stdin:
                self._stdin = process.stdin
                os.set_blocking(process.stdin.fileno(), False)
            pipes = {process.stdout: STDOUT, process.stderr: STDERR}
            self._outputs = {pipe: channel for pipe, channel in pipes.items() if pipe}
            # As with containerd, a child that keeps the output open keeps the exec open.
            while self._outputs or process.poll() is None:
                self._turn(_TICK if self._outputs else 0.002)
            self._stdin = None
        return process.returncode

    def _turn(self, seconds=_TICK):
        protocol, waiting = self._protocol, select.poll()
        if self._is_open:
            wanted = select.POLLIN if len(protocol.stdin) < _BUFFER else 0
            waiting.register(
                self._connection, wanted | (select.POLLOUT if protocol.outgoing else 0)
            )
        if self._stdin and protocol.stdin:
            waiting.register(self._stdin, select.POLLOUT)
        for pipe in self._outputs if len(protocol.outgoing) < _BUFFER else ():
            waiting.register(pipe, select.POLLIN)
        ready = dict(waiting.poll(seconds * 1000))
        while self._is_open and (self.is_frozen or self._node.is_silent):
            time.sleep(_TICK)

        for pipe, channel in list(self._outputs.items()):
            if pipe.fileno() in ready:
                if data := pipe.read(_CHUNK):
                    protocol.send(channel, data)
                else:
                    del self._outputs[pipe]
                    protocol.has_input_ended = True  # containerd ends it with either output.
        if self._is_open:
            self._exchange()
        if not self._is_open:
            protocol.outgoing.clear()
        self._feed_process()

    def _exchange(self):
        protocol, would_block = self._protocol, (ssl.SSLWantReadError, ssl.SSLWantWriteError)
        try:
            with contextlib.suppress(*would_block):
                while protocol.outgoing:
                    del protocol.outgoing[: self._connection.send(protocol.outgoing[:_CHUNK])]
            with contextlib.suppress(*would_block):
                while len(protocol.stdin) < _BUFFER:
                    if not (data := self._connection.recv(_CHUNK)):
                        raise ConnectionResetError
                    protocol.feed(data)
        except OSError:
            self.cut()
        if protocol.has_peer_left:
            self.cut()

    def _feed_process(self):
        pending = self._protocol.stdin
        if not self._stdin:
            return
        try:
            del pending[: self._stdin.write(pending) or 0]
        except BrokenPipeError:
            pending.clear()
        if not pending and (self._protocol.has_input_ended or not self._is_open):
            self._stdin.close()
            self._stdin = None
