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
    block = _steps_in_a_block(batch_size) * batch_size
    times = [
        _seconds(tokens_per_second, sequences, math.ceil(sequences / block))
        for sequences in reference.nearest(batch_size).samples_to_converge
    ]
    return Seconds(min(times), statistics.fmean(times), max(times))


def at_most(tokens_per_second: float, batch_size: int, steps: int | None, blocks: int) -> float:
    """The seconds of so many blocks, or of as many as the reference's slowest run would need."""
    block = (steps or _steps_in_a_block(batch_size)) * batch_size
    blocks = min(blocks, math.ceil(max(reference.nearest(batch_size).samples_to_converge) / block))
    return _seconds(tokens_per_second, blocks * block, blocks)


def _steps_in_a_block(batch_size: int) -> int:
    return math.ceil(_SEQUENCES_BETWEEN_EVALUATIONS / batch_size)


def _seconds(tokens_per_second: float, sequences: int, evaluations: int) -> float:
    work = sequences + evaluations * _SEQUENCES_EVALUATED * _FORWARD_SHARE
    return work * LLAMA31_8B.sequence_length / tokens_per_second
