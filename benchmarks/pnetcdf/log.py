"""The lines of JSON that rank 0 prints, and the samples that they make."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from accelbench import errors
from accelbench.mlperf.log import number
from accelbench.sample import Sample

Event = dict[str, Any]

_NUMBERS = {
    "start": ("ranks",),
    "step": ("epoch", "done", "of", "loss"),
    "epoch": (
        *("epoch", "time", "learning_rate", "loss", "examples", "seconds"),
        *("bytes_read", "read_seconds", "test_loss", "correct", "test_examples"),
    ),
}
_DIVISORS = ("of", "seconds", "read_seconds", "test_examples")


class Log(NamedTuple):
    facts: dict[str, Any]
    """About the ranks and their data."""
    epochs: list[Event]

    @property
    def accuracy(self) -> float:
        """After the last epoch, in percent."""
        return _accuracy(self.epochs[-1])

    @property
    def input_wait(self) -> float:
        """The share of the training time that went to reading."""
        read, whole = (sum(e[key] for e in self.epochs) for key in ("read_seconds", "seconds"))
        return float(read / whole)

    def samples(self) -> Iterator[Sample]:
        for index, epoch in enumerate(self.epochs):
            labels = {"index": index, "epoch": epoch["epoch"]}
            labels |= {"epoch_learning_rate": epoch["learning_rate"]}
            trained = labels | {"examples": epoch["examples"]}
            tested = labels | {"examples": epoch["test_examples"], "correct": epoch["correct"]}
            read = trained | {"bytes_read": epoch["bytes_read"]}
            final = {"final": epoch is self.epochs[-1]}  # The history takes a curve's end.
            for metric, value, unit, more in (
                ("Accuracy", _accuracy(epoch), "%", tested | final),
                ("Loss", epoch["loss"], "", trained | final),
                ("Eval Loss", epoch["test_loss"], "", tested | final),
                (
                    "Examples Per Second",
                    epoch["examples"] / epoch["seconds"],
                    "examples/sec",
                    trained,
                ),
                ("Read Rate", epoch["bytes_read"] / epoch["read_seconds"] / 2**20, "MiB/s", read),
            ):
                yield Sample(metric, value, unit, more, epoch["time"])


def _accuracy(epoch: Event) -> float:
    return float(100 * epoch["correct"] / epoch["test_examples"])


def parse_line(line: str) -> Event | None:
    """None for what MPI and its libraries print in between, and for a line that they garbled."""
    try:
        event = json.loads(line)
        numbers = {name: number(event[name]) for name in _NUMBERS[event["event"]]}
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    is_sound = None not in numbers.values() and all(event.get(name, 1) for name in _DIVISORS)
    return event if is_sound else None


def parse(text: str, *, ranks: int, epochs: int) -> Log:
    """Raises unless that many ranks trained together for that many epochs."""
    events = list(filter(None, map(parse_line, text.splitlines())))
    starts, ended = ([e for e in events if e["event"] == kind] for kind in ("start", "epoch"))
    if starts and (starts[0]["ranks"], len(starts)) != (ranks, 1):
        raise errors.Benchmarks.RunError(
            f"Expected {ranks} ranks in one group, got {starts[0]['ranks']}. PnetCDF was built "
            "for another MPI than the one that started them."
        )
    if not starts or len(ended) != epochs:
        raise errors.Benchmarks.RunError(f"Training ended after {len(ended)} of {epochs} epochs.")
    return Log({k: v for k, v in starts[0].items() if k not in ("event", "time")}, ended)
