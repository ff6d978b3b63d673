"""One call of Run: the known answers, and then each concurrency or one scenario."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec, Timed
from accelbench.benchmarks.serving import client, mlperf, plan, samples, server
from accelbench.benchmarks.serving.lengths import Limits
from accelbench.benchmarks.serving.samples import Point
from accelbench.sample import Sample

_log = logging.getLogger(__name__)
_STEADY_REQUESTS_PER_USER = 5
"""With fewer, the client starts all users together and times them to the end."""


@dataclass
class Measurement:
    spec: BenchmarkSpec[Any]
    _points: list[Point] = field(default_factory=list)
    _problems: list[str] = field(default_factory=list)

    def take(self) -> Iterator[Sample | list[Sample]]:
        """Raises if it gives no number. One spoiled concurrency leaves the others standing."""
        spec, step = self.spec, mlperf.step(self.spec.config)
        yield from self._check()
        if spec.options.mode == "accuracy":
            yield from self._accuracy(step)
            return
        yield from self._sweep() if step == "point" else self._scenario(step)
        if not self._points:
            raise errors.Benchmarks.RunError("\n".join(self._problems))
        spec.spoiled += self._problems
        measured = {point.concurrency for point in self._points}
        best = samples.best(self._points, [c for c in spec.concurrencies if c not in measured])
        if best:
            figures = best.figures
            spec.timed = Timed(figures["start"], figures["end"], tokens_per_second=best.throughput)
            yield samples.best_samples(best)

    def _check(self) -> Iterator[Sample]:
        spec = self.spec
        found = self._step("check", step="check").result
        if spec.options.url and "model" in found:
            spec.request["model"] = found["model"]
            spec.run_labels |= {"model": found["model"], **found["labels"]}
        if found.get("asked"):
            yield Sample("known_answers", 100 * found["correct"] / found["asked"], "%")
        if found["problems"]:
            yield from self._fail(found["problems"])

    def _sweep(self) -> Iterator[Sample | list[Sample]]:
        for users in self.spec.concurrencies:
            count = plan.requests(self.spec.options, users)
            _log.info("Measuring %d requests at a concurrency of %d.", count, users)
            if users > 1 and count < _STEADY_REQUESTS_PER_USER * users:
                _log.warning(
                    "With under %d requests for each user, the first burst raises TTFT and the "
                    "last answers lower the throughput. Raise --llm_serving_requests.",
                    _STEADY_REQUESTS_PER_USER,
                )
            asked = {"step": "point", "concurrency": users, "requests": count}
            try:
                result = self._step(f"concurrency_{users}", **asked).result
            except _ServerDied as death:
                yield self._spoil(users, [str(death)])
                return
            yield self._judged(users, result, Limits(*self.spec.limits))

    def _scenario(self, name: str) -> Iterator[Sample | list[Sample]]:
        result = mlperf.judge(self.spec, *self._step("loadgen", step=name))
        yield self._judged(None, result, None if name == "Offline" else Limits(*self.spec.limits))

    def _accuracy(self, scenario: str) -> Iterator[Sample]:
        step = self._step("accuracy", step=scenario)
        if step.result["problems"]:
            yield from self._fail(step.result["problems"])
        yield from mlperf.accuracy(self.spec, *step)

    def _step(self, name: str, **more: Any) -> client.Step:
        step = client.take(self.spec, name, self.spec.request | more)
        if step.result["problems"] and not self.spec.options.url:
            try:
                server.service(self.spec).check()
            except errors.VirtualMachine.RemoteCommandError as death:
                raise _ServerDied(death) from None
        return step

    def _judged(
        self, users: int | None, result: dict[str, Any], limits: Limits | None
    ) -> Sample | list[Sample]:
        if result["problems"]:
            return self._spoil(users, result["problems"])
        spec = self.spec
        # A rented client's price says nothing about a server that is elsewhere.
        is_priced = not (spec.options.url and spec.config.rents_machines)
        hourly_usd, chips = spec.hourly_usd if is_priced else None, spec.run_labels.get("chips", 0)
        self._points.append(point := Point(users, result, limits, hourly_usd, float(chips)))
        _log.info("%s.", point)
        return point.samples()

    def _spoil(self, users: int | None, problems: list[str]) -> Sample:
        place = f"At a concurrency of {users} there is no number. " if users else ""
        self._problems.append(place + " ".join(problems))
        if users and users != self.spec.concurrencies[-1]:
            _log.warning("%s", self._problems[-1])
        return samples.spoiled(users, problems)

    def _fail(self, problems: list[str]) -> Iterator[Sample]:
        yield samples.spoiled(None, problems)
        raise errors.Benchmarks.RunError(" ".join(problems))


class _ServerDied(errors.Benchmarks.RunError):
    """It explains its client's failure, and has the end of the server's log."""
