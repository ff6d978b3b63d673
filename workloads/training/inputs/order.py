"""The order of training: one shuffle of all the keys after another, from any place on."""

import hashlib
import struct
from collections.abc import Iterator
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
    """Entry `place` of a permutation of `range(total)`, which takes no memory.

    A Feistel network permutes the numbers of an even count of bits. It is applied until it gives
    one below `total` (Black and Rogaway, "Ciphers with Arbitrary Finite Domains").
    """
    half = (total.bit_length() + 1) // 2
    mask, key = (1 << half) - 1, f"{seed} {epoch}".encode()
    while True:
        left, right = place >> half, place & mask
        for turn in range(_ROUNDS):
            digest = hashlib.blake2s(key + struct.pack("<BQ", turn, right)).digest()
            left, right = right, left ^ int.from_bytes(digest[:8], "little") & mask
        if (place := left << half | right) < total:
            return place
