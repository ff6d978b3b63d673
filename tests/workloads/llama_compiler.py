"""`python -m tests.workloads.llama_compiler PLATFORM PRECISION < PLAN` builds Llama's step.

JAX's devices are fixed when it starts, so this is a process of its own. It prints what it found.
"""

import collections
import json
import pickle
import re
import sys

import jax

from accelbench.workloads.training import recipes
from accelbench.workloads.training.models import attention
from accelbench.workloads.training.request import Request
from accelbench.workloads.training.trainer import Trainer
from tests.lab import cuda_compiler


def build(platform, precision, plan):
    if platform == "cuda":
        found = cuda_compiler.h100s(plan.devices)
        jax.devices = lambda: found
    else:  # Without libtpu there are no such devices, and the step can only be lowered.
        jax.config.update("jax_num_cpu_devices", plan.devices)
        attention.kernel_for = lambda *_: "splash"
    request = Request("mlperf_llama31_8b", "short", precision=precision, **plan.settings())
    trainer = Trainer(recipes.task_for(request), seed=0)
    traced = trainer.step_function.trace(trainer.outline, *trainer.batch)
    lowered = traced.lower(lowering_platforms=(platform,))
    own = [
        jax.ShapeDtypeStruct(leaf.sharding.shard_shape(leaf.shape), leaf.dtype)
        for leaf in jax.tree.leaves(trainer.outline[:3])
    ]
    facts = {
        "parameters": trainer.parameter_count,
        "state_bytes": sum(leaf.size * leaf.dtype.itemsize for leaf in own),
        "calls": collections.Counter(re.findall(r'custom_call @"?([\w$]+)', lowered.as_text())),
    }
    if platform == "cuda":
        # With a GPU, XLA would time Triton's products against cuBLAS's.
        compiled = lowered.compile({"xla_gpu_enable_triton_gemm": False})
        memory, program = compiled.memory_analysis(), compiled.as_text()
        facts["bytes"] = memory.argument_size_in_bytes + memory.temp_size_in_bytes
        facts["bytes"] += memory.output_size_in_bytes - memory.alias_size_in_bytes
        facts["fp8_products"] = program.count('"__cublas$lt$matmul$f8"')
        facts["recomputed_by_xla"] = len(re.findall(r"\.remat\d* =", program))
        facts["most_logits"] = max(map(int, re.findall(r"\[(\d+),128256\]", program)))
    return facts


if __name__ == "__main__":
    print(json.dumps(build(*sys.argv[1:], pickle.load(sys.stdin.buffer))))
