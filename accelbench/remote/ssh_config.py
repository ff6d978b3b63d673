"""~/.ssh/config as OpenSSH reads it. paramiko matches, on lines that it cannot misread."""

import glob
import logging
import re
import shlex
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import paramiko

from accelbench import errors
from accelbench.config.ssh_address import SshAddress
from accelbench.files import user_path

_log = logging.getLogger(__name__)

_FOLDER = Path("~/.ssh")
_SETTING = re.compile(r"\s*(\w+)(?:\s*=\s*|\s+)(.*)")
_COMMENT = re.compile(r'\s+#[^"]*$')
_EVERY_HOST, _NO_HOST = "Host *", "Host !*"
_BARE_CRITERIA = ("all", "canonical", "final")
_CRITERIA = (*_BARE_CRITERIA, "exec", "host", "originalhost", "user", "localuser")
_DEEPEST_INCLUDE = 16
_EXEC_SECONDS = 120
"""Long enough for a command that has the user sign in."""


class _Config(paramiko.SSHConfig):
    """paramiko would wait for ever for the command of a `Match exec`, and give it our stdin."""

    def _does_match(
        self, criteria: list[Any], host: str, canonical: bool, final: bool, options: Any
    ) -> bool:
        base: Any = super()

        def holds(criterion: dict[str, Any]) -> bool:
            if criterion["type"] != "exec":
                return bool(base._does_match([criterion], host, canonical, final, options))
            command = base._tokenize(options, host, "match-exec", criterion["param"])
            return _succeeds(command, host) != bool(criterion["negate"])

        return bool(criteria) and all(map(holds, criteria))


def _succeeds(command: str, host: str) -> bool:
    nothing = subprocess.DEVNULL
    try:
        argv = ["bash", "-c", command]
        return not subprocess.call(argv, stdin=nothing, stdout=nothing, timeout=_EXEC_SECONDS)
    except subprocess.TimeoutExpired:
        raise errors.VirtualMachine.UnreachableError(
            f"Cannot reach {host}: `Match exec {command}` in {_FOLDER}/config did not end within "
            f"{_EXEC_SECONDS:g} s."
        ) from None


class Settings(NamedTuple):
    host: str
    port: int
    user: str | None
    key_files: tuple[str, ...]
    proxy_command: str | None
    proxy_jump: str | None


def look_up(address: SshAddress) -> Settings:
    path = (_FOLDER / "config").expanduser()
    # The first value counts, so these become a ProxyCommand's %p and %r.
    given = [f"Port {address.port}"] * bool(address.port)
    given += [f"User {shlex.quote(address.user or '')}"] * bool(address.user)
    try:
        found = _resolve(_extend(given, path, address.host, _EVERY_HOST), address.host)
    except (OSError, ValueError, paramiko.SSHException) as error:
        if not isinstance(error, FileNotFoundError):
            _log.warning("Ignoring %s: %s", path, error)
        found = paramiko.SSHConfigDict()

    port = str(address.port or found.get("port", 22))
    try:
        if not (port.isdecimal() and 0 < int(port) < 65536):
            raise ValueError(f"'{port}' is not a port.")
        SshAddress.parse_chain(found.get("proxyjump"))
    except ValueError as error:
        raise errors.Config.InvalidValue(f"{path}, for {address.host}: {error}") from None
    return Settings(
        host=found.get("hostname", address.host),
        port=int(port),
        user=address.user or found.get("user"),
        key_files=tuple(name for name in found.get("identityfile", ()) if name != "none"),
        proxy_command=found.get("proxycommand"),
        proxy_jump=found.get("proxyjump"),
    )


def _resolve(lines: list[str], host: str) -> paramiko.SSHConfigDict:
    """To make a name canonical, paramiko requires CanonicalDomains and overwrites HostName."""
    plain = _match(["CanonicalizeHostname no", *lines], host)
    return (
        _match(lines, host) if "canonicaldomains" in plain and plain["hostname"] == host else plain
    )


def _match(lines: list[str], host: str) -> paramiko.SSHConfigDict:
    return _Config.from_text("\n".join(lines)).lookup(host)


def _extend(lines: list[str], path: Path, host: str, block: str, depth: int = 0) -> list[str]:
    """Adds the file's lines, and in their places those that it includes for the host."""
    if depth > _DEEPEST_INCLUDE:
        raise ValueError(f"{path} includes itself")
    for line in path.read_text("utf-8-sig", "replace").splitlines():
        if not (setting := _SETTING.fullmatch(line)):
            continue
        key, value = setting[1].lower(), setting[2]
        if key != "proxycommand":
            value = _COMMENT.sub("", value)
        if key in ("host", "match"):
            block = f"Host {value}" if key == "host" else _match_line(value)
            lines.append(block)
        elif key != "include":
            lines.append(f"{key} {value}")
        elif block == _EVERY_HOST or "applies" in _resolve([*lines, "Applies yes"], host):
            for included in _included(value):
                _extend(lines, included, host, block, depth + 1).append(block)
    return lines


def _included(patterns: str) -> list[Path]:
    folder = _FOLDER.expanduser()
    return [
        folder / name
        for pattern in shlex.split(patterns)
        for name in sorted(glob.glob(str(user_path(pattern)), root_dir=folder))
        if (folder / name).is_file()
    ]


def _match_line(criteria: str) -> str:
    """paramiko takes a criterion for true if it does not know it, or if it has a capital letter."""
    words, line = iter(shlex.split(criteria)), ["Match"]
    for word in words:
        name, _, value = word.partition("=")
        if (criterion := name.lower().lstrip("!")) not in _CRITERIA:
            return _NO_HOST
        line.append(name.lower())
        if criterion not in _BARE_CRITERIA:
            line.append(value or next(words, ""))
    return shlex.join(line)
