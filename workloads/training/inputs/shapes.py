"""Blank examples of ImageNet and KiTS19, for those who need not import their readers."""

import numpy as np

from .dataset import Example

IMAGE_SIDE = 224
IMAGE = np.zeros((IMAGE_SIDE, IMAGE_SIDE, 3), np.uint8), np.zeros((), np.int32)


def volume(side: int) -> Example:
    return np.zeros((side,) * 3 + (1,), np.float32), np.zeros((side,) * 3, np.uint8)
