"""Whether a run may pass, given the one that it is compared with."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from accelbench.results.history.model import Run
from accelbench.results.history.store import History
from accelbench.results.regressions.comparison import Row


@dataclass
class Gate:
    percent: float
    judged: int = 0
    worse: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """What should have been judged, and could not be."""
    notes: list[str] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        return 3 if self.worse else 1 if self.problems else 0


def baseline(history: History, runs: Sequence[Run]) -> list[Run]:
    """For each benchmark, its runs in the last earlier command that has a result of it.

    A command with the same set-up goes before a newer one with another.
    """
    start, own = min(run.time for run in runs), {run.command for run in runs}
    found = []
    for test in dict.fromkeys(run.test for run in runs):
        setups = [run.setup for run in runs if run.test == test]
        chosen = None
        for run in history.runs():
            is_earlier = run.test == test and run.time < start and run.command not in own
            is_alike = is_earlier and run.setup in setups
            if (is_alike or (is_earlier and not chosen)) and _has_result(history, run):
                chosen = run
                if is_alike:
                    break
        if chosen:
            found += [run for run in history.find(chosen.command) if run.test == test]
    return found


def judge(a: Sequence[Run], b: Sequence[Run], rows: Sequence[Row], percent: float) -> Gate:
    """`a` is empty for a first run."""
    gate = Gate(percent)
    measured = {row.series.test for row in rows if row.b is not None and row.is_b_trusted}
    for test in dict.fromkeys(run.test for run in b):
        failures = list(_failures(run for run in b if run.test == test))
        if test in measured:  # A retry may have made up for them. If not, a metric is missing.
            gate.notes += failures
        else:
            gate.problems += failures or [f"B has no valid result of {test}."]
    for row in rows:
        if row.series.test in measured or row.series.test not in {run.test for run in b}:
            _judge_row(gate, row, has_baseline=bool(a))
    gate.problems += _reused_names(b)
    if not a:
        gate.notes.append(
            "The history has no earlier result under another --run_uri. This is the first."
        )
    elif not (gate.judged or gate.problems):
        gate.problems.append("A and B have no metric in common that can be judged.")
    if {run.id for run in a} & {run.id for run in b}:
        gate.notes.append("A and B name the same run.")
    return gate


def _judge_row(gate: Gate, row: Row, *, has_baseline: bool) -> None:
    name = f"{row.series.test} {row.name}"
    if row.b is None or not row.is_b_trusted:
        is_due = row.a is not None and row.is_a_trusted
        (gate.problems if is_due else gate.notes).append(f"B has no valid result for {name}.")
    elif row.change_percent is None:
        if has_baseline:
            gate.notes.append(f"A has no {name}, so it was not judged.")
    elif not row.is_a_trusted:
        gate.problems.append(f"The run of A that gave {name} failed or did not finish.")
    elif row.higher_is_better is None:
        gate.notes.append(
            f"Nothing says which way {name} is better, so it was not judged. "
            "Declare that, or give --metric and --better."
        )
    else:
        gate.judged += 1
        sign = -1 if row.higher_is_better else 1
        loss = sign * row.change_percent
        if round(loss, 9) <= gate.percent:  # From 1 to 1.1 is a hair over 10% in binary.
            return
        # The interval of two or three repeats is so wide that it would excuse half the speed.
        least_loss = min(sign * end for end in row.extremes or [row.change_percent])
        if row.interval and row.interval.includes_zero and least_loss <= gate.percent:
            gate.notes.append(
                f"{name} is worse by {loss:,.2f}%, but the repeats are too noisy to tell that "
                "from chance. More of them would."
            )
        else:
            gate.worse.append(f"{name} is worse by {loss:,.2f}%.")


def _reused_names(runs: Sequence[Run]) -> Iterator[str]:
    """The runs of earlier builds would count as repeats, and hide this one."""
    versions = defaultdict(set)
    for run in runs:
        if version := run.context.get("code_version"):
            versions[run.command, run.test].add(version)
    for (command, test), found in versions.items():
        if len(found) > 1:
            yield f"{command} ran {len(found)} versions of {test}. Give each its own --run_uri."


def _failures(runs: Iterator[Run]) -> Iterator[str]:
    for run in runs:
        if not run.is_trusted:
            yield f"Run {run.id} of {run.test} is {run.status}. {run.reason}".rstrip()


def _has_result(history: History, run: Run) -> bool:
    return run.is_trusted and any(series.is_main for series, _ in history.values(run))
