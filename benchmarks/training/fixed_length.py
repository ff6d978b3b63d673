"""PKB's training benchmarks. At full scale they run for a set length, and not to a target."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.training import checkpoints, performance
from accelbench.benchmarks.training.job import Job
from accelbench.benchmarks.training.report import Report
from accelbench.config.options import option
from accelbench.sample import Sample

Metrics = Mapping[str, tuple[str, str, float]]
"""For each of PKB's names: the series in the log, the unit, and a factor."""

TRAINING: Metrics = {
    "Loss": ("tracked_stats_loss", "", 1),
    "Global Steps Per Second": ("tracked_stats_steps_per_second", "global_steps/sec", 1),
    "Examples Per Second": ("tracked_stats_throughput", "examples/sec", 1),
    "Eval Loss": ("eval_stats_loss", "", 1),
}
NOT_MLPERF = "it is not one of MLPerf's benchmarks"


@dataclass(frozen=True)
class Options(checkpoints.Options):
    precision: str | None = option(
        None,
        "Default: bfloat16 on TPUs and on GPUs since Ampere, and else float32.",
        name="tpu_precision",
        choices=("bfloat16", "float32"),
    )


def config_of(name: str, description: str) -> str:
    return f"""
{name}:
  description: {description}
  vm_groups:
    default:
      vm_count: null
      vm_spec:
        GCP: {{machine_type: g2-standard-8, boot_disk_size: 100}}
        AWS: {{machine_type: g6.2xlarge, zone: us-west-2, boot_disk_size: 100}}
      disk_spec:
        GCP: {{disk_size: 300, mount_point: /scratch}}
        AWS: {{disk_size: 300, mount_point: /scratch}}
"""


def run(
    job: Job, spec: BenchmarkSpec[Any], settings: Mapping[str, object], metrics: Metrics
) -> Iterator[Sample]:
    path = spec.output_folder / f"result_{spec.run_number}.txt"
    # A job that a dead controller left has the same name, so this call rejoins it.
    job.run(spec, path, {**settings, "precision": spec.options.precision}, rejoins=False)
    report = Report(path)
    spec.timed = report.timed and report.timed._replace(energy_metric="energy")
    trains = not settings.get("only_evaluates")
    if trains and report.run.value("eval_target") is not None and report.problem:
        raise errors.Benchmarks.RunError(f"It did not learn: {report.problem}. See {path}")
    facts = {"train_batch_size": "global_batch_size", "num_train_images": "train_samples"}
    facts |= {"num_examples_per_epoch": "train_samples", "num_eval_images": "eval_samples"}
    spec.run_labels |= {
        label: n for label, key in facts.items() if (n := report.run.value(key)) is not None
    }
    points = list(report.curves.samples())
    last = max((p.metadata for p in points if "step" in p.metadata), key=lambda each: each["step"])
    spec.run_labels |= {"train_steps": last["step"], "train_epochs": last["epoch_num"]}
    yield from performance.samples(spec, report)
    if not trains:  # The recipe's batch need not be the one that the checkpoint was trained with.
        del spec.run_labels["train_batch_size"]
    for metric, (series, unit, factor) in {**TRAINING, **metrics}.items():
        curve = [each for each in points if each.metric == series]
        for index, point in enumerate(curve):
            labels = {
                "index": index,
                "step": point.metadata["step"],
                "epoch": point.metadata["epoch_num"],
                "elapsed_seconds": round(report.clock(point.timestamp) or 0, 3),
            }
            if not unit.endswith("/sec"):  # The history takes a rate's median, and a curve's end.
                labels["final"] = index == len(curve) - 1
            yield Sample(metric, point.value * factor, unit, labels, point.timestamp)
    yield from (point for point in points if point.metric == "parameter_count")
