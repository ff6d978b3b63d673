"""Runs on machines that have no sshd, on their own Python, 3.8 or newer.

`serve` runs a line of shell for whoever proves that they have the key, and `ask` does for `mpiexec`
what ssh does. The key itself never crosses the network, and a proof is good for one connection.
"""

from __future__ import annotations

import contextlib
import hmac
import os
import selectors
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from io import BufferedReader

_HEADER = struct.Struct("!BI")
_EXIT = 0
"""A frame's kind is this, or the number of the stream that its bytes are for."""
_CHALLENGE_BYTES, _PROOF_BYTES, _MOST_LINE_BYTES = 32, 32, 1 << 20
_GREETING_SECONDS = 30
_LOST = 255
"""As ssh has it."""


def serve(key_file: str, address: str, port_file: str) -> None:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    server = socket.create_server((address, 0), family=family)
    with open(f"{port_file}.partial", "w") as file:
        file.write(str(server.getsockname()[1]))
    os.replace(file.name, port_file)
    while True:
        try:
            caller, _ = server.accept()
            threading.Thread(target=_answer, args=(caller, key_file), daemon=True).start()
        except (OSError, RuntimeError):  # Strangers hold all its files or threads, for a while.
            time.sleep(0.1)


def _answer(connection: socket.socket, key_file: str) -> None:
    with connection, connection.makefile("rb") as incoming, contextlib.suppress(OSError, EOFError):
        connection.settimeout(_GREETING_SECONDS)
        connection.sendall(challenge := os.urandom(_CHALLENGE_BYTES))
        proof, (_, line) = _read(incoming, _PROOF_BYTES), _read_frame(incoming)
        if hmac.compare_digest(proof, _proof(key_file, challenge, line)):
            _keep_alive(connection)
            _run(line, connection)


def _run(line: bytes, connection: socket.socket) -> None:
    child = subprocess.Popen(
        [b"bash", b"-c", line],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )
    with child, selectors.DefaultSelector() as selector:
        assert child.stdout is not None
        assert child.stderr is not None
        selector.register(connection, selectors.EVENT_READ, None)
        selector.register(child.stdout, selectors.EVENT_READ, 1)
        selector.register(child.stderr, selectors.EVENT_READ, 2)
        try:
            while len(selector.get_map()) > 1:
                for ready, _ in selector.select():
                    if not ready.data:
                        raise EOFError  # The client has no more to say, so it is gone.
                    if data := os.read(ready.fd, 1 << 16):
                        _send(connection, ready.data, data)
                    else:
                        selector.unregister(ready.fd)
        except (OSError, EOFError):
            os.killpg(child.pid, signal.SIGKILL)
            raise
        status = child.wait()
    _send(connection, _EXIT, bytes([status if status >= 0 else 128 - status]))


def ask(key_file: str, address: str, port: str, line: str) -> int:
    words = os.fsencode(line)
    try:
        with socket.create_connection((address, int(port)), _GREETING_SECONDS) as connection:
            incoming = connection.makefile("rb")
            connection.sendall(_proof(key_file, _read(incoming, _CHALLENGE_BYTES), words))
            _send(connection, 0, words)
            _keep_alive(connection)
            while True:
                kind, data = _read_frame(incoming)
                if kind == _EXIT:
                    return data[0]
                stream = sys.stdout.buffer if kind == 1 else sys.stderr.buffer
                stream.write(data)
                stream.flush()
    except (OSError, EOFError) as error:
        sys.stderr.write(f"{address}, port {port}: {str(error) or 'the connection was closed'}\n")
        return _LOST


def _proof(key_file: str, challenge: bytes, line: bytes) -> bytes:
    with open(key_file, "rb") as file:
        return hmac.digest(file.read(), challenge + line, "sha256")


def _keep_alive(connection: socket.socket) -> None:
    """A machine that died without a word is noticed within a minute."""
    connection.settimeout(None)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in (("TCP_KEEPIDLE", 10), ("TCP_KEEPINTVL", 5), ("TCP_KEEPCNT", 10)):
        connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _send(connection: socket.socket, kind: int, data: bytes) -> None:
    connection.sendall(_HEADER.pack(kind, len(data)) + data)


def _read_frame(incoming: BufferedReader) -> tuple[int, bytes]:
    kind, size = _HEADER.unpack(_read(incoming, _HEADER.size))
    if size > _MOST_LINE_BYTES:
        raise EOFError
    return kind, _read(incoming, size)


def _read(incoming: BufferedReader, size: int) -> bytes:
    if len(data := incoming.read(size)) < size:
        raise EOFError
    return data


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(*sys.argv[2:])
    sys.exit(ask(*sys.argv[2:]))
