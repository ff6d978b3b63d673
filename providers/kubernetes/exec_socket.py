"""A WebSocket to the API server, with the TLS and proxy settings of the official client.

That client's own `stream` reads and writes on one thread, keeps all output, and has no timeout.
"""

import contextlib
import select
import socket
import ssl
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from accelbench import errors

_T = TypeVar("_T")

# Every cluster and gateway speaks it. All that v5 adds is a way to close standard input.
_PROTOCOL = "v4.channel.k8s.io"
_CONNECT_SECONDS = 45
"""The API server answers once it has reached the kubelet, and tries that for 30."""


class Refused(Exception):
    def __init__(self, status: int, body: bytes) -> None:
        self.status = status
        self.body = body


class SharedSocket:
    """A socket for two threads. OpenSSL corrupts a connection that they use at the same moment."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        self._timeout = connection.gettimeout()
        connection.setblocking(False)
        # Closed only once no thread can wait on its number, which another file might get.
        weakref.finalize(self, connection.close)

    def gettimeout(self) -> float | None:
        return self._timeout

    def settimeout(self, seconds: float | None) -> None:
        self._timeout = seconds

    def send(self, data: bytes) -> int:
        return self._when_ready(select.POLLOUT, lambda: self._connection.send(data))

    def recv(self, size: int) -> bytes:
        return self._when_ready(select.POLLIN, lambda: self._connection.recv(size))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._connection, socket.SHUT_RDWR)  # Below TLS, and wakes both.

    def _when_ready(self, event: int, action: Callable[[], _T]) -> _T:
        while True:
            try:
                with self._lock:
                    return action()
            except ssl.SSLWantReadError:
                awaited = select.POLLIN
            except ssl.SSLWantWriteError:
                awaited = select.POLLOUT
            except BlockingIOError:
                awaited = event
            poller = select.poll()
            poller.register(self._connection, awaited)
            if not poller.poll(self._timeout and self._timeout * 1000):
                raise TimeoutError(f"nothing moved for {self._timeout:g} s")


@contextlib.contextmanager
def as_os_errors() -> Iterator[None]:
    import websocket

    try:
        yield
    except websocket.WebSocketBadStatusException as error:
        raise Refused(error.status_code, error.resp_body or b"") from None
    except websocket.WebSocketTimeoutException:
        raise TimeoutError("the stream went silent") from None
    except websocket.WebSocketConnectionClosedException:
        raise ConnectionError("the stream was cut") from None
    except websocket.WebSocketException as error:
        raise ConnectionError(str(error)) from None


def connect(url: str, configuration: Any, headers: Iterable[tuple[str, str]]) -> Any:
    """Returns a `websocket.WebSocket` on a `SharedSocket`. Raises `Refused` or `OSError`."""
    import websocket

    connection = _dial(url, configuration)
    with contextlib.ExitStack() as on_failure, as_os_errors():
        on_failure.callback(connection.close)
        if url.startswith("https:"):
            name = configuration.tls_server_name or urlsplit(url).hostname
            connection = _tls(configuration).wrap_socket(connection, server_hostname=name)
        opened: Any = websocket.WebSocket(skip_utf8_validation=True)
        opened.connect(
            "ws" + url.removeprefix("http"),
            socket=SharedSocket(connection),
            header=[*(f"{name}: {value}" for name, value in headers), "User-Agent: accelbench"],
            subprotocols=[_PROTOCOL],
            redirect_limit=0,  # The credentials would go along.
        )
        on_failure.pop_all()
    return opened


def _tls(configuration: Any) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not configuration.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    elif configuration.ssl_ca_cert or configuration.ca_cert_data:
        context.load_verify_locations(configuration.ssl_ca_cert, cadata=configuration.ca_cert_data)
    else:
        context.load_default_certs()
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return context


def proxy_for(url: str, configuration: Any) -> str | None:
    """Raises for one that the client's other calls could pass, and exec could not."""
    from kubernetes.client.rest import should_bypass_proxies

    if not configuration.proxy or should_bypass_proxies(url, configuration.no_proxy or ""):
        return None
    if (scheme := urlsplit(configuration.proxy).scheme) not in ("http", "socks5", "socks5h"):
        raise errors.Setup.InvalidSetupError(
            f"Commands cannot reach a pod through a proxy whose address begins with {scheme}://.",
            remedy="Give an http:// or socks5:// one as `proxy-url` or HTTPS_PROXY.",
        )
    return str(configuration.proxy)


def _dial(url: str, configuration: Any) -> socket.socket:
    server = urlsplit(url)
    address = server.hostname or "", server.port or (443 if server.scheme == "https" else 80)
    if proxy := proxy_for(url, configuration):
        connection = _tunnel(proxy, address)
    else:
        connection = socket.create_connection(address, _CONNECT_SECONDS)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _tunnel(proxy_url: str, address: tuple[str, int]) -> socket.socket:
    import base64
    import http.client

    proxy = urlsplit(proxy_url)
    user, password = (each and unquote(each) for each in (proxy.username, proxy.password))
    if proxy.scheme in ("socks5", "socks5h"):
        import socks  # The client's other calls have needed it before this.

        through = {"proxy_addr": proxy.hostname, "proxy_port": proxy.port}
        login = {"proxy_username": user, "proxy_password": password}
        tunnel: socket.socket = socks.create_connection(
            address, _CONNECT_SECONDS, proxy_type=socks.SOCKS5, **through, **login
        )
        return tunnel
    token = base64.b64encode(f"{user}:{password or ''}".encode()).decode()
    client = http.client.HTTPConnection(proxy.hostname or "", proxy.port, _CONNECT_SECONDS)
    client.set_tunnel(*address, headers={"Proxy-Authorization": f"Basic {token}"} if user else {})
    try:
        client.connect()
    except http.client.HTTPException as error:
        raise ConnectionError(f"its proxy answered with {error!r}") from None
    assert client.sock
    return client.sock
