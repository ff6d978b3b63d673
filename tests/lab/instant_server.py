"""A server with OpenAI's chat interface that costs next to nothing, even for a thousand streams.

Each token goes out in a packet of its own, as from an engine. Short answers, such as a warm-up's,
are never delayed. For each `wave` of long ones asked for, it prints the most streams it has had.
"""

import contextlib
import heapq
import json
import resource
import select
import socket
import subprocess
import sys
import time

_SHORT_TOKENS = 4
_WRITES_BETWEEN_POLLS = 8
_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_FIELDS = {"id": "chatcmpl-" + "0" * 32, "created": 1800000000, "model": "instant"}


def _chunk(content):
    return b"%x\r\n%b\r\n" % (len(content), content)


def _event(**fields):
    body = {**_FIELDS, "object": "chat.completion.chunk", **fields}
    return _chunk(f"data: {json.dumps(body)}\n\n".encode())


def _token(reason):
    choice = {"index": 0, "delta": {"content": " word"}, "logprobs": None, "finish_reason": reason}
    return _event(choices=[choice])


_TOKEN, _LAST_TOKEN = _token(None), _token("length")
_END = _chunk(b"data: [DONE]\n\n") + _chunk(b"")


def _whole(body):
    content = json.dumps(body).encode()
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    return head % len(content) + content


def _usage(body):
    content = body["messages"][-1]["content"]
    words = len((content if isinstance(content, str) else content[0]["text"]).split())
    tokens = body.get("max_completion_tokens") or body["max_tokens"]
    return {"prompt_tokens": words, "completion_tokens": tokens, "total_tokens": words + tokens}


class Server:
    def __init__(self, ttft, tpot, wave):
        self._delays, self._wave = (ttft, tpot), wave
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
        self._poll = select.epoll()
        self._poll.register(self._listener, select.EPOLLIN)
        self._connections, self._unread = {}, {}
        self._streams = []  # A heap, by when each is due.
        self._asked = self._most_streams = 0

    def serve(self):
        print(f"http://127.0.0.1:{self._listener.getsockname()[1]}", flush=True)
        while True:
            wait = max(self._streams[0][0] - time.monotonic(), 0) if self._streams else None
            for number, _ in self._poll.poll(wait):
                if number == self._listener.fileno():
                    self._accept()
                else:
                    self._read(number)
            self._write()

    def _accept(self):
        connection, _ = self._listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._connections[connection.fileno()], self._unread[connection.fileno()] = connection, b""
        self._poll.register(connection, select.EPOLLIN)

    def _read(self, number):
        connection = self._connections[number]
        if not (data := connection.recv(1 << 16)):
            self._poll.unregister(connection)
            connection.close()
            return
        self._unread[number] += data
        head, is_whole, content = self._unread[number].partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].partition(b"\r\n")[0]
        if is_whole and len(content) >= int(length or 0):
            self._unread[number] = b""
            self._answer(connection, json.loads(content or "{}"))

    def _answer(self, connection, body):
        if not body:
            connection.sendall(_whole({"object": "list", "data": [{"id": "instant"}]}))
        elif not body.get("stream"):
            choice = {"message": {"content": "word"}, "finish_reason": "length"}
            connection.sendall(_whole({**_FIELDS, "choices": [choice], "usage": _usage(body)}))
        else:
            self._start(connection, _usage(body))

    def _start(self, connection, usage):
        tokens = usage["completion_tokens"]
        ttft, tpot = self._delays if tokens > _SHORT_TOKENS else (0, 0)
        # Without a delay, the first token does not wait for the other streams' turns.
        connection.sendall(_HEAD if ttft else _HEAD + _TOKEN)
        due, left = time.monotonic() + (ttft or tpot), tokens if ttft else tokens - 1
        end = _LAST_TOKEN + _event(choices=[], usage=usage) + _END
        heapq.heappush(self._streams, (due, connection.fileno(), left, tpot, end))
        if tokens > _SHORT_TOKENS:
            self._asked += 1
            self._most_streams = max(self._most_streams, len(self._streams))
            if self._asked % self._wave == 0:
                print(self._most_streams, flush=True)

    def _write(self):
        now = time.monotonic()
        for _ in range(_WRITES_BETWEEN_POLLS):
            if not self._streams or self._streams[0][0] > now:
                return
            due, number, left, tpot, end = heapq.heappop(self._streams)
            self._connections[number].sendall(_TOKEN if left > 1 else end)
            if left > 1:
                due = due + tpot if tpot else time.monotonic()
                heapq.heappush(self._streams, (due, number, left - 1, tpot, end))


@contextlib.contextmanager
def running(ttft=0, tpot=0, wave=sys.maxsize):
    """Gives its address, and its further lines."""
    command = [sys.executable, __file__, json.dumps([ttft, tpot, wave])]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip(), server.stdout
        finally:
            server.kill()


if __name__ == "__main__":
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with contextlib.suppress(ConnectionError):  # The client was killed.
        Server(*json.loads(sys.argv[1])).serve()
