"""Publishes the samples of one attempt, with the labels of its machines as they are by then."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.config.specs import RunSpec
from accelbench.remote.outages import Outages
from accelbench.results.highlights import Highlights
from accelbench.results.records import LAST_CALL, RUN_FAILED, UNFINISHED_CALL, Record
from accelbench.results.status import RunResult
from accelbench.runner import flag_labels, machine_facts
from accelbench.runner.collector import Collector
from accelbench.runner.context import Context
from accelbench.runner.fleet import Fleet
from accelbench.runner.run_folder import RunState
from accelbench.sample import Sample


class Reporter:
    """A sample of Run is saved twice: as a draft when it is yielded, so that it outlasts SIGKILL,
    and for good when the call has ended and its last labels are known."""

    def __init__(
        self, run: RunSpec, context: Context, state: RunState, fleet: Fleet, result: RunResult
    ) -> None:
        self._run, self._context, self._state, self._fleet = run, context, state, fleet
        self._benchmark = context.benchmarks[run.name]
        self.collector = Collector(run, self._benchmark, context.publisher, result)
        self.highlights = Highlights(self._benchmark.main_metrics)
        self.spec: BenchmarkSpec[object] | None = None
        self._outages = Outages()
        self._drafted: Counter[str] = Counter()
        self._inherited: dict[str, Record] = {}
        """By `sample_uri`: the drafts of a controller that was killed."""

    def publish(self, samples: Iterable[Sample], labels: Mapping[str, Any] | None = None) -> None:
        run_labels = self._run_labels({"run_number": 0, **(labels or {})})
        self.collector.publish(samples, self._state.run_id, self._machine_labels(), run_labels)

    def publish_pending(self) -> None:
        samples = [sample for vm in self._fleet.vms for sample in vm.pending_samples]
        for vm in self._fleet.vms:
            vm.pending_samples = []
        warning, self._outages = self._outages.warning(self._fleet.vms), Outages(self._fleet.vms)
        if samples:
            self.publish(samples, {"outside_run": True} | ({"warning": warning} if warning else {}))

    # The call of Run that is open

    def draft(self, samples: Sequence[Sample]) -> None:
        batch = self._of_call(
            self.collector.marked(samples), {UNFINISHED_CALL: True}, self._drafted
        )
        if new := [each for each in batch if each["sample_uri"] not in self._inherited]:
            self._context.publisher.draft(new)

    def end_call(
        self, samples: Sequence[Sample], watched: Sequence[Sample], labels: Mapping[str, Any]
    ) -> None:
        """`labels` has `LAST_CALL`. An inherited draft stays, unless its sample was given again."""
        batch = self._of_call([*self.collector.marked(samples), *watched], labels, Counter())
        again = {each["sample_uri"] for each in batch}
        kept = [row for uri, row in self._inherited.items() if uri not in again]
        for row in kept:
            del row["metadata"][UNFINISHED_CALL]
            row["metadata"] |= labels
            row["run_uri"] = self._state.run_id
        self._drafted, self._inherited = Counter(), {}
        self.highlights.add([*kept, *batch])
        self.collector.save([*kept, *batch])

    def contradiction(self, samples: Iterable[Sample]) -> errors.Error | None:
        return self.collector.contradiction(samples, self._machine_labels())

    def recover_call(self) -> bool | None:
        """Takes up the call that a controller was killed in.

        Returns whether it finished the measurement, or None if it left no more than drafts.
        """
        publisher = self._context.publisher
        drafts = publisher.take_over_drafts(
            lambda row: self._is_of_call(row) and UNFINISHED_CALL in row["metadata"]
        )
        self._inherited = {row["sample_uri"]: row for row in drafts}
        if not (rows := list(filter(self._is_of_call, self._saved()))):
            return None
        publisher.recorder.add(rows)  # The history comes after the files, and may lack them.
        return str(rows[0]["metadata"].get(LAST_CALL, True)) == "True"  # 0.1.0 did not say.

    def recall(self) -> None:
        """The closing table, like the history, sums up what earlier commands measured too."""
        self.highlights = Highlights(self._benchmark.main_metrics)
        if self._state.run_number:
            self.highlights.add(self._saved())

    def has_samples(self) -> bool:
        return any(self._saved())

    def _saved(self) -> Iterator[Record]:
        rows = (r for r in self._context.publisher.saved() if r["run_uri"] == self._state.run_id)
        return (row for row in rows if UNFINISHED_CALL not in row["metadata"])

    def _is_of_call(self, row: Record) -> bool:
        labels = row["metadata"]
        return (
            row.get("run_uri") == self._state.run_id
            and str(labels.get("run_number")) == str(self._state.open_run_number)
            and not (row["metric"] in ("Run Started", RUN_FAILED) or "outside_run" in labels)
        )

    def _of_call(
        self, samples: Iterable[Sample], labels: Mapping[str, Any], seen: Counter[str]
    ) -> list[Record]:
        """A sample keeps its `sample_uri` from its draft, and when Resume gives it again."""
        number = self._state.open_run_number
        run_labels = self._run_labels({"run_number": number, **labels})
        batch = self.collector.label(
            samples, self._state.run_id, self._machine_labels(), run_labels
        )
        for record in batch:
            name = ascii([self._state.uuid, number, record["metric"], record["value"]])
            seen[name] += 1
            record["sample_uri"] = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{name} {seen[name]}"))
        return batch

    def _machine_labels(self) -> dict[str, Any]:
        found = machine_facts.labels(self._fleet.groups, self._run)
        return (
            flag_labels.in_effect(self.spec, self._benchmark, found) | found if self.spec else found
        )

    def _run_labels(self, labels: Mapping[str, Any]) -> dict[str, Any]:
        found = {**labels, **(self.spec.run_labels if self.spec else {})}
        if self._context.flags.run_processes > 1:
            found["run_processes"] = self._context.flags.run_processes
        if self._state.rented_by:
            found["reused_machines"] = True
        return found
