"""From the readings of a run's devices to samples and warnings."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from accelbench.benchmark_spec import Timed
from accelbench.sample import Sample

_AT_POWER_LIMIT = 0x04
_SLOWDOWNS = {
    0x08: "a hardware slowdown",
    0x20: "heat",
    0x40: "heat",
    0x80: "the power brake",
}
"""NVML's bits. The others say that a GPU is idle, or held at a clock that somebody chose."""
_THROTTLED_SHARE = 0.01
_UNEVEN_POINTS = 15
_LEAST_COVERED = 0.9
_REACH = 3
"""A reading speaks for the time up to this many periods from it."""


class Reading(NamedTuple):
    time: float
    utilization: float | None
    memory_mib: float | None
    watts: float | None
    celsius: float | None
    megahertz: float | None
    reasons: int | None


class Summary:
    """`timed` narrows it to the part of the run that the benchmark's result is about.

    A busy GPU runs at its power limit by design. That is throttling only for the devices in
    `lowered_limits`, which describes each one's limit.
    """

    def __init__(
        self,
        kind: str,
        devices: Mapping[str, Sequence[Reading]],
        period: float,
        timed: Timed | None,
        lowered_limits: Mapping[str, str],
    ) -> None:
        self._lowered_limits = lowered_limits
        self._kind = kind
        self._timed = timed
        times = [reading.time for readings in devices.values() for reading in readings]
        start, end = timed[:2] if timed else (min(times, default=0), max(times, default=0))
        self._seconds = end - start
        self._devices = {
            name: list(_with_seconds(readings, start, end, _REACH * period))
            for name, readings in devices.items()
        }

    def samples(self) -> Iterator[Sample]:
        for metric, field, unit in (
            ("utilization", "utilization", "%"),
            ("power", "watts", "W"),
            ("clock", "megahertz", "MHz"),
        ):
            if means := self._means(field).values():
                spread = {"lowest_device": round(min(means), 1), "devices": len(means)}
                spread["highest_device"] = round(max(means), 1)
                yield Sample(f"{self._kind}_{metric}", statistics.fmean(means), unit, spread)
        for metric, field, unit in (
            ("memory", "memory_mib", "MiB"),
            ("temperature", "celsius", "C"),
        ):
            if values := [v for name in self._devices for v, _ in self._known(name, field)]:
                yield Sample(f"{self._kind}_peak_{metric}", max(values), unit)
        if throttled := self._throttled():
            # The label parts the series from stored points that count every power limit in.
            meaning = {"excludes": "normal_power_limit"}
            yield Sample("throttled_time", max(throttled.values()), "seconds", meaning)
            limited = (self._seconds_with(name, _AT_POWER_LIMIT) for name in throttled)
            yield Sample("power_limited_time", max(limited), "seconds")
        yield from self._energy()

    def warnings(self) -> dict[str, str]:
        """By the label that marks the run's samples."""
        found = {}
        throttled = self._throttled()
        worst = max(throttled, key=throttled.__getitem__, default=None)
        if worst and throttled[worst] > _THROTTLED_SHARE * self._seconds:
            slowdowns = self._slowdowns(worst).items()
            causes = {cause: None for bit, cause in slowdowns if self._seconds_with(worst, bit)}
            found["throttled"] = (
                f"{worst} was throttled for {throttled[worst]:.0f} of {self._seconds:.0f} s, "
                f"by {' and '.join(causes)}"
            )
        means = self._means("utilization")
        if means and max(means.values()) - min(means.values()) > _UNEVEN_POINTS:
            least, most = (pick(means, key=means.__getitem__) for pick in (min, max))
            found["unevenly_loaded"] = (
                f"{least} was busy {means[least]:.0f}% of the time, and {most} {means[most]:.0f}%"
            )
        return found

    def _energy(self) -> Iterator[Sample]:
        """A sum that left out a device, or much of the time, would be a wrong number."""
        covered = [sum(s for _, s in self._known(name, "watts")) for name in self._devices]
        if self._seconds <= 0 or min(covered, default=0) < _LEAST_COVERED * self._seconds:
            return
        watts, timed = math.fsum(self._means("watts").values()), self._timed
        yield Sample(timed.energy_metric if timed else "energy", watts * self._seconds, "J")
        if timed and timed.samples_per_second and watts:
            yield Sample("samples_per_joule", timed.samples_per_second / watts, "samples/J")
        if timed and timed.tokens_per_second and watts:
            yield Sample("joules_per_token", watts / timed.tokens_per_second, "J/token")

    def _known(self, device: str, field: str) -> list[tuple[float, float]]:
        """Each value, with the seconds that it stands for."""
        pairs = ((getattr(reading, field), seconds) for reading, seconds in self._devices[device])
        return [(value, seconds) for value, seconds in pairs if value is not None]

    def _means(self, field: str) -> dict[str, float]:
        return {
            name: statistics.fmean(*zip(*known, strict=True))
            for name in self._devices
            if (known := self._known(name, field))
        }

    def _throttled(self) -> dict[str, float]:
        return {
            name: self._seconds_with(name, sum(self._slowdowns(name)))
            for name in self._devices
            if self._known(name, "reasons")
        }

    def _slowdowns(self, device: str) -> dict[int, str]:
        if limit := self._lowered_limits.get(device):
            return {_AT_POWER_LIMIT: limit, **_SLOWDOWNS}
        return _SLOWDOWNS

    def _seconds_with(self, device: str, bits: int) -> float:
        return sum(seconds for mask, seconds in self._known(device, "reasons") if int(mask) & bits)


def _with_seconds(
    readings: Sequence[Reading], start: float, end: float, reach: float
) -> Iterator[tuple[Reading, float]]:
    """Each reading stands for the time that is nearer to it than to any other."""
    times = [-math.inf, *(reading.time for reading in readings), math.inf]
    for before, reading, after in zip(times, readings, times[2:], strict=False):
        since = max((before + reading.time) / 2, reading.time - reach, start)
        until = min((reading.time + after) / 2, reading.time + reach, end)
        if until > since:
            yield reading, until - since
