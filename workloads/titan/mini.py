"""For --scale=mini: a small Llama, and what torchtitan lacks to train it on a CPU."""

import os
import sys
from types import SimpleNamespace
from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule
from torchtitan.distributed import utils as distributed
from torchtitan.models import llama3
from torchtitan.models.common.attention import ScaledDotProductAttention
from torchtitan.tools import utils


def register() -> str:
    """Returns the name of its flavor."""
    llama3.llama3_configs["mini"] = _model
    return "mini"


def _size(name: str) -> int:
    return int(os.environ[f"LLAMA_{name}"])


def _model(**backends: str) -> Any:
    model = llama3.llama3_configs["debugmodel"](**backends)
    width, heads, vocabulary = _size("WIDTH"), _size("HEADS"), _size("VOCABULARY")
    rope = model.layers[0].attention.rope
    rope.dim = width // heads
    model.dim = model.norm.normalized_shape = width
    model.tok_embeddings.embedding_dim = model.lm_head.in_features = width
    model.vocab_size = model.tok_embeddings.num_embeddings = model.lm_head.out_features = vocabulary
    model.layers = llama3._build_llama3_layers(
        n_layers=_size("LAYERS"),
        dim=width,
        n_heads=heads,
        n_kv_heads=_size("KEY_VALUE_HEADS"),
        hidden_dim=_size("FEED_FORWARD_WIDTH"),
        rope=rope,
        **backends,
    )
    if utils.device_type == "cpu":  # FlexAttention has no backward pass there.
        for layer in model.layers:
            layer.attention.inner_attention = ScaledDotProductAttention.Config()
    return model


def use_the_cpu() -> None:
    """torchtitan takes CUDA for granted, and asks its device about memory."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    device = SimpleNamespace(
        set_device=torch.cpu.set_device,
        synchronize=torch.cpu.synchronize,
        current_device=lambda: 0,
        get_device_name=lambda _: "CPU",
        get_device_properties=lambda _: SimpleNamespace(total_memory=memory),
        memory_stats=lambda _: {},
        reset_peak_memory_stats=lambda: None,
        empty_cache=lambda: None,
    )
    for name, module in list(sys.modules.items()):  # Each has its own copy of the two names.
        if name.startswith("torchtitan.") and vars(module).keys() & {
            "device_type",
            "device_module",
        }:
            vars(module).update(device_type="cpu", device_module=device)
    divide = FSDPModule.set_gradient_divide_factor

    def divide_after_summing(module: FSDPModule, factor: float) -> None:
        module.set_force_sum_reduction_for_comms(True)  # Gloo cannot scale as it sums.
        divide(module, factor)

    FSDPModule.set_gradient_divide_factor = divide_after_summing


def allow_older_pytorch(config: Any) -> None:
    """The CPU's pins have 2.13, which lacks two things that torchtitan takes from 2.14."""
    if not hasattr(torch.distributed, "set_timeout"):
        distributed.set_pg_timeouts = lambda **_: None
        config.parallelism.spmd_backend = "partial_dtensor"
