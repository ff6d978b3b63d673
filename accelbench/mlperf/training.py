"""The verdict on one training run. Its log goes by once, and little of it is kept."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from accelbench.mlperf import rules
from accelbench.mlperf.log import Event, number, number_or_numeral
from accelbench.mlperf.rules import Rule, Target

_QUALITY_KEYS = ("eval_accuracy", "eval_error", "averaged_validation_loss")
_POSITION_KEYS = ("samples_count", "step_num", "epoch_num")
_RANKS_APART_SECONDS = 60
_MAX_EVALUATIONS = 20_000
_FIRST_EVALUATION_IN_SAMPLES = 100_000

KEYS = frozenset(
    {
        *("submission_benchmark", "submission_division", "global_batch_size", "seed"),
        *("init_start", "run_start", "run_stop", "eval_result", "eval_target", "environment"),
        *("performance", "cache_clear", "samples_per_epoch", "train_samples", *_QUALITY_KEYS),
        "attempt_start",
    }
)
"""The events that a verdict or a report depends on."""

Quality = dict[str, float]


class TrainingRun:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._first: dict[str, Event] = {}
        self._evaluations: list[tuple[float | None, Quality]] = []
        self._has_other_runs = False
        self.launched = math.inf
        """Unix seconds."""
        for event in events:
            self.add(event)

    def add(self, event: Event) -> None:
        if event.key not in KEYS:
            return
        first = self._first.setdefault(event.key, event)
        if event.key == "run_start" and first is not event:  # Ranks may each log the same start.
            stop = self._first.get("run_stop")
            latest = min(first.time + _RANKS_APART_SECONDS, stop.time if stop else math.inf)
            self._has_other_runs |= not first.time - _RANKS_APART_SECONDS <= event.time <= latest
        if event.time > 0:  # Header lines that were added afterwards have the time 0.
            self.launched = min(self.launched, event.time)
        if event.key in _QUALITY_KEYS:
            self._add_evaluation(event)

    def _add_evaluation(self, event: Event) -> None:
        places = (number(event.metadata.get(key)) for key in _POSITION_KEYS)
        position = next((place for place in places if place is not None), None)
        quality = _quality(event.value)
        if isinstance(part := event.metadata.get("metric"), str) and part in ("FID", "CLIP"):
            # Each has its own event, and both must hold for one checkpoint.
            recent = (q for place, q in self._evaluations[-1000:] if place == position)
            quality = next(recent, {}) | ({part: quality[""]} if "" in quality else {})
        self._evaluations.append((position, quality))
        if len(self._evaluations) > _MAX_EVALUATIONS:  # A run stops soon after its best.
            del self._evaluations[1 : _MAX_EVALUATIONS // 2]

    def first(self, key: str) -> Event | None:
        return self._first.get(key)

    def value(self, key: str) -> Any:
        event = self.first(key)
        return event.value if event else None

    @property
    def benchmark(self) -> str | None:
        start = self.first("run_start")
        name = self.value("submission_benchmark") or (start and start.namespace)  # As in v0.5.
        return rules.canonical(name) if isinstance(name, str) and name else None

    @property
    def is_open(self) -> bool:
        return bool(self.value("submission_division") == "open")

    @property
    def quality(self) -> Quality:
        """Of the last evaluation. A single number has the name ''."""
        return self._evaluations[-1][1] if self._evaluations else {}

    @property
    def seconds(self) -> float | None:
        """On the clock, whether or not the run converged."""
        if result := self._late_result():
            return result
        start, stop = self.first("run_start"), self.first("run_stop")
        return round(stop.time - start.time, 6) if start and stop else None

    def is_same_as(self, other: "TrainingRun") -> bool:
        """Whether both logs are of one run. Either may lack its head or its tail."""
        ours, theirs = self._fingerprint(), other._fingerprint()
        shared = ours.keys() & theirs.keys()
        if not shared & {"run_start", "run_stop"}:
            return self.launched == other.launched < math.inf and (
                self.value("seed") == other.value("seed")
            )
        return all(ours[key] == theirs[key] for key in shared)

    def _fingerprint(self) -> dict[str, object]:
        """Runs side by side may start together, but they differ in one of the others."""
        marks = {key: e.time for key in ("run_start", "run_stop") if (e := self.first(key))}
        ending = {"quality": repr(self.quality)} if "run_stop" in marks and self.quality else {}
        seed = {"seed": self.value("seed")} if self.first("seed") else {}
        return {**marks, **ending, **seed}

    def _late_result(self) -> float | None:
        """v0.6 minigo plays its models off afterwards, and then says when the winner was saved."""
        result = self.first("eval_result")
        return number(result.metadata.get("timestamp")) if result else None

    def problem(self, rule: Rule | None = None) -> str | None:
        """Why the run earns no time, or None if it converged."""
        if self._has_other_runs:
            return "its log holds several runs, as after a restart; give each a file of its own"
        if self.first("attempt_start") and not self.first("run_start"):
            return "it was resumed from a checkpoint"
        if self.seconds is None:
            missing = "run_stop" if self.first("run_start") else "run_start"
            return f"its log has no {missing}, so it was killed or the log is cut short"
        if not self._evaluations:
            return "it was never evaluated"
        targets, status = self._targets(rule), self._status()
        if shortfall := self._shortfall(targets, rule):
            return shortfall
        if status != "success" and not (status is None and targets):
            return f"it ended with the status {status or 'unknown'}"
        return None if self.seconds > 0 else "its clock ran backwards"

    def _targets(self, rule: Rule | None) -> Sequence[Target]:
        """The open division may aim elsewhere, and then only the log can say where."""
        if rule and not self.is_open:
            return rule.targets_at(number(self.value("global_batch_size")))
        relation = rule.targets[0].relation if rule else ">="
        own = _quality(self.value("eval_target"))
        return [Target(relation, value, part) for part, value in own.items()]

    def _status(self) -> str | None:
        """None where the dialect has none, and only the quality can tell."""
        if not (stop := self.first("run_stop")):
            return None
        if stop.metadata or stop.event_type:
            return str(stop.metadata.get("status", "unknown")).lower()
        if isinstance(stop.value, dict) and "success" in stop.value:
            return "success" if str(stop.value["success"]).lower() == "true" else "failed"
        return None

    def _shortfall(self, targets: Sequence[Target], rule: Rule | None) -> str | None:
        if not targets:
            return None
        for position, quality in self._evaluations:
            if all(target.is_met(quality) for target in targets):
                return self._too_many_epochs(position, rule)
        lead = targets[0]
        known = [quality for _, quality in self._evaluations if lead.part in quality]
        if not known:
            return "none of its evaluations is a number"
        best = (min if lead.relation == "<=" else max)(known, key=lambda each: each[lead.part])
        reached = " and ".join(f"{part} {value:.6g}".strip() for part, value in best.items())
        wanted = " and ".join(map(str, targets))
        return f"its best quality was {reached}, short of the target of {wanted}"

    def _too_many_epochs(self, position: float | None, rule: Rule | None) -> str | None:
        if not (rule and rule.max_samples and position) or self.is_open:
            return None
        per_epoch = number(self.value("samples_per_epoch")) or number(self.value("train_samples"))
        if not per_epoch or per_epoch < 1:
            return None
        # Later rounds count samples under the name epoch_num.
        counts_samples = (self._evaluations[0][0] or 0) >= _FIRST_EVALUATION_IN_SAMPLES
        epochs = position / per_epoch if counts_samples else position
        if epochs <= (limit := math.ceil(rule.max_samples / per_epoch)):
            return None
        return f"it needed {epochs:,.0f} epochs, and the limit is {limit:,}"


def _quality(value: object) -> Quality:
    for wrapper in ("value", "accuracy"):  # As in v0.5, and in some v0.6 logs.
        if isinstance(value, Mapping) and wrapper in value:
            value = value[wrapper]
    if isinstance(value, list | tuple):  # v0.6 maskrcnn.
        value = dict(zip(("BBOX", "SEGM") if len(value) > 1 else ("",), value, strict=False))
    parts = value if isinstance(value, Mapping) else {"": value}
    numbers = {str(part).upper(): number_or_numeral(raw) for part, raw in list(parts.items())[:8]}
    return {part: found for part, found in numbers.items() if found is not None}
