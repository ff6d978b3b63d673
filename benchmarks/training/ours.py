"""accelbench's own implementation of MLPerf's models, in JAX."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common.comparability import not_comparable
from accelbench.benchmarks.training import advice, checkpoints, performance
from accelbench.benchmarks.training.implementation import Implementation
from accelbench.benchmarks.training.job import Job, Scale
from accelbench.benchmarks.training.report import Report
from accelbench.config.checks import check_absolute
from accelbench.config.options import option
from accelbench.config.spelling import suggest
from accelbench.datasets import staging
from accelbench.sample import Sample

_log = logging.getLogger(__name__)

_PATCH_SIZE = 128
_DIVERGED = 65  # The workload's exit status.
_SHORT_STEPS, _SHORT_BLOCKS = 50, 5
_JOBS = {
    "resnet": Job(
        "mlperf_resnet",
        "imagenet",
        {
            "mini": Scale(False, "a small model on MNIST in place of ResNet-50 on ImageNet"),
            "short": Scale(True, "ResNet-50 for a few steps on synthetic images, not ImageNet"),
            "full": Scale(False, None),
        },
        full_minutes=90,
        batch_option="resnet_batch_size",
    ),
    "unet3d": Job(
        "mlperf_unet3d",
        "kits19",
        {
            "mini": Scale(False, "a small model on one brain MRI in place of KiTS19"),
            "short": Scale(True, "3D-UNet for a few steps on synthetic volumes"),
            "full": Scale(False, None),
        },
        full_minutes=120,
        batch_option="unet3d_batch_size",
    ),
}


def _check_side(side: int) -> None:
    if side < 64 or side % 32:  # The network halves it five times.
        raise ValueError(f"expected a multiple of 32, from 64 up, got {side}.")


@dataclass(frozen=True)
class Options(checkpoints.Options):
    resnet_batch_size: int | None = option(
        None,
        "The global batch size. Default: one with a reference convergence point, or at "
        "--scale=short what fills the devices.",
        minimum=1,
    )
    unet3d_batch_size: int | None = option(None, "The same, for unet3d.", minimum=1)
    llama_batch_size: int | None = option(
        None,
        "The global batch size of llama31_8b, in sequences. Default: the smallest with a "
        "reference convergence point that divides among the devices.",
        minimum=1,
    )
    tensor_parallelism: int | None = option(
        None,
        "How many devices of a host split each layer of llama31_8b. Default: the fewest that fit.",
        minimum=1,
    )
    precision: str | None = option(
        None,
        "Of llama31_8b's matrix products. Default: bfloat16 where the device has it.",
        choices=("bfloat16", "fp8"),
    )
    unet3d_patch_size: int = option(
        _PATCH_SIZE, "The side of unet3d's patches. Less takes less memory.", check=_check_side
    )
    max_epochs: int | None = option(
        None,
        "Epochs, or blocks of llama31_8b, after which the run has missed its target. Default: "
        "the recipe's.",
        minimum=1,
    )
    steps: int | None = option(
        None,
        "The steps in each epoch or block. Default: the recipe's; at --scale=short 50, or 2 on "
        "a CPU, or 5 of llama31_8b.",
        minimum=1,
    )
    input_workers: int | None = option(
        None, "Processes that load data on each host. Default: nearly one a core.", minimum=1
    )
    decoded_cache: str | None = option(
        None,
        "A folder on the machines that keeps ImageNet decoded, for hosts with too few cores.",
        check=check_absolute,
    )
    profiler: str = option(
        "none",
        "Any but none brings back JAX's trace of a few steps.",
        choices=("none", "xprof", "tfprof", "nvprof"),
    )
    profile_steps: int = option(20, "The steps in the trace.", minimum=1)


class Ours(Implementation):
    round_name = "4.0"  # The last round that has resnet and unet3d.
    foreign_options: tuple[str, ...] = ("llama_batch_size", "tensor_parallelism", "precision")
    """Those of other models."""

    @property
    def _job(self) -> Job:
        given = self.config.options.benchmark
        if (name := given.lower()) not in _JOBS:
            raise errors.Config.InvalidValue(
                f"--mlperf_benchmark: '{given}' is not allowed."
                + f"{suggest(name, advice.OUR_MODELS)} "
                + advice.way_out(self.config)
            )
        return _JOBS[name]

    def check(self) -> None:
        job, options = self._job, self.config.options
        for name in self.foreign_options:
            if getattr(options, name) != getattr(Options, name):
                raise errors.Config.InvalidValue(
                    f"--mlperf_{name} does not apply to --mlperf_benchmark={options.benchmark}."
                )
        job.check(self.config)

    def datasets(self) -> list[str]:
        return self._job.datasets(self.config)

    def minutes(self) -> tuple[float, float]:
        options = self.config.options
        steps = (options.steps or _SHORT_STEPS) * (options.max_epochs or _SHORT_BLOCKS)
        return self._job.minutes(self.config, steps / (_SHORT_STEPS * _SHORT_BLOCKS))

    def needs_scratch_disk(self) -> bool:
        return staging.needs_scratch_disk(self.config) or bool(self.config.options.decoded_cache)

    def caveats(self) -> list[str]:
        return self._job.caveats(self.config)

    def prepare(self, spec: BenchmarkSpec[Any]) -> None:
        options = spec.options
        self._job.prepare(spec, scratch_folder=options.decoded_cache)
        changes = {
            "the epochs were shortened": options.steps,
            "decoded images were cached": options.decoded_cache,
            "the patches had another size": options.unet3d_patch_size != _PATCH_SIZE,
            "it was profiled": options.profiler != "none",
            "CPUs stood in for the accelerators": spec.config.software.cpu_stand_in,
        }
        for change in filter(changes.__getitem__, changes):
            not_comparable(spec, change)

    def train(self, spec: BenchmarkSpec[Any], seed: int, log_path: Path, *, rejoins: bool) -> None:
        options = spec.options
        settings = {
            "seed": seed,
            **self._model_settings(spec),
            "trace_steps": options.profile_steps,
            **{
                n: getattr(options, n)
                for n in ("max_epochs", "steps", "input_workers", "decoded_cache")
            },
        }
        try:
            self._job.run(
                spec, log_path, settings, rejoins=rejoins, traces=options.profiler != "none"
            )
        except errors.VirtualMachine.RemoteCommandError as error:
            is_in_set = options.runs != "1" and spec.run_labels["scale"] != "short"
            if not (is_in_set and error.exit_status == _DIVERGED):
                raise
            _log.warning("Training diverged, so this run of the set did not converge.")

    def _model_settings(self, spec: BenchmarkSpec[Any]) -> dict[str, Any]:
        batch_size = getattr(spec.options, self._job.batch_option)
        return {"batch_size": batch_size, "patch_size": spec.options.unet3d_patch_size}

    def samples(self, spec: BenchmarkSpec[Any], report: Report) -> Iterator[Sample]:
        if report.run.value("cache_clear") is not True:
            not_comparable(spec, "the page cache could not be cleared first")
        return self._performance(spec, report)

    def _performance(self, spec: BenchmarkSpec[Any], report: Report) -> Iterator[Sample]:
        return performance.samples(spec, report)

    def cleanup(self, spec: BenchmarkSpec[Any]) -> None:
        self._job.cleanup(spec)
