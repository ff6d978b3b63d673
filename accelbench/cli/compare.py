"""`pkb compare`: two runs metric by metric, any number ranked by result and cost, and the gate."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from accelbench import errors
from accelbench.cli import ranking, reports, run_names
from accelbench.cli.regressions import series_fields
from accelbench.config.compare_flags import CompareFlags
from accelbench.config.invocation import Invocation
from accelbench.config.options import build
from accelbench.config.settings import Reporting
from accelbench.config.spelling import counted, suggest
from accelbench.results.history import location
from accelbench.results.history.model import Run
from accelbench.results.history.store import History
from accelbench.results.regressions import causes, comparison, gate
from accelbench.results.regressions.comparison import Row
from accelbench.results.regressions.gate import Gate
from accelbench.results.regressions.nights import date
from accelbench.results.report import rankings, summaries, unranked, wording

_log = logging.getLogger(__name__)
_Side = Sequence[Run]
"""The runs that one name stands for."""


def compare(
    names: Sequence[str], flags: Invocation, given: Mapping[str, Any] | None = None
) -> tuple[str, int]:
    """Returns what to print, and the exit status. `given` has every flag that was set."""
    asked, price = build(CompareFlags, given or {}), build(Reporting, given or {}).hourly_price_usd
    _check(names, asked)
    with location.opened(flags) as history:
        sides = [_side(history, name, flags) for name in names]
        _check_sides(history, sides, flags, asked.metric)
        if asked.fail_if_worse is not None and not sides[0]:  # Or B would pass as the first.
            raise errors.Config.InvalidValue(f"--benchmarks leaves no run of {names[0]}.")
        if asked.fail_if_worse is not None and len(sides) == 1:
            sides.insert(0, gate.baseline(history, sides[0]))
        described = summaries.of_sides(history, sides, flags.ignore_labels, asked.metric)
        ranked = rankings.of(described, asked.metric, asked.higher_is_better, price)
        rest = unranked.of(described, ranked, asked.metric)
        for warning in () if asked.better else dict.fromkeys(ranking.direction_warnings(ranked)):
            _log.warning("%s", reports.printable(warning))
        if len(sides) != 2:
            if len(described) < 2 and not asked.metric:
                raise errors.Config.MissingOption(
                    f"pkb compare needs two runs or more, and found {len(described)} in "
                    f"{', '.join(names)}. `pkb history` lists the others."
                )
            if flags.format == "json":
                return reports.as_json(ranking.document(ranked, rest)), 0
            return reports.printable(ranking.text(ranked, rest)), 0
        a, b = sides
        rows = comparison.compare(
            history, a, b, flags.ignore_labels, asked.metric, asked.higher_is_better
        )
    judged = _judge(a, b, rows, asked)
    status = judged.exit_status if judged else 0
    if flags.format == "json":
        document = _document(a, b, rows, judged) | ranking.document(ranked, rest)
        return reports.as_json(document), status
    lines = [*_runs("A", a), *_runs("B", b), ""]
    lines += [_table(rows), *_differences(rows)] if rows else ["Neither has a result."]
    if (ranked and asked.metric) or ranking.adds_to_pair(ranked, rest):
        lines += ["", ranking.text(ranked, rest)]
    if judged:
        lines += ["", *_gate_lines(judged)]
    return reports.printable("\n".join(lines)), status


def _check(names: Sequence[str], asked: CompareFlags) -> None:
    if not names:
        raise errors.Config.MissingOption(
            "pkb compare needs two runs, or the --run_uri of a command that made several. "
            "`pkb history` lists them."
        )
    if asked.better and not asked.metric:
        raise errors.Config.MissingOption("--better needs --metric.")
    if asked.fail_if_worse is not None and len(names) > 2:
        raise errors.Config.InvalidValue(
            f"--fail_if_worse takes one name or two, and got {len(names)}. "
            "To put several runs on one side, join their names with commas."
        )


def _side(history: History, name: str, flags: Invocation) -> _Side:
    runs = run_names.find(history, name, flags.temp_dir)
    return [run for run in runs if not flags.benchmarks or run.test in flags.benchmarks]


def _check_sides(
    history: History, sides: Sequence[_Side], flags: Invocation, metric: str | None
) -> None:
    if not any(sides):
        tests = ", ".join(flags.benchmarks or ())
        raise errors.Config.InvalidValue(f"--benchmarks: what you named has no run of {tests}.")
    if not metric:
        return
    known = {name for side in sides for run in side for name in history.metric_names(run)}
    if metric not in known:
        hint = suggest(metric, known) or " `pkb history export` shows what they have."
        raise errors.Config.InvalidValue(f"--metric: none of these runs has '{metric}'.{hint}")


def _judge(a: _Side, b: _Side, rows: Sequence[Row], asked: CompareFlags) -> Gate | None:
    """With --metric, a benchmark that has it on neither side is left out."""
    if asked.fail_if_worse is None:
        return None
    tests = {row.series.test for row in rows}
    gated = [run for run in b if not asked.metric or run.test in tests]
    return gate.judge(a, gated or b, rows, asked.fail_if_worse)


def _document(a: _Side, b: _Side, rows: Sequence[Row], judged: Gate | None) -> dict[str, Any]:
    metrics = [
        vars(row) | series_fields(row.series) | {"labels": row.series.labels} for row in rows
    ]
    return {
        "a": list(map(vars, a)),
        "b": list(map(vars, b)),
        "metrics": metrics,
        "gate": asdict(judged) | {"passed": not judged.exit_status} if judged else None,
    }


def _runs(side: str, runs: _Side) -> Iterator[str]:
    for run in runs:
        yield f"{side}: {run.id}  {run.test}  {date(run.time)}  {run.status}  {run.reason}".rstrip()


def _table(rows: Sequence[Row]) -> str:
    has_intervals = any(row.interval for row in rows)
    change_headings = ("CHANGE", "INTERVAL") if has_intervals else ("CHANGE",)
    cells = [("BENCHMARK", "METRIC", "A", "B", "UNIT", *change_headings, "VERDICT")]
    for row in rows:
        a, b = ("-" if value is None else reports.number(value) for value in (row.a, row.b))
        change = ["" if row.change_percent is None else wording.percent(row.change_percent)]
        if has_intervals:
            change.append(wording.interval(row.interval))
        cells.append((row.series.test, row.name, a, b, row.series.unit, *change, row.verdict))
    return reports.table(cells)


def _differences(rows: Sequence[Row]) -> Iterator[str]:
    found: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        for key, values in row.differences.items():
            if (line := causes.in_words({key: values})) not in found[row.series.test]:
                found[row.series.test].append(line)
    for test, lines in found.items():
        yield "\n  ".join([f"\nWhat differs in {test}:", *lines])


def _gate_lines(judged: Gate) -> Iterator[str]:
    limit = f"--fail_if_worse={judged.percent:g}"
    if judged.worse:
        yield f"Failed {limit}."
    elif judged.problems:
        yield f"Cannot judge {limit}."
    else:
        yield f"Passed {limit}, with {counted(judged.judged, 'result')} judged."
    yield from (f"  {line}" for line in (*judged.worse, *judged.problems, *judged.notes))
