"""Any ONNX file, fed with made-up inputs of the shapes that it declares."""

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.reporting import DataError
from .cache import Cache
from .request import Request
from .task import Answer, Array, Task

_FLOATS = {"float": np.float32, "float16": np.float16, "double": np.float64}
_WHOLE = ("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
_NOTHING = array("f")


def takes_batches(inputs: Sequence[Any]) -> bool:
    return all(each.shape and not isinstance(each.shape[0], int) for each in inputs)


class AnyModel(Task):
    """If the model takes no batches, one call of it counts as one sample."""

    def __init__(self, request: Request, cache: Cache) -> None:
        self.count, self._dimensions = request.samples_in_memory, request.dimensions

    def fit(self, inputs: Sequence[Any], outputs: Sequence[str]) -> list[str]:
        if not inputs:
            raise DataError("The model has no inputs.")
        given, skipped = self._dimensions, int(takes_batches(inputs))
        shapes: list[list[Any]] = [
            [f"{each.name}.{axis}" if n is None else n for axis, n in enumerate(each.shape)]
            for each in inputs
        ]
        free = {size for shape in shapes for size in shape[skipped:] if isinstance(size, str)}
        if stray := sorted(given.keys() - free):
            raise DataError(
                f"--mlperf_inference_dimensions: the model has no free dimension {stray[0]}. "
                f"It has {', '.join(sorted(free)) or 'none'}."
            )
        if lacking := sorted(free - given.keys()):
            raise DataError(
                "The model leaves sizes open. Give --mlperf_inference_dimensions="
                + ",".join(f"{name}=SIZE" for name in lacking)
            )
        self._arrays = [
            _made_up(each, [self.count, *(given.get(size, size) for size in shape[skipped:])])
            for each, shape in zip(inputs, shapes, strict=True)
        ]
        return list(outputs)

    def load(self, indices: Sequence[int]) -> list[Array]:
        return [each[list(indices)] for each in self._arrays]

    def answers(self, outputs: Sequence[Any], indices: Sequence[int]) -> list[Answer]:
        return [_NOTHING] * len(indices)


def _made_up(declared: Any, shape: Sequence[int]) -> Array:
    kind = declared.type.removeprefix("tensor(").removesuffix(")")
    if kind in _FLOATS:
        return np.random.default_rng(0).random(shape, np.float32).astype(_FLOATS[kind])
    if kind in _WHOLE:  # One is a token that exists, and a mask that hides nothing.
        return np.ones(shape, kind)
    raise DataError(f"Cannot make up the input {declared.name}, which is a {declared.type}.")
