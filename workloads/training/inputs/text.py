"""Real text that every Python carries: its language reference (Python Software Foundation)."""

from pydoc_data import topics
from typing import Any

import numpy as np

from .dataset import Dataset, Example

_HOLD_OUT_EVERY = 10


class PythonReference(Dataset):
    """Each byte is a token."""

    name = "python_reference"

    def __init__(self, sequence_length: int) -> None:
        # Topics repeat whole sections, and a repeated paragraph would be held out in name only.
        paragraphs = dict.fromkeys(
            " ".join(paragraph.split())
            for topic in topics.topics.values()
            for paragraph in topic.split("\n\n")
        )
        self._bytes = np.frombuffer("\n".join(paragraphs).encode(), np.uint8)
        self._length = sequence_length
        starts = np.arange(0, len(self._bytes) - sequence_length, sequence_length)
        self.eval_keys = starts[::_HOLD_OUT_EVERY]
        self.train_keys = np.setdiff1d(starts, self.eval_keys)

    def blank(self) -> Example:
        return np.zeros(self._length, np.int32), np.zeros(self._length, np.int32)

    def load(self, key: Any, seed: int | None) -> Example:
        tokens = self._bytes[key : key + self._length + 1]
        return tokens[:-1], tokens[1:]
