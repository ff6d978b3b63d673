"""Tells by its content which kind of result a file holds, and finds the results in a folder."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from accelbench.mlperf import accuracy, dlio, endpoints, inference_rules, loadgen, text
from accelbench.mlperf.log import Dialect


class Kind(Enum):
    TRAINING = auto()
    SUMMARY = auto()
    DETAIL = auto()
    ACCURACY = auto()
    ENDPOINTS_SUMMARY = auto()
    ENDPOINTS_REPORT = auto()
    DLIO_SUMMARY = auto()
    DLIO_LOG = auto()


_SIGNATURES = {  # LoadGen's detailed log has the marker of a training log, so it comes before.
    Kind.SUMMARY: (rf"{loadgen.SUMMARY_HEADING}(?! *[\"'a-z])",),
    Kind.DETAIL: (
        '"namespace": "mlperf::logging"',
        '"key": "effective_scenario"',
        "LoadgenVersionInfo:",
    ),
    Kind.ENDPOINTS_SUMMARY: (f"{endpoints.SUMMARY_KEY} *:",),
    Kind.ENDPOINTS_REPORT: (f"{endpoints.REPORT_HEADING}(?![\"'])",),
    Kind.ACCURACY: (f"{endpoints.ACCURACY_KEY} *:",),
    Kind.DLIO_SUMMARY: ('"train_au_mean_percentage" *:', '_checkpoint_io_mean_GB_per_second" *:'),
    Kind.DLIO_LOG: (r"Running DLIO.{0,80} with \d", r"\[METRIC\] (Training|Checkpoint).{0,80}: \d"),
    Kind.TRAINING: (
        rf'{Dialect.MLLOG} *{{ *"',
        rf"{Dialect.V06} *\d",
        rf"{Dialect.V05} *\S+ \d",
    ),
}
"""Each has enough of what follows a mark to tell a log from a script that looks for the mark."""
_IN_JSON = (Kind.ENDPOINTS_SUMMARY, Kind.ACCURACY, Kind.DLIO_SUMMARY)
_USUAL_NAMES = {
    Kind.TRAINING: r"result_[\d_-]+\.txt",
    Kind.SUMMARY: r"mlperf_log_.*summary.*\.txt",
    Kind.DETAIL: r"mlperf_log_.*detail.*\.txt",
    Kind.ACCURACY: r"accuracy\.txt|accuracy_results\.json",
    Kind.ENDPOINTS_SUMMARY: r"result_summary\.json",
    Kind.DLIO_SUMMARY: r"summary\.json",
    Kind.DLIO_LOG: r"dlio\.log",
}
"""They stand in for the content of a file whose run died before it wrote any."""
_LOG_NAME = re.compile(r".*\.(txt|log|out)(\.gz)?")
_MAY_QUOTE_A_LOG = re.compile(
    r"\..*|pkb\.log|.*checker\.log|results?\.json|.*_metadata\.json|(?i:readme.*)"
    r"|.*\.(py|pyc|sh|cc|cpp|h|md|rst|html|ipynb|ya?ml|csv|diff|patch|tar|tgz|tar\.gz)"
)
_OTHER_FOLDERS = {
    r"TEST\d\d(-[AB])?": "it is a compliance test",
    r"ranging": "it only finds the range for a power meter",
    r"datagen|datasize": "it only prepares the data",
}
_JUDGED = {
    figure.removesuffix("_percent")
    for model in inference_rules.MODELS
    for figure in accuracy.limits(model)
}


@dataclass
class Found:
    results: dict[Path, Kind] = field(default_factory=dict)
    passed_over: dict[Path, str] = field(default_factory=dict)
    """What might be taken for a result, and why it is none."""
    preparations: dict[Path, Kind] = field(default_factory=dict)
    """Those of them that a sound command wrote, which was not meant to measure performance."""

    def of(self, *kinds: Kind) -> list[Path]:
        """In the order of the numbers in their names."""
        paths = (path for path, kind in self.results.items() if kind in kinds)
        return sorted(paths, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), str(p)))

    @classmethod
    def joined(cls, parts: Iterable["Found"]) -> "Found":
        whole = cls()
        for part in parts:
            whole.results |= part.results
            whole.passed_over |= part.passed_over
            whole.preparations |= part.preparations
        return whole


def among(files: Sequence[Path]) -> Found:
    """Of files that the user names."""
    found = _classify(_without_gzipped_copies(files), is_named=True)
    # A shell's * brings along the settings and reports that lie beside the logs.
    beside = (".json", ".yaml", ".yml", ".md", ".csv") if found.results else ()
    found.passed_over = {p: why for p, why in found.passed_over.items() if p.suffix not in beside}
    return found


def below(root: Path) -> Found:
    parts, seen = [], {root.resolve()}
    for folder, subfolders, names in os.walk(root, followlinks=True):
        places = {Path(folder, name).resolve(): name for name in sorted(subfolders, reverse=True)}
        subfolders[:] = sorted(n for at, n in places.items() if at not in seen and n[0] != ".")
        seen |= places.keys()
        for name, (pattern, why) in itertools.product([*subfolders], _OTHER_FOLDERS.items()):
            if re.fullmatch(pattern, name):
                parts.append(Found(passed_over={Path(folder, name): why}))
                subfolders.remove(name)
        paths = [Path(folder, name) for name in names if not _MAY_QUOTE_A_LOG.fullmatch(name)]
        parts.append(_in_one_folder(paths))
    found = Found.joined(parts)
    captured = [path for path in found.results if path.name.endswith(("stdout", "stderr"))]
    for path in captured if len(captured) < len(found.results) else ():
        found.passed_over[path] = "it is a command's output, and the results have their own files"
        del found.results[path]
    if not (found.results or found.passed_over):
        found.passed_over[root] = "it holds no MLPerf logs"
    return found


def name_pattern(path: Path) -> str:
    """The same for the logs of one set, whose names differ only in their numbers."""
    return re.sub(r"\d+", "0", str(path).removesuffix(".gz"))


def _in_one_folder(paths: Sequence[Path]) -> Found:
    found = _classify(_without_gzipped_copies(paths), is_named=False)
    found.passed_over = {p: why for p, why in found.passed_over.items() if _kind_by_name(p)}
    # A program's output often repeats the file that it also writes under the usual name.
    usual = {kind for path, kind in found.results.items() if _kind_by_name(path) is kind}
    for path in found.of(*usual):
        kind = found.results[path]
        if _kind_by_name(path) is not kind and not _is_numbered_alike(path, kind):
            found.passed_over[path] = "its folder has such results under MLPerf's own names"
            del found.results[path]
    return found


def _is_numbered_alike(path: Path, kind: Kind) -> bool:
    return kind is Kind.TRAINING and bool(re.fullmatch(r"result_.*\.txt(\.gz)?", path.name))


def _without_gzipped_copies(paths: Sequence[Path]) -> list[Path]:
    plain = set(paths)
    return [path for path in paths if not (path.suffix == ".gz" and path.with_suffix("") in plain)]


def _classify(paths: Iterable[Path], *, is_named: bool) -> Found:
    found = Found()
    for path in paths:
        try:
            kind = _kind_by_content(path, is_named)
            why = "" if kind else text.why_foreign(path, "MLPerf, LoadGen or DLIO results")
        except text.Unreadable as error:
            kind, why = None, str(error)
        if kind := kind or _kind_of_failed_run(path):
            found.results[path] = kind
        else:
            found.passed_over[path] = why
    # Runs that died before their first event are known by their names alone.
    patterns = {name_pattern(path) for path in found.of(Kind.TRAINING)}
    for path in [path for path in found.passed_over if name_pattern(path) in patterns]:
        found.results[path] = Kind.TRAINING
        del found.passed_over[path]
    for path, why in dict(_preparations(found)).items():
        found.preparations[path] = found.results.pop(path)
        found.passed_over[path] = why
    return found


def _kind_by_name(path: Path) -> Kind | None:
    name = path.name.removesuffix(".gz")
    return next((kind for kind, usual in _USUAL_NAMES.items() if re.fullmatch(usual, name)), None)


def _kind_by_content(path: Path, is_named: bool) -> Kind | None:
    """A file in a folder may be a data set or a model, so only a likely log is read to its end."""
    usual = _kind_by_name(path)
    is_likely = is_named or usual or _LOG_NAME.fullmatch(path.name)
    for block in itertools.islice(text.blocks(path), None if is_likely else 1):
        kinds = [
            kind
            for kind, patterns in _SIGNATURES.items()
            if any(re.search(pattern.encode(), block) for pattern in patterns)
        ]
        if not is_likely and path.suffix == ".json":  # It may quote a log, and cannot be one.
            kinds = [kind for kind in kinds if kind in _IN_JSON]
        if kinds and (is_likely or b"\0" not in block):
            is_usual = usual in kinds and (usual is not Kind.TRAINING or Kind.DETAIL not in kinds)
            return usual if is_usual else kinds[0]
    if is_named or (is_likely and "accuracy" in path.parent.name + path.name):
        with contextlib.suppress(text.Unreadable):
            figures = {name.removesuffix("_percent") for name in accuracy.read(path)}
            return Kind.ACCURACY if usual is Kind.ACCURACY or figures & _JUDGED else None
    return None


def _kind_of_failed_run(path: Path) -> Kind | None:
    """What a failed run left must count against its set. Another program's JSON must not."""
    if (kind := _kind_by_name(path)) in (Kind.DLIO_SUMMARY, Kind.ENDPOINTS_SUMMARY):
        with contextlib.suppress(text.Unreadable):
            content = text.read(path).strip()
            is_whole = content[:1] + content[-1:] in ("{}", "[]")
            return None if is_whole and '"num_accelerators"' not in content else kind
    return kind


def _preparations(found: Found) -> Iterator[tuple[Path, str]]:
    for path in found.of(Kind.DETAIL, Kind.DLIO_LOG):
        if found.results[path] is Kind.DETAIL and loadgen.is_accuracy_run(path):
            why, report, mark = loadgen.ONLY_ACCURACY, Kind.SUMMARY, loadgen.SUMMARY_HEADING
        elif found.results[path] is Kind.DLIO_LOG and dlio.only_generated(path):
            why, report, mark = dlio.ONLY_GENERATED, Kind.DLIO_SUMMARY, dlio.THROUGHPUT
        else:
            continue
        yield path, why
        beside = (other for other in found.of(report) if other.parent == path.parent)
        yield from ((other, why) for other in beside if not _holds(other, mark))


def _holds(path: Path, mark: str) -> bool:
    with contextlib.suppress(text.Unreadable):
        return any(mark.encode() in block for block in text.blocks(path))
    return False
