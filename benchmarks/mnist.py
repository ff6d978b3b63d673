"""A small convolutional network on MNIST, for a set number of epochs."""

from collections.abc import Iterator
from dataclasses import dataclass

from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common.mnist import MNIST
from accelbench.benchmarks.training import fixed_length
from accelbench.benchmarks.training.fixed_length import NOT_MLPERF
from accelbench.benchmarks.training.job import Job, Scale
from accelbench.config.options import option
from accelbench.datasets import staging
from accelbench.sample import Sample

BENCHMARK_NAME = "mnist"
BENCHMARK_CONFIG = fixed_length.config_of(BENCHMARK_NAME, "Trains a small network on MNIST.")
DATA_SETS = (MNIST,)
MAIN_METRICS = ("Examples Per Second", "Accuracy")

_JOB = Job(
    "mnist",
    "mnist",
    {
        "mini": Scale(False, "a narrower model on 5,000 of the digits"),
        "short": Scale(True, "a few steps on synthetic images"),
        "full": Scale(False, NOT_MLPERF),
    },
    full_minutes=5,
    full_batch=1024,
)


@dataclass(frozen=True)
class Options(fixed_length.Options):
    """Flags of mnist."""

    PREFIX = "mnist_"

    train_epochs: int | None = option(None, "Default: 37 at full scale.", minimum=1)
    eval_epochs: int = option(
        0, "The epochs between evaluations at full scale. With 0, one at the end.", minimum=0
    )
    batch_size: int | None = option(None, "Global. Default: 1024 at full scale.", minimum=1)
    num_train_images: int = option(55_000, "At full scale, uses at most so many.", minimum=1)
    num_eval_images: int = option(5000, "The same, of the test set.", minimum=1)


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    options = spec.options
    settings = {
        "max_epochs": options.train_epochs,
        "epochs_per_eval": options.eval_epochs or options.train_epochs,
        "batch_size": options.batch_size,
        "train_examples": options.num_train_images,
        "eval_examples": options.num_eval_images,
    }
    return fixed_length.run(_JOB, spec, settings, {"Accuracy": ("eval_accuracy", "%", 100)})


Resume = Run
CheckPrerequisites, DataSets, Prepare, Cleanup = (
    _JOB.check,
    _JOB.datasets,
    _JOB.prepare,
    _JOB.cleanup,
)
ExpectedMinutes = _JOB.expected_minutes
NeedsScratchDisk = staging.needs_scratch_disk
Caveats = _JOB.caveats
