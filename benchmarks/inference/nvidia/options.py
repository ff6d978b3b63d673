"""The flags that only NVIDIA's harness reads."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from accelbench.benchmarks.inference.nvidia.rounds import ROUNDS
from accelbench.benchmarks.vendors.options import check_location
from accelbench.config.options import option

_OURS_TO_SET = ("action", "benchmarks", "scenarios", "test_mode", "log_dir")


def check_path(path: str) -> None:
    if not re.fullmatch(r"(/[\w.+@-]+)+/?", path):
        raise ValueError(
            f"the harness needs an absolute path of letters, digits and ._+@-, not '{path}'."
        )


def _check_round(name: str) -> None:
    if f"v{name.removeprefix('v')}" not in ROUNDS:
        raise ValueError(f"expected one of {', '.join(ROUNDS)}, got '{name}'.")


def _check_gpus(names: Sequence[str]) -> None:
    for name in names:
        if not re.fullmatch(r"\d+|GPU-[0-9a-f-]+", name):
            raise ValueError(f"expected a GPU's position or UUID, got '{name}'.")


def _check_arguments(arguments: Sequence[str]) -> None:
    """The Makefile hands them to a shell, unquoted."""
    for argument in arguments:
        if not (match := re.fullmatch(r"--(\w+)(=[\w.,:/+-]+)?", argument)):
            raise ValueError(f"expected one --name or --name=plain_value, got '{argument}'.")
        if match[1] in _OURS_TO_SET:
            raise ValueError(f"--{match[1]} is set from the run's other flags.")


@dataclass(frozen=True)
class Options:
    version: str | None = option(
        None,
        "The round of NVIDIA's harness. Default: v3.0, or the newest that has the model.",
        name="mlperf_inference_version",
        check=_check_round,
    )
    gpus: tuple[str, ...] | None = option(
        None,
        "The GPUs for NVIDIA's harness, by position or UUID. Default: all.",
        name="mlperf_inference_gpus",
        check=_check_gpus,
    )
    scratch_path: str | None = option(
        None,
        "MLPERF_SCRATCH_PATH on the machine, where NVIDIA's harness keeps models and data.",
        name="mlperf_inference_scratch_path",
        check=check_path,
    )
    data_dir: str | None = option(
        None,
        "What NVIDIA's harness cannot download, laid out like its scratch path: gs://, s3://, "
        "a folder here, or vm:PATH.",
        name="mlperf_data_dir",
        check=check_location,
    )
    run_args: tuple[str, ...] | None = option(
        None,
        "One more argument for RUN_ARGS of NVIDIA's harness, such as --gpu_copy_streams=2.",
        name="mlperf_inference_run_args",
        commas=False,
        repeatable=True,
        check=_check_arguments,
    )
