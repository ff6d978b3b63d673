"""What the loader needs of a data set."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Example = tuple[Array, Array]


class Dataset(ABC):
    name: str
    train_keys: Array | range
    """A row for each example, from which `load` can find it. A range is shuffled in no memory."""
    eval_keys: Array = np.empty(0, int)
    is_costly = False
    """Whether loading takes processes of its own."""
    is_constant = False
    """One batch stays on the devices, and is trained on again and again."""

    @abstractmethod
    def blank(self) -> Example:
        """An input and a label to compile with, since the data is off limits before the clock."""

    @abstractmethod
    def load(self, key: Any, seed: int | None) -> tuple[Any, Any]:
        """With a seed, augmented for training."""

    def __getstate__(self) -> dict[str, Any]:
        """A worker is told the keys that it is to load."""
        return {k: v for k, v in vars(self).items() if k not in ("train_keys", "eval_keys")}
