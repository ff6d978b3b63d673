"""The score of a set of training runs, from their logs."""

import json
import math
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.mlperf import compliance, log, rounds, rules, text, training
from accelbench.mlperf.compliance import Compliance, Excerpt
from accelbench.mlperf.log import Dialect
from accelbench.mlperf.rules import Rule
from accelbench.mlperf.training import TrainingRun
from accelbench.mlperf.verdict import Verdict, copies, disagreements, merged

SCALING_FILE = "scaling.json"

_ROUNDS_OF = {Dialect.V05: ("0.5", "0.5"), Dialect.V06: ("0.6", "0.6"), Dialect.MLLOG: ("0.7", "9")}
_YEAR_3000 = 32503680000


@dataclass
class _Entry:
    path: Path
    excerpt: Excerpt
    run: TrainingRun = field(default_factory=TrainingRun)
    dialect: Dialect | None = None
    problem: str | None = None
    compliance: Compliance = field(default=Compliance(None))
    is_counted: bool = False
    original: Path | None = None
    """The log that this one is a copy of."""

    @property
    def minutes(self) -> float:
        """A run that did not converge is infinitely slow, however early it stopped."""
        return math.inf if self.problem or not self.run.seconds else self.run.seconds / 60

    @property
    def copy_problem(self) -> str | None:
        return f"a copy of {self.original.name}, so it does not count" if self.original else None

    def as_json(self) -> dict[str, Any]:
        quality = self.run.quality
        return {
            "file": str(self.path),
            "converged": not self.problem,
            "minutes": None if self.problem else self.minutes,
            "compliant": self.compliance.passed,
            "quality": quality.get("", quality or None),
            "counted": self.is_counted,
            "problems": [
                *filter(None, [self.copy_problem, self.problem]),
                *self.compliance.reasons,
            ],
        }


def score(
    paths: Sequence[Path], asked_round: str | None = None, scaling_files: Sequence[Path] = ()
) -> Verdict:
    """`paths` are the runs of one set. A `scaling.json` beside them need not be named."""
    beside = (path.with_name(SCALING_FILE) for path in paths)
    scaling = {*scaling_files, *filter(Path.exists, beside)}
    verdict = Verdict("training", unit="minutes")
    with tempfile.TemporaryDirectory() as scratch:
        entries = [_read(path, Path(scratch, str(index))) for index, path in enumerate(paths)]
        rule = _identify(verdict, entries, asked_round)
        for entry in entries:
            entry.problem = entry.problem or entry.run.problem(rule)
        _check_logs(verdict, entries, rule)
        distinct = _without_copies(entries)
        if rule and not verdict.problems:
            _score(verdict, _in_launch_order(distinct), rule, scaling)
    verdict.problems += merged([(entry.path.name, _own_problems(entry)) for entry in entries])
    verdict.problems += _shared_seeds(distinct)
    divisions = [entry.run.value("submission_division") for entry in entries]
    verdict.problems += disagreements({"division": divisions})
    verdict.runs = [entry.as_json() for entry in entries]
    return verdict


def _read(path: Path, scratch: Path) -> _Entry:
    entry = _Entry(path, Excerpt(scratch))
    try:
        if not (dialect := log.dialect_of(path)):
            entry.problem = text.why_foreign(path, "MLPerf log lines")
            # To count a log in UTF-16 as a failed run would change the score.
            narrowed = (block.replace(b"\0", b"") for block in text.blocks(path))
            if any(marker.encode() in block for block in narrowed for marker in Dialect):
                raise errors.Config.ParseError(f"Cannot read {path}: {text.NOT_UTF8}.")
        lines = log.scan(path, dialect, training.KEYS | compliance.keys_read()) if dialect else ()
        events = (line.event for line in entry.excerpt.copy_from(lines) if line.event)
        entry.run, entry.dialect = TrainingRun(events), dialect
    except text.Unreadable as error:
        entry.problem = str(error)
        scratch.unlink(missing_ok=True)
    return entry


def _identify(verdict: Verdict, entries: Sequence[_Entry], asked: str | None) -> Rule | None:
    """Settles the benchmark and the round. A problem that it notes rules out a score."""
    runs, path = [entry.run for entry in entries], entries[0].path
    names = Counter(filter(None, (run.benchmark for run in runs)))
    in_folder = rules.canonical(path.absolute().parent.name)
    benchmark = max(names, key=names.__getitem__, default=rules.rules_of(in_folder) and in_folder)
    dialects = [entry.dialect for entry in entries if entry.dialect]
    divisions = [run.value("submission_division") for run in runs]
    verdict.problems += disagreements(
        {"benchmark": list(names), "log format": [d.strip() for d in dialects]}
    )
    verdict.benchmark = benchmark or None
    verdict.details["division"] = next((d for d in divisions if isinstance(d, str)), None)
    if not (dialects or benchmark):
        return None

    known = rules.rules_of(benchmark or "")
    suite = known[0].suite if known else "training"
    of_format = rounds.between(suite, *(_ROUNDS_OF[dialects[0]] if dialects else ("0", "9")))
    of_benchmark = [name for rule in known for name in rule.rounds]
    possible = [name for name in of_format if name in of_benchmark] or of_format or of_benchmark
    launched = min(run.launched for run in runs)
    date = time.strftime("%F", time.gmtime(launched)) if launched < _YEAR_3000 else None
    verdict.round = rounds.choose(suite, asked, possible, path, date)
    verdict.details["suite"] = suite
    if dialects and not known:
        verdict.problems.append(
            f"'{benchmark}' is not an MLPerf benchmark, so no rule makes a score of its runs."
            if benchmark
            else "The logs do not name their benchmark, so no rule makes a score of them."
        )
    return rules.rule_for(benchmark or "", verdict.round.name)


def _check_logs(verdict: Verdict, entries: Sequence[_Entry], rule: Rule | None) -> None:
    if not verdict.round:
        return
    suite, name = rule.suite if rule else "training", verdict.round.name
    if not compliance.has_rules(suite, name):
        verdict.notes.append(f"The official checker has no rules for round {name}.")
        return
    verdict.details["checker"] = compliance.version()
    readable = [entry for entry in entries if entry.excerpt.path.exists()]
    answers = compliance.check_logs([entry.excerpt for entry in readable], suite, name)
    for entry, answer in zip(readable, answers, strict=True):
        entry.compliance = answer


def _own_problems(entry: _Entry) -> Sequence[str]:
    """That the checker objects to a run that did not converge is no news."""
    if entry.copy_problem:
        return [entry.copy_problem]
    return [f"no result: {entry.problem}"] if entry.problem else entry.compliance.reasons


def _without_copies(entries: Sequence[_Entry]) -> list[_Entry]:
    """Of a whole log and a part of it, the whole one counts."""
    whole_first = sorted(entries, key=lambda entry: entry.run.seconds is None)
    for copy, original in copies(whole_first, lambda one, other: one.run.is_same_as(other.run)):
        copy.original = original.path
    return [entry for entry in entries if not entry.original]


def _in_launch_order(entries: Sequence[_Entry]) -> list[_Entry]:
    """A log with no time in it keeps its place after the file before it."""
    times, latest = [], 0.0
    for entry in entries:
        latest = entry.run.launched if entry.run.launched < math.inf else latest
        times.append(latest)
    return [entries[index] for index in sorted(range(len(entries)), key=times.__getitem__)]


def _score(verdict: Verdict, entries: list[_Entry], rule: Rule, scaling: set[Path]) -> None:
    assert verdict.round is not None
    if len(entries) == rule.published_runs:
        verdict.problems.append(f"The rules ask for {rule.runs} runs; published sets had fewer.")
        rule = replace(rule, runs=len(entries))
    verdict.details |= {"runs_required": rule.runs, "runs_dropped_at_each_end": rule.dropped}
    if verdict.round.name not in rule.rounds:
        verdict.problems.append(
            f"Round {verdict.round.name} does not have {rule.benchmark}. The target and the "
            f"number of runs are those of round {rule.last_round}."
        )
    is_weak = rule.suite == "hpc" and entries[0].path.absolute().parent.parent.name == "weak"
    if rule.only_converged or is_weak:
        entries = [entry for entry in entries if not entry.problem]
    if len(entries) < rule.runs:
        which = "converged runs" if rule.only_converged or is_weak else "runs"
        verdict.problems.append(
            f"A score of {rule.benchmark} takes {rule.runs} {which}, not {len(entries)}."
        )
    elif is_weak:
        _score_throughput(verdict, entries)
    else:
        _score_window(
            verdict, entries[: rule.runs] if rule.only_converged else entries, rule, scaling
        )


def _score_throughput(verdict: Verdict, entries: Sequence[_Entry]) -> None:
    """HPC's weak scaling: the time to train all the models side by side."""
    starts = [event.time for entry in entries if (event := entry.run.first("run_start"))]
    stops = [event.time for entry in entries if (event := entry.run.first("run_stop"))]
    verdict.score = (max(stops) - min(starts)) / 60
    verdict.notes.append(f"Weak scaling: the time to train all {len(entries)} models.")
    for entry in entries:
        entry.is_counted = True


def _score_window(
    verdict: Verdict, entries: Sequence[_Entry], rule: Rule, scaling: set[Path]
) -> None:
    def mean(window: Sequence[_Entry]) -> float:
        """Infinite if too many did not converge."""
        return statistics.fmean(entry.minutes for entry in _trimmed(window, rule.dropped))

    windows = [entries[start : start + rule.runs] for start in range(len(entries) - rule.runs + 1)]
    window = sorted(windows, key=mean)[len(windows) // 2]  # Of two in the middle, the slower.
    if len(windows) > 1:
        verdict.notes.append(
            f"Of {len(windows)} windows of {rule.runs} consecutive runs, the median is the one "
            f"that starts with {window[0].path.name}."
        )
    if math.isinf(mean(window)):
        failed = sum(bool(entry.problem) for entry in window)
        verdict.problems.append(
            f"{failed} of the {rule.runs} runs did not converge. At most {rule.dropped} may fail."
        )
        return
    try:
        factor = _scaling_factor(scaling)
    except text.Unreadable as error:
        verdict.problems.append(f"{SCALING_FILE}: {error}")
        return
    verdict.score = mean(window) * (factor or 1)
    verdict.details["scaling_factor"] = factor
    for entry in _trimmed(window, rule.dropped):
        entry.is_counted = True
    verdict.notes.append(
        f"The mean of {rule.runs} runs, without {rule.dropped} at each end"
        + (f", times {factor:.6g} from {SCALING_FILE}." if factor else ".")
    )
    _check_convergence(verdict, window, rule)


def _trimmed(window: Sequence[_Entry], dropped: int) -> list[_Entry]:
    """Without the fastest and the slowest."""
    return sorted(window, key=lambda entry: entry.minutes)[dropped : len(window) - dropped]


def _scaling_factor(paths: set[Path]) -> float | None:
    factors = set()
    for path in paths:
        try:
            factor = log.number(json.loads(text.read(path))["scaling_factor"])
        except (ValueError, TypeError, KeyError, RecursionError):
            factor = None
        if factor is None or factor <= 0:
            raise text.Unreadable("it does not hold a positive number under scaling_factor")
        factors.add(factor)
    if len(factors) > 1:
        raise text.Unreadable("there are several, with different factors")
    return next(iter(factors), None)


def _check_convergence(verdict: Verdict, window: Sequence[_Entry], rule: Rule) -> None:
    assert verdict.round is not None
    converged = [entry for entry in window if not entry.problem]
    sizes = [entry.run.value("global_batch_size") for entry in converged]
    if unequal := disagreements({"global batch size": sizes}):
        verdict.problems += unequal
        return
    if converged[0].run.is_open or verdict.round.name < "1.0" or rule.benchmark == "minigo":
        return
    runs = [None if entry.problem else entry.excerpt for entry in window]
    result = compliance.check_convergence(
        runs, rule.suite, verdict.round.name, rule.benchmark, sizes[0]
    )
    verdict.details["reference_convergence"] = result._asdict()
    if result.passed is None:
        verdict.notes.append(f"The reference convergence check gave no verdict: {result.message}.")
    elif not result.passed:
        cause = "the runs converged in suspiciously fewer epochs than the reference does"
        if not result.message.startswith(("RCP found", "RCP Interpolation")):
            cause = f"no reference point vouches for a batch size of {sizes[0]}"
        verdict.problems.append(f"The reference convergence check fails: {cause}.")
    elif math.isclose(result.factor or 1, verdict.details["scaling_factor"] or 1):
        verdict.notes.append("The reference convergence check passes.")
    else:
        verdict.notes.append(
            f"The reference convergence check passes. Its factor of {result.factor:.6g} is not "
            f"applied: only {SCALING_FILE} scales a score."
        )


def _shared_seeds(entries: Sequence[_Entry]) -> Iterator[str]:
    """Runs must be independent."""
    runs = [entry.run for entry in entries if not entry.problem]
    seeds = [seed for run in runs if (seed := log.number(run.value("seed"))) is not None]
    if len(set(seeds)) < len(seeds):
        yield "Some of the runs have the same seed."
