"""From what the client measured to samples, and to the best result within the limits."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from accelbench.benchmarks.serving.lengths import Limits
from accelbench.sample import Sample

_log = logging.getLogger(__name__)
_PERCENTILES = ("p50", "p90", "p99")
_OF_THE_BEST = (
    *("output_throughput", "cost_per_million_output_tokens", "ttft_p99", "tpot_p99"),
    *("output_throughput_per_user", "output_throughput_per_chip"),
)


@dataclass(frozen=True)
class Point:
    """One sound measurement: of a concurrency, or of a scenario, which has none."""

    concurrency: int | None
    figures: Mapping[str, Any]
    """As the client gives them."""
    limits: Limits | None
    """Offline has none."""
    hourly_usd: float | None
    chips: float

    @property
    def throughput(self) -> float:
        return float(self.figures["output_tokens"] / self.figures["seconds"])

    @property
    def usd_per_million(self) -> float | None:
        return None if self.hourly_usd is None else self.hourly_usd / 3600 * 1e6 / self.throughput

    @property
    def breaches(self) -> list[str]:
        """With too few requests for a 99th percentile, the slowest must meet the limit."""
        if not (self.limits and self.concurrency):  # LoadGen has judged a scenario.
            return []
        found = []
        for name, limit in self.limits._asdict().items():
            what, figures = name.removesuffix("_ms").upper(), self.figures[name]
            statistic = "p99" if "p99" in figures else "max"
            if statistic not in figures:
                found.append(f"{what} is not known")
            elif figures[statistic] > limit:
                which = "99th percentile" if statistic == "p99" else "longest"
                ms = figures[statistic]
                found.append(f"The {which} {what}, {ms:,.2f} ms, is over {limit:,g} ms")
        return found

    def samples(self) -> list[Sample]:
        figures, seconds = self.figures, self.figures["seconds"]
        found = [
            Sample("valid", True, ""),
            Sample("output_throughput", self.throughput, "tokens/sec"),
            Sample("input_throughput", figures["input_tokens"] / seconds, "tokens/sec"),
            Sample("request_throughput", figures["requests"] / seconds, "requests/sec"),
        ]
        if self.chips:
            per_chip = self.throughput / self.chips
            found.append(Sample("output_throughput_per_chip", per_chip, "tokens/sec"))
        if self.usd_per_million is not None:
            found.append(Sample("cost_per_million_output_tokens", self.usd_per_million, "USD"))
        if self.limits:  # In Offline a latency is only a place in the queue.
            found += [
                Sample(f"{name}_{percentile}", ms, "ms")
                for name in ("ttft", "tpot", "latency")
                for percentile in _PERCENTILES
                if (ms := figures[f"{name}_ms"].get(percentile)) is not None
            ]
            if tpot_ms := figures["tpot_ms"].get("p50"):
                found.append(Sample("output_throughput_per_user", 1000 / tpot_ms, "tokens/sec"))
            found.append(Sample("within_limits", not self.breaches, ""))
        return [each._replace(metadata=_labels(self.concurrency)) for each in found]

    def __str__(self) -> str:
        facts = [f"{self.throughput:,.1f} output tokens/sec"]
        if self.usd_per_million is not None:
            facts.append(f"at ${self.usd_per_million:,.3f} for a million")
        return ". ".join([", ".join(facts), *self.breaches])


def _labels(concurrency: int | None) -> dict[str, Any]:
    return {"concurrency": concurrency} if concurrency else {}


def spoiled(concurrency: int | None, problems: Sequence[str]) -> Sample:
    said = " ".join(each.partition("\n")[0] for each in problems)  # Without the server's log.
    return Sample("valid", False, "", _labels(concurrency) | {"problems": said})


def best(points: Sequence[Point], unmeasured: Sequence[int] = ()) -> Point | None:
    """None too if a concurrency that gave no number might have been better."""
    passing = [each for each in points if not each.breaches]
    if not passing:
        _log.warning("No load met the limits on TTFT and TPOT, so there is no best throughput.")
        return None
    found = max(passing, key=lambda each: each.throughput)
    if users := found.concurrency:
        too_many = [c for each in points if (c := each.concurrency or 0) > users and each.breaches]
        if rivals := [c for c in unmeasured if users < c < min(too_many, default=c + 1)]:
            _log.warning("There is no best throughput, as it might be at %d users.", rivals[0])
            return None
        _log.info("Best within the limits, at a concurrency of %d: %s.", users, found)
        if found is points[-1] and len(points) > 1:
            _log.info("That is the highest that was tried. A higher one may give more.")
    return found


def best_samples(point: Point) -> list[Sample]:
    found = [
        Sample(f"best_{each.metric}", each.value, each.unit)
        for each in point.samples()
        if each.metric in _OF_THE_BEST
    ]
    if point.concurrency:
        found.append(Sample("best_concurrency", point.concurrency, ""))
    elif point.limits:
        found.append(Sample("best_request_rate", point.figures["rate"], "requests/sec"))
    return found
