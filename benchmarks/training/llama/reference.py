"""MLPerf's reference convergence points for Llama 3.1 8B, from the official logging package."""

import json
import math
from functools import cache
from importlib import resources
from typing import NamedTuple

ROUND = "6.1"


class Point(NamedTuple):
    learning_rate: float
    warmup_samples: int
    samples_to_converge: tuple[int, ...]
    """Sequences, in each of the reference's runs."""


@cache
def points() -> dict[int, Point]:
    """By global batch size, smallest first."""
    path = (
        resources.files("mlperf_logging") / f"rcp_checker/training_{ROUND}.0/rcps_llama31_8b.json"
    )
    return {
        each["BS"]: Point(
            each["Hyperparams"]["opt_base_learning_rate"],
            each["Hyperparams"]["opt_learning_rate_warmup_samples"],
            tuple(each["Epochs to converge"]),
        )
        for each in sorted(json.loads(path.read_text()).values(), key=lambda each: each["BS"])
    }


def nearest(batch_size: int) -> Point:
    return points()[min(points(), key=lambda size: abs(math.log(size / batch_size)))]
