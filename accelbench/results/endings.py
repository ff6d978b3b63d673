"""How the runs in results files ended, so that an import trusts none that failed or was killed.

Today's samples say so themselves. For those of version 0.1.0 and of PKB, the run's folder is asked.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from accelbench.config.stages import GIVING_BACK
from accelbench.results import records, status
from accelbench.results.history.labels import SERIES_KEYS
from accelbench.results.history.model import IMPORTED, UNFINISHED, Run
from accelbench.results.history.store import History
from accelbench.results.json_file import RESULTS_FILE
from accelbench.results.recorder import after_measurement
from accelbench.results.records import LAST_CALL, MEASURED, RUN_FAILED, UNFINISHED_CALL, Record
from accelbench.results.status import Status

_AFTER_SUCCESS = {"lscpu", "proccpu", "cpu_vuln", "glibc_version", "End to End Runtime"}
"""Samples that version 0.1.0 added only to a run in which nothing had failed."""
_LAST, _NOT_LAST = f"|{LAST_CALL}:True|", f"|{LAST_CALL}:False|"
_DRAFT = f"|{UNFINISHED_CALL}:"


class _Ending(NamedTuple):
    status: str
    detail: str | None = None


@dataclass
class _Evidence:
    """What the samples of one run say."""

    file: Path
    time: float
    is_ours: bool
    has_finished: bool = False
    has_begun: bool = False
    has_closed: bool = False
    failure: _Ending | None = None
    late_failure: _Ending | None = None


class Endings:
    def __init__(self, runs_folder: Path) -> None:
        """A --json_path lies anywhere, so its runs' folders are looked for in `runs_folder`."""
        self._runs_folder = runs_folder
        self._runs: dict[tuple[str, str], _Evidence] = {}

    def note(self, sample: Record, file: Path) -> None:
        key, text = (sample["run_uri"], sample["test"]), sample["labels"]
        if (run := self._runs.get(key)) is None:
            run = self._runs[key] = _Evidence(file, sample["timestamp"], f"|{SERIES_KEYS}:" in text)
        if sample["metric"] == RUN_FAILED:
            labels = records.from_labels(text)
            message = labels.get("error_message")
            if labels.get(MEASURED, str(labels.get("run_stage") in GIVING_BACK)) == "True":
                run.late_failure = _Ending(Status.SUCCEEDED, after_measurement(message))
            else:
                run.failure = run.failure or _Ending(Status.FAILED, message)
        elif sample["metric"] in _AFTER_SUCCESS:
            run.has_closed = True
        elif run.is_ours and not run.has_finished:
            run.has_finished = _LAST in text
            run.has_begun = run.has_begun or _NOT_LAST in text or _DRAFT in text

    def apply(self, history: History) -> None:
        """What the history saw for itself stands, unless the samples show that it ended."""
        for (run_id, test), ending in self._endings():
            for run in history.find(run_id):
                if (run.id, run.test) == (run_id, test) and _corrects(ending, run):
                    history.finish(replace(run, status=ending.status, detail=ending.detail))

    def _endings(self) -> Iterator[tuple[tuple[str, str], _Ending]]:
        by_folder: dict[Path, dict[tuple[str, str], _Evidence]] = defaultdict(dict)
        for key, run in self._runs.items():
            by_folder[self._folder_of(key[0], run)][key] = run
        for path, runs in by_folder.items():
            folder = _Folder(path, runs)
            for key, run in runs.items():
                if run.failure:
                    yield key, run.failure
                elif run.has_finished:
                    yield key, run.late_failure or _Ending(Status.SUCCEEDED)
                elif run.has_begun:
                    yield key, _Ending(UNFINISHED)
                elif ending := folder.ending(key, run) or run.late_failure:
                    yield key, ending

    def _folder_of(self, run_id: str, run: _Evidence) -> Path:
        name = run_id.partition("-")[0]
        if _is_a_folders_own(run.file):
            return run.file.parent
        return self._runs_folder / (name[:100] if name.isascii() and name.isalnum() else "-")


def _is_a_folders_own(file: Path) -> bool:
    return file.name.startswith(RESULTS_FILE)


def _corrects(ending: _Ending, run: Run) -> bool:
    if ending.status != Status.SUCCEEDED:
        return run.status in (IMPORTED, UNFINISHED) and run.status != ending.status
    # The history takes any `Run Failed` for a failure, also one of Cleanup.
    return run.status == UNFINISHED or (run.status == Status.FAILED and bool(ending.detail))


class _Folder:
    """A run's folder, as version 0.1.0 or PKB wrote it. It may be missing or damaged."""

    def __init__(self, path: Path, runs: dict[tuple[str, str], _Evidence]) -> None:
        self._lines = status.by_uid(status.read(path / status.STATUS_FILE))
        self._launch = _read(path / "launch.json")
        states = {file.parent.name: _read(file) for file in path.glob("*/state.json")}
        self._states = {str(state.get("uuid")): (uid, state) for uid, state in states.items()}
        self._order = sorted(runs, key=lambda key: runs[key].time)
        self._name = path.name
        self._holds = {key for key, run in runs.items() if _is_a_folders_own(run.file)}

    def ending(self, key: tuple[str, str], run: _Evidence) -> _Ending | None:
        """None if nothing speaks against the run."""
        if not run.is_ours:
            return self._of_pkb(key) if not run.late_failure else None
        if run.has_closed or not (self._launch and (key in self._holds or key[0] in self._states)):
            return None
        # A later stage, a retry or a second command may have written over what the folder said.
        uid, state = self._states.get(key[0], ("", {}))
        line = self._lines.get(uid, {})
        has_returned = state.get("has_measured") and state.get("open_run_number") is None
        if has_returned and run.late_failure:
            return None
        if line.get("status") is Status.FAILED:
            return _Ending(Status.FAILED, line.get("status_detail"))
        if has_returned and (key not in self._holds or "record_lscpu" in json.dumps(self._launch)):
            return None  # Those samples may have been filtered out, or were not wanted.
        return _Ending(Status.FAILED, "Its results end before it did: it failed, or was killed.")

    def _of_pkb(self, key: tuple[str, str]) -> _Ending | None:
        """Its lines name no run, so they are matched by their order where that is certain."""
        lines = [
            line
            for line in self._lines.values()
            if line["name"] == key[1] and line["status"] is not Status.SKIPPED
        ]
        if not lines or not (key in self._holds or key[0].startswith(f"{self._name}-")):
            return None
        same_test = [each for each in self._order if each[1] == key[1]]
        if len(lines) == len(same_test):
            lines = [lines[same_test.index(key)]]
        elif key not in same_test[-len(lines) :]:  # The status file is of the latest command.
            return None
        if all(line["status"] is Status.FAILED for line in lines):
            return _Ending(Status.FAILED, lines[0].get("status_detail"))
        return None


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def with_ending(run: Run, samples: Iterable[Record]) -> Iterator[Record]:
    """For an export: adds `Run Failed`, unless the samples say that the run cannot be trusted."""
    is_said = run.is_trusted
    for sample in samples:
        labels = sample["metadata"]
        is_said |= sample["metric"] == RUN_FAILED
        is_said |= run.status == UNFINISHED and bool({LAST_CALL, UNFINISHED_CALL} & labels.keys())
        yield sample
    if not is_said:
        yield dict.fromkeys(records.FIELDS) | {
            "timestamp": run.time,
            "test": run.test,
            "run_uri": run.id,
            "sample_uri": run.id,
            "metric": RUN_FAILED,
            "value": run.time,
            "unit": RUN_FAILED,
            "metadata": {**run.labels, "error_message": run.detail or run.status},
        }
