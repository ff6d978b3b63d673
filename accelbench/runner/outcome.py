"""How a run's measurement ended, and how the rest of it did, across all the commands that it takes.

The two are apart. A finished measurement counts whatever fails later, and one that failed or was
killed is made good by no later stage. Measuring again on its machines is then a run of its own.
"""

from collections.abc import Mapping
from typing import Any

from accelbench.config.specs import RunSpec
from accelbench.config.stages import Stage
from accelbench.errors import Substatus
from accelbench.results.records import LAST_CALL, MEASURED, RUN_FAILED
from accelbench.results.status import RunResult, Status
from accelbench.runner import timing
from accelbench.runner.context import Context
from accelbench.runner.reporter import Reporter
from accelbench.runner.run_folder import RunState

UNFINISHED = "It has not finished: it is still going, or its process was killed."
_KILLED = "Its process was killed."


class Outcome:
    def __init__(
        self, run: RunSpec, context: Context, state: RunState, reporter: Reporter, result: RunResult
    ) -> None:
        self._run, self._context, self._state = run, context, state
        self._reporter, self._result = reporter, result
        self.has_finished = False
        """The last call of Run has returned sound samples."""
        self._has_failed = False
        self._is_failure_unsaid = False
        self._has_news = False

    def take_over(self) -> None:
        """Starts from what earlier commands left, and settles what a killed one left open."""
        state, result = self._state, self._result
        line = self._context.earlier_statuses.get(self._run.uid)
        if state.uuid and not state.run_id:
            _upgrade(state, line or {})
        if state.failure:
            result.fail(Substatus(state.failure["substatus"]), state.failure["detail"])
        elif self._context.only_gives_back and not state.is_under_way:
            if line:  # It may have been skipped, or have failed outside of any attempt.
                result.restore(line)
            elif not state.uuid:
                result.status = Status.SKIPPED
        result.has_measured = state.measurement == Status.SUCCEEDED
        if state.is_under_way and not self._context.is_resuming:
            self._settle_killed()
        # What is asked of `pkb resume` is the result.
        result.is_inherited = result.has_measured or not self._context.is_resuming

    def _settle_killed(self) -> None:
        state, reporter = self._state, self._reporter
        stage = Stage.RUN if state.is_prepared else Stage.PREPARE
        self.fail(stage if state.is_measuring else Stage.CLEANUP, Substatus.PROCESS_KILLED, _KILLED)
        if state.open_run_number is not None:
            self.has_finished = bool(reporter.recover_call())
            if not self.has_finished:
                self.set_apart()
            reporter.end_call([], [], {LAST_CALL: False})
        if state.is_measuring:
            self.settle()
        self.publish_failure()
        self.conclude()

    def begin(self) -> None:
        """The machines are there, or about to be asked for."""
        state, result, stages = self._state, self._result, self._context.stages
        state.is_under_way = True
        self.has_finished = self._has_failed = False
        is_settled = state.measurement and not state.is_measuring
        if self._context.only_gives_back or (self._context.is_resuming and is_settled):
            return
        state.is_measuring = True
        if Stage.RUN in stages or (state.failure and state.failure["stage"] in stages):
            if state.measurement == Status.FAILED:
                self._start_another()
            result.status, result.substatus, result.detail = Status.SUCCEEDED, None, None
            state.failure, result.is_inherited = None, False
        if Stage.PROVISION not in stages:
            self._reporter.recall()

    def fail(self, stage: Stage, substatus: Substatus, detail: str) -> None:
        state, result = self._state, self._result
        result.fail(substatus, detail)
        first = state.failure["stage"] if state.failure else stage
        state.failure = {"stage": first, "substatus": result.substatus, "detail": result.detail}
        self._is_failure_unsaid |= not self._has_failed
        self._has_failed = self._has_news = True

    def set_apart(self) -> None:
        """What fails from here on must not touch the measurement that an earlier command made."""
        if self._state.measurement == Status.SUCCEEDED:
            self._start_another()

    def _start_another(self) -> None:
        self._state.run_id, self._state.measurement = self._context.folder.new_run_id(), None
        self._result.has_measured = False
        self._reporter.recall()

    def settle(self) -> None:
        """Records how the measurement ended. It comes before Cleanup, which we may not survive."""
        state, result = self._state, self._result
        state.is_measuring, state.open_run_number = False, None
        if self.has_finished:
            state.measurement, result.has_measured = Status.SUCCEEDED, True
            result.highlights = self._reporter.highlights.summary()
        elif self._has_failed:
            self.set_apart()
            state.measurement = Status.FAILED
        else:
            return
        self._has_news = True
        try:
            self.publish_failure()
        finally:
            self._reporter.collector.conclude(state.run_id, is_last_word=False)

    def publish_failure(self) -> None:
        """A results file has only this to say that the samples before it cannot be trusted."""
        state, result = self._state, self._result
        if not (self._is_failure_unsaid and state.failure and state.run_id):
            return
        is_needed = state.measurement == Status.FAILED and (
            result.sample_count or self._reporter.has_samples()
        )
        if is_needed or self._run.reporting.create_failed_run_samples:
            self._is_failure_unsaid = False
            facts = {"error_message": result.detail, "run_stage": state.failure["stage"]}
            facts |= {"failed_substatus": result.substatus, MEASURED: result.has_measured}
            self._reporter.publish([timing.event(RUN_FAILED, facts)])

    def conclude(self) -> None:
        """Stages before and after Run have nothing to tell the history, unless they fail."""
        if self._has_news and self._state.measurement:
            self._reporter.collector.conclude(self._state.run_id)
        self._has_news = False


def _upgrade(state: RunState, line: Mapping[str, Any]) -> None:
    """Version 0.1.0 kept a run's outcome only in the status file."""
    state.run_id = state.uuid
    is_killed = state.is_busy or state.open_run_number is not None
    if is_killed:
        state.is_under_way = True
        stages_ended = {stage for stage, _, _ in state.stage_spans}
        state.is_measuring = state.open_run_number is not None or Stage.RUN not in stages_ended
    if line.get("status") == Status.FAILED and not is_killed:
        substatus = line.get("failed_substatus", Substatus.UNCATEGORIZED)
        stage = Stage.RUN if state.is_prepared else Stage.PREPARE
        state.failure = {
            "stage": stage,
            "substatus": substatus,
            "detail": line.get("status_detail"),
        }
        state.measurement = Status.FAILED
    elif state.has_measured and not state.is_measuring:
        state.measurement = Status.SUCCEEDED
