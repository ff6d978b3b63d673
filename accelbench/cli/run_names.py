"""From the names that a user types to runs of the history. docs/history.md lists the forms."""

from collections.abc import Iterable, Sequence

from accelbench import errors
from accelbench.config.spelling import closest, some
from accelbench.results.history import labels
from accelbench.results.history.model import Run
from accelbench.results.history.store import History
from accelbench.runner import run_folder

_SUGGESTED = 500


def find(history: History, names: str, temp_dir: str) -> list[Run]:
    """Oldest first. `names` is one name, or several with commas between them."""
    if runs := history.find(names):  # An imported id may hold any character.
        return runs
    found = {
        (run.id, run.test): run
        for name in names.split(",")
        for run in _find_one(history, name, temp_dir)
    }
    return sorted(found.values(), key=lambda run: run.time)


def _find_one(history: History, name: str, temp_dir: str) -> list[Run]:
    command, slash, point = name.partition("/")
    if not command or (slash and not point.strip()):  # As from a variable that is not set.
        raise errors.Config.InvalidValue("The name of a run is empty. `pkb history` lists them.")
    if slash:
        return _within(_find_one(history, command, temp_dir), point, temp_dir)
    runs = history.find(name) or _by_uid(history, name, temp_dir) or _by_prefix(history, name)
    if runs:
        return runs
    recent = list(history.runs(limit=_SUGGESTED))
    match = closest(name, [text for run in recent for text in (run.command, run.id)], 0.7)
    hint = f"Did you mean '{match}'?" if match else "`pkb history` lists them."
    raise errors.Config.InvalidValue(f"The history has no run {name}. {hint}")


def _by_uid(history: History, uid: str, temp_dir: str) -> list[Run]:
    """The closing table's name for a run, which only the run's folder knows."""
    runs = [run for each in run_folder.run_ids(temp_dir, uid) for run in history.find(each)]
    if len(runs) > 1:
        runs.sort(key=lambda run: -run.time)
        raise _ambiguous(uid, (f"{run.command}/{uid}" for run in runs))
    return runs


def _by_prefix(history: History, name: str) -> list[Run]:
    """The report cuts a long id short with an ellipsis."""
    prefix = name.rstrip("\N{HORIZONTAL ELLIPSIS}")
    runs = history.find_by_prefix(prefix)
    candidates = {run.id if "-" in prefix else run.command: None for run in reversed(runs)}
    if len(candidates) > 1:
        raise _ambiguous(name, candidates)
    return runs


def _within(runs: Sequence[Run], point: str, temp_dir: str) -> list[Run]:
    ids, wanted = run_folder.run_ids(temp_dir, point), {*point.split()}
    chosen = [
        run
        for run in runs
        if run.id in ids or point == labels.machine(run.labels) or {*_pairs(run)} >= wanted
    ]
    if chosen:
        return chosen
    setups = [{*labels.identity(run.labels, run.id).items()} for run in runs]
    differing = (f"{key}={value}" for key, value in set.union(*setups) - set.intersection(*setups))
    choices = some(sorted(differing))
    hint = f" Its runs differ in: {choices}." if choices else ""
    raise errors.Config.InvalidValue(f"{runs[0].command} has no run with {point}.{hint}")


def _pairs(run: Run) -> Iterable[str]:
    """An option is known with or without its benchmark's name."""
    for key, value in run.labels.items():
        yield from (f"{key}={value}", f"{key.removeprefix(f'{run.test}_')}={value}")
    yield from run.labels.get("matrix_point", "").split()


def _ambiguous(name: str, candidates: Iterable[str]) -> errors.Error:
    return errors.Config.InvalidValue(f"{name} is ambiguous. It may be: {some([*candidates])}.")
