"""Sorts the files and folders that a user names into results, and scores each."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from accelbench.mlperf import inference, kinds, storage, training_set
from accelbench.mlperf.kinds import Found, Kind
from accelbench.mlperf.verdict import RunFiles, Verdict

_RUN_FOLDER = re.compile(r"(.*[-_])?run[-_]?\d+", re.IGNORECASE)


def score(paths: Sequence[Path], asked_round: str | None = None) -> list[Verdict]:
    """Files that are named one by one are one set. In a folder, its layout tells the sets apart."""
    if absent := [path for path in paths if not os.path.exists(path)]:
        return [Verdict(None, problems=[f"{path}: no result: No such file" for path in absent])]
    distinct = {path.resolve(): path for path in paths}.values()
    files = [path for path in distinct if not path.is_dir()]
    folders = [path for path in distinct if path.is_dir()]
    named, in_folders = kinds.among(files), Found.joined(map(kinds.below, folders))
    found = Found.joined([named, in_folders])
    scaling = [path for path in files if path.name == training_set.SCALING_FILE]
    verdicts = [
        *_score_training(named, in_folders, scaling, asked_round),
        *_score_inference(found, asked_round),
        *_score_storage(found, folders, asked_round),
    ]
    if not verdicts and found.preparations:  # Their own kind says best what they lack.
        alone = Found(found.preparations)
        return [*_score_inference(alone, asked_round), *_score_storage(alone, folders, asked_round)]
    if not verdicts:
        causes = found.passed_over.items()
        return [Verdict(None, problems=[f"{path}: no result: {why}" for path, why in causes])]
    verdicts[0].notes += _passed_over(found.passed_over)
    return verdicts


def _passed_over(causes: Mapping[Path, str]) -> Iterator[str]:
    for why, count in Counter(causes.values()).items():
        first = next(path for path, cause in causes.items() if cause == why)
        others = f" and {count - 1} more" if count > 1 else ""
        yield f"Passed over {first}{others}: {why}."


def _pairs(found: Found, report: Kind, log: Kind) -> Iterator[RunFiles]:
    """A run's report and log lie in one folder. Where several do, they are taken one by one."""
    by_folder = defaultdict(list)
    for path in found.of(report, log):
        by_folder[path.parent].append(path)
    for paths in by_folder.values():
        reports, logs = ([p for p in paths if found.results[p] is kind] for kind in (report, log))
        if len(reports) == 1:
            yield RunFiles(reports[0], next(iter(logs), None))
        elif reports:
            yield from (RunFiles(path, None) for path in reports)
        else:
            yield from (RunFiles(None, path) for path in logs)


def _score_training(
    named: Found, in_folders: Found, scaling: Sequence[Path], asked: str | None
) -> Iterator[Verdict]:
    sets: dict[object, list[Path]] = defaultdict(list)
    logs = in_folders.of(Kind.TRAINING)
    logs_in_folder = Counter(path.parent for path in logs)
    for path in logs:
        # run0/train.log and run1/train.log are one set.
        is_alone = logs_in_folder[path.parent] == 1
        key = path.parent.parent, kinds.name_pattern(Path(*path.parts[-2:]))
        sets[key if is_alone else path.parent].append(path)
    if given := named.of(Kind.TRAINING):
        yield training_set.score(given, asked, scaling)
    verdicts = [training_set.score(paths, asked, scaling) for paths in sets.values()]
    # A run's folder has each log twice: as it came in, and in the submission further down.
    yield from {_times(verdict) or id(verdict): verdict for verdict in verdicts}.values()


def _times(verdict: Verdict) -> tuple[float, ...]:
    return tuple(sorted(run["minutes"] for run in verdict.runs if run["converged"]))


def _scenario_folder(path: Path) -> Path:
    """A submission has SCENARIO/performance/run_N and SCENARIO/accuracy."""
    folder = Path(os.path.abspath(path)).parent
    folder = folder.parent if re.fullmatch(r"run_\d+", folder.name) else folder
    return folder.parent if folder.name in ("performance", "accuracy") else folder


def _score_inference(found: Found, asked: str | None) -> Iterator[Verdict]:
    reports = (*found.of(Kind.ENDPOINTS_REPORT), *found.of(Kind.ACCURACY))  # The last is exact.
    accuracy = {_scenario_folder(path): path for path in reports}
    results: dict[tuple[Path, str], list[RunFiles]] = defaultdict(list)
    for files in _inference_runs(found):
        path, folder = files.path, _scenario_folder(files.path)
        if not (path.parent.name == "accuracy" and folder in accuracy):
            is_one_of_several = path.parent.name.startswith("run_")
            results[folder, "" if is_one_of_several else path.name].append(files)
    results |= {(folder, ""): [] for folder in sorted(accuracy.keys() - {k[0] for k in results})}
    for (folder, _), runs in results.items():
        path = runs[0].path if runs else accuracy[folder]
        yield inference.score(runs, inference.Submission.around(path), accuracy.get(folder), asked)


def _inference_runs(found: Found) -> Iterator[RunFiles]:
    yield from _pairs(found, Kind.SUMMARY, Kind.DETAIL)
    summaries = found.of(Kind.ENDPOINTS_SUMMARY)
    exact = set(map(_scenario_folder, summaries))  # The report has the same figures, rounded.
    reports = (p for p in found.of(Kind.ENDPOINTS_REPORT) if _scenario_folder(p) not in exact)
    yield from (RunFiles(path, None, is_endpoints=True) for path in (*summaries, *reports))


def _score_storage(found: Found, roots: Sequence[Path], asked: str | None) -> Iterator[Verdict]:
    sets: dict[Path | None, dict[Path, list[RunFiles]]] = defaultdict(dict)
    for files in _pairs(found, Kind.DLIO_SUMMARY, Kind.DLIO_LOG):
        # Below run1/ there may be a folder for each host.
        above = files.path.parent.parent
        run = above if _RUN_FOLDER.fullmatch(above.name) else files.path.parent
        is_in_tree = any(root in run.parents for root in roots)
        runs = sets[run.parent if is_in_tree else None]
        runs.setdefault(run, []).append(files)
    return (storage.score(list(runs.values()), asked) for runs in sets.values())
