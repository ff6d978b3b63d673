"""Server-sent events, from bytes that may be split anywhere."""

import codecs

_LONGEST_EVENT_BYTES = 16 << 20


class BadStream(Exception):
    """The server reported an error, or sent what is not a stream of events."""


class EventParser:
    def __init__(self) -> None:
        self._rest = b""
        self._ended_with_cr = False

    def feed(self, data: bytes) -> list[bytes]:
        """The data of each event that these bytes complete. Raises for an error event."""
        if self._ended_with_cr or b"\r" in data:
            data = self._with_line_feeds(data)
        blocks = (self._rest + data).split(b"\n\n")
        self._rest = blocks.pop()
        if len(self._rest) > _LONGEST_EVENT_BYTES:
            raise BadStream(f"an event was longer than {_LONGEST_EVENT_BYTES >> 20} MiB")
        events = []
        for block in blocks:
            # Nearly every event is one line of data.
            is_plain = block[:6] == b"data: " and b"\n" not in block
            if event := block[6:] if is_plain else _data_of(block):
                events.append(event)
        return events

    def _with_line_feeds(self, data: bytes) -> bytes:
        if not data:
            return data
        rest = data.removeprefix(b"\n") if self._ended_with_cr else data
        self._ended_with_cr = data.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _data_of(block: bytes) -> bytes:
    lines, is_error = [], False
    for line in block.removeprefix(codecs.BOM_UTF8).split(b"\n"):
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        # Older builds of llama.cpp have a field of their own for errors.
        is_error |= name == b"error" or (name, value) == (b"event", b"error")
        if name in (b"data", b"error"):
            lines.append(value)
    data = b"\n".join(lines)
    if is_error:
        raise BadStream(data.decode(errors="replace"))
    return data
