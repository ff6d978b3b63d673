"""`pkb report`: writes the page, and prints its summary."""

import logging
import time
from dataclasses import replace

from accelbench.cli import reports
from accelbench.config.invocation import Invocation
from accelbench.results import destinations
from accelbench.results.history import location
from accelbench.results.regressions.analysis import analyse_as_asked
from accelbench.results.report import page

_log = logging.getLogger(__name__)


def report(flags: Invocation) -> tuple[str, int]:
    """Returns what to print, and the exit status, which alerts do not change."""
    flags = replace(flags, report_path=flags.report_path or "report.html")
    destinations.check(flags, "report_path", "summary_path")
    html_path, markdown_path = map(destinations.path_of, (flags.report_path, flags.summary_path))
    now, ignoring = time.time(), flags.ignore_labels
    with location.opened(flags) as history:
        analysis = analyse_as_asked(history, flags, now=now)
        summary = page.write(
            history,
            analysis,
            now=now,
            ignoring=ignoring,
            html_path=html_path,
            markdown_path=markdown_path,
        )
    _log.info("Wrote %s", html_path)
    if flags.format == "json":
        paths = {"report_path": html_path, "summary_path": markdown_path}
        return reports.as_json({**paths, "alerts": len(analysis.alerts), "summary": summary}), 0
    return summary, 0
