"""From the MLPerf logs that a task left to samples, each with its verdict."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.benchmarks.common import comparability
from accelbench.benchmarks.training.report import Report
from accelbench.mlperf import loadgen, rounds, rules, scoring
from accelbench.mlperf.verdict import Verdict
from accelbench.sample import Sample

_log = logging.getLogger(__name__)
_OURS = ("task_time", "score", "time_to_train", "Time", "compliant")
"""A log's own event of such a name must not pass for a result."""


def verdict_labels(scale: str | None, objection: str | None) -> dict[str, Any]:
    """A cube sets its own size, so without the user's word only the rules can vouch for it."""
    if not objection and scale in ("mini", "short"):
        objection = f"the scale is {scale}"
    return comparability.labels((scale or "unknown") if objection else "full", objection)


class Scores:
    def __init__(self, task: str, scale: str | None, asked_round: str | None) -> None:
        self._task = task
        self._scale = scale
        self._round = asked_round and rounds.normalise(asked_round)
        self.failures: list[str] = []
        """For each set of logs that `samples` found no result in, why."""

    def samples(self, outputs: Path, stdout: Path) -> Iterator[Sample]:
        in_files = self._verdicts(outputs)
        # MLPerf's logger writes each event to its file and to standard output.
        kinds = {verdict.kind for verdict in in_files}
        printed = [verdict for verdict in self._verdicts(stdout) if verdict.kind not in kinds]
        for verdict in in_files + printed:
            labels = {"task": self._task, "kind": verdict.kind, "model": verdict.benchmark}
            labels["ruleset"] = verdict.round and f"{verdict.round.name}.0"
            labels |= {key: verdict.details.get(key) for key in ("division", "scenario")}
            known = {key: value for key, value in labels.items() if value is not None}
            for sample in self._of_set(verdict, stdout.parent):
                yield sample._replace(metadata=sample.metadata | known)

    def _verdicts(self, path: Path) -> list[Verdict]:
        return [verdict for verdict in scoring.score([path], self._round) if _is_a_run(verdict)]

    def _of_set(self, verdict: Verdict, folder: Path) -> Iterator[Sample]:
        for problem in verdict.problems:
            _log.info("%s: %s", self._task, problem)
        if verdict.kind == "training":
            for run in verdict.runs:
                yield from self._of_training_run(verdict, run, folder)
        if verdict.valid:
            labels = verdict_labels(self._scale, _objection_to_set(verdict))
            labels["runs"] = len(verdict.runs)
            yield Sample(_metric(verdict), verdict.score, verdict.unit or "", labels)
        elif verdict.kind != "training":
            self.failures.append(f"The task '{self._task}' has no score: {verdict.problems[0]}")
        elif not any(run["converged"] for run in verdict.runs):
            cause = verdict.runs[0]["problems"][0]
            self.failures.append(f"The task '{self._task}' has no time to train: {cause}.")

    def _of_training_run(
        self, verdict: Verdict, run: dict[str, Any], folder: Path
    ) -> Iterator[Sample]:
        rule = verdict.round and rules.rule_for(verdict.benchmark or "", verdict.round.name)
        if not (report := _report(run, rule)):
            return
        samples = [sample for sample in report.curves.samples() if sample.metric not in _OURS]
        if run["converged"]:
            samples += report.results()
            if run["compliant"] is not None:
                samples.append(Sample("compliant", run["compliant"], ""))
        elif self._scale == "short" and report.speed:  # It has no target to converge to.
            samples.append(Sample("speed", report.speed, "samples/sec"))
        labels = verdict_labels(self._scale, _objection_to_run(run, report, rule))
        labels["log"] = str(report.path.relative_to(folder))
        if self._scale != "short":
            labels["converged"] = run["converged"]
        yield from (sample._replace(metadata=sample.metadata | labels) for sample in samples)


def _report(run: dict[str, Any], rule: rules.Rule | None = None) -> Report | None:
    try:
        return Report(Path(run["file"]), rule)
    except errors.Benchmarks.RunError:
        return None  # The verdict already says that the file is unreadable.


def _is_a_run(verdict: Verdict) -> bool:
    """A task may log a few events, check accuracy, or write a file with a result's name."""
    if verdict.kind != "training":
        return any(run.get("loadgen_mode") != loadgen.ACCURACY_MODE for run in verdict.runs)
    reports = filter(None, map(_report, verdict.runs))
    return any(each.run.first("init_start") or each.run.first("run_start") for each in reports)


def _metric(verdict: Verdict) -> str:
    if verdict.kind == "training":
        return "score"
    return "latency" if verdict.details.get("lower_is_better") else "throughput"


def _objection_to_run(run: dict[str, Any], report: Report, rule: rules.Rule | None) -> str | None:
    if run["problems"]:
        return str(run["problems"][0])
    if not rule:
        return "its model is not one of MLPerf's"
    if report.run.is_open:
        return "it is in the open division"
    return None if run["compliant"] else "the official checker gave no verdict"


def _objection_to_set(verdict: Verdict) -> str | None:
    if verdict.problems:
        return verdict.problems[0]
    if verdict.details.get("division") == "open":
        return "it is in the open division"
    if verdict.kind == "training" and not all(r["compliant"] for r in verdict.runs if r["counted"]):
        return "the official checker gave no verdict"
    if verdict.kind == "inference" and not (verdict.benchmark and "accuracy" in verdict.details):
        return "no accuracy report shows that the model meets its target"
    return None
