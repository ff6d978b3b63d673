"""mlperf_inference with --mlperf_implementation=nvidia."""

import logging
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from accelbench import errors, runtimes
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.inference import report
from accelbench.benchmarks.inference.nvidia import fit, rates
from accelbench.benchmarks.inference.nvidia.options import Options
from accelbench.benchmarks.inference.nvidia.plan import RATE_ARGUMENTS, Plan
from accelbench.benchmarks.inference.nvidia.preparation import prepare
from accelbench.benchmarks.inference.nvidia.workspace import ACCURACY, Setup, Workspace
from accelbench.benchmarks.vendors import data
from accelbench.config.specs import RunSpec
from accelbench.mlperf import loadgen, text
from accelbench.sample import Sample
from accelbench.storage.base import File, Source

__all__ = ["Options", "check", "cleanup", "expected_minutes", "other_data", "prepare", "run"]

_log = logging.getLogger(__name__)

_SET_UP_MINUTES = 120  # The image, the data and the engines.
_TRIAL_MINUTES, _TEST_MINUTES = 3, 20


def check(config: RunSpec) -> None:
    runtimes.refuse_user_python(config, "NVIDIA's harness")
    plan = Plan(config)
    fit.check_order(plan)
    fit.check_flags(plan)
    if not config.software.container_image:
        raise errors.Config.MissingOption(
            f"{plan} needs --container_image, with the harness built in /work. "
            + plan.round.instructions
        )
    runtimes.check(config)


def expected_minutes(config: RunSpec) -> float:
    is_search = Plan(config).scenario == "Server" and not config.options.qps
    trials, tests = (rates.MOST_TRIALS, 2) if is_search else (1, 1)
    each = trials * _TRIAL_MINUTES + tests * _TEST_MINUTES
    return _SET_UP_MINUTES + config.lifecycle.minutes_of_runs(each)


def other_data(config: RunSpec) -> list[tuple[Source, list[File]]]:
    return data.survey(Plan(config).submission, config)


def run(spec: BenchmarkSpec[Any]) -> Iterator[Sample]:
    """Tests are known by their numbers, so a second call rejoins them and decides the same."""
    plan = Plan(spec.config)
    tests = _Tests(spec, plan)
    if plan.is_accuracy:
        found = _require(tests.start("--test_mode=AccuracyOnly") / ACCURACY)
        yield from report.accuracy(found, plan.benchmark, plan.round.name.removeprefix("v"))
        return
    if plan.options.qps or plan.scenario not in RATE_ARGUMENTS:
        tests.measure(plan.options.qps)
    elif plan.scenario == "Offline":
        tests.measure(rates.expected_offline(tests.trial))
    else:
        rates.confirm(tests.measure, rates.highest_served(tests.trial))
    yield from report.samples(spec, tests.result(), plan.benchmark)


def cleanup(spec: BenchmarkSpec[Any]) -> None:
    if hasattr(spec, "harness_setup"):
        _workspace(spec, Plan(spec.config)).clean_up()


def _workspace(spec: BenchmarkSpec[Any], plan: Plan) -> Workspace:
    return Workspace(spec.vms[0], plan, spec.uuid, Setup(**spec.harness_setup))


class _Tests:
    def __init__(self, spec: BenchmarkSpec[Any], plan: Plan) -> None:
        self._plan, self._workspace = plan, _workspace(spec, plan)
        self._run_number, self._count = spec.run_number, 0
        self._folder = spec.output_folder / f"run_{spec.run_number}"

    def start(self, *arguments: str) -> Path:
        self._count += 1
        self._workspace.run_harness(f"{self._run_number}-{self._count}", arguments, self._latest)
        return self._latest

    @property
    def _latest(self) -> Path:
        return self._folder / f"test_{self._count}"

    def trial(self, rate: float | None) -> loadgen.Run:
        _log.info("A trial at %s.", f"{rate:.6g} a second" if rate else "the listed rate")
        return self._at(rate, is_short=True)

    def measure(self, rate: float | None) -> loadgen.Run:
        _log.info("Running %s%s.", self._plan.scenario, f" at {rate:.6g} a second" if rate else "")
        return self._at(rate, is_short=self._plan.scale == "short")

    def _at(self, rate: float | None, *, is_short: bool) -> loadgen.Run:
        arguments = ["--test_mode=PerformanceOnly"]
        if is_short:
            arguments.append(self._plan.round.short_run)
        if rate:
            arguments.append(self._plan.rate_argument(rate))
        summary = _require(self.start(*arguments) / report.SUMMARY)
        try:
            return loadgen.read_summary(summary)
        except text.Unreadable as error:
            raise errors.Benchmarks.RunError(f"{summary}: {error}") from None

    def result(self) -> Path:
        """The last test's logs, in folders that tell `pkb score` the model."""
        folder = self._folder / self._plan.benchmark / self._plan.scenario
        shutil.copytree(self._latest, folder, dirs_exist_ok=True)
        shutil.rmtree(self._latest)
        return folder


def _require(path: Path) -> Path:
    """The harness reports success when it finds no settings for the system."""
    if not path.exists():
        raise errors.Benchmarks.RunError(
            f"The harness ended without writing {path.name}. See {path.with_name('stdout')}"
        )
    return path
