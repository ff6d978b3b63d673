"""From a training log, ours or a vendor's, to samples."""

from collections.abc import Iterator
from pathlib import Path

from accelbench import errors
from accelbench.benchmark_spec import Timed
from accelbench.mlperf import log, text
from accelbench.mlperf.curves import Curves
from accelbench.mlperf.rules import Rule
from accelbench.mlperf.training import TrainingRun
from accelbench.sample import Sample

ATTEMPT_START = "attempt_start"


class Report:
    def __init__(self, path: Path, rule: Rule | None = None) -> None:
        self.path, self.run, self.curves = path, TrainingRun(), Curves()
        self.attempts: list[log.Event] = []
        """The start of each, if our workload went on from a checkpoint. Otherwise none."""
        try:
            for event in log.events(path):
                self.run.add(event)
                self.curves.add(event)
                if event.key == ATTEMPT_START:
                    self.attempts.append(event)
        except text.Unreadable as error:
            raise errors.Benchmarks.RunError(f"No result in {path}: {error}.") from None
        for last in self.attempts[-1:]:  # As if the work that was kept had been done in one go.
            self.run.add(last._replace(key="run_start", time=last.time - last.metadata["clock"]))
        self.problem = self.run.problem(rule)

    def clock(self, timestamp: float) -> float | None:
        """The seconds of the run up to then, without those that were lost between attempts."""
        for attempt in reversed(self.attempts):
            if attempt.time <= timestamp:
                return float(attempt.metadata["clock"] + timestamp - attempt.time)
        start = self.run.first("run_start")
        return timestamp - start.time if start else None

    @property
    def speed(self) -> float | None:
        """The median throughput, which a slow first block does not move."""
        return self.curves.median("tracked_stats_throughput")

    @property
    def timed(self) -> Timed | None:
        start, stop = self.run.first("run_start"), self.run.first("run_stop")
        if not (start and stop and start.time):
            return None
        if self.attempts:  # Only the last was watched.
            return Timed(self.attempts[-1].time, stop.time, self.speed)
        metric = "energy" if self.problem else "energy_to_train"
        return Timed(start.time, stop.time, self.speed, metric)

    def results(self) -> Iterator[Sample]:
        """The main metrics. A run with a `problem` has none."""
        if self.problem or (seconds := self.run.seconds) is None:
            return
        yield Sample("time_to_train", round(seconds, 3), "seconds")
        launch, start = self.run.first("init_start"), self.run.first("run_start")
        lead = start.time - launch.time if launch and start and launch.time else 0
        if not self.attempts:
            yield Sample("Time", round(lead + seconds, 3), "seconds")
        if self.speed is not None:
            yield Sample("speed", self.speed, "samples/sec")
