"""Samples that time a run and its stages, under PKB's names."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from accelbench.config.stages import Stage
from accelbench.sample import Sample

_NAMES = {
    Stage.PROVISION: "Resource Provisioning",
    Stage.PREPARE: "Benchmark Prepare",
    Stage.RUN: "Benchmark Run",
    Stage.CLEANUP: "Benchmark Cleanup",
    Stage.TEARDOWN: "Resource Teardown",
}


def event(name: str, labels: Mapping[str, object]) -> Sample:
    return Sample(name, time.time(), "seconds", labels)


class Timer:
    def __init__(self, wanted: Sequence[str]) -> None:
        self._wanted = set(wanted)
        self._spans: dict[str, tuple[float, float]] = {}

    @contextmanager
    def measuring(self, stage: Stage) -> Iterator[None]:
        start, started = time.time(), time.monotonic()
        yield
        self._spans[_NAMES[stage]] = start, start + time.monotonic() - started

    def samples(self, without: Collection[Stage] = ()) -> Iterator[Sample]:
        """The stages of `without` count only towards the whole."""
        spans = dict(self._spans) if "runtimes" in self._wanted else {}
        for stage in without:
            spans.pop(_NAMES[stage], None)
        if len(self._spans) == len(Stage) and self._wanted & {"end_to_end_runtime", "runtimes"}:
            starts, stops = zip(*self._spans.values(), strict=True)
            spans["End to End"] = min(starts), max(stops)
        for name, (start, stop) in spans.items():
            yield Sample(f"{name} Runtime", stop - start, "seconds")
            if "timestamps" in self._wanted:
                yield Sample(f"{name} Start Timestamp", start, "seconds")
                yield Sample(f"{name} Stop Timestamp", stop, "seconds")
