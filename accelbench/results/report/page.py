"""Gathers what the report shows, and fills its templates."""

import base64
import hashlib
import importlib.util
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import jinja2

import accelbench
from accelbench import errors, files
from accelbench.results import night
from accelbench.results.history.store import History
from accelbench.results.regressions.model import Analysis
from accelbench.results.report import (
    attention,
    panels,
    rankings,
    summaries,
    sweeps,
    trends,
    unranked,
    wording,
)

_TEMPLATES = Path(__file__).with_name("templates")
_NIGHTS_SHOWN = 30


def write(
    history: History,
    analysis: Analysis,
    *,
    now: float,
    ignoring: Collection[str] = (),
    html_path: Path | None,
    markdown_path: Path | None,
) -> str:
    """Returns the Markdown."""
    facts = _gather(history, analysis, now, ignoring)
    summary = "".join(_render("summary.md", facts, finalize=wording.markdown)).strip()
    if markdown_path:
        _save(markdown_path, [summary, "\n"])
    if html_path:
        _save(html_path, _html(facts))
    return summary


def _gather(
    history: History, analysis: Analysis, now: float, ignoring: Collection[str]
) -> dict[str, Any]:
    nights = [night.Night.from_note(note) for note in history.notes(night.KIND)[-_NIGHTS_SHOWN:]]
    last_nights = attention.last_nights(nights)
    series, runs = trends.collect(history, analysis, ignoring), summaries.collect(history, ignoring)
    items = attention.collect(analysis, series, nights, runs, history.problems)
    judged = sum(each.is_judged for each in analysis.assessments)
    calm = "Nothing needs attention" if judged else "Too few nights to find regressions"
    newest = max((each.run.time for each in runs), default=None)
    ranked = rankings.of(runs)
    return {
        "now": now,
        "newest": newest,
        "days_idle": 0 if newest is None else int((now - newest) / 86400),
        "headline": attention.headline(items) or (calm if runs else "No runs yet"),
        "items": items,
        "trends": series,
        "judged": judged,
        "nights": nights,
        "last_nights": last_nights,
        "runs": runs,
        "rankings": [  # A lone result with no cost or caveat says no more than its series.
            ranking
            for ranking in ranked
            if len(ranking.entries) > 1 or ranking.entries[0].usd is not None or ranking.why_apart
        ],
        "unranked": [each for each in unranked.of(runs, ranked) if each.has_competed],
    }


def _html(facts: dict[str, Any]) -> Iterator[str]:
    runs = facts["runs"]
    curves, swept = panels.curves(runs), sweeps.of(runs)
    trend = {each.key: each.chart for each in facts["trends"]}
    scripts = []
    if trend or curves or swept:
        scripts = [_chart_library(), (_TEMPLATES / "page.js").read_text("utf-8")]
    more = {
        "version": accelbench.__version__,
        "curves": curves,
        "sweeps": swept,
        "telemetry": panels.telemetry(runs),
        "bills": panels.bills(runs),
        "stages": panels.STAGES,
        "scope": {
            "days": summaries.DAYS,
            "is_cut": len(runs) == summaries.MOST,
            "whole": trends.WHOLE,
        },
        "data": {"trend": trend, "curve": curves, "sweep": swept},
        "scripts": scripts,
        # The page's policy lets nothing else run, and nothing be fetched.
        "digests": [
            base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts
        ],
    }
    return _render("page.html", facts | more, autoescape=True)


def _chart_library() -> str:
    """plotly.js, from its makers' package, which is slow to import."""
    found = importlib.util.find_spec("plotly")
    if not (found and found.origin):
        raise errors.Error("The HTML report needs the package plotly. Install accelbench again.")
    return (Path(found.origin).parent / "package_data/plotly.min.js").read_text("utf-8")


def _render(template: str, facts: dict[str, Any], **options: Any) -> Iterator[str]:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        **options,
    )
    environment.filters |= wording.FILTERS
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template(template).generate(facts)


def _save(path: Path, parts: Iterable[str]) -> None:
    try:
        with files.replacing(path) as file:
            file.writelines(parts)
    except OSError as error:
        raise errors.Error(f"Cannot write the report to {path}: {error.strerror}.") from None
