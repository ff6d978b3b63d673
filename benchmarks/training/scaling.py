"""How much faster a run was than the same run on fewer machines."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from accelbench.benchmark_spec import Finished
from accelbench.sample import Sample

_EXPONENTS = {"speed": 1, "time_to_train": -1}
"""The measures, best first. A vendor's log may have no throughput."""


def samples(run: Finished, others: Sequence[Finished]) -> Iterator[Sample]:
    smaller = [other for other in others if _size(other) < _size(run)]
    strong = [other for other in smaller if _settings(other, 1) == _settings(run, 1)]
    weak = [o for o in smaller if _settings(o, _size(o)) == _settings(run, _size(run))]
    for metric, exponent in _EXPONENTS.items():
        measured = [o for o in strong or weak if _layers(o, metric) == _layers(run, metric)]
        if not (measured and _of(run, metric)):
            continue
        base = min(map(_size, measured))
        baseline = [each for o in measured if _size(o) == base for each in _of(o, metric)]
        ratio = _median(_of(run, metric)) / _median(baseline)
        speedup = ratio**exponent
        labels = _of(run, metric)[0].metadata | {"baseline_num_vms": base, "based_on": metric}
        yield Sample("speedup", speedup, "x", labels)
        yield Sample("scaling_efficiency", 100 * speedup * base / _size(run), "%", labels)
        return


def _size(run: Finished) -> int:
    return len(run.config.machines)


def _settings(run: Finished, divisor: int) -> dict[str, Any]:
    """All but the size. With the size as `divisor`, batches count for each machine."""
    flags = {name: value for name, value in run.config.flags.items() if name != "num_vms"}
    batches = {k: v / divisor for k, v in flags.items() if v and k.endswith("_batch_size")}
    return flags | batches | {"": run.config.label}


def _of(run: Finished, metric: str) -> list[Sample]:
    return [sample for sample in run.samples if sample.metric == metric and sample.value > 0]


def _layers(run: Finished, metric: str) -> set[object]:
    """One device may hold only a part of the model. Empty for a run without that metric."""
    return {sample.metadata.get("layers") for sample in _of(run, metric)}


def _median(samples: Sequence[Sample]) -> float:
    return statistics.median(sample.value for sample in samples)
