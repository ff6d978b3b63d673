"""The runs that make one score. Each is a call of Run, so each is saved as it ends."""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from accelbench import errors, files
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.training.report import Report
from accelbench.mlperf import training_set
from accelbench.mlperf.rules import Rule
from accelbench.sample import Sample

_log = logging.getLogger(__name__)


def position(spec: BenchmarkSpec[Any]) -> int:
    """How many runs of the current set have ended, on these machines or on lost ones."""
    return len(spec.progress.get("converged", ()))


def count(spec: BenchmarkSpec[Any], size: int, *, converged: bool = False) -> list[bool]:
    """Notes that a run has ended. Returns, for each run of the set so far, whether it converged."""
    spec.progress["converged"] = outcomes = [*spec.progress.get("converged", ()), converged]
    if len(outcomes) == size:
        spec.progress.clear()
    return outcomes


class RunSet:
    def __init__(self, spec: BenchmarkSpec[Any], size: int, rule: Rule, round_name: str) -> None:
        self._spec = spec
        self._size = size
        self._rule = rule
        self._round = round_name

    def add(
        self, report: Report, system: Mapping[str, str], *, is_checked: bool
    ) -> Iterator[Sample]:
        """Files a run that has ended. Raises once the set cannot succeed any more."""
        number = position(self._spec)
        path = self._folder(system) / f"result_{number}.txt"
        shutil.copyfile(report.path, path)
        converged = count(self._spec, self._size, converged=not report.problem)
        spare = self._rule.dropped + max(self._size - self._rule.runs, 0)
        if converged.count(False) > min(spare, self._size - 1):
            self._spec.progress.clear()
            subject = "No time to train"
            if self._size > 1:
                subject = f"No score: {converged.count(False)} runs did not converge. The last"
            raise errors.Benchmarks.RunError(f"{subject}: {report.problem}. See {report.path}")
        if report.problem:
            _log.warning("Run %d of %d has no time: %s.", number + 1, self._size, report.problem)
        elif is_checked:
            yield from self._compliance(path)
        if 1 < len(converged) == self._size < self._rule.runs:
            _log.info("There is no score: that takes %d runs.", self._rule.runs)
        if len(converged) == self._size >= self._rule.runs:
            yield from self._score([path.with_stem(f"result_{n}") for n in range(self._size)])

    def _folder(self, system: Mapping[str, str]) -> Path:
        """SUBMITTER/results/SYSTEM/BENCHMARK, with SUBMITTER/systems/SYSTEM.json beside it."""
        spec, name = self._spec, system["system_name"]
        if "folder" not in spec.progress:
            root = Path(f"submission_{spec.run_number}", system["submitter"])
            (spec.output_folder / root / "systems").mkdir(parents=True, exist_ok=True)
            with files.replacing(spec.output_folder / root / "systems" / f"{name}.json") as file:
                json.dump(system, file, indent=2)
            spec.progress["folder"] = str(root / "results" / name / self._rule.benchmark)
        folder = spec.output_folder / str(spec.progress["folder"])
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _compliance(self, path: Path) -> Iterator[Sample]:
        verdict = training_set.score([path], self._round)
        [run] = verdict.runs
        for problem in run["problems"]:
            _log.warning("%s: %s.", path.name, problem)
        labels = {"ruleset": f"{self._round}.0", "division": verdict.details["division"]}
        if run["problems"]:
            labels["problems"] = "; ".join(run["problems"])
        if run["compliant"] is not None:
            yield Sample("compliant", run["compliant"], "", labels)

    def _score(self, paths: list[Path]) -> Iterator[Sample]:
        verdict = training_set.score(paths, self._round)
        if (factor := verdict.details.get("reference_convergence", {}).get("factor") or 1) > 1:
            # The folder is ours, so here the reference's factor is recorded, as a submitter would.
            scaling = paths[0].with_name(training_set.SCALING_FILE)
            scaling.write_text(json.dumps({"scaling_factor": factor}))
            verdict = training_set.score(paths, self._round)
        if not verdict.valid and (resumed := sum(bool(Report(p).attempts) for p in paths)):
            _log.warning("There is no score: %d of the runs were resumed.", resumed)
            return
        if not verdict.valid:
            raise errors.Benchmarks.RunError(f"No score: {verdict.problems[0]}")
        labels = {
            "ruleset": f"{self._round}.0",
            "runs": len(paths),
            "converged": True,
            "converged_runs": sum(run["converged"] for run in verdict.runs),
            "scaling_factor": verdict.details["scaling_factor"] or 1,
            "problems": "; ".join(verdict.problems) or "none",
            "seed": "various",
        }
        yield Sample("score", verdict.score, "minutes", labels)
        _log.info("The set's logs are in %s", paths[0].parent)
