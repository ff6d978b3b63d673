"""A Transformer that translates English to German, in the sizes that Tensor2Tensor names."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.training import fixed_length
from accelbench.benchmarks.training.fixed_length import NOT_MLPERF
from accelbench.benchmarks.training.job import Job, Scale
from accelbench.benchmarks.training.wmt import WMT
from accelbench.config.options import option
from accelbench.config.specs import RunSpec
from accelbench.datasets import staging
from accelbench.sample import Sample

BENCHMARK_NAME = "tensor2tensor"
BENCHMARK_CONFIG = fixed_length.config_of(BENCHMARK_NAME, "Trains a Transformer to translate.")
DATA_SETS = (WMT,)
MAIN_METRICS = ("Examples Per Second", "Accuracy", "BLEU")

_JOB = Job(
    "transformer",
    "wmt",
    {
        "mini": Scale(True, "a small model on a small task"),
        "short": Scale(True, "a few steps on synthetic tokens"),
        "full": Scale(False, NOT_MLPERF),
    },
    full_minutes=20,
    mini_takes_data=True,
)
_METRICS = {
    "Accuracy": ("eval_accuracy", "%", 100),
    "Accuracy Per Sequence": ("eval_stats_accuracy_per_sequence", "%", 100),
    "Top 5 Accuracy": ("eval_stats_top_5_accuracy", "%", 100),
    "Negative Log Perplexity": ("eval_stats_loss", "perplexity", -1),
    "BLEU": ("eval_stats_bleu", "", 1),
}
_SIZES = {
    **{f"transformer_{size}": f"transformer_{size}" for size in ("tiny", "small", "base", "big")},
    "transformer_tpu": "transformer_base",
    "transformer_big_tpu": "transformer_big",
    **{f"transformer_{size}_single_gpu": f"transformer_{size}" for size in ("base", "big")},
}
_BLOCKS = 10


@dataclass(frozen=True)
class Options(fixed_length.Options):
    """Flags of tensor2tensor."""

    PREFIX = "t2t_"

    model: str = option("transformer", "The only one.", choices=("transformer",))
    problem: str = option(
        "translate_ende_wmt32k",
        "Both mean the pairs at --wmt_data_dir.",
        choices=("translate_ende_wmt32k", "translate_ende_wmt32k_packed"),
    )
    hparams_set: str = option("transformer_base", "The model's size.", choices=_SIZES)
    train_steps: int = option(1000, "At full scale.", minimum=1)
    eval_steps: int | None = option(
        None, "The most batches of 64 pairs to evaluate on. Default: all.", minimum=1
    )
    batch_size: int | None = option(
        None, "Global, in pairs. Default: 64 a device at full scale.", minimum=1
    )


def ExpectedMinutes(config: RunSpec) -> float:
    work = max(config.options.train_steps / 1000, 1)
    return replace(_JOB, full_minutes=_JOB.full_minutes * work).expected_minutes(config)


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    options = spec.options
    spec.run_labels["model"] = options.model
    if spec.run_labels["scale"] != "mini":
        spec.run_labels |= {"problem": options.problem, "hparams_set": options.hparams_set}
    settings = {
        "hparams_set": _SIZES[options.hparams_set],
        "batch_size": options.batch_size,
        "eval_examples": options.eval_steps and options.eval_steps * 64,
    }
    if spec.run_labels["scale"] == "full":
        blocks = math.gcd(options.train_steps, _BLOCKS)
        settings |= {"max_epochs": blocks, "steps": options.train_steps // blocks}
    return fixed_length.run(_JOB, spec, settings, _METRICS)


Resume = Run
CheckPrerequisites, DataSets, Prepare, Cleanup = (
    _JOB.check,
    _JOB.datasets,
    _JOB.prepare,
    _JOB.cleanup,
)
NeedsScratchDisk = staging.needs_scratch_disk
Caveats = _JOB.caveats
