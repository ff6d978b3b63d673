"""A ResNet of depth 18 to 200 on ImageNet, with SGD, for a set number of epochs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common.imagenet import IMAGENET
from accelbench.benchmarks.training import fixed_length
from accelbench.benchmarks.training.fixed_length import NOT_MLPERF
from accelbench.benchmarks.training.job import Job, Scale
from accelbench.config.options import option
from accelbench.config.specs import RunSpec
from accelbench.datasets import staging
from accelbench.sample import Sample

BENCHMARK_NAME = "resnet"
BENCHMARK_CONFIG = fixed_length.config_of(BENCHMARK_NAME, "Trains a ResNet of depth 18 to 200.")
DATA_SETS = (IMAGENET,)
MAIN_METRICS = ("Examples Per Second", "Top 1 Accuracy")

_JOB = Job(
    "resnet",
    "imagenet",
    {
        "mini": Scale(False, "a small model on MNIST"),
        "short": Scale(True, "a few steps on synthetic images"),
        "full": Scale(False, NOT_MLPERF),
    },
    full_minutes=180,
    batch_option="train_batch_size",
    full_batch=1024,
)
_METRICS = {
    "Top 1 Accuracy": ("eval_accuracy", "%", 100),
    "Top 5 Accuracy": ("eval_stats_top_5_accuracy", "%", 100),
}


@dataclass(frozen=True)
class Options(fixed_length.Options):
    """Flags of resnet."""

    PREFIX = "resnet_"

    depth: str = option("50", "The layers.", choices=("18", "34", "50", "101", "152", "200"))
    mode: str = option(
        "train_and_eval",
        "`train` keeps its last checkpoint, if there is a --checkpoint_dir. `eval` "
        "only evaluates --from_checkpoint.",
        choices=("train_and_eval", "train", "eval"),
    )
    train_epochs: int | None = option(None, "Default: 90 at full scale.", minimum=1)
    epochs_per_eval: int = option(2, "At full scale.", minimum=1)
    train_batch_size: int | None = option(None, "Global. Default: 1024 at full scale.", minimum=1)
    eval_batch_size: int | None = option(None, "Global. Default: as in training.", minimum=1)
    num_train_images: int | None = option(
        None,
        "The most training images to read in an epoch.",
        name="imagenet_num_train_images",
        minimum=1,
    )
    num_eval_images: int | None = option(
        None, "The most images to evaluate on.", name="imagenet_num_eval_images", minimum=1
    )

    @property
    def keeps_checkpoint(self) -> bool:
        """What is trained and never evaluated is meant for --resnet_mode=eval."""
        return self.mode == "train" if self.keep_checkpoint is None else self.keep_checkpoint


def CheckPrerequisites(config: RunSpec) -> None:
    options = config.options
    if options.mode == "eval":
        if not options.from_checkpoint or options.checkpoint_dir:
            raise errors.Config.InvalidValue(
                "--resnet_mode=eval takes --from_checkpoint, and no --checkpoint_dir. Give it the "
                "folder that a run with --checkpoint_dir and --keep_checkpoint printed."
            )
        if config.software.scale == "short":
            raise errors.Config.InvalidValue("--scale=short has no images to evaluate on.")
    _JOB.check(config)


def ExpectedMinutes(config: RunSpec) -> float:
    epochs = 1 if config.options.mode == "eval" else config.options.train_epochs or 90
    work = epochs / 90 * max(int(config.options.depth) / 50, 1)
    return replace(_JOB, full_minutes=_JOB.full_minutes * work).expected_minutes(config)


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    options = spec.options
    spec.run_labels["mode"] = options.mode
    if spec.run_labels["scale"] != "mini":
        spec.run_labels["depth"] = options.depth
    settings = {
        "depth": int(options.depth),
        "evaluates": options.mode != "train",
        "only_evaluates": options.mode == "eval",
        "max_epochs": options.train_epochs,
        "epochs_per_eval": options.epochs_per_eval,
        "batch_size": options.train_batch_size,
        "eval_batch_size": options.eval_batch_size,
        "train_examples": options.num_train_images,
        "eval_examples": options.num_eval_images,
    }
    return fixed_length.run(_JOB, spec, settings, _METRICS)


Resume = Run
DataSets, Prepare, Cleanup = _JOB.datasets, _JOB.prepare, _JOB.cleanup
NeedsScratchDisk = staging.needs_scratch_disk
Caveats = _JOB.caveats
