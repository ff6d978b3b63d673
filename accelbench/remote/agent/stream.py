"""Bytes in both directions that outlast the connections which carry them. Both ends use this.

Each end keeps what it has sent until the other has read it, and sends that again on the next
connection. A packet says where in the stream its bytes belong, so none is taken twice.
"""

from __future__ import annotations

import contextlib
import struct
import threading
import time
from typing import Callable, Protocol

from . import wire

WINDOW = 8 * 1024 * 1024
"""A sender waits while the other end has this much left to read."""
_PARTING_SECONDS = 1

# Where the payload begins, how much its sender has read of the other direction, and its size.
_HEADER = struct.Struct("!QQi")
END = _HEADER.pack(0, 0, -1)
"""The packet by which an end says that it will not come back."""


class Connection(Protocol):
    def sendall(self, data: bytes, /) -> None: ...
    def recv(self, size: int, /) -> bytes: ...
    def settimeout(self, seconds: float | None, /) -> None: ...
    def close(self) -> None:
        """Also wakes the threads that wait in the other methods."""


class Stream:
    def __init__(self, heartbeat_seconds: float, silence_seconds: float) -> None:
        self.last_heard = time.monotonic()
        self.seconds_connected = 0.0
        """A clock that runs only while the other end is heard."""
        self.ended = threading.Event()
        self._heartbeat_seconds = heartbeat_seconds
        self._silence_seconds = silence_seconds
        self._changed = threading.Condition()
        self._connection: Connection | None = None
        self._outbox, self._confirmed = bytearray(), 0
        self._inbox, self._read = bytearray(), 0

    @property
    def is_connected(self) -> bool:
        return self._connection is not None

    def sendall(self, data: bytes) -> None:
        with self._changed:
            self._changed.wait_for(lambda: len(self._outbox) < WINDOW or self.ended.is_set())
            if self.ended.is_set():
                raise BrokenPipeError("the connection was closed")
            self._outbox += data
            self._changed.notify_all()

    def recv(self, size: int) -> bytes:
        """Returns nothing only once the stream has ended."""
        with self._changed:
            self._changed.wait_for(lambda: self._inbox or self.ended.is_set())
            data = bytes(self._inbox[:size])
            del self._inbox[:size]
            self._read += len(data)
            self._changed.notify_all()
            return data

    def close(self) -> None:
        """What was sent before still goes out, if there is a connection and it is quick."""
        with self._changed:
            self.ended.set()
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._connection, _PARTING_SECONDS)
            self._switch_to(None)

    def carry(self, connection: Connection, on_heard: Callable[[], None] = lambda: None) -> str:
        """Uses it, in place of any other, until it fails or the stream ends. Returns the cause."""
        connection.settimeout(self._silence_seconds)
        with self._changed:
            self._switch_to(connection)
        threading.Thread(target=self._write_to, args=(connection,), daemon=True).start()
        try:
            if self._take_packet(connection, on_heard):
                while self._take_packet(connection):
                    pass
        except (OSError, EOFError) as error:
            return str(error) or repr(error)
        finally:
            self._drop(connection)
        self.close()
        return "the other end has left"

    def _take_packet(
        self, connection: Connection, on_heard: Callable[[], None] = lambda: None
    ) -> bool:
        """False if it is the last. `on_heard` comes before anyone can read its bytes."""
        header = wire.read_exactly(connection.recv, _HEADER.size)
        if header == END:
            return False
        offset, confirmed, size = _HEADER.unpack(header)
        payload = wire.read_exactly(connection.recv, size)
        on_heard()
        with self._changed:
            now = time.monotonic()
            self.seconds_connected += min(now - self.last_heard, self._heartbeat_seconds)
            self.last_heard = now
            self._inbox += payload[self._read + len(self._inbox) - offset :]
            if confirmed > self._confirmed:
                del self._outbox[: confirmed - self._confirmed]
                self._confirmed = confirmed
            self._changed.notify_all()
        return True

    def _write_to(self, connection: Connection) -> None:
        sent, reported = 0, -WINDOW  # So the first packet goes out at once.

        def has_news() -> bool:
            is_over = self.ended.is_set() or self._connection is not connection
            has_bytes = max(sent - self._confirmed, 0) < len(self._outbox)
            return is_over or has_bytes or self._read - reported >= WINDOW // 4

        with contextlib.suppress(OSError):
            while True:
                with self._changed:
                    # An empty packet is the heartbeat, which also keeps proxies from idle cuts.
                    self._changed.wait_for(has_news, self._heartbeat_seconds)
                    if self._connection is not connection:
                        return
                    start = max(sent - self._confirmed, 0)
                    offset, reported = self._confirmed + start, self._read
                    payload = self._outbox[start : start + wire.CHUNK]
                    if self.ended.is_set() and not payload:
                        break
                connection.sendall(_HEADER.pack(offset, reported, len(payload)) + payload)
                sent = offset + len(payload)
            connection.sendall(END)
        self._drop(connection)

    def _drop(self, connection: Connection) -> None:
        with self._changed:
            if self._connection is connection:
                self._switch_to(None)

    def _switch_to(self, connection: Connection | None) -> None:
        if self._connection:
            self._connection.close()
        self._connection = connection
        self._changed.notify_all()
