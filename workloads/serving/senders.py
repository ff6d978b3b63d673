"""Starts the processes that send, and talks to them."""

import contextlib
import math
import multiprocessing
import resource
import selectors
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess

import msgspec

from ..data.reporting import DataError
from . import sender
from .request import Request

_STREAMS_PER_PROCESS = 32
_MOST_PROCESSES = 16
_OTHER_FILES = 64

_decode_reports = msgspec.json.Decoder(sender.Report).decode_lines


def default_count(streams: int, cores: int) -> int:
    """Three quarters of the cores are left to the server, which may share the machine."""
    return max(1, min(math.ceil(streams / _STREAMS_PER_PROCESS), cores // 4, _MOST_PROCESSES))


@dataclass
class _Link:
    process: BaseProcess
    channel: socket.socket
    unread: bytes = b""
    streams: int = 0


@dataclass
class Senders:
    request: Request
    keeps_text: bool
    _links: list[_Link] = field(default_factory=list)
    _counting: threading.Lock = field(default_factory=threading.Lock)
    _writing: threading.Lock = field(default_factory=threading.Lock)

    def start(self, count: int, streams: int) -> None:
        """Returns when all are ready."""
        _allow_open_files(math.ceil(streams / count) + _OTHER_FILES)
        for _ in range(count):
            ours, theirs = socket.socketpair()
            process = multiprocessing.get_context("fork").Process(
                target=self._serve, args=[theirs], daemon=True
            )
            self._links.append(_Link(process, ours))
            process.start()
            theirs.close()
        for link in self._links:
            link.channel.recv(1)

    def _serve(self, channel: socket.socket) -> None:
        for link in self._links:  # Or no sender would see its channel close.
            link.channel.close()
        sender.serve(self.request, self.keeps_text, channel)

    def send(self, job: sender.Job, process: int | None) -> None:
        """By default to the process with the fewest streams."""
        with self._counting:
            links = self._links if process is None else [self._links[process]]
            link = min(links, key=lambda each: each.streams)
            link.streams += 1
        with self._writing, contextlib.suppress(ConnectionError):  # `reports` sees it die.
            link.channel.sendall(msgspec.json.encode(job) + b"\n")

    def reports(self) -> Iterator[sender.Report]:
        """As they come, until a process ends, which raises."""
        with selectors.DefaultSelector() as selector:
            for link in self._links:
                selector.register(link.channel, selectors.EVENT_READ, link)
            while True:
                for key, _ in selector.select():
                    yield from self._receive(key.data)

    def _receive(self, link: _Link) -> Iterator[sender.Report]:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = link.channel.recv(1 << 16)
        if not data:
            raise DataError(
                "A process of the load client died. If it was killed for want of memory, "
                "try fewer users."
            )
        lines, _, link.unread = (link.unread + data).rpartition(b"\n")
        for report in _decode_reports(lines):
            if report.answer:
                with self._counting:
                    link.streams -= 1
            yield report

    def kill(self) -> None:
        for link in self._links:
            link.process.kill()
        for link in self._links:
            link.process.join()

    def close(self) -> None:
        for link in self._links:
            link.channel.close()


def _allow_open_files(needed: int) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < needed:
        raise DataError(
            f"Each process of the load client needs {needed:,} open files, and may have {most:,}. "
            "Raise `ulimit -Hn`, or --llm_serving_client_processes."
        )
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
