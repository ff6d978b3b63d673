"""What a person should look at this morning, worst first."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from accelbench.config.spelling import counted
from accelbench.results.night import LEFT_OUT, Night
from accelbench.results.regressions.model import Alert, Analysis
from accelbench.results.report import wording
from accelbench.results.report.summaries import RunSummary
from accelbench.results.report.trends import Trend

_DAY = 86400
_METRICS_NAMED = 3
_NOUNS = {
    "regression": "regression",
    "invalid": "invalid benchmark",
    "silent": "silent benchmark",
    "failed": "failure",
    "problem": "problem",
    "suspect": "suspect",
    "left out": "left-out run",
    "fork": "changed set-up",
    "too few nights": "unjudged set-up",
}
_TONES = {"suspect": "warn", "left out": "warn", "fork": "warn", "too few nights": "plain"}


@dataclass(frozen=True)
class Item:
    kind: str
    title: str
    detail: str = ""
    trend: Trend | None = None
    is_new: bool = False
    alert: Alert | None = None

    @property
    def tone(self) -> str:
        return _TONES.get(self.kind, "bad")

    @property
    def sentences(self) -> list[tuple[str, str]]:
        """An alert's are set apart, each with the command that it ends in, if any."""
        if self.alert:
            return [*((each, "") for each in self.alert.sentences), self.alert.how_to_accept]
        return [(self.detail, "")] if self.detail else []


def last_nights(nights: Sequence[Night]) -> list[Night]:
    """Each suite's newest, unless it has not run within a day of the others."""
    newest = max((night.started for night in nights), default=0)
    return list({night.suite: night for night in nights if night.started > newest - _DAY}.values())


def collect(
    analysis: Analysis,
    trends: Sequence[Trend],
    nights: Sequence[Night],
    runs: Sequence[RunSummary],
    history_problems: Sequence[str],
) -> list[Item]:
    by_key = {trend.key: trend for trend in trends}
    last = last_nights(nights)
    new = {key for night in last for key in night.new_alerts}
    items = [
        Item(
            "silent" if alert.kind == "silence" else alert.kind,
            *(alert.title, alert.detail),
            by_key.get(alert.series[0].key) if alert.series else None,
            alert.key in new,
            alert,
        )
        for alert in analysis.alerts
    ]
    items += _suspects(analysis, by_key)
    is_any_judged = any(each.is_judged for each in analysis.assessments)
    for notice in analysis.notices:
        if notice.kind == "fork":
            items.append(
                Item("fork", notice.title, notice.detail, by_key.get(notice.series[0].key))
            )
        elif is_any_judged:  # Or else the headline says it of all.
            items.append(Item(notice.kind, notice.title, notice.detail))
    items += (item for night in last for item in _of_night(night))
    said = {item.detail for item in items}
    items += (Item("problem", "The history", each) for each in history_problems if each not in said)
    # A night knows which of its failures a retry made good.
    known = {night.run_uri for night in nights}
    known |= {e.run.partition("-")[0] for night in nights for e in night.entries if e.run}
    items += (
        Item("failed", str(each.name), each.verdict.reason)
        for each in runs
        if not each.run.is_trusted and each.run.command not in known
    )
    return sorted(items, key=lambda item: list(_NOUNS).index(item.kind))


def headline(items: Sequence[Item]) -> str:
    counts = Counter(item.kind for item in items)
    return ", ".join(counted(many, _NOUNS[kind]) for kind, many in counts.items())


def _suspects(analysis: Analysis, trends: dict[str, Trend]) -> Iterator[Item]:
    by_run = defaultdict(list)
    for suspect in analysis.suspects:
        by_run[suspect.run, suspect.series.test].append(suspect)
    for group in by_run.values():
        trend = trends.get(group[0].series.key)
        worst: dict[str, str] = {}
        for each in group:  # The largest change comes first.
            worst.setdefault(each.series.metric, wording.percent(each.change_percent))
        named = [f"{metric} {change}" for metric, change in worst.items()][:_METRICS_NAMED]
        changes = ", ".join(named)
        if others := len(group) - len(named):
            changes += f" and {others} more series"
        detail = f"{changes}. Nothing has confirmed or cleared this night yet."
        yield Item("suspect", str(trend.name if trend else group[0].series.test), detail, trend)


def _of_night(night: Night) -> Iterator[Item]:
    yield from (Item("problem", night.suite, problem) for problem in night.problems)
    for entry in night.entries:
        if kind := {"FAILED": "failed", LEFT_OUT: "left out"}.get(entry.status):
            yield Item(kind, entry.title, entry.detail or "")
