"""One measurement, as a benchmark's `Run` returns it."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, SupportsFloat

PERCENTILES_LIST = (0.1, 1, 5, 10, 50, 90, 95, 99, 99.9)
PKB_LABELS = (
    *("cloud", "zone", "machine_type", "image", "os_type", "os_info", "kernel_release"),
    *("cpu_arch", "num_cpus", "vm_count", "vm_names", "data_disk_count"),
)
"""A benchmark may not contradict these labels of its machines. Others give way to its own."""


@dataclass(frozen=True, init=False)
class Sample:
    """A value with its unit and labels.

    None, NaN and infinity make a sample that `is_missing`. The runner reports such a sample and
    leaves it out of the results, so one bad value neither becomes a number nor costs the others.
    """

    metric: str
    value: float
    unit: str
    metadata: dict[str, Any]
    timestamp: float

    def __init__(
        self,
        metric: str,
        value: SupportsFloat | str | None,
        unit: str,
        metadata: Mapping[str, Any] | None = None,
        timestamp: float | None = None,
    ) -> None:
        try:
            number = math.nan if value is None else float(value)
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"The value of sample {metric!r} is not a number: {value!r}") from None
        vars(self).update(
            metric=str(metric),
            value=number,
            unit=str(unit or ""),
            metadata=dict(metadata or {}),
            timestamp=time.time() if timestamp is None else float(timestamp),
        )

    # PKB's samples are named tuples, and its modules use these two.

    def asdict(self) -> dict[str, Any]:
        return dict(vars(self))

    def _replace(self, **changes: Any) -> "Sample":
        return Sample(**(self.asdict() | changes))

    @property
    def is_missing(self) -> bool:
        return not (math.isfinite(self.value) and math.isfinite(self.timestamp))


def PercentileCalculator(
    numbers: Iterable[SupportsFloat], percentiles: Iterable[float] = PERCENTILES_LIST
) -> dict[str, float]:
    """Gives `p50` and the like, `average` and `stddev`.

    As in PKB, a percentile is one of the numbers: the first that has that share below it.
    """
    import statistics

    ordered, found = sorted(map(float, numbers)), {}
    if not ordered or not all(map(math.isfinite, ordered)):
        raise ValueError("Percentiles need at least one number, and only finite ones.")
    for percentile in percentiles:
        if not 0 <= percentile <= 100:
            raise ValueError(f"A percentile is from 0 to 100, not {percentile}.")
        below = int(len(ordered) * percentile / 100)
        found[f"p{percentile}"] = ordered[min(below, len(ordered) - 1)]
    deviation = statistics.stdev(ordered) if len(ordered) > 1 else 0.0
    return found | {"average": statistics.fmean(ordered), "stddev": deviation}
