"""MLPerf Training: the time that a model takes to reach its quality target."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common.imagenet import IMAGENET
from accelbench.benchmarks.training import ours, run_set, system_description
from accelbench.benchmarks.training.c4 import C4
from accelbench.benchmarks.training.implementation import Implementation, trainers
from accelbench.benchmarks.training.kits19 import KITS19
from accelbench.benchmarks.training.llama import pretraining
from accelbench.benchmarks.training.report import Report
from accelbench.benchmarks.vendors import options as vendors
from accelbench.benchmarks.vendors.vendor import Vendor
from accelbench.config.options import declared, option
from accelbench.config.specs import RunSpec
from accelbench.mlperf import rules
from accelbench.sample import Sample
from accelbench.storage.base import File, Source

_log = logging.getLogger(__name__)

BENCHMARK_NAME = "mlperf"
BENCHMARK_CONFIG = """
mlperf:
  description: Trains a model to its quality target, and reports the time to train.
  vm_groups:
    default:
      vm_count: null
      vm_spec:
        GCP: {machine_type: a2-highgpu-8g, boot_disk_size: 200}
        AWS: {machine_type: p4d.24xlarge, zone: us-west-2, boot_disk_size: 200}
        Azure: {machine_type: Standard_ND96asr_v4, zone: westus2, boot_disk_size: 200}
      disk_spec:
        GCP: {disk_size: 500, mount_point: /scratch}
        AWS: {disk_size: 500, mount_point: /scratch}
        Azure: {disk_size: 500, mount_point: /scratch}
"""
DATA_SETS = (IMAGENET, KITS19, C4)
MAIN_METRICS = ("score", "time_to_train", "eval_accuracy", "speed", "tokens_per_second")

_MAX_RUNS = 1000


def _check_runs(runs: str) -> None:
    if runs.lower() != "official" and not (runs.isdecimal() and 1 <= int(runs) <= _MAX_RUNS):
        raise ValueError(f"expected `official` or a number from 1 to {_MAX_RUNS}, got '{runs}'.")


@dataclass(frozen=True)
class Options(ours.Options, vendors.Options):
    """Flags of mlperf."""

    PREFIX = "mlperf_"

    benchmark: str = option(
        "resnet", "The model to train: resnet, unet3d, llama31_8b, or a submission's."
    )
    runs: str = option(
        "1", "How many runs to make, or `official` for as many as a score takes.", check=_check_runs
    )
    seed: int = option(
        1,
        "Seeds the weights and the order of the data. Each further run of a set adds one.",
        minimum=0,
        maximum=2**31 - 1 - _MAX_RUNS,
    )


def _implementation(config: RunSpec) -> Implementation:
    if config.options.implementation != vendors.OURS:
        return Vendor(config)
    is_llama = config.options.benchmark == pretraining.MODEL  # Each spelling has its own history.
    return pretraining.Llama(config) if is_llama else ours.Ours(config)


def _check_flags_apply(options: Options) -> None:
    is_ours = options.implementation == vendors.OURS
    if is_ours and options.training_version:  # PKB's configs name a round whatever they run.
        _log.warning("Ignoring --mlperf_training_version: it needs --mlperf_implementation.")
    for each in declared(vendors.Options if is_ours else ours.Options).values():
        if each.field != "training_version" and getattr(options, each.field) != each.default:
            flag = next(k for k, v in declared(Options).items() if v.field == each.field)
            raise errors.Config.InvalidValue(
                f"--{flag} does not apply to --mlperf_implementation={options.implementation}."
                + " A submission takes its settings from --mlperf_env." * (not is_ours)
            )


def _rule(config: RunSpec) -> rules.Rule:
    name = rules.canonical(config.options.benchmark)
    if rule := rules.rule_for(name, _implementation(config).round_name):
        return rule
    raise errors.Config.InvalidValue(f"--mlperf_benchmark: '{name}' is no MLPerf benchmark.")


def _run_count(config: RunSpec) -> int:
    runs = config.options.runs
    return int(runs) if runs.isdecimal() else _rule(config).runs


def CheckPrerequisites(config: RunSpec) -> None:
    if not config.machines or len(config.tpu_groups) > 1:
        raise errors.Config.InvalidValue("mlperf needs machines, or one TPU slice.")
    _check_flags_apply(config.options)
    _implementation(config).check()


def DataSets(config: RunSpec) -> list[str]:
    return _implementation(config).datasets()


def OtherData(config: RunSpec) -> list[tuple[Source, list[File]]]:
    return _implementation(config).other_data()


def NeedsScratchDisk(config: RunSpec) -> bool:
    return _implementation(config).needs_scratch_disk()


def Caveats(config: RunSpec) -> list[str]:
    return _implementation(config).caveats()


def ExpectedMinutes(config: RunSpec) -> float:
    setup, each = _implementation(config).minutes()
    return setup + config.lifecycle.minutes_of_runs(each * _run_count(config))


def Prepare(spec: BenchmarkSpec[Options]) -> None:
    spec.run_labels["model"] = spec.options.benchmark
    _implementation(spec.config).prepare(spec)


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    return _train(spec, rejoins=False)


def Resume(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    return _train(spec, rejoins=True)


def HasMoreRuns(spec: BenchmarkSpec[Options]) -> bool:
    return run_set.position(spec) > 0


def Cleanup(spec: BenchmarkSpec[Options]) -> None:
    _implementation(spec.config).cleanup(spec)


def _train(spec: BenchmarkSpec[Options], *, rejoins: bool) -> Iterator[Sample]:
    implementation, rule = _implementation(spec.config), _rule(spec.config)
    position, size = run_set.position(spec), _run_count(spec.config)
    log_path = spec.output_folder / f"result_{spec.run_number}.txt"
    if size > 1:
        _log.info("Run %d of %d.", position + 1, size)
    seed = spec.options.seed + position
    implementation.train(spec, seed, log_path, rejoins=rejoins)

    report = Report(log_path, rule)
    spec.timed = report.timed
    spec.run_labels["seed"] = seed
    if has_target := spec.run_labels["scale"] != "short":
        spec.run_labels["converged"] = not report.problem
    yield from implementation.samples(spec, report)
    yield from report.results()
    yield from report.curves.samples()
    if not has_target:
        yield Sample("speed", report.speed, "samples/sec")
        run_set.count(spec, size)
        return
    system = system_description.describe(trainers(spec), report.run)
    runs = run_set.RunSet(spec, size, rule, implementation.round_name)
    is_checked = spec.run_labels["scale"] not in implementation.unchecked_scales
    yield from runs.add(report, system, is_checked=is_checked)
