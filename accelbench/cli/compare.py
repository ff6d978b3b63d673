"""`pkb compare`: two runs metric by metric, and any number ranked by result and cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from accelbench import errors
from accelbench.cli import ranking, reports
from accelbench.cli.history import find_runs
from accelbench.cli.regressions import series_fields
from accelbench.config.invocation import Invocation
from accelbench.results.history import location
from accelbench.results.history.model import Run
from accelbench.results.regressions import causes, comparison
from accelbench.results.regressions.comparison import Row
from accelbench.results.regressions.nights import date
from accelbench.results.report import latest


def compare(names: Sequence[str], flags: Invocation) -> tuple[str, int]:
    """Returns what to print, and the exit status."""
    if not names:
        raise errors.Config.MissingOption(
            "pkb compare needs two runs, or the --run_uri of a command that made several. "
            "`pkb history` lists them."
        )
    with location.opened(flags) as history:
        sides = [find_runs(history, name) for name in names]
        named = {(run.id, run.test): run for side in sides for run in side}.values()
        runs = [run for run in named if not flags.benchmarks or run.test in flags.benchmarks]
        entrants = latest.describe(history, runs, flags.ignore_labels)
        if len(names) != 2:
            return _ranked(names, entrants, flags), 0
        a, b = sides
        rows = comparison.compare(history, a, b, flags.ignore_labels)
    rows = [row for row in rows if not flags.benchmarks or row.series.test in flags.benchmarks]
    if flags.format == "json":
        document = {
            "a": list(map(vars, a)),
            "b": list(map(vars, b)),
            "metrics": [
                vars(row) | series_fields(row.series) | {"labels": row.series.labels}
                for row in rows
            ],
        }
        return reports.as_json(document | ranking.document(entrants)), 0
    lines = [*_runs("A", a), *_runs("B", b), ""]
    lines += [_table(rows), *_differences(rows)] if rows else ["Neither has a result."]
    if ranking.adds_to_a_pair(entrants):
        lines += ["", ranking.text(entrants)]
    return reports.printable("\n".join(lines)), 0


def _ranked(names: Sequence[str], entrants: Sequence[latest.Latest], flags: Invocation) -> str:
    if len(entrants) < 2:
        raise errors.Config.MissingOption(
            f"pkb compare needs two runs or more, and found {len(entrants)} in {', '.join(names)}. "
            "`pkb history` lists the others."
        )
    if flags.format == "json":
        return reports.as_json(ranking.document(entrants))
    return reports.printable(ranking.text(entrants))


def _runs(side: str, runs: Sequence[Run]) -> Iterator[str]:
    for run in runs:
        reason = (run.detail or "").partition("\n")[0]
        yield f"{side}: {run.id}  {run.test}  {date(run.time)}  {run.status}  {reason}".rstrip()


def _table(rows: Sequence[Row]) -> str:
    """Series of one metric are told apart by the labels in which they differ."""
    shared: dict[tuple[str, str], set[tuple[str, str]]] = {}
    for row in rows:
        own = set(row.series.labels.items())
        shared.setdefault((row.series.test, row.series.metric), own).intersection_update(own)
    cells = [("BENCHMARK", "METRIC", "A", "B", "UNIT", "CHANGE", "VERDICT")]
    for row in rows:
        series = row.series
        apart = dict(sorted(series.labels.items() - shared[series.test, series.metric]))
        name = f"{series.metric} {reports.flag_text(apart)}".rstrip()
        a, b = ("-" if value is None else f"{value:,.6g}" for value in (row.a, row.b))
        change = "" if row.change_percent is None else f"{row.change_percent:+.1f}%"
        cells.append((series.test, name, a, b, series.unit, change, row.verdict))
    return reports.table(cells)


def _differences(rows: Sequence[Row]) -> Iterator[str]:
    found: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for key, values in row.differences.items():
            if (line := causes.in_words({key: values})) not in found[row.series.test]:
                found[row.series.test].append(line)
    for test, lines in found.items():
        yield "\n  ".join([f"\nWhat differs in {test}:", *lines])
