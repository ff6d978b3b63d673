"""Our own implementation of mlperf_inference, on a CPU and behind PKB's flags for that."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks import mlperf_inference
from accelbench.benchmarks.common.comparability import not_comparable
from accelbench.benchmarks.inference.options import MODES, PROVIDERS, Portable, Traffic, Workload
from accelbench.benchmarks.inference.ours import Ours
from accelbench.config.options import build, option, values_of
from accelbench.config.specs import RunSpec
from accelbench.sample import Sample
from accelbench.storage.base import File, Source

BENCHMARK_NAME = "mlperf_inference_cpu"
BENCHMARK_CONFIG = """
mlperf_inference_cpu:
  description: Serves a trained model on a CPU under LoadGen.
  vm_groups:
    default:
      vm_spec:
        GCP: {machine_type: n2-standard-16, boot_disk_size: 200}
        AWS: {machine_type: m6i.4xlarge, zone: us-west-2, boot_disk_size: 200}
        Azure: {machine_type: Standard_D16s_v5, zone: westus2, boot_disk_size: 200}
"""
DATA_SETS = mlperf_inference.DATA_SETS
MAIN_METRICS = mlperf_inference.MAIN_METRICS


@dataclass(frozen=True)
class Options(Traffic, Workload):
    """Flags of mlperf_inference_cpu."""

    PREFIX = "mlperf_inference_cpu_"

    model: str = option("resnet50", "The model.", choices=("resnet50", "ssd-mobilenet"))
    mode: str = option("performance", "What to measure.", choices=MODES)
    device: str = option("cpu", "ONNX Runtime's execution provider.", choices=PROVIDERS)
    backend: str = option("onnxruntime", "What runs the model.", choices=("onnxruntime",))
    implementation: str = option(
        "python", "A label. Both are our own harness.", choices=("python", "reference")
    )
    division: str = option(
        "open", "The division to compare the result with.", choices=("open", "closed")
    )
    category: str = option("datacenter", "A label.", choices=("datacenter", "edge"))


def _ours(config: RunSpec) -> Ours:
    own: Options = config.options
    shared = build(Portable, values_of(own))
    return Ours(config, replace(shared, benchmark=own.model, mode=own.mode, provider=own.device))


def CheckPrerequisites(config: RunSpec) -> None:
    _ours(config).check()


def DataSets(config: RunSpec) -> list[str]:
    return _ours(config).datasets()


def OtherData(config: RunSpec) -> list[tuple[Source, list[File]]]:
    return _ours(config).other_data()


def ExpectedMinutes(config: RunSpec) -> float:
    return _ours(config).expected_minutes()


def Prepare(spec: BenchmarkSpec[Options]) -> None:
    options = spec.options
    spec.run_labels |= {"implementation": options.implementation, "category": options.category}
    _ours(spec.config).prepare(spec)
    if options.division == "closed":
        not_comparable(spec, "the closed division takes only MLPerf's own model files")


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    return _ours(spec.config).run(spec)


Resume = Run


def Cleanup(spec: BenchmarkSpec[Options]) -> None:
    _ours(spec.config).cleanup(spec)
