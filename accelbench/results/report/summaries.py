"""A run's name, its verdict, and the samples that rankings and the report show."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from accelbench import metrics
from accelbench.results.history import labels as rules
from accelbench.results.history.model import IMPORTED, UNFINISHED, Run, StoredSample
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
    "joules_per_token": "Energy a token",
}
ACCURACIES = ("eval_accuracy", "Top 1 Accuracy", "Accuracy")
_METRICS = (
    *("hourly_price", "cost", "cost_per_converged_result", "billed_time", "eval_target"),
    rules.VALID,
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
class RunSummary:
    run: Run
    name: names.Name
    verdict: Verdict
    samples: dict[str, list[Record]]
    """For the report's panels, and for the run's cost."""
    results: list[StoredSample]
    """The valid samples of the metrics that it may be ranked by, or that stand beside those."""
    side: int
    """Runs of one side and one set-up are repeats of each other."""

    def median(self, metric: str) -> float | None:
        values = [sample["value"] for sample in self.samples.get(metric, ())]
        return statistics.median(values) if values else None

    @property
    def criteria(self) -> list[metrics.Criterion]:
        return metrics.criteria_of(self.run.test, self.run.labels)

    @property
    def spoiled(self) -> list[str]:
        """A sentence for each point of its sweep that gave no number."""
        found = []
        for each in self.results:
            point = metrics.point_of(self.run.test, each.labels)
            if point and each.series.metric == rules.VALID and not each.value:
                why = each.labels.get(rules.PROBLEMS) or "it was not valid."
                found.append(f"No result at {names.words(point.items())}: {why}")
        return list(dict.fromkeys(found))


def collect(history: History, ignoring: Collection[str]) -> list[RunSummary]:
    """The newest run of each set-up, after the failures of the history's last day."""
    return of_sides(history, [_choose(history, ignoring)], ignoring)


def of_sides(
    history: History,
    sides: Sequence[Sequence[Run]],
    ignoring: Collection[str],
    metric: str | None = None,
) -> list[RunSummary]:
    """A run that is on several sides counts once."""
    unique = {(run.id, run.test): (run, n) for n, side in enumerate(sides) for run in side}.values()
    chosen = [run for run, _ in unique]
    named = names.of(
        [names.Subject(run.test, _setup(run, ignoring) | _circumstances(run)) for run in chosen],
        with_options=True,
    )
    for index, run in enumerate(chosen):
        if run.labels.get("provisioning_model") == "SPOT":  # Its cost is of another kind.
            named[index] = named[index]._replace(machine=f"{named[index].machine} (spot)")
    found = []
    for (run, side), name in zip(unique, named, strict=True):
        stored = _stored(history, run, metric)
        results = [
            each._replace(series=each.series.without(ignoring))
            for each in stored
            if each.standing and run.is_trusted
        ]
        found.append(RunSummary(run, name, _verdict(history, run), _samples(stored), results, side))
    return sorted(found, key=lambda each: (each.verdict.tone != "bad", each.name))


def _verdict(history: History, run: Run) -> Verdict:
    reason = run.labels.get("not_comparable_reason", "")
    if run.status == UNFINISHED:
        return Verdict("Unfinished", "bad", "It is still running, or its controller was killed.")
    if not run.is_trusted:
        return Verdict(run.status.capitalize(), "bad", run.detail or "")
    if rules.is_invalid(run.labels) and not _has_valid_result(history, run):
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


def _has_valid_result(history: History, run: Run) -> bool:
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


def _circumstances(run: Run) -> dict[str, str]:
    """They name no series, and yet runs that differ in them are no repeats."""
    batch = {key: value for key, value in run.labels.items() if key == rules.BATCH}
    return batch | metrics.sweep_options(run.test, run.labels)


def _setup(run: Run, ignoring: Collection[str]) -> dict[str, str]:
    return {k: v for k, v in run.setup.items() if k not in ignoring}


def ranked_metrics(run: Run) -> list[str]:
    return list(dict.fromkeys(each.metric for each in metrics.criteria_of(run.test, run.labels)))


def _stored(history: History, run: Run, metric: str | None) -> list[StoredSample]:
    criteria = metrics.criteria_of(run.test, run.labels)
    wanted = {n for c in criteria for n in (c.metric, c.cost, *c.columns, *c.projection)}
    wanted |= {name for each in criteria if each.chart for name in each.chart.metrics}
    if metric:
        wanted.add(metric)
    elif rules.MAIN in run.labels:
        wanted |= {series.metric for series, _ in history.values(run) if series.is_main}
    return list(history.stored_samples(run, {*wanted, *_METRICS}))


def _samples(stored: Sequence[StoredSample]) -> dict[str, list[Record]]:
    found = defaultdict(list)
    for each in stored:
        if not rules.is_empty_event(each.value, each.labels):
            epoch = each.labels.get("epoch_num", each.labels.get("epoch"))
            kept = {"value": each.value, "unit": each.series.unit, "epoch": epoch, "axis": "epoch"}
            if epoch is None and "samples_count" in each.labels:
                kept |= {"epoch": each.labels["samples_count"], "axis": "samples"}
            found[each.series.metric].append(kept | {"stage": each.labels.get("stage")})
    return dict(found)
