"""The files that flags name for our output. None may be a file that something else needs."""

import json
import os
from pathlib import Path

from accelbench import errors, files
from accelbench.config.invocation import Invocation
from accelbench.files import Kind
from accelbench.results import csv_file, records
from accelbench.results.history import tidy
from accelbench.results.json_file import RESULTS_FILE
from accelbench.results.status import STATUS_FILE

_OF_A_RUN_FOLDER = (RESULTS_FILE, STATUS_FILE, "pkb.log", "lock")
_STARTS_OF_A_SAMPLE = tuple(f'{{"{field}": '.encode() for field in records.FIELDS)


def _holds_samples(head: bytes) -> bool:
    """The first line may be half of one, from a writer that was killed."""
    lines = [line for line in head.removeprefix(b"\xef\xbb\xbf").splitlines() if line.strip()]
    for line in lines:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            if not any(line[: len(each)] == each[: len(line)] for each in _STARTS_OF_A_SAMPLE):
                return False
        else:
            return isinstance(row, dict) and row.keys() >= {"test", "metric", "value"}
    is_whole = len(head) < files.HEAD_BYTES  # If not, any long line of JSON looks like half of one.
    return len(lines) == 1 and (is_whole or b'"sample_uri": "' in head)


KINDS = {
    "json_path": Kind("a file of results as JSON lines", _holds_samples),
    # A tidy table has the three columns too, and added rows would spoil it.
    "csv_path": csv_file.KIND._replace(
        matches=lambda head: not tidy.KIND.matches(head) and csv_file.KIND.matches(head)
    ),
    "tidy_csv_path": tidy.KIND,
    "completion_status_file": Kind.marked(
        "a status file", rb'\A\{"name": ".*", "status": "(SUCCEEDED|FAILED|SKIPPED)"'
    ),
    "report_path": Kind.marked(
        "a report of accelbench's",
        r"\A\s*<!doctype html>[\s\S]*<title>.* · accelbench \d{4}-\d\d-\d\d</title>".encode(),
    ),
    "summary_path": Kind.marked("a summary of accelbench's", rb"\A## accelbench, "),
    "junit_path": Kind.marked(
        "a JUnit file of accelbench's",
        rb'<testsuites name="([^"]*)".*\s+<testsuite .*name="\1\.(runs|history|night)"',
    ),
}


def check(flags: Invocation, *written: str) -> None:
    """Refuses, for those flags, a file that cannot be written or that is not ours to write."""
    for flag in written:
        if path := path_of(getattr(flags, flag)):
            if problem := _why_unwritable(flag, path) or _why_taken(flag, path, flags):
                raise errors.Config.InvalidValue(f"--{flag}: cannot write {path}: {problem}.")
            if flag == "csv_path":
                csv_file.require_utf8(path)
            files.refuse_foreign(flag, path, KINDS[flag])


def path_of(name: str | None) -> Path | None:
    return files.user_path(name).absolute() if name else None


def _why_unwritable(flag: str, path: Path) -> str | None:
    if os.path.isdir(path):
        return "it is a folder"
    if not os.path.isdir(path.parent):
        return f"there is no folder {path.parent}"
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        return "permission denied"
    is_replaced = flag != "json_path" and not files.is_stream(path)
    if is_replaced and not os.access(os.path.dirname(os.path.realpath(path)), os.W_OK):
        return "it is replaced whole, and its folder is read-only"
    return None


def _why_taken(flag: str, path: Path, flags: Invocation) -> str | None:
    """These may be empty or missing now, so their content cannot tell."""
    if files.is_stream(path):
        return None
    real = Path(os.path.realpath(path))
    for other in {"history_db", *KINDS} - {flag}:
        if (theirs := path_of(getattr(flags, other))) and os.path.realpath(theirs) == str(real):
            return f"--{other} names the same file"
    if real.name in _OF_A_RUN_FOLDER and (real.parent / "launch.json").exists():
        is_appended = flag == "json_path" and "a" in flags.json_write_mode
        return None if is_appended and real.name == RESULTS_FILE else "it is a run's own record"
    return None
