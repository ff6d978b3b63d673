"""The two protocols in which an API server carries exec to a kubelet.

Version 1.34 passes a WebSocket on as it is, unless the client offers `v5.channel.k8s.io`, as
kubectl does. That it translates to SPDY. Both classes only turn bytes into messages, and back.
"""

import base64
import functools
import hashlib
import mmap
import struct
import zlib

from tests.lab.kubernetes.programs import program

STDIN, STDOUT, STDERR, ERROR = range(4)
PROTOCOL = "v4.channel.k8s.io"


class WebSocket:
    offer_header = "Sec-WebSocket-Protocol"

    def __init__(self, headers, channels):
        key = headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
        self.reply_headers = {"Upgrade": "websocket", "Sec-WebSocket-Accept": accept}
        self.outgoing, self.stdin = bytearray(), bytearray()
        self.is_ready, self.has_input_ended, self.has_peer_left = True, False, False
        self._incoming, self._message = bytearray(), b""
        self.send(min(channels - {STDIN}), b"")

    def send(self, channel, data):
        self._frame(2, bytes([channel]) + data)

    def finish(self):
        self._frame(8, struct.pack("!H", 1000))

    def feed(self, data):
        self._incoming += data
        while frame := self._next_frame():
            first, payload = frame
            if first & 15 == 8:
                self.has_peer_left = True
            elif first & 15 == 9:
                self._frame(10, payload)
            elif first & 15 < 8:
                self._message += payload
                if first & 128:
                    self.stdin += self._message[1:] if self._message[:1] == b"\0" else b""
                    self._message = b""

    def _next_frame(self):
        data = self._incoming
        if len(data) < 2:
            return None
        assert data[1] & 128, "A client must mask its frames."
        size = data[1] & 127
        start = {126: 8, 127: 14}.get(size, 6)
        size = int.from_bytes(data[2 : start - 4]) if start > 6 else size
        if len(data) < start + size:
            return None
        mask = (data[start - 4 : start] * (size // 4 + 1))[:size]
        payload = (int.from_bytes(data[start : start + size]) ^ int.from_bytes(mask)).to_bytes(size)
        first = data[0]
        del data[: start + size]
        return first, payload

    def _frame(self, opcode, payload):
        size = len(payload)
        if size < 126:
            length = bytes([size])
        else:
            length = (
                struct.pack("!BH", 126, size) if size < 2**16 else struct.pack("!BQ", 127, size)
            )
        self.outgoing += bytes([128 | opcode]) + length + payload


@functools.cache
def _dictionary():
    """SPDY/3 compresses headers with 1423 fixed bytes, which every program that speaks it holds."""
    path = program("kubectl")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(b"\0\0\0\x07options\0\0\0\x04head")
        return data[start : start + 1423]


class Spdy:
    offer_header = "X-Stream-Protocol-Version"
    _NAMES = (b"stdin", b"stdout", b"stderr", b"error")
    _SYN_STREAM, _SYN_REPLY, _RESET, _PING, _GO_AWAY, _FINAL = 1, 2, 3, 6, 7, 1

    def __init__(self, headers, channels):
        self.reply_headers = {"Upgrade": "SPDY/3.1"}
        self.outgoing, self.stdin = bytearray(), bytearray()
        self.has_input_ended = self.has_peer_left = False
        self._incoming, self._channels, self._streams = bytearray(), channels, {}
        self._inflate = zlib.decompressobj(zdict=_dictionary())
        self._deflate = zlib.compressobj(zdict=_dictionary())

    @property
    def is_ready(self):
        return self._channels <= self._streams.keys()

    def send(self, channel, data, flags=0):
        self.outgoing += struct.pack("!II", self._streams[channel], flags << 24 | len(data)) + data

    def finish(self):
        for channel in self._streams:
            self.send(channel, b"", self._FINAL)

    def feed(self, data):
        self._incoming += data
        while len(self._incoming) >= 8:
            first, second = struct.unpack_from("!II", self._incoming)
            end = 8 + (second & 0xFFFFFF)
            if len(self._incoming) < end:
                return
            payload = bytes(self._incoming[8:end])
            del self._incoming[:end]
            if first >> 31:
                self._on_control(first & 0xFFFF, payload)
            elif first == self._streams.get(STDIN):
                self.stdin += payload
                self.has_input_ended |= bool(second >> 24 & self._FINAL)

    def _on_control(self, kind, payload):
        if kind == self._SYN_STREAM:
            headers = self._inflate.decompress(payload[10:])
            value = headers.partition(b"streamtype")[2]
            name = value[4 : 4 + int.from_bytes(value[:4])]
            self._streams[self._NAMES.index(name)] = int.from_bytes(payload[:4])
            none = self._deflate.compress(bytes(4)) + self._deflate.flush(zlib.Z_SYNC_FLUSH)
            self._control(self._SYN_REPLY, payload[:4] + none)
        elif kind == self._PING:
            self._control(kind, payload)
        elif kind in (self._RESET, self._GO_AWAY):
            self.has_input_ended = True

    def _control(self, kind, payload):
        self.outgoing += struct.pack("!HHI", 0x8003, kind, len(payload)) + payload
