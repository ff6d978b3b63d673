"""Noise in the shapes of a real data set, to measure throughput with no data and no input cost."""

from typing import Any

import numpy as np

from .dataset import Array, Dataset, Example


class Synthetic(Dataset):
    is_constant = True

    def __init__(self, like: str, example: Example, classes: int, size: int) -> None:
        self.name = f"synthetic_{like}"
        self.train_keys = np.arange(size)
        self._example = example
        self._classes = classes

    def blank(self) -> Example:
        return self._example

    def load(self, key: Any, seed: int | None) -> tuple[Array, Array]:
        random, (inputs, label) = np.random.default_rng(seed), self._example
        labels = random.integers(self._classes, size=label.shape)
        if inputs.dtype.kind == "f":
            return random.standard_normal(inputs.shape, np.float32), labels
        values = 256 if inputs.dtype == np.uint8 else self._classes
        return random.integers(values, size=inputs.shape), labels
