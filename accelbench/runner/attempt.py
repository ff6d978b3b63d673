"""One attempt at one run: its stages in order, with Cleanup and teardown whatever happens."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from accelbench import errors, files
from accelbench.accelerators import tuning
from accelbench.benchmark_spec import BenchmarkSpec, Tpu
from accelbench.config.specs import RunSpec
from accelbench.config.stages import PREPARE_PARTS, Stage
from accelbench.errors import Substatus
from accelbench.packages import pkb_folders
from accelbench.parallel import in_parallel
from accelbench.results.highlights import Highlight
from accelbench.results.records import jsonable
from accelbench.results.status import RunResult, Status
from accelbench.runner import (
    attributes,
    costs,
    handover,
    machine_check,
    machine_facts,
    orders,
    reservations,
    timing,
)
from accelbench.runner.catalog import describe_fault
from accelbench.runner.context import Context
from accelbench.runner.fleet import Fleet
from accelbench.runner.measurement import Controls, Measurement
from accelbench.runner.members import PREPARE_FUNCTIONS
from accelbench.runner.outcome import Outcome
from accelbench.runner.provisioner import Provisioner
from accelbench.runner.reporter import Reporter
from accelbench.runner.run_folder import RunState
from accelbench.runner.services import RunServices
from accelbench.runner.signals import GRACE_SECONDS
from accelbench.sample import Sample

_log = logging.getLogger(__name__)
_T = TypeVar("_T")
_QUEUE_SECONDS = 30 * 86400
_COLLECTION_SECONDS = 300


class Attempt:
    def __init__(self, run: RunSpec, context: Context, retries_used: int = 0) -> None:
        self.retries_used = retries_used
        """By the attempts before it, and by each time that it replaces bad machines."""
        self._run = run
        self._context = context
        self._stages = context.stages
        self._benchmark = context.benchmarks[run.name]
        self._folder = context.folder.path / run.uid
        self._allowance = reservations.cut(run, context.allowances[run.uid])
        self._deadline = time.time() + self._allowance.limit_seconds
        self._timer = timing.Timer(run.reporting.timing_measurements)
        self._result = RunResult(run.name, run.uid, run.shown_flags, Status.SUCCEEDED)
        self._failed_stage: Stage | None = None
        self._spec: BenchmarkSpec[object] | None = None
        self._engine_attributes: set[str] = set()
        self._has_machines = False
        self._was_stopped = False
        self._may_hand_over = run.uid in context.next_turns
        self._has_handed_over = False
        self._save_lock = threading.Lock()

        self._state = context.folder.state(run.uid)
        # A run that has machines before it provisions was handed them.
        if Stage.PROVISION in self._stages and not self._state.machines:
            self._state = self._fresh_state(self._state, is_retry=retries_used > 0)
        self._state.unrented_hourly_usd = run.unrented_hourly_usd
        renter = self._state.rented_by or {"uid": run.uid, "uuid": self._state.uuid}
        names = list(self._state.machines) or context.machine_names[run.uid]
        keys, seconds = context.folder.path / renter["uid"], self._allowance.held_seconds
        placed = orders.orders_of(run, names, renter["uuid"], keys, seconds)
        self._fleet = Fleet(
            run,
            [replace(order, avoided_nodes=tuple(self._state.bad_nodes)) for order in placed],
            self._state,
            Provisioner(self._state, self._save, self._allowance, run.ssh.outage_seconds),
            RunServices(context.flags.data_search_paths, (run, self._benchmark)),
            self._folder,
        )
        self._reporter = Reporter(run, context, self._state, self._fleet, self._result)
        self._outcome = Outcome(run, context, self._state, self._reporter, self._result)

    def _fresh_state(self, earlier: RunState, *, is_retry: bool) -> RunState:
        state = self._context.folder.new_state(self._run.uid, jsonable(self._run.matrix_point))
        if is_retry:
            state.earlier_cost = costs.cost_of_all_attempts(earlier)
            state.most_earlier_cost = costs.most_of_all_attempts(earlier)
            state.converged_results = earlier.converged_results
            state.progress, state.bad_nodes = earlier.progress, earlier.bad_nodes
        return state

    def execute(self) -> RunResult:
        """Never raises: every failure is in the result."""
        with self._benchmark.flag_scope(self._run.flags):
            self._go_forward()
            if self._has_machines:
                self._wind_down()
        self._fleet.disconnect()
        with self._recording_failure(self._stages[-1]):
            self._outcome.publish_failure()
        with self._recording_failure(self._stages[-1]):
            self._context.publisher.flush()
        if self._state.uuid:
            self._state.is_under_way = False
            with self._recording_failure(self._stages[-1]):
                self._save()
        self._outcome.conclude()
        return self._result

    def _go_forward(self) -> None:
        steps = {
            Stage.PROVISION: self._provision,
            Stage.PREPARE: self._prepare,
            Stage.RUN: self._measure,
        }
        if Stage.PROVISION in self._stages:
            self._outcome.begin()
        else:
            with self._recording_failure(self._stages[0]):
                self._outcome.take_over()
            with self._recording_failure(self._stages[0]):
                self._reattach()
        for stage, step in steps.items():
            if stage in self._stages and not self._failed_stage:
                with self._stage(stage):
                    step()

    def _wind_down(self) -> None:
        tears_down = self._should_tear_down()
        if self._failed_stage:
            self._fleet.stop_commands()
        if self._state.is_measuring:
            with self._recording_failure(self._stages[0]):
                self._outcome.settle()
                self._save()
        if changed := [vm for vm in self._fleet.vms if vm.gpu_changes_to_undo]:
            with self._recording_failure(Stage.CLEANUP):
                in_parallel(
                    tuning.restore,
                    [v for v in changed if not (tears_down and v.abilities.is_rented)],
                )
                self._save()
        cleans_up = tears_down or Stage.CLEANUP in self._stages
        if self._spec and self._state.needs_cleanup and cleans_up:
            with self._stage(Stage.CLEANUP):
                self._cleanup(self._spec)
        if tears_down:
            with self._stage(Stage.TEARDOWN):
                self._has_handed_over = self._may_hand_over and self._hand_over()
                if not self._has_handed_over:
                    self._fleet.teardown()
        with self._recording_failure(self._stages[-1]):
            self._reporter.publish(self._closing_samples())

    def _should_tear_down(self) -> bool:
        if Stage.TEARDOWN in self._stages or self._failed_stage is Stage.PROVISION:
            return True
        if not self._failed_stage:
            return False
        # With --run_stage, a failure keeps the machines for a look. A command that made them and
        # was then stopped, or is about to try again, leaves none behind.
        flags = self._run.lifecycle
        retried = flags.retry_substatuses if flags.retries else ()
        is_abandoned = self._was_stopped or self._result.substatus in retried
        made_them = Stage.PROVISION in self._stages
        return flags.always_teardown_on_exception or (is_abandoned and made_them)

    # The stages

    def _provision(self) -> None:
        self._has_machines = True
        self._fleet.record_names()
        self._save()
        if self._run.reporting.create_started_run_sample:
            self._reporter.publish([timing.event("Run Started", {})])
        if self._allowance.is_enforced:  # The clock starts with the bill. Each wait has a limit.
            self._deadline += _QUEUE_SECONDS
        self._limited(self._fleet.take_over if self._state.rented_by else self._fleet.provision)
        bills = [bill for bill in self._state.bills.values() if bill["end"] is None]
        if due := [min(bill["due"], bill["start"] + self._allowance.seconds) for bill in bills]:
            self._deadline = self._state.deadline = min(due) - self._allowance.margin_seconds
        if self._run.lifecycle.check_machines and self._run.machines:
            self._check_machines()
        if self._may_hand_over and not self._state.rented_by:
            self._limited(lambda: in_parallel(handover.list_files, self._fleet.vms))
        self._make_spec()

    def _check_machines(self) -> None:
        """Good machines are hard to come by, so they stay while the bad ones are replaced."""
        while True:
            spec = self._new_spec(self._folder / f"machine-check-{self.retries_used}")
            spec.run_number = self.retries_used
            if not (faults := self._limited(partial(machine_check.faults_of, spec))):
                return
            self._state.bad_nodes += self._fleet.nodes_of(faults)
            failure = machine_check.failure(faults, spec)
            if not (self._may_replace_machines(failure) and self._fleet.can_replace(faults)):
                raise failure
            self.retries_used += 1
            retries = f"{self.retries_used} of {self._run.lifecycle.retries}"
            _log.warning("%s\nReplacing %s (%s).", failure, ", ".join(faults), retries)
            self._limited(partial(self._fleet.replace, faults))

    def _may_replace_machines(self, failure: errors.Error) -> bool:
        """The deadline of those that stay runs on. If it is near, a new attempt does better."""
        flags = self._run.lifecycle
        return (
            self.retries_used < flags.retries
            and failure.substatus in flags.retry_substatuses
            and not self._state.rented_by
            and self._seconds_left() > 60 * (self._allowance.expected_minutes or 0)
        )

    def _reattach(self) -> None:
        if self._run.machines and not self._state.machines:
            if self._context.only_gives_back:
                return
            raise errors.Setup.BadRunURIError(
                f"{self._run.uid} has no machines: they were torn down, or never provisioned."
            )
        if taker := self._state.passed_to:
            handover.close_bills(self._state, self._context.folder.state(taker))
        self._deadline = self._state.deadline or self._deadline
        if self._context.is_resuming:  # However late it is, a finished job's result is collected.
            self._deadline = max(self._deadline, time.time() + _COLLECTION_SECONDS)
        self._fleet.reattach()
        self._has_machines = True
        spec = self._make_spec()
        vars(spec).update(
            attributes.decode_all(self._state.attributes, {v.name: v for v in spec.vms})
        )
        if not self._failed_stage:
            self._outcome.begin()
            self._save()
        if self._state.is_busy and not self._context.is_resuming:
            self._fleet.stop_commands()  # Those of a controller that was killed.

    def _prepare(self) -> None:
        parts = set(self._context.flags.run_stage) & set(PREPARE_PARTS)
        self._state.needs_cleanup = True
        datasets = sorted(self._run.datasets.items())
        data = ascii([datasets, self._run.data.root, self._allowance.egress_usd])
        if self._allowance.egress_usd and data not in self._state.staged:
            self._state.egress_usd = self._allowance.egress_usd
            self._state.staged.append(data)
        self._save()
        if not self._benchmark.is_shipped:
            self._limited(lambda: in_parallel(pkb_folders.Install, self._fleet.vms))
        for part, name in PREPARE_FUNCTIONS.items():
            # A plain Prepare goes with the last of the parts.
            is_due = not parts or (PREPARE_PARTS[-1] if part == "prepare" else part) in parts
            if is_due and (function := getattr(self._benchmark.module, name, None)):
                self._limited(partial(function, self._spec))
        self._state.is_prepared = True

    def _measure(self) -> None:
        assert self._spec is not None
        controls = Controls(self._limited, self._save, self._describe)
        measurement = Measurement(
            self._spec,
            self._context,
            self._state,
            self._fleet,
            self._reporter,
            self._outcome,
            controls,
        )
        if self._context.is_resuming:
            measurement.resume()
            return
        if Stage.PROVISION not in self._stages:  # Which has seen to it.
            self._limited(self._fleet.stop_killed_runs)
        measurement.take()

    def _cleanup(self, spec: BenchmarkSpec[object]) -> None:
        seconds = max(min(self._seconds_left(), self._allowance.seconds), GRACE_SECONDS)
        self._state.needs_cleanup = False
        for vm in spec.vms:
            vm.deadline = time.time() + seconds
        work = partial(self._benchmark.module.Cleanup, spec)
        try:
            self._context.stopper.call(work, seconds, "Cleanup timed out.", finishing=True)
        except errors.Error:
            if not (cause := self._fleet.why_gone()):
                raise
            _log.info("There is nothing to clean up. %s", cause)

    def _hand_over(self) -> bool:
        """Returns whether the next run has the machines. If not, it gets new ones."""
        context, state = self._context, self._state
        taker = context.next_turns[self._run.uid]
        if self._failed_stage and (
            self._was_stopped
            or self._result.substatus in self._run.lifecycle.retry_substatuses
            or context.flags.stop_after_benchmark_failure
        ):
            return False
        reset = partial(handover.reset, self._fleet, self._run)
        try:
            seconds = max(self._seconds_left(), GRACE_SECONDS)
            context.stopper.call(reset, seconds, "Clearing and checking them timed out.")
            handover.pass_on(state, self._run, taker, context)
        except (Exception, errors.Stopped) as error:
            _log.warning("%s does not get these machines. %s", taker.uid, self._describe(error))
            return False
        self._fleet.forget()
        _log.info("%s takes over the machines.", taker.uid)
        return True

    # What the stages share

    def _make_spec(self) -> BenchmarkSpec[object]:
        self._spec = self._new_spec(self._folder)
        self._spec.progress = self._state.progress
        self._spec.hourly_usd = costs.hourly(self._state)
        self._reporter.spec = self._spec
        self._engine_attributes = set(vars(self._spec)) - {"run_labels", "accelerators_used"}
        return self._spec

    def _new_spec(self, folder: Path) -> BenchmarkSpec[object]:
        groups = self._fleet.groups
        tpus = {name: Tpu(tpu, groups[name]) for name, tpu in self._run.tpu_groups.items()}
        for vm in self._fleet.vms:
            vm.deadline = min(self._deadline, self._context.deadline)
            if self._allowance.counts_only_stalls:
                vm.stall_seconds = self._allowance.seconds
        return BenchmarkSpec(self._run, self._state.uuid, groups, tpus, folder)

    def _limited(self, work: Callable[[], _T]) -> _T:
        """Runs what a signal or the time limit may cut short."""
        limit = f"{self._allowance.limit_seconds / 60:g} minutes (--timeout_minutes)"
        due = self._deadline + self._allowance.margin_seconds + 5
        if self._context.deadline <= due:
            limit = "the night (--deadline_minutes)"
        out_of_time = f"Timed out: the run did not finish within its deadline of {limit}."
        for bill in list(self._state.bills.values()):
            if bill.get("ends_with") and bill["due"] <= min(due, self._context.deadline):
                out_of_time = f"Timed out: the {bill['ends_with']} is about to end."
        return self._context.stopper.call(work, self._seconds_left(), out_of_time)

    def _seconds_left(self) -> float:
        return min(self._deadline, self._context.deadline) - time.time()

    @contextmanager
    def _stage(self, stage: Stage) -> Iterator[None]:
        _log.info("%s", stage, extra={"stage": stage})
        started, self._state.is_busy = time.time(), True
        with self._recording_failure(stage), self._timer.measuring(stage):
            yield
        self._state.stage_spans.append((stage, started, time.time()))
        self._state.is_busy = False
        with self._recording_failure(stage):
            self._reporter.publish_pending()
            self._save(is_last=stage is self._stages[-1])

    @contextmanager
    def _recording_failure(self, stage: Stage) -> Iterator[None]:
        try:
            yield
        except BaseException as raised:
            error = raised
            # A machine that is being taken away first shows as a command that failed.
            if isinstance(raised, Exception) and stage in (Stage.PREPARE, Stage.RUN):
                error = self._fleet.why_gone() or raised
            detail = self._describe(error)
            # A full disk fails one step after another in the same words.
            if not (files.why_full(error) and detail in (self._result.detail or "")):
                _log.error("%s failed: %s", stage, detail)
                self._outcome.fail(
                    stage, getattr(error, "substatus", Substatus.UNCATEGORIZED), detail
                )
            _log.debug("It was raised here:", exc_info=True)
            self._failed_stage = self._failed_stage or stage
            self._may_hand_over &= stage is Stage.RUN  # Or else the machines are in doubt.
            self._was_stopped |= isinstance(error, errors.Stopped)

    def _describe(self, error: BaseException) -> str:
        if isinstance(error, errors.Error | errors.Stopped):
            return str(error) or type(error).__name__
        if full := files.why_full(error):
            return full
        fault = describe_fault(error, self._benchmark.module.__file__)
        return f"{fault or f'{type(error).__name__}: {error}'} (the traceback is in pkb.log)"

    def _closing_samples(self) -> Iterator[Sample]:
        spent = list(costs.samples(self._state))
        shown = [each for each in spent if each.metric == "cost"]
        if shown and self._state.earlier_cost:
            total = shown[0].value + self._state.earlier_cost
            shown.append(Sample("cost of all attempts", total, "USD"))
        self._result.highlights += map(Highlight.of, shown)
        yield from spent
        if self._failed_stage:
            return
        if Stage.RUN in self._stages:
            yield from machine_facts.samples(self._fleet.groups, self._run.reporting)
        shared = {Stage.PROVISION: self._state.rented_by, Stage.TEARDOWN: self._has_handed_over}
        yield from self._timer.samples(without=[stage for stage in shared if shared[stage]])

    def _save(self, *, is_last: bool = False) -> None:
        with self._save_lock:
            lost = self._fleet.record()
            if self._spec and not self._fleet.is_torn_down:
                own = {
                    k: v for k, v in vars(self._spec).items() if k not in self._engine_attributes
                }
                self._state.attributes, names = attributes.encode_all(own)
                lost += [f"spec.{name}" for name in names]
            if lost and is_last and self._state.machines:
                _log.warning("Later stages will not have %s.", ", ".join(dict.fromkeys(lost)))
            self._context.folder.save_state(self._run.uid, self._state)
