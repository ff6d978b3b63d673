"""Runs torchtitan's trainer on its Llama 3.1 8B, with random tokens in place of C4.

Its own data needs a gated tokenizer and a download. benchmarks/engines/torchtitan.yaml starts this
module once for each rank, and gives the variables.
"""

import logging
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torchtitan import train
from torchtitan.components.dataloader import BaseDataLoader
from torchtitan.components.quantization import Float8LinearConverter
from torchtitan.components.tokenizer import BaseTokenizer
from torchtitan.models.llama3 import config_registry, model_registry
from torchtitan.trainer import Trainer

from . import mini

_STATE_GIB = 120
"""The weights, their gradients and Adam's two moments in float32, which the GPUs share."""
_GIB_FOR_TWO_SEQUENCES = 60


class RandomTokens(BaseDataLoader):
    """Each sequence is one document, so nothing is padded and attention skips nothing."""

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):
        vocabulary: int

    def __init__(
        self, config: Config, *, dp_rank: int, seq_len: int, local_batch_size: int, **_: Any
    ) -> None:
        self._vocabulary, self._size = config.vocabulary, (local_batch_size, seq_len + 1)
        self._random = torch.Generator().manual_seed(dp_rank)

    def __iter__(self) -> Iterator[tuple[dict[str, torch.Tensor], torch.Tensor]]:
        batch, length = self._size
        positions = torch.arange(length - 1).repeat(batch, 1)
        while True:
            tokens = torch.randint(self._vocabulary, self._size, generator=self._random)
            inputs, labels = tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()
            yield {"input": inputs, "positions": positions}, labels

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise NotImplementedError("These runs take no checkpoints.")


class NoTokenizer(BaseTokenizer.Config):
    def build(self, **_: Any) -> None:
        return None


def llama() -> Trainer.Config:
    """What `--config llama` names. The command line is laid over it."""
    if int(os.environ["LOCAL_RANK"]):  # One rank speaks for each machine.
        logging.getLogger().setLevel(logging.WARNING)
    config = config_registry.llama3_8b()
    config.hf_assets_path, config.tokenizer = ".", NoTokenizer()
    config.profiler.enable_profiling = config.metrics.enable_tensorboard = False
    config.compile.enable = os.environ["ACCELBENCH_DEVICE_KIND"] == "gpu"

    flavor, converters = "8B", []
    if os.environ["ACCELBENCH_SCALE"] == "mini":
        flavor = mini.register()
        mini.allow_older_pytorch(config)
    if os.environ["precision"] == "fp8":  # noqa: SIM112
        converters = [
            Float8LinearConverter.Config(filter_fqns=["lm_head"], model_compile_enabled=True)
        ]
    config.model_spec = model_registry(flavor, converters=converters)
    vocabulary = config.loss.loss_fn.global_vocab_size = config.model_spec.model.vocab_size
    config.dataloader = RandomTokens.Config(vocabulary=vocabulary)
    config.training.seq_len = int(os.environ["LLAMA_SEQUENCE_LENGTH"])
    config.training.local_batch_size = _batch_that_fits()
    return config


def _batch_that_fits() -> int:
    """Its makers' benchmark takes two sequences on each of eight H100s, and their config one."""
    memory = float(os.environ["ACCELBENCH_DEVICE_MEMORY_GIB"])  # The same on all ranks.
    left = memory - _STATE_GIB / int(os.environ["WORLD_SIZE"])
    return 2 if left >= _GIB_FOR_TWO_SEQUENCES else 1


if __name__ == "__main__":
    if os.environ["ACCELBENCH_DEVICE_KIND"] == "cpu":
        mini.use_the_cpu()
    sys.argv[1:1] = ["--module=__main__", "--config=llama"]
    train.main()
