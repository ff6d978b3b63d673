"""Small token files, under the names and in the format of MLPerf's C4."""

import struct
from pathlib import Path

import numpy as np

from accelbench.workloads.training.inputs.tokens import TRAINING, VALIDATION

_CODES = {"int32": 4, "uint16": 8}


def write(folder, train_tokens, eval_tokens, vocabulary):
    """So many tokens, of which N sequences take N x length + 1. Returns the folder.

    Low ids are the more common, as in text, so a model has something to learn.
    """
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    for name, count in ((TRAINING, train_tokens), (VALIDATION, eval_tokens)):
        tokens = (random.zipf(1.5, count) - 1) % vocabulary
        starts = np.unique([0, *random.integers(count, size=count // 460)])
        write_pair(folder / name, tokens, np.diff(starts, append=count))
    return folder


def write_pair(stem, tokens, lengths, dtype="int32"):
    """`lengths` are the documents'."""
    np.asarray(tokens, dtype).tofile(f"{stem}.bin")
    write_index(stem, lengths, dtype)


def write_index(stem, lengths, dtype="int32"):
    lengths = np.asarray(lengths, "<i4")
    offsets = (np.cumsum(lengths, dtype="<i8") - lengths) * np.dtype(dtype).itemsize
    with open(f"{stem}.idx", "wb") as file:
        file.write(b"MMIDIDX\0\0")
        file.write(struct.pack("<QBQQ", 1, _CODES[dtype], len(lengths), len(lengths) + 1))
        for part in (lengths, offsets, np.arange(len(lengths) + 1, dtype="<i8")):
            part.tofile(file)
