"""`pkb history`: list, export and import."""

import itertools
import json
import logging
import time
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from accelbench import errors, files
from accelbench.cli import reports, run_names
from accelbench.config.invocation import Invocation
from accelbench.config.spelling import counted, suggest
from accelbench.mlperf import text
from accelbench.results import csv_file, destinations, endings, records
from accelbench.results.history import labels, location, results_files, tidy
from accelbench.results.history.model import Run
from accelbench.results.history.store import History
from accelbench.results.json_file import RESULTS_FILE
from accelbench.results.records import Record

_log = logging.getLogger(__name__)
_LISTED = 30
_BAD_LINES_SHOWN = 20


def history(words: Sequence[str], flags: Invocation) -> tuple[str, int]:
    """Returns what to print, and the exit status."""
    action, *rest = words or ["list"]
    actions = {"list": _list, "export": _export, "import": _import}
    if action not in actions:
        raise errors.Config.UnrecognizedOption(
            f"pkb history has list, export and import, and no '{action}'.{suggest(action, actions)}"
        )
    with location.opened(flags, creates=action == "import") as opened:
        return actions[action](opened, rest, flags)


def _chosen(opened: History, names: Sequence[str], flags: Invocation) -> Iterator[Run]:
    """Newest first."""
    named = (run for name in names for run in run_names.find(opened, name, flags.temp_dir))
    runs = {(run.id, run.test): run for run in named}.values() if names else opened.runs()
    return (run for run in runs if not flags.benchmarks or run.test in flags.benchmarks)


def _list(opened: History, names: Sequence[str], flags: Invocation) -> tuple[str, int]:
    runs = _chosen(opened, names, flags)
    if flags.format == "json":
        return reports.as_json({"runs": list(map(asdict, runs))}), 0
    rows = []
    for run in itertools.islice(runs, None if names else _LISTED):
        main = [
            f"{s.metric} {reports.number(v)} {s.unit}".strip()
            for s, v in opened.values(run)
            if s.is_main
        ]
        failure = run.reason[:60]
        shown = main[:2] if run.is_trusted or not failure else []
        outcome = ", ".join(filter(None, [*shown, failure]))
        when = time.strftime("%Y-%m-%d %H:%M", time.gmtime(run.time))
        rows.append((when, run.id, run.test, labels.machine(run.labels), run.status, outcome))
    if not rows:
        return "The history has no such runs." if flags.benchmarks else "The history is empty.", 0
    lines = [reports.table([("TIME (UTC)", "RUN", "BENCHMARK", "ON", "STATUS", "RESULT"), *rows])]
    if more := sum(1 for _ in runs):
        lines.append(f"... and {more:,} older runs. --format=json has all.")
    return reports.printable("\n".join(lines)), 0


def _export(opened: History, names: Sequence[str], flags: Invocation) -> tuple[str, int]:
    """Adds to a results file the samples that it lacks, so it may be one that runs append to."""
    if not (flags.json_path or flags.csv_path or flags.tidy_csv_path):
        raise errors.Config.MissingOption(
            "pkb history export needs --json_path, --csv_path or --tidy_csv_path."
        )
    destinations.check(flags, "json_path", "csv_path", "tidy_csv_path")
    runs = sorted(_chosen(opened, names, flags), key=lambda run: run.time)
    replaced = flags.tidy_csv_path or ("w" in flags.json_write_mode and flags.json_path)
    if not runs and replaced:
        raise errors.Config.InvalidValue(
            f"The history has no such runs, so {replaced} was left as it is. "
            "`pkb history` lists them."
        )

    def samples(known: Container[str]) -> Iterator[Record]:
        every = (each for run in runs for each in endings.with_ending(run, opened.samples(run)))
        return (each for each in every if each["sample_uri"] not in known)

    try:
        if path := destinations.path_of(flags.json_path):
            _export_json(path, samples, flags)
        if path := destinations.path_of(flags.csv_path):
            in_csv = csv_file.sample_uris(path)
            csv_file.extend(path, lambda: map(csv_file.row_of, samples(in_csv)))
        if path := destinations.path_of(flags.tidy_csv_path):
            tidy.write(opened, runs, path)
    except BrokenPipeError:
        pass  # A reader such as `head` has seen enough.
    except OSError as error:
        raise errors.Error(f"Cannot write {path}: {error.strerror}.") from None
    return _export_summary(len(runs), flags), 0


def _export_summary(runs: int, flags: Invocation) -> str:
    if "/dev/stdout" in (flags.json_path, flags.csv_path, flags.tidy_csv_path):
        return ""  # Whatever reads it would take a summary for one more sample.
    is_json = flags.format == "json"
    return reports.as_json({"runs": runs}) if is_json else f"Exported {counted(runs, 'run')}."


def _export_json(
    path: Path, samples: Callable[[Container[str]], Iterator[Record]], flags: Invocation
) -> None:
    shape = records.collapsed if flags.collapse_labels else records.jsonable
    if "w" in flags.json_write_mode:
        with files.replacing(path) as replacement:
            replacement.writelines(f"{json.dumps(shape(each))}\n" for each in samples(()))
        return
    with files.appending(path) as file:
        new = samples(_sample_uris(path))
        file.writelines(f"{json.dumps(shape(each))}\n".encode() for each in new)


def _sample_uris(path: Path) -> set[str]:
    if files.is_stream(path):
        return set()
    try:
        return {each["sample_uri"] for each in results_files.read(path, lambda *_: None)}
    except text.Unreadable as error:
        raise errors.Config.InvalidValue(f"--json_path: cannot add to {path}: {error}.") from None


def _import(opened: History, names: Sequence[str], flags: Invocation) -> tuple[str, int]:
    if not names:
        raise errors.Config.MissingOption(
            "pkb history import needs results files, or their folder."
        )
    problems: list[str] = []
    counts = {"samples": 0, "bad_lines": 0}
    found = endings.Endings(files.user_path(flags.temp_dir) / "runs")

    def complain(message: str) -> None:
        counts["bad_lines"] += 1
        if len(problems) < _BAD_LINES_SHOWN:
            problems.append(message)
            _log.warning("%s", reports.printable(message))

    def read(path: Path) -> Iterator[Record]:
        try:
            for each in results_files.read(path, lambda n, why: complain(f"{path}:{n}: {why}.")):
                counts["samples"] += 1
                found.note(each, path)
                yield each
        except text.Unreadable as error:
            complain(f"{path}: {error}.")

    paths = [path for name in names for path in _files(files.user_path(name))]
    added = opened.add(itertools.chain.from_iterable(map(read, paths)))
    found.apply(opened)
    status = int(bool(problems))
    if flags.format == "json":
        return reports.as_json({"added": added, **counts, "problems": problems}), status
    summary = f"Imported {added:,} samples; {counts['samples'] - added:,} were there already."
    if problems:
        summary += f" Left out {counts['bad_lines']:,} bad lines or files."
    return summary, status


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if found := sorted(path.rglob(f"{RESULTS_FILE}*")):
        return found
    raise errors.Config.InvalidValue(f"There is no {RESULTS_FILE} under {path}.")
