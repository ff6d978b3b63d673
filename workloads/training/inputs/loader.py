"""Loads this host's share of each batch ahead of time, on processes that fill shared memory.

An example's place in the stream decides which it is and how it is augmented. So a run is the same
on any number of hosts and workers.
"""

import contextlib
import math
import multiprocessing
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from itertools import count, repeat
from multiprocessing import connection
from multiprocessing.shared_memory import SharedMemory
from typing import Any, NamedTuple, TypeVar

import numpy as np

from . import order
from .dataset import Array, Dataset

_T = TypeVar("_T")
_BATCHES_LOADING = 3
_BATCHES_PLACED = 2

_dataset: Dataset
"""In a worker."""
_attached: dict[str, SharedMemory] = {}


class _Share(NamedTuple):
    keys: Array
    seeds: Sequence[int | None]
    is_real: Array | None = None
    """For evaluation, whose last batch is padded."""


class Loader:
    def __init__(
        self, dataset: Dataset, host: int = 0, hosts: int = 1, workers: int | None = None
    ) -> None:
        self._dataset, self.host, self.hosts = dataset, host, hosts
        # A few cores are left to drive the devices.
        spare = max(len(os.sched_getaffinity(0)) * 15 // 16, 1)
        self.workers = (workers or spare) if dataset.is_costly else 0
        self._is_closed = threading.Event()
        self._threads: list[threading.Thread] = []
        self._pool: ProcessPoolExecutor | None = None
        self._started: list[Future[None]] = []

    def __enter__(self) -> "Loader":
        if self.workers:  # Spawned, since a fork of a process with JAX's threads can deadlock.
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(self.workers, context, _start, (self._dataset,))
            self._started = [self._pool.submit(_nothing) for _ in range(self.workers)]
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_closed.set()
        for thread in self._threads:
            thread.join()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def wait_for_workers(self) -> None:
        for each in self._started:
            each.result()

    def training(
        self, size: int, seed: int, place: Callable[[list[Array]], _T], first_step: int = 0
    ) -> Iterator[_T]:
        """Without end: one shuffle after another. `place` must copy what it is given."""
        if self._dataset.is_constant:
            first = next(self._shuffled(size, seed, 0))
            return repeat(next(self._loaded(iter([first]), size, place)))
        return self._ahead(self._loaded(self._shuffled(size, seed, first_step), size, place))

    def evaluation(self, size: int, place: Callable[[list[Array]], _T]) -> Iterator[_T]:
        """Every held-out example once. A third array says which rows are not padding."""
        keys = self._dataset.eval_keys
        rows = (start + self._own(size) for start in range(0, len(keys), size))
        shares = (_Share(keys[r % len(keys)], [None] * len(r), r < len(keys)) for r in rows)
        return self._ahead(self._loaded(shares, size, place))

    def _own(self, size: int) -> Array:
        return np.arange(size // self.hosts) + size // self.hosts * self.host

    def _shuffled(self, size: int, seed: int, first_step: int) -> Iterator[_Share]:
        own, first = self._own(size), first_step * size
        batches = order.batches(self._dataset.train_keys, seed, first, size, own)
        for start, keys in zip(count(first, size), batches):
            yield _Share(keys, ((seed << 32) + start + own).tolist())

    def _loaded(
        self, shares: Iterator[_Share], size: int, place: Callable[[list[Array]], _T]
    ) -> Iterator[_T]:
        rows, pending = size // self.hosts, deque[tuple[_Share, SharedMemory, list[Any]]]()
        length = sum(_aligned(rows * part.nbytes) for part in self._dataset.blank())

        def finish() -> _T:
            share, memory, jobs = pending.popleft()
            for job in jobs:
                job.result()
            free.append(memory)
            arrays = _arrays(self._dataset, memory.buf, rows)
            return place(arrays if share.is_real is None else [*arrays, share.is_real])

        if not self._pool:
            arrays = _arrays(self._dataset, bytearray(length), rows)
            for share in shares:
                _fill(self._dataset, arrays, 0, share)
                yield place(arrays if share.is_real is None else [*arrays, share.is_real])
            return
        # Small batches need more of them under way to keep every worker busy.
        depth = max(_BATCHES_LOADING, math.ceil(2 * self.workers / rows))
        free = [SharedMemory(create=True, size=length) for _ in range(depth)]
        try:
            for share in shares:
                pending.append((share, memory := free.pop(), self._submit(share, memory, rows)))
                if not free:
                    yield finish()
            while pending:
                yield finish()
        finally:
            for memory in (*free, *(memory for _, memory, _ in pending)):
                memory.unlink()

    def _submit(self, share: _Share, memory: SharedMemory, rows: int) -> list[Future[None]]:
        assert self._pool is not None
        step = math.ceil(rows / self.workers)
        parts = (
            (start, _Share(share.keys[start : start + step], share.seeds[start : start + step]))
            for start in range(0, rows, step)
        )
        return [self._pool.submit(_fill_shared, memory.name, rows, *part) for part in parts]

    def _ahead(self, items: Iterator[_T]) -> Iterator[_T]:
        """Draws them on a thread of its own."""
        ready: queue.Queue[tuple[_T] | BaseException] = queue.Queue(_BATCHES_PLACED)

        def offer(item: tuple[_T] | BaseException) -> bool:
            while not self._is_closed.is_set():
                with contextlib.suppress(queue.Full):
                    ready.put(item, timeout=0.1)
                    return True
            return False

        def draw() -> None:
            try:
                with contextlib.closing(items):  # type: ignore[type-var]
                    if all(offer((item,)) for item in items):
                        offer(StopIteration())
            except BaseException as failure:
                offer(failure)

        self._threads = [*filter(threading.Thread.is_alive, self._threads)]
        self._threads.append(threading.Thread(target=draw, daemon=True))
        self._threads[-1].start()
        while not isinstance(item := ready.get(), StopIteration):
            if isinstance(item, BaseException):
                raise item
            yield item[0]


def _aligned(size: int) -> int:
    return math.ceil(size / 64) * 64


def _arrays(dataset: Dataset, buffer: Any, rows: int) -> list[Array]:
    arrays: list[Array] = []
    for part in dataset.blank():
        offset = sum(_aligned(array.nbytes) for array in arrays)
        arrays.append(np.ndarray((rows, *part.shape), part.dtype, buffer, offset))
    return arrays


def _fill(dataset: Dataset, arrays: Sequence[Array], start: int, share: _Share) -> None:
    for row, (key, seed) in enumerate(zip(share.keys, share.seeds, strict=True), start):
        arrays[0][row], arrays[1][row] = dataset.load(key, seed)


# In the workers


def _start(dataset: Dataset) -> None:
    global _dataset
    _dataset = dataset
    # Once it has freed a block this big, glibc reuses smaller ones and does not fault them in anew.
    bytearray(30 * 2**20)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        connection.wait([parent.sentinel])
        os._exit(1)


def _nothing() -> None:
    pass


def _fill_shared(name: str, rows: int, start: int, share: _Share) -> None:
    # Those in use stay mapped. Each evaluation brings new ones, so the oldest are let go.
    _attached[name] = memory = _attached.pop(name, None) or SharedMemory(name)
    while len(_attached) > 4 * _BATCHES_LOADING:
        _attached.pop(next(iter(_attached))).close()
    _fill(_dataset, _arrays(_dataset, memory.buf, rows), start, share)
