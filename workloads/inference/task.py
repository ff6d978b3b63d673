"""What differs between models: their samples, their answers, and how those are judged."""

import array
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from ..data import workers
from ..data.reporting import DataError

Array = npt.NDArray[Any]
Answer: TypeAlias = "array.array[float]"
"""Of float32. Its address is far cheaper to get than a NumPy array's."""
_Key = TypeVar("_Key")


class Task(ABC):
    """Making one preprocesses its data."""

    count: int

    def fit(self, inputs: Sequence[Any], outputs: Sequence[str]) -> list[str]:
        """Given what ONNX Runtime says of a model's inputs, chooses among its outputs."""
        return list(outputs)

    @abstractmethod
    def load(self, indices: Sequence[int]) -> list[Array]:
        """For each of the model's inputs, these samples along the first axis."""

    @abstractmethod
    def answers(self, outputs: Sequence[Any], indices: Sequence[int]) -> list[Answer]:
        """One for each sample of a batch."""

    def accuracy(self, answers: Mapping[int, Array]) -> str:
        """The report, from each sample's answer as float32."""
        raise DataError("This model has no measure of accuracy.")


def random_images(count: int, side: int) -> Array:
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)


def write_images(
    path: Path, keys: Sequence[_Key], side: int, read: Callable[[_Key], Array]
) -> None:
    """As one array file, with a thread a core: OpenCV lets go of the interpreter."""
    shape = (len(keys), side, side, 3)
    if (size := int(np.prod(shape))) > (free := shutil.disk_usage(path.parent).free):
        raise DataError(
            f"The preprocessed images take {size / 1e9:.1f} GB, and {path.parent} has "
            f"{free / 1e9:.1f} GB free."
        )
    images = np.lib.format.open_memmap(path, "w+", np.uint8, shape)
    with ThreadPoolExecutor(workers.cores()) as threads:
        for row, image in enumerate(threads.map(read, keys)):
            images[row] = image
    images.flush()
