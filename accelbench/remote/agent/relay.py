"""An agent that outlives its connections, and the process that joins each of them to it.

The first connection starts the agent as a daemon. It listens on a socket of the abstract
namespace, which needs no folder, and goes away with its owner.
"""

from __future__ import annotations

import contextlib
import io
import os
import select
import socket
import struct
import time
from typing import Any

from . import server, stream, wire

_CREDENTIALS = struct.Struct("iII")


class _Socket(socket.socket):
    def __init__(self, fileno: int | None = None) -> None:
        super().__init__(socket.AF_UNIX, socket.SOCK_STREAM, fileno=fileno)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.shutdown(socket.SHUT_RDWR)  # Wakes the threads that wait on it.
        super().close()

    def is_same_user(self) -> bool:
        """An abstract socket has no permissions, so each end checks the other."""
        peer = self.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        return bool(_CREDENTIALS.unpack(peer)[1] == os.geteuid())


def _connect(name: str) -> _Socket | None:
    connection = _Socket()
    if connection.connect_ex(f"\0{name}") == 0 and connection.is_same_user():
        return connection
    connection.close()
    return None


def _dismiss_others(prefix: str) -> None:
    """The agent of a killed controller would go on with its commands, and wait for it."""
    with contextlib.suppress(OSError), open("/proc/net/unix", errors="replace") as table:
        names = {line.rstrip().rpartition(" @")[2] for line in table}
        for name in names:
            if name.startswith(prefix) and (other := _connect(name)):
                with contextlib.suppress(OSError), other:
                    other.sendall(stream.END)
                    other.settimeout(1)
                    while other.recv(wire.CHUNK):
                        pass


def _start_agent(name: str, terms: dict[str, Any], link: tuple[io.IOBase, ...]) -> None:
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{name}")
        listener.listen()
        if os.fork():
            return
        try:
            os.setsid()
            for file in link:
                file.close()
            kept = stream.Stream(terms["heartbeat_seconds"], terms["silence_seconds"])
            server.in_background(_accept, listener, kept)
            server.in_background(_end_when_abandoned, kept, terms["lease_seconds"])
            server.Server(kept.sendall).serve(kept.recv)
            kept.close()
        finally:
            os._exit(0)


def _accept(listener: socket.socket, kept: stream.Stream) -> None:
    while True:
        connection = _Socket(listener.accept()[0].detach())
        if connection.is_same_user():
            server.in_background(kept.carry, connection)
        else:
            connection.close()


def _end_when_abandoned(kept: stream.Stream, seconds: float) -> None:
    while (left := kept.last_heard + seconds - time.monotonic()) > 0:
        time.sleep(left)
    kept.close()


def _relay(reader: io.BufferedReader, writer: io.BufferedWriter, agent: _Socket) -> None:
    def upward() -> None:
        with contextlib.suppress(OSError):
            while data := reader.read1(wire.CHUNK):
                agent.sendall(data)
        agent.shutdown(socket.SHUT_RDWR)

    def downward() -> None:
        with contextlib.suppress(OSError):
            while data := agent.recv(wire.CHUNK):
                writer.write(data)
                writer.flush()

    server.in_background(upward)
    last_words = server.in_background(downward)
    # A stream that nobody closes would hold both threads for ever. The agent hangs up on it.
    hangup = select.poll()
    hangup.register(agent, select.POLLHUP)
    hangup.poll()
    last_words.join(1)


def main() -> None:
    # containerd closes our input once either output ends, so standard error has to stay open.
    stderr = os.fdopen(os.dup(2), "wb")
    reader, writer = server.greet()
    terms = wire.decode(wire.read_frame(reader.read)[2])
    name = terms["prefix"] + terms["name"]
    if terms["is_first"]:
        _dismiss_others(terms["prefix"])
        _start_agent(name, terms, (reader, writer, stderr))
    if agent := _connect(name):
        _relay(reader, writer, agent)
    else:
        writer.write(stream.END)
        writer.flush()
    os._exit(0)
