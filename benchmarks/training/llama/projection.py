"""How long training to MLPerf's target would take at a given speed, by the reference's runs."""

import math
import statistics
from typing import NamedTuple

from accelbench.benchmarks.training.llama import reference
from accelbench.benchmarks.training.llama.shape import LLAMA31_8B

_SEQUENCES_BETWEEN_EVALUATIONS = 12_288
_SEQUENCES_EVALUATED = 1024
_FORWARD_SHARE = 1 / 3
"""Of the work of a training step."""


class Seconds(NamedTuple):
    """If it converged as the reference's quickest run did, as their mean, and as its slowest."""

    low: float
    mean: float
    high: float


def reference_batch(batch_size: int) -> int | None:
    """The smallest that has a convergence point and can be accumulated from such batches."""
    return next((size for size in reference.points() if size % batch_size == 0), None)


def to_target(tokens_per_second: float, batch_size: int) -> Seconds:
    """With evaluation. A batch that has no convergence point takes the nearest."""
    interval = math.ceil(_SEQUENCES_BETWEEN_EVALUATIONS / batch_size) * batch_size

    def seconds(sequences: int) -> float:
        evaluated = math.ceil(sequences / interval) * _SEQUENCES_EVALUATED
        tokens = (sequences + evaluated * _FORWARD_SHARE) * LLAMA31_8B.sequence_length
        return tokens / tokens_per_second

    times = list(map(seconds, reference.nearest(batch_size).samples_to_converge))
    return Seconds(min(times), statistics.fmean(times), max(times))
