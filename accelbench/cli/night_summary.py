"""What `pkb nightly` prints at its end, and its exit status."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from accelbench.cli import reports
from accelbench.results.night import Night, dollars
from accelbench.results.regressions.model import Alert, Notice


def exit_status(night: Night, alerts: Sequence[Alert]) -> int:
    """A regression that stays open must not hide a new failure."""
    regressions = {alert.key for alert in alerts if alert.is_regression}
    if regressions & {*night.new_alerts}:
        return 3
    return 1 if night.has_failure or night.new_alerts else 3 if regressions else 0


def as_json(
    night: Night, alerts: Sequence[Alert], report: Path | None, notices: Sequence[Notice] = ()
) -> str:
    found = [
        {name: getattr(alert, name) for name in ("kind", "test", "title", "detail")}
        | {"is_new": alert.key in night.new_alerts}
        for alert in alerts
    ]
    more = {
        "cost_usd": night.cost_usd,
        "alerts": found,
        "notices": [each.as_json() for each in notices],
        "report": report,
    }
    return reports.as_json(asdict(night) | more)


def as_text(
    night: Night, alerts: Sequence[Alert], report: Path | None, notices: Sequence[Notice] = ()
) -> str:
    rows = [(e.title, e.status, dollars(e.cost_usd), e.reason) for e in night.entries]
    lines = ["", reports.table([("RUN", "STATUS", "COST", ""), *rows]), ""] if rows else []
    lines += [f"PROBLEM: {problem}" for problem in night.problems]
    for told in (alerts, notices):
        lines += [f"{each.kind.upper()}: {each.title}\n  {each.detail}" for each in told]
    lines.append(f"Cost:    {night.spending}")
    lines += [f"Report:  {report}"] if report else []
    return reports.printable("\n".join(lines))
