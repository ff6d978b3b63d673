"""What goes to standard output: tables, the list of benchmarks, and the closing summary."""

import itertools
import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from accelbench.config.specs import RunSpec
from accelbench.results.highlights import Highlight
from accelbench.results.records import jsonable
from accelbench.results.status import RunResult
from accelbench.runner.catalog import Catalog

_MAX_RUNS_WITH_METRICS = 12
_MAX_ROWS_OF_A_METRIC = 20


def as_json(document: Any) -> str:
    return json.dumps(jsonable(document), indent=2)


def printable(text: str) -> str:
    """Other people's text must not drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(lines)


def benchmark_list(catalog: Catalog, output_format: str) -> str:
    working = filter(None, map(catalog.working, catalog))
    about = {each.name: str(each.defaults.get("description") or "") for each in working}
    if output_format == "json":
        return as_json({"benchmarks": [{"name": n, "description": d} for n, d in about.items()]})
    return table([(name, " ".join(text.split())) for name, text in about.items()])


def flag_text(flags: Mapping[str, Any]) -> str:
    def text(value: Any) -> str:
        return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)

    return " ".join(f"{name}={shlex.quote(text(value))}" for name, value in flags.items())


def closing_table(results: Sequence[RunResult]) -> str:
    """Each run with the flags that set it apart from the benchmark's other runs.

    A run that sweeps a label has a table of its own below, with a column for each value.
    """
    has_repeats = any(len(each.values) > 1 for result in results for each in result.highlights)
    headings = ("MEDIAN", "COUNT", "SPREAD") if has_repeats else ("VALUE",)
    rows = [("RUN", "STATUS", "METRIC", *headings)]
    names = _with_varying_flags([(r.uid, r.name, r.flags) for r in results])
    sweeps = []
    for result, name in zip(results, names, strict=True):
        status = " ".join(filter(None, (result.status, result.substatus)))
        if result.measurement is not result.status:
            status += " after measuring"
        shown = [each for each in result.highlights if not each.point]
        if len(results) > _MAX_RUNS_WITH_METRICS:
            shown = [each for each in shown if each.metric == shown[0].metric]
        elif sweep := _sweep_table(result.highlights):
            sweeps.append(f"{name}\n{sweep}" if len(results) > 1 else sweep)
        for index, cells in enumerate(list(_metric_rows(shown)) or [()]):
            head = (name, status) if index == 0 else ("", "")
            rows.append((*head, *cells, "", "", "", "")[: len(rows[0])])
    return printable("\n\n".join([table(rows), *sweeps]))


def _sweep_table(highlights: Sequence[Highlight]) -> str:
    cells: dict[str, dict[tuple[str, str], str]] = defaultdict(dict)
    for each in highlights:
        if each.point:
            name = (each.metric, flag_text(each.labels), each.unit and f"({each.unit})")
            text = number(each.median, digits=4) + ("" if each.is_valid else " (not valid)")
            cells[" ".join(filter(None, name))][each.point] = text
    if not (points := list(dict.fromkeys(point for row in cells.values() for point in row))):
        return ""
    rows = [(name, *(row.get(point, "-") for point in points)) for name, row in cells.items()]
    return table([(points[0][0].upper(), *(value for _, value in points)), *rows])


def number(value: float, digits: int = 6) -> str:
    """So many digits, but a longer whole part in full."""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:,.{digits}g}"


def _metric_rows(highlights: Sequence[Highlight]) -> Iterator[tuple[str, ...]]:
    for metric, group in itertools.groupby(highlights, lambda each: each.metric):
        rows = list(group)
        for each in rows[:_MAX_ROWS_OF_A_METRIC]:
            low, high, count = min(each.values), max(each.values), len(each.values)
            yield (
                f"{metric} {flag_text(each.labels)}".rstrip(),
                f"{number(each.median)} {each.unit}" + ("" if each.is_valid else " (not valid)"),
                f"{count:,}",
                f"{number(low)} to {number(high)}" if count > 1 else "",
            )
        if more := len(rows[_MAX_ROWS_OF_A_METRIC:]):
            yield (f"{metric}: {more:,} more in the results",)


def run_names(runs: Sequence[RunSpec]) -> dict[str, str]:
    """By uid. They stay the same when other runs are added to a config."""
    names = _with_varying_flags([(run.label, run.label, run.shown_flags) for run in runs])
    return {run.uid: name for run, name in zip(runs, names, strict=True)}


def _with_varying_flags(runs: Sequence[tuple[str, str, Mapping[str, Any]]]) -> list[str]:
    """Given each run's name, group and flags."""
    first: dict[str, Mapping[str, Any]] = {}
    varying = set()
    for _, group, flags in runs:
        model = first.setdefault(group, flags)
        varying |= {(group, n) for n in {*model, *flags} if model.get(n) != flags.get(n)}
    return [
        f"{name} {flag_text({k: v for k, v in flags.items() if (group, k) in varying})}".rstrip()
        for name, group, flags in runs
    ]
