"""The score of a storage result: DLIO's runs, held to MLPerf Storage's rules."""

import math
import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from accelbench.mlperf import checkpoints, dlio, rounds
from accelbench.mlperf.dlio import IO_RATE, THROUGHPUT, UTILIZATION
from accelbench.mlperf.verdict import RunFiles, Verdict, copies, disagreements, merged

RUNS = 5
ACCELERATORS = {
    "0.5": ("v100",),
    "1.0": ("a100", "h100"),
    "2.0": ("a100", "h100"),
    "3.0": ("b200", "mi355"),
}
"""Those that each round simulates. A round has the workloads that have a profile for one."""

_MEMORY_MULTIPLE = 5
_ROUNDING = 0.01  # Submitters size the data from their memory in whole gigabytes.
_MIB = 2**20
_START_UP_SECONDS = 60


class Workload(NamedTuple):
    threshold: float
    """The least utilisation of the accelerators, in percent."""
    record_bytes: float
    profiles: Mapping[str, tuple[int, float]]
    """For each accelerator, its batch size and its seconds for a batch."""

    def profiles_up_to(self, last_round: str) -> dict[str, tuple[int, float]]:
        offered = {a for name, each in ACCELERATORS.items() if name <= last_round for a in each}
        return {name: profile for name, profile in self.profiles.items() if name in offered}


WORKLOADS = {
    "unet3d": Workload(
        90,
        146_600_628,
        {"v100": (4, 1.3604), "a100": (7, 0.636), "h100": (7, 0.323), "b200": (7, 0.162)},
    ),
    "retinanet": Workload(85, 322_957, {"mi355": (32, 0.0634), "b200": (24, 0.04755)}),
    "resnet50": Workload(90, 114_660.07, {"a100": (400, 0.435), "h100": (400, 0.224)}),
    "cosmoflow": Workload(70, 2_828_486, {"a100": (1, 0.00551), "h100": (1, 0.0035)}),
    "bert": Workload(90, 2500, {"v100": (48, 0.968)}),
}


@dataclass
class _Entry:
    """One run: mostly one DLIO command, but its hosts may each have had their own."""

    path: Path
    parts: list[dlio.Run] = field(default_factory=list)
    workload: str | None = None
    failures: list[str] = field(default_factory=list)
    """Each rules out a score."""
    remarks: list[str] = field(default_factory=list)
    is_copy: bool = False

    @property
    def is_checkpointing(self) -> bool:
        return any(map(checkpoints.measures_only_checkpoints, self.parts))

    def total(self, metric: str) -> float | None:
        values = [part.metrics[metric] for part in self.parts if metric in part.metrics]
        return math.fsum(values) if values else None

    def fact(self, name: str) -> Any:
        return getattr(self.parts[0], name) if self.parts else None

    @property
    def accelerators(self) -> int | None:
        return int(sum(part.accelerators or 0 for part in self.parts)) or None

    @property
    def utilization(self) -> float | None:
        values = (part.metrics[UTILIZATION] for part in self.parts if UTILIZATION in part.metrics)
        return min(values, default=None)

    def as_json(self) -> dict[str, Any]:
        metric = dlio.CHECKPOINT_RATES["save"] if self.is_checkpointing else THROUGHPUT
        is_valid = not (self.failures or self.is_copy)
        return {
            "file": str(self.path),
            "valid": is_valid,
            "score": self.total(metric) if is_valid else None,
            "utilization_percent": self.utilization,
            "accelerators": self.accelerators,
            "metrics": self.fact("metrics") if len(self.parts) == 1 else {},
            "problems": self.failures + self.remarks,
        }


def required_samples(
    batch_size: float,
    accelerators: float,
    memory_bytes: float,
    record_bytes: float,
    steps: int = 500,
) -> float:
    """Enough for so many steps an epoch, and too much for the hosts to cache."""
    return max(steps * batch_size * accelerators, _MEMORY_MULTIPLE * memory_bytes / record_bytes)


def score(runs: Sequence[Sequence[RunFiles]], asked_round: str | None = None) -> Verdict:
    """`runs` are the consecutive runs of one result, each with the files of all its commands."""
    entries = [entry for files in runs for entry in _read(files)]
    if all(entry.fact("start") for entry in entries):
        entries.sort(key=lambda entry: str(entry.fact("start")))
    for copy, original in copies(entries, _is_same_run):
        copy.is_copy = True
        copy.remarks = [f"a copy of {_name(original, entries)}, so it does not count"]
    distinct = [entry for entry in entries if not entry.is_copy]
    lead = next((entry for entry in distinct if entry.workload), distinct[0])
    verdict = Verdict("storage", lead.workload)
    possible = _possible_rounds(lead)
    verdict.round = rounds.choose("storage", asked_round, possible, lead.path, lead.fact("start"))
    if lead.is_checkpointing:
        counted = _judge_checkpointing(verdict, distinct)
    else:
        counted = _judge_training(verdict, distinct, has_copies=len(distinct) < len(entries))
    shown = [*counted, *(entry for entry in entries if entry.is_copy)]
    verdict.problems += merged([(_name(e, entries), e.failures + e.remarks) for e in shown])
    verdict.runs = [entry.as_json() for entry in entries]
    return verdict


def _is_same_run(one: _Entry, other: _Entry) -> bool:
    """A run's log starts a moment after its summary, and rounds its figures to four places."""
    if not (one.parts and other.parts):
        return False
    starts = [_seconds(entry.fact("start")) for entry in (one, other)]
    apart = abs(starts[0] - starts[1]) if starts[0] and starts[1] else None
    if apart == 0 and one.fact("host") == other.fact("host"):
        return True
    figures = (THROUGHPUT, UTILIZATION, *dlio.CHECKPOINT_RATES.values())
    return (apart or 0) < _START_UP_SECONDS and all(
        math.isclose(one.total(name) or 0, other.total(name) or 0, abs_tol=1e-4) for name in figures
    )


def _seconds(start: str | None) -> float | None:
    try:
        return datetime.fromisoformat(start or "").replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


def _possible_rounds(entry: _Entry) -> list[str]:
    if entry.is_checkpointing:
        return rounds.between("storage", checkpoints.FIRST_ROUND, "9")
    workload, accelerator = WORKLOADS.get(entry.workload or ""), _accelerator(entry)
    simulated = {accelerator} if accelerator else {*workload.profiles} if workload else set()
    fitting = [name for name, offered in ACCELERATORS.items() if simulated & {*offered}]
    return fitting or list(ACCELERATORS)


def _judge_checkpointing(verdict: Verdict, entries: Sequence[_Entry]) -> Sequence[_Entry]:
    """One command saves and loads, or one saves and the next loads."""
    assert verdict.round is not None
    verdict.unit = "GiB/s"
    for entry in filter(lambda entry: entry.parts, entries):
        entry.remarks += checkpoints.breaches(
            entry.workload, entry.parts, entry.accelerators, verdict.round.name
        )
    verdict.problems += disagreements(
        {
            "workload": [entry.workload for entry in entries],
            "number of processes": [entry.accelerators for entry in entries],
        }
    )
    figures = {}
    for phase, metric in dlio.CHECKPOINT_RATES.items():
        if not (measured := [entry for entry in entries if entry.total(metric)]):
            verdict.problems.append(f"A result saves checkpoints and loads them. No run {phase}s.")
            continue
        rates = [entry.total(metric) or 0 for entry in measured]
        figures[f"{phase}_gib_per_second"] = statistics.fmean(rates)
        duration = f"{phase}_checkpoint_duration_mean_seconds"
        if seconds := [s for e in measured if (s := e.parts[0].metrics.get(duration))]:
            figures[f"{phase}_seconds"] = statistics.fmean(seconds)
    if not (verdict.problems or any(entry.failures for entry in entries)):
        verdict.score, load = figures["save_gib_per_second"], figures["load_gib_per_second"]
        verdict.details |= {"accelerators": entries[0].accelerators, **figures}
        verdict.notes.append(f"The rate of saving checkpoints. They load at {load:,.6g} GiB/s.")
    return entries


def _judge_training(
    verdict: Verdict, entries: Sequence[_Entry], *, has_copies: bool
) -> Sequence[_Entry]:
    """Returns the runs that count."""
    assert verdict.round is not None
    verdict.unit = "samples/s"
    for entry in filter(lambda entry: entry.parts and not entry.failures, entries):
        entry.failures += _failures(entry)
        entry.remarks += _breaches(entry, verdict.round.name)
    has_warm_up = verdict.round.name >= "2.0" and len(entries) > RUNS
    counted = entries[has_warm_up:]
    if has_warm_up:
        verdict.notes.append("The first run is the warm-up, and does not count.")
    verdict.problems += disagreements(
        {
            "workload": [entry.workload for entry in counted],
            "number of accelerators": [entry.accelerators for entry in counted],
            "accelerator's seconds for a batch": [e.fact("compute_seconds") for e in counted],
            "number of files": [entry.fact("files") for entry in counted],
        }
    )
    if has_copies and len(counted) < RUNS:
        verdict.problems.append(f"Without its copies the set has {len(counted)} of {RUNS} runs.")
    if not (verdict.problems or any(entry.failures for entry in counted)):
        _score(verdict, counted)
        if verdict.round.name >= "3.0" and len(entries) == RUNS:
            verdict.problems.append(
                f"An official result has a warm-up before its {RUNS} runs, and the set has none."
            )
    return counted


def _score(verdict: Verdict, entries: Sequence[_Entry]) -> None:
    rates = [entry.total(THROUGHPUT) or 0 for entry in entries]
    io_rates = [rate for entry in entries if (rate := entry.total(IO_RATE))]
    verdict.score = statistics.fmean(rates)
    verdict.details |= {
        "accelerators": entries[0].accelerators,
        "accelerator": _accelerator(entries[0]),
        "score_deviation": statistics.pstdev(rates),
        "io_mib_per_second": statistics.fmean(io_rates) if io_rates else None,
    }
    if len(entries) < RUNS:
        verdict.problems.append(
            f"An official result is the mean of {RUNS} runs, and the set has {len(entries)}."
        )
    else:
        verdict.notes.append(f"The mean of {len(entries)} runs, all of which must pass.")


def _name(entry: _Entry, entries: Sequence[_Entry]) -> str:
    """The part of its path that sets it apart."""
    others = [set(other.path.parts) for other in entries]
    own = [part for part in entry.path.parts if not all(part in other for other in others)]
    return "/".join(own) or entry.path.name


def _read(commands: Sequence[RunFiles]) -> Iterator[_Entry]:
    entries = [_read_command(files) for files in commands]
    hosts = {entry.fact("host") for entry in entries}
    if len(hosts) < len(entries):  # Not hosts side by side, then, but repeats.
        yield from entries
        return
    first, *others = entries
    for other in others:
        first.parts += other.parts
        first.failures += other.failures
    yield first


def _read_command(files: RunFiles) -> _Entry:
    path, (found, causes) = files.path, files.read(dlio.read_summary, dlio.read_log)
    entry, run = _Entry(path), dlio.Run()
    for each in (*found, dlio.read_config(path.parent)):
        run.fill_from(each)
    if not run.metrics:
        entry.failures.append(f"no result: {'; '.join(causes) or 'it measured nothing'}")
        return entry
    if run.metrics.get(THROUGHPUT) and run.metrics.get(IO_RATE) and not run.record_bytes:
        run.record_bytes = run.metrics[IO_RATE] * _MIB / run.metrics[THROUGHPUT]
    entry.parts, entry.workload, entry.remarks = [run], _workload(run, path), causes
    return entry


def _workload(run: dlio.Run, path: Path) -> str | None:
    """The summary does not name it, but the size of its records gives it away."""
    places = "/".join((*path.absolute().parts[-4:], run.output_folder)).lower()
    if checkpoints.measures_only_checkpoints(run):
        return checkpoints.workload_of(run, places)
    if run.model:
        return run.model
    for name, workload in WORKLOADS.items():
        if math.isclose(run.record_bytes or 0, workload.record_bytes, rel_tol=0.001):
            return name
    named = re.search("|".join(WORKLOADS), places)
    return named[0] if named else None


def _accelerator(entry: _Entry) -> str | None:
    workload = WORKLOADS.get(entry.workload or "")
    profiles = workload.profiles.items() if workload else ()
    return next((n for n, (_, took) in profiles if took == entry.fact("compute_seconds")), None)


def _failures(entry: _Entry) -> Iterator[str]:
    workload, utilization = WORKLOADS.get(entry.workload or ""), entry.utilization
    if utilization is None or not (entry.total(THROUGHPUT) or 0) > 0:
        yield "no result: it has no training throughput"
    elif workload and utilization < workload.threshold:
        yield (
            f"the accelerators were {utilization:.4g}% busy, and {entry.workload} asks for "
            f"{workload.threshold}%"
        )
    elif not workload and not all(part.met_own_threshold for part in entry.parts):
        yield f"the accelerators were {utilization:.4g}% busy, which DLIO does not call a success"


def _breaches(entry: _Entry, round_name: str) -> Iterator[str]:
    if entry.utilization is None:
        return
    if not (workload := WORKLOADS.get(entry.workload or "")):
        yield "it is none of MLPerf Storage's workloads, so only DLIO's own threshold was applied"
        return
    if entry.fact("compute_seconds") and not _accelerator(entry):
        yield f"{entry.fact('compute_seconds'):g} s for a batch is no official accelerator's time"
    elif round_name not in _possible_rounds(entry):
        subject = " on ".join(filter(None, (entry.workload, _accelerator(entry))))
        yield f"round {round_name} does not have {subject}"
    for run in entry.parts:
        record_bytes = run.record_bytes or workload.record_bytes
        if not math.isclose(record_bytes, workload.record_bytes, rel_tol=0.001):
            yield f"its records have {record_bytes:,.0f} bytes, not {workload.record_bytes:,.0f}"
        if not (run.files and run.samples_per_file and run.accelerators):
            yield "the size of its data set is not recorded, so it could not be checked"
            continue
        samples = required_samples(
            run.batch_size or [*workload.profiles.values()][-1][0],
            run.accelerators,
            run.memory_bytes or 0,
            record_bytes,
            steps=100 if round_name == "0.5" else 500,
        )
        if run.files < (files := samples // run.samples_per_file) * (1 - _ROUNDING):
            yield (
                f"its data set is too small: {run.files:,.0f} files, where its accelerators and "
                f"its hosts' memory call for {files:,.0f}"
            )
