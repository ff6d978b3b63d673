"""`pkb nightly`: sweep, run, publish, judge, report, notify. No step's failure stops the rest."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from accelbench import errors, files
from accelbench.cli import environment, night_summary, reports, run
from accelbench.cli.console import Console
from accelbench.cli.request import Request
from accelbench.config import secrets, stages
from accelbench.config.specs import RunSpec
from accelbench.results import destinations, junit, lock, night, notify, uploads
from accelbench.results.history import location
from accelbench.results.history.store import History
from accelbench.results.night import Entry, Night
from accelbench.results.regressions.analysis import analyse_as_asked
from accelbench.results.regressions.model import Analysis
from accelbench.results.report import page
from accelbench.results.status import Status
from accelbench.runner import leftovers, turns
from accelbench.runner.run_folder import RunFolder
from accelbench.runner.shared_budget import SharedBudget
from accelbench.runner.signals import Stopper
from accelbench.runner.suite import Suite

_log = logging.getLogger(__name__)
_ALERT = "alert"
_NO_HISTORY = "Regressions may go unnoticed"
_AFTERMATH_SECONDS = 1800
"""For teardown, uploads and the report, past the deadline."""


def nightly(request: Request, console: Console) -> tuple[str, int]:
    """Returns what to print, and the exit status."""
    flags = request.invocation
    if not flags.benchmark_config_file:
        raise errors.Config.MissingOption(
            "pkb nightly needs a suite: --benchmark_config_file=nightly/local.yaml is one to try."
        )
    if len(stages.parse(flags.run_stage)) < len(stages.Stage):
        raise errors.Config.InvalidValue("pkb nightly takes no --run_stage: it leaves no machine.")
    turns.refuse_for_nights(flags)
    if flags.dry_run:  # The budget is dealt out as the night goes, so it is no reason to refuse.
        request.planner.invocation = replace(flags, max_cost_usd=None)
        return run.run(request, console)

    work = _Nightly(request, console, Path(flags.benchmark_config_file).stem)
    with work.stopper.listening():  # Whenever a signal comes, the night is reported and announced.
        with (
            work.noting_failure("The night did not run"),
            environment.without_secrets(),
            lock.held(flags, work.night.suite, flags.deadline_minutes * 60 + _AFTERMATH_SECONDS),
            run.working_in(work.folder, request, console),
        ):
            work.carry_out()
        work.announce()
    alerts, notices = (found.alerts, found.notices) if (found := work.analysis) else ((), ())
    summary = night_summary.as_json if flags.format == "json" else night_summary.as_text
    text = summary(work.night, alerts, work.report, notices)
    return text, night_summary.exit_status(work.night, alerts)


class _Nightly:
    def __init__(self, request: Request, console: Console, suite: str) -> None:
        self._request, self._console, self._flags = request, console, request.invocation
        self.folder = RunFolder(self._flags.temp_dir, self._flags.run_uri or os.urandom(4).hex())
        self.night = Night(
            suite, self.folder.run_uri, time.time(), budget_usd=self._flags.max_cost_usd
        )
        self._key = self.night.run_uri
        self._budget = SharedBudget(request.catalog, self._flags)
        self._whole_analysis: Analysis | None = None
        self._by_id: dict[str, RunSpec] = {}
        self._names: dict[str, str] = {}
        self.report: Path | None = None
        self.stopper = Stopper()

    @property
    def analysis(self) -> Analysis | None:
        """What concerns this suite. Only the report shows all of the history."""
        return self._whole_analysis and self._whole_analysis.concerning(self.night.suite)

    @contextlib.contextmanager
    def noting_failure(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            cause = str(error) if isinstance(error, errors.Error) else files.why_full(error)
            _log.debug("It was raised here:", exc_info=True)
            self._note_problems([f"{subject}: {cause or repr(error)}"])

    def _note_problems(self, problems: Sequence[str]) -> None:
        for problem in map(secrets.hidden, problems):
            if problem not in self.night.problems:
                _log.error("%s", problem)
                self.night.problems.append(problem)

    def _history(self) -> contextlib.AbstractContextManager[History]:
        return location.opened(self._flags, creates=True)

    def carry_out(self) -> None:
        runs, dead = list[RunSpec](), list[str]()
        with self.noting_failure(_NO_HISTORY), self._history() as history:
            history.verify()
            self._note_problems(history.problems)
            dead = self._begin(history)
        with self.noting_failure("The suite cannot be planned"):
            runs = run.resolve(self._request, self.night.run_uri)
            self._names = reports.run_names(runs)
        self.night.swept, problems = leftovers.clear(runs, dead)
        self._note_problems(problems)
        with self.noting_failure("Results cannot be published"):
            uploads.check(self._flags)

        self._run(runs, self.folder)
        for uri in dead:  # What they measured was never sent.
            with contextlib.suppress(errors.Setup.BadRunURIError):
                left = RunFolder.existing(self._flags.temp_dir, uri)
                left.hide_secrets()
                self._note_problems(uploads.deliver(self._flags, left.path))
        self._judge()
        suspects = self.analysis.suspects if self.analysis and not self.stopper.stop else ()
        again = {s.run: self._by_id[s.run] for s in suspects if s.run in self._by_id}
        if again:
            _log.info("Running again, to be sure: %s.", ", ".join(r.uid for r in again.values()))
            folder = RunFolder(self._flags.temp_dir, night.rerun_uri(self.night.run_uri))
            with (
                self.noting_failure("The reruns failed"),
                run.working_in(folder, self._request, self._console),
            ):
                self._run(list(again.values()), folder)
            self._judge()
        self._conclude()

    def _begin(self, history: History) -> list[str]:
        """We hold the lock, so a night of this suite that began and never ended is dead."""
        begun = history.notes(night.BEGUN)
        if any(note.key == self._key for note in begun):  # A --run_uri may be used again.
            self._key += f"-{self.night.started}"
        mine = [n.key for n in begun if n.content["suite"] == self.night.suite]
        ended = {note.key for note in history.notes(night.KIND)}
        dead = []
        while mine and mine[-1] not in ended:
            dead.append(mine.pop().partition("-")[0])
        history.note(night.BEGUN, self._key, {"suite": self.night.suite})
        self._note_problems([f"The night {uri} was killed before it ended." for uri in dead])
        return [each for uri in dead for each in (uri, night.rerun_uri(uri))]

    def _run(self, runs: Sequence[RunSpec], folder: RunFolder) -> None:
        is_rerun = folder is not self.folder
        flags = replace(self._flags, completion_status_file=None, json_write_mode="a")
        suite = Suite(
            runs,
            self._request.catalog,
            flags if is_rerun else self._flags,
            folder,
            {},
            budget=self._budget,
            stopper=self.stopper,
        )
        with self.noting_failure("The suite cannot be run"):
            suite.preflight()
            for spec, result in zip(runs, suite.execute(), strict=True):
                state = folder.state(spec.uid)
                self._by_id[state.uuid] = spec
                is_skipped = result.status is Status.SKIPPED
                entry = Entry(
                    name=self._names[spec.uid],
                    test=spec.name,
                    status=night.LEFT_OUT if is_skipped else str(result.status),
                    detail=result.detail or ("The night was stopped." if is_skipped else None),
                    run=state.uuid or None,
                    seconds=sum(end - start for _, start, end in state.stage_spans),
                    cost_usd=self._budget.cost_usd(spec, folder.run_uri),
                    is_rerun=is_rerun,
                )
                self.night.entries.append(entry)
        self._console.end_bar()
        self._note_problems(uploads.deliver(self._flags, folder.path))

    def _judge(self) -> None:
        with self.noting_failure(_NO_HISTORY), self._history() as history:
            self._whole_analysis = analyse_as_asked(history, self._flags, now=time.time())

    def _conclude(self) -> None:
        flags, analysis, folder = self._flags, self._whole_analysis, self.folder.path
        if self.stopper.stop:
            self._note_problems(["The night was stopped by a signal."])
        self.night.ended = time.time()
        with self.noting_failure(_NO_HISTORY), self._history() as history:
            told = {note.key for note in history.notes(_ALERT)}
            alerts = self.analysis.alerts if self.analysis else ()
            self.night.new_alerts = [alert.key for alert in alerts if alert.key not in told]
            history.note(night.KIND, self._key, asdict(self.night))
            with self.noting_failure("There is no report"):
                destinations.check(flags, "report_path", "summary_path")
                if analysis:
                    html = destinations.path_of(flags.report_path) or folder / "report.html"
                    markdown = destinations.path_of(flags.summary_path) or folder / "summary.md"
                    page.write(
                        history,
                        analysis,
                        now=time.time(),
                        ignoring=flags.ignore_labels,
                        html_path=html,
                        markdown_path=markdown,
                    )
                    self.report = html

    def announce(self) -> None:
        self.night.ended = self.night.ended or time.time()
        if path := destinations.path_of(self._flags.junit_path):
            with self.noting_failure("There is no JUnit file"):
                junit.write(path, self.night, self.analysis)
        problems = notify.send(self._flags, self.night, self.analysis)
        self._note_problems(problems)
        if self.night.new_alerts and not problems:  # Or else they are new again tomorrow.
            with self.noting_failure(_NO_HISTORY), self._history() as history:
                for key in self.night.new_alerts:
                    history.note(_ALERT, key, {"night": self.night.run_uri})
