"""The newest run of each set-up, with its verdict and the samples that the report shows."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from accelbench.metrics import rankings
from accelbench.results.history import labels as rules
from accelbench.results.history.model import IMPORTED, UNFINISHED, Run
from accelbench.results.history.store import History
from accelbench.results.records import Record
from accelbench.results.report import names

DAYS = 30
MOST = 200
TELEMETRY = {
    "gpu_utilization": "GPU busy",
    "tpu_utilization": "TPU busy",
    "model_flop_utilization": "Of peak FLOPs",
    "input_wait": "Input wait",
    "gpu_power": "Power",
    "gpu_clock": "Clock",
    "gpu_peak_memory": "GPU memory",
    "tpu_peak_memory": "TPU memory",
    "gpu_peak_temperature": "Hottest",
    "power_limited_time": "At power limit",
    "throttled_time": "Throttled",
    "energy_to_train": "Energy",
}
ACCURACIES = ("eval_accuracy", "Top 1 Accuracy", "Accuracy")
_METRICS = (
    *("hourly_price", "cost", "cost_per_converged_result", "billed_time", "eval_target"),
    *TELEMETRY,
    *ACCURACIES,
)
_DAY = 86400
_MOST_READ = 5000


@dataclass(frozen=True)
class Verdict:
    word: str
    tone: str
    reason: str = ""


@dataclass(frozen=True)
class Latest:
    run: Run
    name: names.Name
    verdict: Verdict
    samples: dict[str, list[Record]]

    def median(self, metric: str) -> float | None:
        values = [sample["value"] for sample in self.samples.get(metric, ())]
        return statistics.median(values) if values else None


def collect(history: History, ignoring: Collection[str]) -> list[Latest]:
    """Also the failures of the history's last day. Those come first."""
    return describe(history, _choose(history, ignoring), ignoring)


def describe(history: History, chosen: Sequence[Run], ignoring: Collection[str]) -> list[Latest]:
    named = names.for_rivals(
        [names.Subject(run.test, _setup(run, ignoring) | _batch(run)) for run in chosen]
    )
    for index, run in enumerate(chosen):
        if run.labels.get("provisioning_model") == "SPOT":  # Its cost is of another kind.
            named[index] = named[index]._replace(machine=f"{named[index].machine} (spot)")
    found = [
        Latest(run, name, _verdict(history, run), _samples(history, run))
        for run, name in zip(chosen, named, strict=True)
    ]
    return sorted(found, key=lambda each: (each.verdict.tone != "bad", each.name))


def _verdict(history: History, run: Run) -> Verdict:
    reason = run.labels.get("not_comparable_reason", "")
    if run.status == UNFINISHED:
        return Verdict("Unfinished", "bad", "It is still running, or its controller was killed.")
    if not run.is_trusted:
        return Verdict(run.status.capitalize(), "bad", run.detail or "")
    if rules.is_invalid(run.labels) and not _was_made_good(history, run):
        return Verdict("Invalid", "bad", reason or "Its labels say that it did not count.")
    return comparability(run.labels) or Verdict(run.status.capitalize(), "plain")


def comparability(labels: Mapping[str, str]) -> Verdict | None:
    """None if the labels do not say."""
    if labels.get("comparable") == "True":
        return Verdict("Comparable", "good")
    if "comparable" not in labels:
        return None
    reason = labels.get("not_comparable_reason", "")
    return Verdict("Not comparable", "plain", reason[:1].upper() + reason[1:])


def _was_made_good(history: History, run: Run) -> bool:
    """A set goes on after a missed target, and the labels are those of its first run."""
    return run.status != IMPORTED and any(series.is_main for series, _ in history.values(run))


def _choose(history: History, ignoring: Collection[str]) -> Sequence[Run]:
    if not (newest := next(history.runs(limit=1), None)):
        return []
    chosen: dict[object, Run] = {}
    for run in history.runs(newest.time - DAYS * _DAY, _MOST_READ):
        if run.is_trusted:
            chosen.setdefault((run.test, frozenset(_setup(run, ignoring).items())), run)
        elif run.status != "SKIPPED" and run.time > newest.time - _DAY:
            chosen[run.id, run.test] = run
    return list(chosen.values())[:MOST]


def _batch(run: Run) -> dict[str, str]:
    return {key: value for key, value in run.labels.items() if key == rules.BATCH}


def _setup(run: Run, ignoring: Collection[str]) -> dict[str, str]:
    return {k: v for k, v in rules.identity(run.labels, run.id).items() if k not in ignoring}


def _samples(history: History, run: Run) -> dict[str, list[Record]]:
    found, ranking = defaultdict(list), rankings.metric_names(run.test)
    for sample in history.samples(run, {*ranking, *_METRICS}):
        labels = sample["metadata"]
        if rules.is_empty_event(sample["value"], labels):
            continue
        kept = {"value": sample["value"], "unit": sample["unit"]}
        if sample["metric"] not in ranking:
            kept["stage"] = labels.get("stage")
            kept["epoch"] = labels.get("epoch_num", labels.get("epoch"))
            found[sample["metric"]].append(kept)
        elif run.is_trusted and not rules.is_invalid(labels):
            found[sample["metric"]].append(kept | {"labels": labels})
    return dict(found)
