"""The key `trains`: a trainer's speed in tokens gives the samples that our own Llama's does."""

import logging
import math
import statistics
import time
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from typing import Any, NamedTuple, Self

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec, Timed
from accelbench.benchmarks.from_yaml.hardware import Hardware
from accelbench.benchmarks.from_yaml.readings import Matches, Reading
from accelbench.benchmarks.training.llama.shape import LLAMA31_8B, MINI, Shape
from accelbench.config.options import Option
from accelbench.config.tree import Node
from accelbench.remote.vm import Vm
from accelbench.sample import Sample

_log = logging.getLogger(__name__)

_TOTAL, _PER_DEVICE = "tokens_per_second", "tokens_per_second_per_device"
_MODEL = Option(name="", is_optional=False, choices=("llama31_8b",))
_COUNT = Option(name="", is_optional=False, kind=int, minimum=1)
_VALUES = {
    "precision": replace(_MODEL, choices=("bfloat16", "fp8", "float32")),
    "batch_size": _COUNT,
    "devices": _COUNT,
}
"""Each is written out, or is `$NAME` for an option or a label."""
_SPEED_KEYS = ("pattern", "json", "thousands", "skip")
"""A metric's others, such as `unit`, would have no effect."""
_SHAPE_LABELS = ("layers", "parameters", "sequence_length")
_LEAST_SHARE_OF_MEDIAN = 0.9
_SHORTEST_WINDOW_SECONDS = 2
"""Lines that come closer together were held back by a buffer."""


def shape_at(scale: str | None) -> Shape:
    return MINI if scale == "mini" else LLAMA31_8B


def variables(scale: str | None) -> dict[str, str]:
    return {f"LLAMA_{name.upper()}": str(size) for name, size in asdict(shape_at(scale)).items()}


class Trains(NamedTuple):
    node: Node
    speed: Reading
    is_per_device: bool

    @classmethod
    def read(cls, node: Node, names: Collection[str]) -> Self:
        """`names` are those of the options and labels."""
        node.allow_keys(("model", *_VALUES, _TOTAL, _PER_DEVICE))
        for key in ("model", "precision", "batch_size"):
            if node.child(key).value is None:
                raise node.child(key).missing("this key is required.")
        _MODEL.read(node.child("model"))
        for key in _VALUES.keys() & node.mapping().keys():
            if (name := _name_in(each := node.child(key))) is None:
                _VALUES[key].read(each)
            elif name not in names:
                raise each.invalid(f"there is no option or label '{name}'.")
        given = [key for key in (_TOTAL, _PER_DEVICE) if node.child(key).value]
        if len(given) != 1:
            raise node.invalid(f"give either `{_TOTAL}` or `{_PER_DEVICE}`.")
        node.child(given[0]).allow_keys(_SPEED_KEYS)
        return cls(node, Reading.read(given[0], node.child(given[0])), given == [_PER_DEVICE])

    def check(self, hardware: Hardware | None, options: Mapping[str, str]) -> None:
        """What the options decide, before the run."""
        precision, *_ = (self._value(key, options) for key in _VALUES)
        if not hardware or precision in (None, "float32", *hardware.precisions):
            return
        if precision == "fp8" or hardware.kind != "cpu":
            raise errors.Config.InvalidValue(
                f"The {hardware.model} has no {precision} units. Choose another precision or "
                "other machines."
            )

    @staticmethod
    def check_shape(labels: Mapping[str, str], scale: str) -> None:
        """A smaller model or a shorter sequence would win a ranking that it is no part of."""
        for name in _SHAPE_LABELS:
            expected = str(getattr(shape_at(scale), name))
            if (found := labels.get(name, expected)).replace(",", "") != expected:
                raise errors.Benchmarks.RunError(
                    f"The trainer's {name} is {found}, and `trains` ranks only runs with "
                    f"{expected}. Without `trains`, read its speed as one of the `metrics`."
                )

    def samples(
        self, spec: BenchmarkSpec[Any], speeds: Matches, values: Mapping[str, str], devices: int
    ) -> list[Sample]:
        # Only here, or every YAML benchmark would start later for it.
        from accelbench.benchmarks.training.llama import rates

        if (used := self._value("devices", values)) not in (None, devices):
            raise errors.Benchmarks.RunError(
                f"{spec.name} trained on {used} of the run's {devices} devices together."
            )
        found = [match.value for match in speeds.kept]
        if bad := [each for each in found if not 0 < each < math.inf]:
            raise errors.Benchmarks.RunError(self.speed.node.locate(f"{bad[0]} is no speed."))
        # Each match is of as many tokens, so this is all the tokens over all the time.
        speed = statistics.harmonic_mean(found)
        if speed < _LEAST_SHARE_OF_MEDIAN * (median := statistics.median(found)):
            _log.warning(
                "Slow steps bring the speed %.0f%% below that of the median step. If they are "
                "warm-up, raise `skip`, which counts the lines of all ranks on a machine.",
                100 * (1 - speed / median),
            )
        return rates.samples(
            spec,
            speed * devices if self.is_per_device else speed,
            engine=spec.name,
            shape=shape_at(spec.run_labels["scale"]),
            precision=self._value("precision", values),
            batch_size=self._value("batch_size", values),
            devices=devices,
        )

    def _value(self, key: str, values: Mapping[str, str]) -> Any:
        """None if it is left out, or is a label that has not been read yet."""
        node = self.node.child(key)
        if name := _name_in(node):
            node = node._replace(value=values.get(name))
        return None if node.value is None else _VALUES[key].read(node)


def _name_in(node: Node) -> str | None:
    is_name = isinstance(node.value, str) and node.value[:1] == "$"
    return node.value[1:].strip("{}") if is_name else None


class StepTimes:
    """Notes when the lines of speed arrive, so that telemetry covers the timed steps alone."""

    def __init__(self, speed: Reading) -> None:
        self._speed = speed
        self._count = 0
        self._first = self._last = 0.0

    def read(self, line: str) -> None:
        if self._speed.is_in(line):
            self._count += 1
            self._last = time.monotonic()
            if self._count <= max(self._speed.skip, 1):
                self._first = self._last

    def timed(self, vm: Vm) -> Timed | None:
        if self._last - self._first < _SHORTEST_WINDOW_SECONDS:
            return None
        ahead = float(vm.RemoteCommand(["date", "+%s.%N"])[0]) - time.monotonic()
        return Timed(self._first + ahead, self._last + ahead)
