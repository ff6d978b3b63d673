"""MLPerf's tokenised C4, cut into sequences that run on across the ends of documents.

As in Megatron, a sequence starts with the token that the one before it was to predict last, and
what is left over at the end is dropped. Megatron also shuffles the training documents before it
cuts them. Here they stay in the file's order, so that a sequence takes one read and no table.
"""

from typing import Any

import numpy as np

from ...data.megatron import TokenFile
from ...data.reporting import DataError
from .dataset import Dataset, Example

TRAINING = "c4-train.en_6_text_document"
VALIDATION = "c4-validation-91205-samples.en_text_document"
_EVAL_SEQUENCES = 1024


class Tokens(Dataset):
    """The first 1,024 keys stand for validation sequences, and the rest for training ones."""

    name = "c4"

    def __init__(self, folder: str, sequence_length: int, vocabulary: int) -> None:
        self._length = sequence_length
        self._training = TokenFile(f"{folder}/{TRAINING}", vocabulary)
        self._validation = TokenFile(f"{folder}/{VALIDATION}", vocabulary)
        self.train_keys = range(_EVAL_SEQUENCES, _EVAL_SEQUENCES + self._sequences(self._training))
        self.eval_keys = np.arange(min(self._sequences(self._validation), _EVAL_SEQUENCES))

    def _sequences(self, file: TokenFile) -> int:
        if file.tokens <= self._length:
            raise DataError(
                f"{file.path} has {file.tokens:,} tokens, and a sequence takes "
                f"{self._length + 1:,}."
            )
        return (file.tokens - 1) // self._length

    def blank(self) -> Example:
        return np.zeros(self._length, np.int32), np.zeros(self._length, np.int32)

    def load(self, key: Any, seed: int | None) -> Example:
        file, number = self._validation, int(key)
        if number >= _EVAL_SEQUENCES:
            file, number = self._training, number - _EVAL_SEQUENCES
        tokens = file.read(number * self._length, self._length + 1)
        return tokens[:-1], tokens[1:]
