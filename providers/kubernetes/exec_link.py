"""The standard streams of a process that exec has started, as a socket.

The first byte of each WebSocket message names its channel. How the process ended, or why it did not
start, comes last, as a Status in JSON.
"""

import io
import json
import re
from typing import Any

from accelbench import errors
from accelbench.providers.kubernetes import exec_socket
from accelbench.remote.agent import wire

_STDIN, _STDOUT, _STDERR, _STATUS = (bytes([number]) for number in range(4))
_KEPT_BYTES = 4000
# In the words of runc, crun and gVisor, and of a shell.
_MISSING = re.compile(
    r"\b(bash|python3|sh)[\"'`]?:? (executable file )?not found"
    r"|error finding executable \"(bash|python3|sh)\""
)
_KILLED = re.compile(r"\b(137|143)$")


class ExecLink:
    """One thread may send while another receives."""

    def __init__(self, websocket: Any) -> None:
        self._websocket = websocket
        self._socket: exec_socket.SharedSocket = websocket.sock
        self._stdout = io.BytesIO()
        self._stderr: bytes | None = b""
        self.settimeout = self._socket.settimeout
        self.close = self._socket.close

    def sendall(self, data: bytes) -> None:
        with exec_socket.as_os_errors():
            self._websocket.send_binary(_STDIN + data)

    def recv(self, size: int) -> bytes:
        while not (data := self._stdout.read(size)):
            with exec_socket.as_os_errors():
                message = self._websocket.recv()
            if not isinstance(message, bytes):  # That of a closed stream is an empty text.
                return b""
            channel, payload = message[:1], message[1:]
            if channel == _STDOUT:
                self._stdout = io.BytesIO(payload)
                if payload.endswith(wire.GREETING):  # So what the shells warned of did no harm.
                    self._stderr = None
            elif channel == _STDERR and self._stderr is not None:
                self._stderr = (self._stderr + payload)[-_KEPT_BYTES:]
            elif channel == _STATUS and payload:
                raise failure(payload, (self._stderr or b"").decode(errors="replace"))
        return data


def failure(status: bytes, stderr: str) -> Exception:
    """An `OSError` if another try may go better."""
    try:
        said = str(json.loads(status).get("message") or "the stream was closed")
    except (ValueError, AttributeError):
        said = status.decode(errors="replace")
    if missing := _MISSING.search(f"{stderr}\n{said}"):
        return errors.Setup.InvalidSetupError(
            f"its image has no {missing[1] or missing[3]}. "
            "Give --container_image one that has bash and python3."
        )
    last_line = stderr.strip().rpartition("\n")[2]
    if last_line and not _KILLED.search(said):
        return errors.Setup.InvalidSetupError(f"python3 (3.8 or newer) did not start: {last_line}")
    return ConnectionError(" ".join(said.split())[:500])
