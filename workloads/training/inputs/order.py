"""The order of training: one shuffle of all the keys after another, from any place on."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import count

import numpy as np

from .dataset import Array

_ROUNDS = 6


def batches(keys: Array | range, seed: int, start: int, size: int, rows: Array) -> Iterator[Array]:
    """The keys in these `rows` of each batch of `size`, after `start` examples."""
    if isinstance(keys, range):
        for first in count(start, size):
            places = (divmod(first + row, len(keys)) for row in rows.tolist())
            yield np.array([keys[_shuffled(at, len(keys), seed, epoch)] for epoch, at in places])
    else:
        yield from (keys[order[rows]] for order in _from_tables(len(keys), seed, start, size))


def _from_tables(total: int, seed: int, start: int, size: int) -> Iterator[Array]:
    random = np.random.default_rng(seed)
    for _ in range(start // total):
        random.permutation(total)
    order = random.permutation(total)[start % total :]
    while True:
        while len(order) < size:
            order = np.concatenate([order, random.permutation(total)])
        yield order[:size]
        order = order[size:]


def _shuffled(place: int, total: int, seed: int, epoch: int) -> int:
    """Entry `place` of a permutation of `range(total)`, without a table of that length.

    A Feistel network permutes the numbers of an even count of bits. It is applied until it gives
    one below `total` (Black and Rogaway, "Ciphers with Arbitrary Finite Domains").
    """
    half = (total.bit_length() + 1) // 2
    while True:
        left, right = divmod(place, 1 << half)
        for function in _round_functions(half, seed, epoch):
            left, right = right, left ^ function.item(right)
        if (place := left << half | right) < total:
            return place


@lru_cache(1)
def _round_functions(bits: int, seed: int, epoch: int) -> list[Array]:
    """Drawn rather than hashed, since MLPerf's rules ask for a stock generator."""
    return list(np.random.default_rng([seed, epoch]).integers(1 << bits, size=(_ROUNDS, 1 << bits)))
