"""One run from start to end: the devices, the log's header, and failures in plain words."""

import os
import platform

import flax
import jax
import optax

from ..data.reporting import DataError
from . import devices, loop, mllog, recipes
from .request import Request
from .task import Task

_PINNED_GIB = 4096  # Only a limit: the memory is taken as it is needed.


def train(request: Request) -> bool:
    """Returns whether the run did what it set out to."""
    # JAX fills only the first host's cache, and GPU hosts that miss wait for the one that hit.
    if request.cache and request.hosts == 1:
        jax.config.update("jax_compilation_cache_dir", f"{request.cache}/compiled")
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.5)
    if request.checkpoints:
        # Orbax copies a GPU's state to pinned memory, of which XLA would allow only 64 GiB.
        os.environ.setdefault("XLA_PJRT_GPU_HOST_MEMORY_LIMIT_GB", str(_PINNED_GIB))
    if request.hosts > 1:
        jax.distributed.initialize(
            request.coordinator, request.hosts, request.rank, cluster_detection_method="deactivate"
        )
    if request.platform:
        devices.prove(request.platform, request.devices, request.hosts)
    try:
        mllog.start("init_start")
        task = recipes.task_for(request)
        for key, value in _header(request, task).items():
            mllog.event(key, value)
        return loop.train(task, request)
    except DataError as error:
        raise SystemExit(str(error)) from None
    except (jax.errors.JaxRuntimeError, MemoryError, ValueError) as error:
        if not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
            raise
        detail = str(error).partition("\n")[0][:200]
        raise SystemExit(f"Out of memory. Use a smaller batch size. ({detail})") from None


def _header(request: Request, task: Task) -> dict[str, object]:
    device, is_official = jax.local_devices()[0], request.recipe.startswith("mlperf_")
    memory = devices.memory_bytes()
    return {
        "submission_benchmark": request.recipe.removeprefix("mlperf_"),
        "submission_org": "accelbench",
        # The closed division fixes the model and the data.
        "submission_division": "closed" if is_official and request.scale == "full" else "open",
        "submission_status": request.status,
        "submission_platform": f"{jax.device_count()}x{device.device_kind}",
        "cache_clear": request.caches_cleared,
        "seed": request.seed,
        "global_batch_size": task.batch_size,
        "gradient_accumulation_steps": task.accumulation,
        "max_epochs": task.schedule.epochs,
        "eval_target": task.target,
        **task.hyperparameters,
        "environment": {
            "dataset": task.dataset.name,
            "device_platform": device.platform,
            "device_kind": device.device_kind,
            "device_count": str(jax.device_count()),
            **({"device_memory": f"{memory / 2**30:.0f} GiB"} if memory else {}),
            "precision": jax.numpy.dtype(task.model.dtype).name,
            **task.labels,
            "python_version": platform.python_version(),
            **{f"{each.__name__}_version": each.__version__ for each in (jax, flax, optax)},
        },
    }
