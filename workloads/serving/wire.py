"""HTTP connections that hand over a response's bytes as they arrive.

A general client wakes a task for each chunk, which halves the rate and delays the clock.
"""

import asyncio
import ssl
from typing import Protocol, cast
from urllib.parse import quote, urlsplit

import httptools


class Receiver(Protocol):
    def on_head(self, status: int, headers: dict[str, str]) -> None: ...

    def on_body(self, data: bytes) -> None: ...

    def on_end(self, error: str | None) -> None:
        """The response is over, or with an error, its connection is."""


class Connection(asyncio.Protocol):
    """The methods named `on_...` are the parser's callbacks."""

    def __init__(self, idle: dict["Connection", None]) -> None:
        self._idle = idle
        self._receiver: Receiver | None = None
        self._parts: list[bytes] = []
        self.on_body = self._parts.append
        self._parser = httptools.HttpResponseParser(self)
        self._headers: dict[str, str] = {}
        self._status = 0
        self._has_news = self._is_complete = self._keeps_alive = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def send(self, message: bytes, receiver: Receiver) -> None:
        self._receiver, self._headers = receiver, {}
        if self._transport.is_closing():
            self._end("the server closed the connection")
        else:
            self._transport.write(message)

    def close(self) -> None:
        """The receiver hears no more."""
        self._receiver = None
        self._idle.pop(self, None)
        self._transport.abort()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        self._has_news = self._status >= 200  # Others only announce the response.

    def on_message_complete(self) -> None:
        self._is_complete = self._status >= 200
        self._keeps_alive = self._parser.should_keep_alive()

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._end("what came is not HTTP")
            return
        if self._has_news and self._receiver:
            self._has_news = False
            self._receiver.on_head(self._status, self._headers)
        if self._parts and self._receiver:
            body = b"".join(self._parts)
            self._parts.clear()
            self._receiver.on_body(body)
        if self._is_complete:
            self._is_complete = False
            self._end(None)

    def connection_lost(self, error: Exception | None) -> None:
        self._end("the server closed the connection")

    def _end(self, error: str | None) -> None:
        receiver, self._receiver = self._receiver, None
        if receiver and self._keeps_alive and not error:
            self._idle[self] = None
        else:
            self.close()
        if receiver:
            receiver.on_end(error)


class Connections:
    """As many as are needed, and through no proxy, as a wait for either would be timed."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url = parts = urlsplit(url)
        self._tls = ssl.create_default_context() if parts.scheme == "https" else None
        host = parts.netloc.encode("idna").decode()
        self._head = "".join(f"{n}: {v}\r\n" for n, v in {"Host": host, **headers}.items())
        self._prefix = quote(parts.path, safe="/%:@")
        self._idle: dict[Connection, None] = {}

    def post(self, path: str, content: bytes) -> bytes:
        head = f"POST {self._prefix}{path} HTTP/1.1\r\n{self._head}Content-Length: {len(content)}"
        return b"%b\r\n\r\n%b" % (head.encode(), content)

    def idle(self) -> Connection | None:
        """The last one used, which the server is the least likely to have closed."""
        return self._idle.popitem()[0] if self._idle else None

    async def open(self) -> Connection:
        port = self._url.port or (443 if self._tls else 80)
        _, connection = await asyncio.get_running_loop().create_connection(
            lambda: Connection(self._idle), self._url.hostname or "", port, ssl=self._tls
        )
        return connection

    def close(self) -> None:
        while connection := self.idle():
            connection.close()
