"""The runs that are in no ranking, and why."""

from collections.abc import Sequence
from typing import NamedTuple

from accelbench.metrics import Chart, Criterion
from accelbench.results.report.ranking import Ranking
from accelbench.results.report.summaries import RunSummary, ranked_metrics
from accelbench.results.report.work import contender


class Unranked(NamedTuple):
    summary: RunSummary
    name: str
    reason: str
    has_competed: bool = False
    """It ran its sweep, and that gave no result to be ranked by."""


def of(
    runs: Sequence[RunSummary], rankings: Sequence[Ranking], metric: str | None = None
) -> list[Unranked]:
    ranked = {id(run) for ranking in rankings for each in ranking.entries for run in each.summaries}
    return [_unranked(run, metric) for run in runs if id(run) not in ranked]


def _unranked(run: RunSummary, metric: str | None) -> Unranked:
    if run.verdict.tone != "bad" and not metric:
        for criterion in run.criteria:
            if criterion.chart:
                return _of_sweep(run, criterion, criterion.chart)
    return Unranked(run, str(run.name), _reason(run, metric))


def _of_sweep(run: RunSummary, criterion: Criterion, chart: Chart) -> Unranked:
    verdicts = [each.value for each in run.results if each.series.metric == chart.within_limits]
    reason = f"It has no {criterion.metric}."
    if verdicts and not any(verdicts):
        reason = "None of its measurements met the limits."
    # No heading stands above it, so its name must say what a heading would.
    whole = criterion._replace(parts=(), conditions=(), apart=())
    name = f"{run.name.workload} · {contender(run, whole, run.run.labels)}"
    return Unranked(run, name, " ".join([reason, *run.spoiled]), has_competed=True)


def _reason(run: RunSummary, metric: str | None) -> str:
    if run.verdict.tone == "bad":
        return f"{run.verdict.word}: {' '.join(run.verdict.reason.split())}"
    if metric:
        return f"It has no valid {metric}."
    wanted = " or ".join(ranked_metrics(run.run))
    lack = f"It has no {wanted}" if wanted else "It describes a machine and measures nothing"
    return f"{lack}. Give --metric, or name two runs to see their metrics."
