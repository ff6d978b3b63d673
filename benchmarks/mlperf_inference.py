"""MLPerf Inference: how fast a trained model answers the queries of MLCommons' LoadGen."""

from collections.abc import Iterator
from dataclasses import dataclass

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common.imagenet import IMAGENET_VALIDATION
from accelbench.benchmarks.inference.coco import COCO
from accelbench.benchmarks.inference.nvidia import harness
from accelbench.benchmarks.inference.options import NVIDIA, OURS, Common, Portable
from accelbench.benchmarks.inference.ours import Ours
from accelbench.config.options import declared
from accelbench.config.specs import RunSpec
from accelbench.datasets import staging
from accelbench.sample import Sample
from accelbench.storage.base import File, Source

BENCHMARK_NAME = "mlperf_inference"
BENCHMARK_CONFIG = """
mlperf_inference:
  description: Serves a trained model under LoadGen, and reports its throughput or latency.
  vm_groups:
    default:
      vm_spec:
        GCP: {machine_type: a2-highgpu-1g, boot_disk_size: 200}
        AWS: {machine_type: p4d.24xlarge, zone: us-west-2, boot_disk_size: 200}
        Azure: {machine_type: Standard_ND96asr_v4, zone: westus2, boot_disk_size: 200}
      disk_spec:
        GCP: {disk_size: 500, mount_point: /scratch}
        AWS: {disk_size: 500, mount_point: /scratch}
        Azure: {disk_size: 500, mount_point: /scratch}
"""
DATA_SETS = (IMAGENET_VALIDATION, COCO)
MAIN_METRICS = (
    "throughput",
    "latency",
    "streams",
    "accuracy",
    "mAP",
    "auc",
    "f1",
    "mean_dice",
    "rougeL",
)


@dataclass(frozen=True)
class Options(Portable, harness.Options):
    """Flags of mlperf_inference."""


def _ours(config: RunSpec) -> Ours | None:
    """None for NVIDIA's."""
    asked = config.options.implementation
    if asked not in (OURS, NVIDIA):
        raise errors.Config.InvalidValue(
            f"--mlperf_implementation: {BENCHMARK_NAME} has {OURS} and {NVIDIA}, not '{asked}'."
        )
    return Ours(config, config.options) if asked == OURS else None


def CheckPrerequisites(config: RunSpec) -> None:
    ours, options = _ours(config), config.options
    for flag, each in declared(harness.Options if ours else Portable).items():
        if flag not in declared(Common) and getattr(options, each.field) != each.default:
            raise errors.Config.InvalidValue(
                f"--{flag} does not apply to --mlperf_implementation={options.implementation}."
            )
    if ours:
        ours.check()
    else:
        harness.check(config)


def DataSets(config: RunSpec) -> list[str]:
    return ours.datasets() if (ours := _ours(config)) else []


def OtherData(config: RunSpec) -> list[tuple[Source, list[File]]]:
    return ours.other_data() if (ours := _ours(config)) else harness.other_data(config)


def NeedsScratchDisk(config: RunSpec) -> bool:
    return staging.needs_scratch_disk(config) if _ours(config) else True


def ExpectedMinutes(config: RunSpec) -> float:
    return ours.expected_minutes() if (ours := _ours(config)) else harness.expected_minutes(config)


def Prepare(spec: BenchmarkSpec[Options]) -> None:
    if ours := _ours(spec.config):
        ours.prepare(spec)
    else:
        harness.prepare(spec)


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    return ours.run(spec) if (ours := _ours(spec.config)) else harness.run(spec)


Resume = Run


def Cleanup(spec: BenchmarkSpec[Options]) -> None:
    if ours := _ours(spec.config):
        ours.cleanup(spec)
    else:
        harness.cleanup(spec)
