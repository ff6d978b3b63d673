"""`mlperf` across --num_vms machines, with the scaling efficiency of a matrix of sizes."""

from collections.abc import Iterator, Sequence

from accelbench.benchmark_spec import Finished
from accelbench.benchmarks import mlperf
from accelbench.benchmarks.training import scaling
from accelbench.sample import Sample

BENCHMARK_NAME = "mlperf_multiworkers"
BENCHMARK_CONFIG = mlperf.BENCHMARK_CONFIG.replace("mlperf:", f"{BENCHMARK_NAME}:").replace(
    "Trains a model", "Trains a model across machines"
)
DATA_SETS = mlperf.DATA_SETS
MAIN_METRICS = mlperf.MAIN_METRICS

Options, CheckPrerequisites = mlperf.Options, mlperf.CheckPrerequisites
DataSets, OtherData, ExpectedMinutes = mlperf.DataSets, mlperf.OtherData, mlperf.ExpectedMinutes
NeedsScratchDisk, Caveats = mlperf.NeedsScratchDisk, mlperf.Caveats
Prepare, Run, Cleanup = mlperf.Prepare, mlperf.Run, mlperf.Cleanup
Resume, HasMoreRuns = mlperf.Resume, mlperf.HasMoreRuns


def Compare(run: Finished, others: Sequence[Finished]) -> Iterator[Sample]:
    return scaling.samples(run, others)
