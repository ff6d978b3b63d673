"""Data in a submission's own form, which the catalogue does not know."""

import fnmatch
import time
from collections.abc import Callable

from accelbench import errors, storage
from accelbench.benchmarks.vendors.description import Submission
from accelbench.config.specs import RunSpec
from accelbench.datasets import staging, transfer
from accelbench.files import digest
from accelbench.remote.vm import Vm
from accelbench.storage.base import File, Source
from accelbench.storage.folder import Folder


def check(submission: Submission, run: RunSpec) -> None:
    location = run.options.data_dir
    if not location:
        holding = f", holding {', '.join(submission.data_files)}" if submission.data_files else ""
        raise errors.Config.MissingOption(
            f"{submission} reads data in a form of its own{holding}. Prepare it as the README in "
            f"{submission.folder} of {submission.repository} says, and give --mlperf_data_dir."
        )
    if not _path_on_machine(run) and "://" not in location:  # A dry run uses no network.
        _listing(submission, storage.at(location))


def survey(submission: Submission, run: RunSpec) -> list[tuple[Source, list[File]]]:
    if not run.options.data_dir or _path_on_machine(run):
        return []
    source = storage.at(run.options.data_dir)
    return [(source, _listing(submission, source))]


def check_on(submission: Submission, run: RunSpec, vm: Vm) -> None:
    """Of data that lies on the machine, which `check` and `survey` cannot see."""
    if run.options.data_dir and (path := _path_on_machine(run)):
        _require(submission, f"{path} on {vm.name}", lambda pattern: _holds(vm, path, pattern))


def stage(submission: Submission, run: RunSpec, vm: Vm) -> str:
    """Returns its folder on the machine."""
    if path := _path_on_machine(run):
        return path
    source, started = storage.at(run.options.data_dir), time.monotonic()
    files = _listing(submission, source)
    if isinstance(source, Folder) and vm.abilities.is_controller:
        return source.location
    name = f"{submission.benchmark}-{digest(str(source))}"  # A new signature is no new data.
    folder = f"{staging.root_on(vm, run)}/submissions/{name}"
    moved = transfer.fetch(vm, source, files, folder, prune=True)
    seconds = time.monotonic() - started
    staging.note(vm, moved, seconds, dataset=submission.benchmark, data_source=str(source))
    return folder


def _path_on_machine(run: RunSpec) -> str | None:
    return staging.as_path_on_machine(run, run.options.data_dir)


def _listing(submission: Submission, source: Source) -> list[File]:
    files = source.files()
    names = [file.name for file in files]
    _require(submission, str(source), lambda pattern: bool(fnmatch.filter(names, pattern)))
    return files


def _holds(vm: Vm, folder: str, pattern: str) -> bool:
    """Stops at the first match, as there may be millions of files."""
    script = 'cd "$1" && find -L . -type f -path "./$2" -print -quit'
    found, _ = vm.RemoteCommand(["sh", "-c", script, "find", folder, pattern], ignore_failure=True)
    return bool(found)


def _require(submission: Submission, place: str, holds: Callable[[str], bool]) -> None:
    if missing := [pattern for pattern in submission.data_files or ["*"] if not holds(pattern)]:
        what = ", ".join(missing) if submission.data_files else "files"
        raise errors.Config.InvalidValue(f"{place} has no {what}, which {submission} reads.")
