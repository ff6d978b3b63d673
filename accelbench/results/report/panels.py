"""The newest runs side by side: accuracy, telemetry and billed time."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from accelbench.results.report import wording
from accelbench.results.report.summaries import ACCURACIES, TELEMETRY, RunSummary

STAGES = ("provision", "prepare", "run", "cleanup", "teardown", "idle")
_LARGER_UNITS = {"MiB": ("GiB", 1024), "J": ("Wh", 3600), "C": ("°C", 1), "seconds": ("s", 1)}


class Bill(NamedTuple):
    summary: RunSummary
    seconds: float
    stages: dict[str, float]


class Reading(NamedTuple):
    text: str
    percent: float | None = None


def curves(runs: Sequence[RunSummary]) -> list[dict[str, Any]]:
    charts: dict[tuple[str, str], dict[str, Any]] = {}
    for each in sorted(runs, key=lambda each: each.verdict.tone == "bad"):
        metric = next((name for name in ACCURACIES if name in each.samples), "")
        points = _by_epoch(each.samples.get(metric, ()))
        if len(points) < 2:
            continue
        workload, first = each.name.workload, each.samples[metric][0]
        blank: dict[str, Any] = {"title": workload, "metric": metric, "target": None, "lines": []}
        blank |= {"unit": first["unit"], "axis": first["axis"]}
        chart = charts.setdefault((workload, metric), blank)
        if metric == "eval_accuracy" and chart["target"] is None:
            chart["target"] = each.median("eval_target")
        note = f" ({each.verdict.word.lower()})" if each.verdict.tone == "bad" else ""
        epochs, values = zip(*points, strict=True)
        chart["lines"].append({"name": each.name.setup + note, "epochs": epochs, "values": values})
    return list(charts.values())


def _by_epoch(samples: Iterable[dict[str, Any]]) -> list[tuple[float | None, float | None]]:
    """A gap parts the runs of a set, each of which starts counting again."""
    points: list[tuple[float | None, float | None]] = []
    last = -math.inf
    for sample in samples:
        try:
            epoch = float(sample["epoch"])
        except (TypeError, ValueError):
            continue
        if math.isfinite(epoch):
            points += [(None, None)] * (epoch <= last) + [(epoch, sample["value"])]
            last = epoch
    return points


def telemetry(
    runs: Sequence[RunSummary],
) -> tuple[list[str], list[tuple[RunSummary, list[Reading]]]]:
    """The headings of the columns that any run has, and the rows."""
    metrics = [metric for metric in TELEMETRY if any(metric in each.samples for each in runs)]
    measured = (each for each in runs if each.samples.keys() & metrics)
    rows = [(each, [_reading(each, metric) for metric in metrics]) for each in measured]
    return [TELEMETRY[metric] for metric in metrics], rows


def _reading(run: RunSummary, metric: str) -> Reading:
    if (value := run.median(metric)) is None:
        return Reading(wording.MISSING)
    unit = run.samples[metric][0]["unit"]
    if unit == "%":
        return Reading(f"{value:.1f}%", value)
    unit, size = _LARGER_UNITS.get(unit, (unit, 1))
    scaled = value / size
    return Reading(f"{wording.number(round(scaled, 1) if scaled > 10 else scaled)} {unit}")


def bills(runs: Sequence[RunSummary]) -> list[Bill]:
    """The longest first."""
    found = []
    for each in runs:
        stages = dict.fromkeys(STAGES, 0.0)
        for sample in each.samples.get("billed_time", ()):
            stage = str(sample["stage"]).lower()
            stages[stage] = stages.get(stage, 0) + max(sample["value"], 0)
        if total := sum(stages.values()):
            found.append(Bill(each, total, {k: v for k, v in stages.items() if v}))
    return sorted(found, key=lambda bill: -bill.seconds)
