"""`python -m tests.workloads.step_compiler RECIPE` prints its step, as compiled for two H100s.

The models keep their widths and have fewer layers. JAX's devices are fixed when it starts, so this
is a process of its own.
"""

import sys
from dataclasses import replace

import jax

from accelbench.workloads.training import recipes
from accelbench.workloads.training.request import Request
from accelbench.workloads.training.trainer import Trainer
from tests.lab import cuda_compiler

_FEWER_LAYERS = {
    "mlperf_resnet": {"blocks_per_stage": (1,), "norm_groups": 2},
    "mlperf_unet3d": {"widths": (32, 64)},
    "transformer": {"layers": 0},
}

if __name__ == "__main__":
    found = cuda_compiler.h100s(2)
    jax.devices, jax.default_backend = lambda: found, lambda: "gpu"
    recipe = sys.argv[1]
    request = Request(recipe, "short", batch_size=8, patch_size=32, precision="bfloat16")
    task = recipes.task_for(request)
    trainer = Trainer(replace(task, model=task.model.clone(**_FEWER_LAYERS[recipe])), seed=0)
    traced = trainer.step_function.trace(trainer.outline, *trainer.batch)
    lowered = traced.lower(lowering_platforms=("cuda",))
    print(lowered.compile({"xla_gpu_enable_triton_gemm": False}).as_text())
