"""`python -m tests.perf.gpu.pytorch_run BASELINE BATCH PRECISION DEVICE FILE [SHAPE]` times one.

As in our workload, one batch stays on the device, the weights are float32, and the mean is taken
over the steps after the first ten.
"""

import json
import math
import sys
import time
from pathlib import Path

import torch

from tests.perf.gpu.baselines import BASELINES

_STEPS = {"cuda": (10, 30), "cpu": (1, 2)}
"""To warm up, and to time."""


def measure(name, batch, precision, device, *shape):
    torch.backends.cudnn.benchmark = True  # XLA, too, tries each convolution's algorithms.
    torch.set_float32_matmul_precision("high")  # JAX's default.
    with torch.device(device):
        model, inputs, labels, loss_of, make_optimizer, clip_norm = BASELINES[name](batch, *shape)
    optimizer = make_optimizer(model.parameters())

    @torch.compile
    def forward(inputs, labels):
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bfloat16"):
            outputs = model(inputs)
        return loss_of(outputs.float(), labels)

    def seconds_for(steps):
        started = time.perf_counter()
        for _ in range(steps):
            optimizer.zero_grad()
            (loss := forward(inputs, labels)).backward()
            if clip_norm:
                torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
            optimizer.step()
        last = loss.item()  # It waits for all that is queued on the device.
        if not math.isfinite(last):
            sys.exit(f"Training diverged: the loss is {last}.")
        return time.perf_counter() - started

    warm_up, timed = _STEPS[device]
    first_step, _ = map(seconds_for, (1, warm_up))
    if device == "cuda":  # Trying the algorithms took workspaces that no step needs.
        torch.cuda.reset_peak_memory_stats()
    seconds = seconds_for(timed)
    return {
        "batch": len(inputs),
        "throughput": batch * timed / seconds,
        "compile_time": first_step - seconds / timed,
        "peak_device_memory": torch.cuda.max_memory_allocated() / 2**30 or None,
        "parameter_count": sum(each.numel() for each in model.parameters()),
        "version": torch.__version__,
    }


if __name__ == "__main__":
    name, batch, precision, device, path, *shape = sys.argv[1:]
    figures = measure(name, int(batch), precision, device, *map(json.loads, shape))
    Path(path).write_text(json.dumps(figures))
