"""Samples that take several runs to work out, from a module's `Compare`."""

import logging
from collections.abc import Mapping, Sequence

from accelbench import errors
from accelbench.benchmark_spec import Finished
from accelbench.config.specs import RunSpec
from accelbench.results.highlights import Highlight
from accelbench.results.status import RunResult
from accelbench.runner import flag_labels
from accelbench.runner.collector import Collector
from accelbench.runner.context import Context
from accelbench.sample import Sample

_log = logging.getLogger(__name__)


def publish(runs: Sequence[RunSpec], results: Mapping[str, RunResult], context: Context) -> None:
    chosen = {
        context.folder.state(run.uid).run_id: run
        for run in runs
        if results[run.uid].has_measured and hasattr(context.benchmarks[run.name].module, "Compare")
    }
    if len(chosen) < 2:
        return
    finished = {run_id: Finished(run, []) for run_id, run in chosen.items()}
    for row in context.publisher.saved():
        if each := finished.get(row["run_uri"]):
            each.samples.append(Sample(row["metric"], row["value"], row["unit"], row["metadata"]))
    for run_id, run in chosen.items():
        benchmark, result = context.benchmarks[run.name], results[run.uid]
        others = [e for key, e in finished.items() if key != run_id and e.config.name == run.name]
        try:
            samples = benchmark.compare(finished[run_id], others)
            collector = Collector(run, benchmark, context.publisher, result)
            collector.publish(samples, run_id, flag_labels.read_by_module(run, benchmark), {})
            context.publisher.flush()
        except errors.Error as error:
            _log.error("Comparing %s failed: %s", run.uid, error)
            result.fail(error.substatus, str(error))
        else:
            result.highlights += [Highlight.of(each) for each in samples if not each.is_missing]
