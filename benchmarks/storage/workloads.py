"""What we must know of DLIO's own workload files before a machine has them."""

from collections.abc import Mapping
from typing import NamedTuple

from accelbench.benchmarks.storage.settings import Settings
from accelbench.mlperf.storage import WORKLOADS as OFFICIAL

DEFAULTS: Settings = {
    "model": "default",
    "framework": "tensorflow",
    "workflow.evaluation": False,
    "workflow.checkpoint": False,
    "dataset.format": "tfrecord",
    "dataset.num_samples_per_file": 1,
    "dataset.record_length": 65536,
    "dataset.record_length_stdev": 0,
    "dataset.record_length_resize": 0,
    "reader.data_loader": "tensorflow",
    "reader.batch_size": 1,
    "reader.batch_size_eval": 1,
    "reader.read_threads": 1,
    "train.epochs": 1,
    "train.computation_time": 0,
    "train.total_training_steps": -1,
    "evaluation.eval_time": 0,
    "evaluation.eval_after_epoch": 1,
    "checkpoint.type": "rank_zero",
    "checkpoint.checkpoint_after_epoch": 1,
    "checkpoint.epochs_between_checkpoints": 1,
    "checkpoint.steps_between_checkpoints": -1,
    "checkpoint.model_size": 10240,
    "checkpoint.optimization_groups": (),
    "checkpoint.num_layers": 1,
    "checkpoint.layer_parameters": (17371, 24740228),
    "checkpoint.tensor_parallelism": 1,
    "checkpoint.pipeline_parallelism": 1,
    "metric.au": 0.9,
}
"""What DLIO takes where a workload says nothing."""


class Stock(NamedTuple):
    settings: Settings
    profiles: Mapping[str, tuple[int, float]]
    """For each accelerator, oldest first, its batch size and its seconds for a batch."""
    adapted: Mapping[str, object] = {}
    """Where we depart from the file."""
    has_full_scale: bool = True


_LAST_ROUND = "2.0"  # DLIO has no workload files for the accelerators of later ones.
_PYTORCH = {"framework": "pytorch", "reader.data_loader": "pytorch"}

STOCK = {
    "unet3d": Stock(
        {
            **_PYTORCH,
            "workflow.checkpoint": True,
            "dataset.format": "npz",
            "dataset.record_length": OFFICIAL["unet3d"].record_bytes,
            "dataset.record_length_stdev": 68_341_808,
            "dataset.record_length_resize": 2_097_152,
            "reader.read_threads": 4,
            "train.epochs": 5,
            "checkpoint.checkpoint_after_epoch": 5,
            "checkpoint.epochs_between_checkpoints": 2,
            "checkpoint.model_size": 499_153_191,
        },
        OFFICIAL["unet3d"].profiles_up_to(_LAST_ROUND),
    ),
    "resnet50": Stock(
        {
            "dataset.num_samples_per_file": 1251,
            "dataset.record_length": OFFICIAL["resnet50"].record_bytes,
            "dataset.record_length_resize": 150_528,
            "reader.read_threads": 8,
            "train.epochs": 5,
        },
        {"v100": (64, 0.195), **OFFICIAL["resnet50"].profiles_up_to(_LAST_ROUND)},
    ),
    "cosmoflow": Stock(
        {
            "dataset.record_length": OFFICIAL["cosmoflow"].record_bytes,
            "dataset.record_length_stdev": 71_311,
            "reader.read_threads": 4,
            "train.epochs": 5,
        },
        {"v100": (1, 0.00936), **OFFICIAL["cosmoflow"].profiles_up_to(_LAST_ROUND)},
        adapted={"metric.au": OFFICIAL["cosmoflow"].threshold / 100},  # The V100's file lacks it.
    ),
    "bert": Stock(
        {
            "workflow.checkpoint": True,
            "dataset.num_samples_per_file": 313_532,
            "dataset.record_length": OFFICIAL["bert"].record_bytes,
            "train.total_training_steps": 1000,
            "checkpoint.steps_between_checkpoints": 250,
            "checkpoint.model_size": 4_034_713_312,
        },
        OFFICIAL["bert"].profiles_up_to(_LAST_ROUND),
    ),
    # Its file asks for 311,541 epochs over one file of 277 million samples, in a format whose
    # reader reads nothing. The checkpoints are what it is for.
    "megatron_deepspeed": Stock(
        {
            **_PYTORCH,
            "workflow.checkpoint": True,
            "dataset.record_length": 2048,
            "reader.batch_size": 1024,
            "train.computation_time": 0.03,
            "checkpoint.type": "all_ranks",
            "checkpoint.steps_between_checkpoints": 1000,
            "checkpoint.model_size": 30102,
            "checkpoint.optimization_groups": (1_009_254_400, 865_075_200, 793_600),
            "checkpoint.num_layers": 44,
            "checkpoint.layer_parameters": (129_761_280, 20_971_520),
        },
        profiles={},
        adapted={
            "dataset.format": "indexed_binary",
            "dataset.num_samples_per_file": 16384,
            "train.epochs": 1,
        },
        has_full_scale=False,
    ),
}
