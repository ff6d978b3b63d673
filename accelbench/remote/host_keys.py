"""Host keys, pinned on first use in a file of OpenSSH's known_hosts format."""

import logging
import shlex
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import BinaryIO

import paramiko

from accelbench import errors, files

_log = logging.getLogger(__name__)
_KNOWN_HOSTS = files.Kind.marked(
    "a known_hosts file", rb"(?m)\A(\s*#.*)*\s*\Z|^\S+( \S+)?\s+(ssh-|ecdsa-|sk-)\S+\s+AAAA"
)


Published = Callable[[], Mapping[str, str] | None]
"""Asks a cloud for a machine's keys as they are now. None means that it cannot tell."""


class HostKeys:
    def __init__(
        self, path: Path, host: str, port: int, published: Published | None = None
    ) -> None:
        self._path = path
        self._published = published
        self._name = host if port == 22 else f"[{host}]:{port}"

    def pinned(self) -> dict[str, str]:
        """The host's keys in base64, by type."""
        return dict(self._listed())

    def _listed(self, marker: str | None = None) -> list[tuple[str, str]]:
        """The type and key of each line that names the host. A type may have several."""
        text = self._path.read_text("utf-8-sig", "replace") if self._path.exists() else ""
        rows = (line.split() for line in text.splitlines() if not line.lstrip().startswith("#"))
        if marker:
            rows = (row[1:] for row in rows if row[:1] == [marker])
        return [(row[1], row[2]) for row in rows if row[2:] and self._is_named_by(row[0])]

    def _is_named_by(self, field: str) -> bool:
        names = {self._name, self._name.lower()}
        if field.startswith("|1|"):
            try:
                return any(paramiko.HostKeys.hash_host(name, field) == field for name in names)
            except (ValueError, AssertionError):
                return False
        # Only * and ? are wild. Brackets go around a host that has a port.
        patterns = field.lower().replace("[", "[[]").split(",")
        matching = [p for p in patterns if fnmatchcase(self._name.lower(), p.removeprefix("!"))]
        return bool(matching) and not any(pattern.startswith("!") for pattern in matching)

    def check(self, key: paramiko.PKey) -> None:
        offered = key.get_name(), key.get_base64()
        try:
            if offered in self._listed("@revoked"):
                raise errors.VirtualMachine.AuthError(
                    f"The host key of {self._name}, {key.fingerprint}, is revoked in {self._path}."
                )
            if offered not in self._listed() and self._is_vouched_for(key):
                return
            trusted = self._listed() or self._pin(key)
        except OSError as error:
            raise errors.Setup.InvalidSetupError(
                f"Cannot keep host keys in {self._path}: {error.strerror}."
            ) from None
        if offered not in trusted:
            forget = shlex.join(["ssh-keygen", "-R", self._name, "-f", str(self._path)])
            raise errors.VirtualMachine.AuthError(
                f"The host key of {self._name} has changed; it is now {key.fingerprint}. "
                f"If the machine was reinstalled, forget the old key with: {forget}"
            )

    def _is_vouched_for(self, key: paramiko.PKey) -> bool:
        """False if there is nobody to ask."""
        if not self._published or (keys := self._published()) is None:
            return False
        if keys.get(key.get_name()) != key.get_base64():
            raise errors.VirtualMachine.AuthError(
                f"The host key of {self._name}, {key.fingerprint}, is not one that the machine "
                "has published through its cloud."
            )
        self.trust({key.get_name(): key.get_base64()})
        return True

    def trust(self, keys: Mapping[str, str]) -> None:
        """Pins keys that came by a safer way than the first connection."""
        with self._appending() as file:
            file.write(
                "".join(f"{self._name} {kind} {key}\n" for kind, key in keys.items()).encode()
            )

    def _pin(self, key: paramiko.PKey) -> list[tuple[str, str]]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._appending() as file:
            if not self._listed():  # Another run may have got here first.
                file.write(f"{self._name} {key.get_name()} {key.get_base64()}\n".encode())
                _log.debug("Pinned the host key of %s: %s", self._name, key.fingerprint)
        return self._listed()

    def _appending(self) -> AbstractContextManager[BinaryIO]:
        files.refuse_foreign("ssh_known_hosts", self._path, _KNOWN_HOSTS)
        return files.appending(self._path)
