"""Reaches a machine over SSH, directly or through jump hosts."""

import contextlib
import getpass
import logging
import shlex
import socket
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import paramiko
import platformdirs

from accelbench import errors
from accelbench.config.ssh_address import SshAddress
from accelbench.files import user_path
from accelbench.remote import ssh_config, ssh_login
from accelbench.remote.host_keys import HostKeys, Published
from accelbench.remote.session import Link, agent_arguments
from accelbench.remote.subprocess_link import SubprocessLink

# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").setLevel(logging.CRITICAL + 1)

_FAST_CIPHER = "aes128-gcm@openssh.com"
_LOGIN_SECONDS = 30
_KEEPALIVE_SECONDS = 5


class ServerBusy(errors.VirtualMachine.UnreachableError):
    """The server hung up before the login, as a busy one does (OpenSSH's MaxStartups)."""


def known_hosts_file(chosen: str | None) -> Path:
    default = platformdirs.user_state_path("accelbench") / "known_hosts"
    return user_path(chosen) if chosen else default


@dataclass(frozen=True)
class Hop:
    host: str
    port: int
    user: str
    key_files: tuple[str, ...]
    proxy_command: str | None
    proxy_jump: str | None

    def __str__(self) -> str:
        return f"{self.user}@{self.host}:{self.port}"


@dataclass(frozen=True)
class SshRoute:
    """What is left unsaid here is taken from ~/.ssh/config."""

    address: SshAddress
    known_hosts: Path
    connect_timeout: float
    key_file: str | None = None
    password: str | None = field(default=None, repr=False)
    jump_hosts: tuple[SshAddress, ...] = ()
    proxy_command: str | None = None
    wrapper: tuple[str, ...] = ()
    """A command that is given the agent's, and starts it."""
    published_keys: Published | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return str(self.address)

    def resolved(self) -> Hop:
        return self._resolve(self.address)

    def check(self) -> None:
        """Logs in and out."""
        with contextlib.ExitStack() as connections:
            self._connect(connections)

    def open(self) -> Link:
        # sh starts it, because the login shell may be one with another syntax.
        agent = f"exec {shlex.join([*self.wrapper, 'python3', *agent_arguments()])} 2>&1"
        with contextlib.ExitStack() as connections:
            connection = self._connect(connections)
            try:
                channel = connection.open_session(timeout=_LOGIN_SECONDS)
                _execute(channel, shlex.join(["exec", "sh", "-c", agent]))
            except (OSError, EOFError, paramiko.SSHException) as error:
                raise ServerBusy(f"Cannot start a command on {self}: {error}.") from None
            return _ChannelLink(channel, connections.pop_all())

    def _connect(self, connections: contextlib.ExitStack) -> paramiko.Transport:
        target = self.resolved()
        jumps = self.jump_hosts or SshAddress.parse_chain(target.proxy_jump)
        previous = None
        for hop in map(self._resolve, jumps):
            previous = self._enter(hop, previous, connections, is_target=False)
        return self._enter(target, previous, connections, is_target=True)

    def _resolve(self, address: SshAddress) -> Hop:
        settings = ssh_config.look_up(address)
        key_files = [self.key_file] if self.key_file else []
        return Hop(
            host=settings.host,
            port=settings.port,
            user=settings.user or getpass.getuser(),
            key_files=(*key_files, *settings.key_files),
            proxy_command=self.proxy_command or settings.proxy_command,
            proxy_jump=settings.proxy_jump,
        )

    def _enter(
        self,
        hop: Hop,
        through: paramiko.Transport | None,
        connections: contextlib.ExitStack,
        *,
        is_target: bool,
    ) -> paramiko.Transport:
        name = str(hop) if is_target else f"jump host {hop}"
        password, published = (self.password, self.published_keys) if is_target else (None, None)
        try:
            stream = self._dial(hop, through)
        except (OSError, EOFError, UnicodeError, paramiko.SSHException) as error:
            raise errors.VirtualMachine.UnreachableError(
                f"Cannot reach {name}: {self._describe(error)}."
            ) from None
        connection = paramiko.Transport(stream)
        connections.callback(_close, stream)
        connections.callback(_close, connection)
        host_keys = HostKeys(self.known_hosts, hop.host, hop.port, published)
        _prefer(connection, host_keys)
        connection.banner_timeout = self.connect_timeout
        connection.handshake_timeout = connection.auth_timeout = _LOGIN_SECONDS
        try:
            connection.start_client(timeout=self.connect_timeout + _LOGIN_SECONDS)
            if not connection.initial_kex_done:  # Out of time, paramiko just returns.
                raise EOFError("the server did not finish the key exchange in time")
            host_keys.check(connection.get_remote_server_key())
            ssh_login.log_in(
                connection, user=hop.user, key_files=hop.key_files, password=password, where=name
            )
        except (OSError, EOFError, paramiko.SSHException) as error:
            if isinstance(error.__context__, TimeoutError):
                raise errors.VirtualMachine.UnreachableError(
                    f"Cannot reach {name}: the port is open, but no SSH server answered "
                    f"within {self.connect_timeout:g} s."
                ) from None
            raise ServerBusy(f"Cannot reach {name}: {self._describe(error)}.") from None
        return connection

    def _dial(self, hop: Hop, through: paramiko.Transport | None) -> Any:
        if through:
            return through.open_channel(
                "direct-tcpip", (hop.host, hop.port), ("", 0), timeout=self.connect_timeout
            )
        if hop.proxy_command:
            return SubprocessLink(["sh", "-c", hop.proxy_command])
        stream = socket.create_connection((hop.host, hop.port), self.connect_timeout)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # 40 ms a command otherwise.
        # Probes draw a reset from a machine that has rebooted. They never end a connection
        # themselves: how long a silence may last is the user's choice.
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        if hasattr(socket, "TCP_KEEPIDLE"):
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEPALIVE_SECONDS)
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, _KEEPALIVE_SECONDS)
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 127)
        return stream

    def _describe(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return f"the connection timed out after {self.connect_timeout:g} s"
        if isinstance(error, socket.gaierror):
            return f"its name does not resolve ({error.strerror})"
        if isinstance(error, UnicodeError):
            return "a part of its name is empty or too long"
        if isinstance(error, paramiko.ChannelException):
            return f"the jump host could not connect to it ({error.text})"
        cause = error.strerror if isinstance(error, OSError) else None
        return (cause or str(error) or "the server closed the connection").rstrip(".")


def _prefer(connection: paramiko.Transport, host_keys: HostKeys) -> None:
    """Puts the fastest cipher first, and the type of host key that is pinned."""
    options = connection.get_security_options()
    options.ciphers = sorted(options.ciphers, key=lambda cipher: cipher != _FAST_CIPHER)
    with contextlib.suppress(OSError):  # The check that follows reports an unreadable file.
        pinned = host_keys.pinned()
        options.key_types = sorted(
            options.key_types,
            key=lambda name: ("ssh-rsa" if name.startswith("rsa-") else name) not in pinned,
        )


def _close(resource: Link | paramiko.Channel | paramiko.Transport) -> None:
    """Closing a channel, such as one through a jump host, tells a server that may be gone."""
    with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
        resource.close()


def _execute(channel: paramiko.Channel, command: str) -> None:
    """paramiko would wait for the server's answer for ever."""
    limit = threading.Timer(_LOGIN_SECONDS, _close, [channel])
    limit.daemon = True
    limit.start()
    try:
        channel.exec_command(command)
    finally:
        limit.cancel()


class _ChannelLink:
    """A channel that takes its connections along when it closes."""

    def __init__(self, channel: paramiko.Channel, connections: contextlib.ExitStack) -> None:
        self.sendall = channel.sendall
        self.recv = channel.recv
        self.settimeout = channel.settimeout
        self._connections = connections

    def close(self) -> None:
        self._connections.close()
