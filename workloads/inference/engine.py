"""A model, built for the execution provider that was asked for, and proven to run there."""

import contextlib
import importlib
import json
import math
import os
import re
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime

from ..data.reporting import DataError
from .any_model import takes_batches
from .cache import Cache
from .request import Request
from .system import System
from .task import Task

CPU, CUDA, TENSORRT = (f"{name}ExecutionProvider" for name in ("CPU", "CUDA", "Tensorrt"))
PROVIDERS = {"cpu": [CPU], "cuda": [CUDA], "tensorrt": [TENSORRT, CUDA]}
"""Each takes the nodes that those before it leave, and the CPU takes the rest."""

_HEAVY = re.compile("Conv|Gemm|MatMul|Attention|LSTM|GRU")
_GPU_WORKERS = 2
"""One gathers the next batch while the other's is on the GPU."""


def build(model: Path, digest: str, task: Task, request: Request, cache: Cache) -> System:
    wanted = PROVIDERS[request.provider][0]
    if wanted not in (available := onnxruntime.get_available_providers()):
        raise DataError(f"This ONNX Runtime has no {wanted}, only {', '.join(available)}.")
    if model.suffix == ".safetensors":
        model = _graph_of(model, digest, cache)
    with _blaming(model):
        if wanted in (CUDA, TENSORRT):
            onnxruntime.preload_dlls(directory="")
        if wanted == TENSORRT:
            with contextlib.suppress(ModuleNotFoundError):  # An image has them on its library path.
                importlib.import_module("tensorrt_libs")  # Which loads them.
        sizes, hardware = _sizes_to_build(request), _hardware(request)
        key = [digest, wanted, sizes, onnxruntime.__version__, hardware]
        folder = cache.folder("engine", key, lambda f: _compile(model, f, task, request))
        options = _options(request)
        if wanted != TENSORRT:
            model = folder / "model.onnx"
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return _system(_open(model, options, request, folder), task, request)


def labels(request: Request) -> dict[str, Any]:
    return {"onnxruntime_version": onnxruntime.__version__, "threads": _threads(request)}


def _graph_of(weights: Path, digest: str, cache: Cache) -> Path:
    def convert(folder: Path) -> None:
        from . import resnet

        resnet.convert(weights, folder / "model.onnx")

    return cache.folder("graph", [digest], convert) / "model.onnx"


@contextlib.contextmanager
def _blaming(model: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # ONNX Runtime's own share no other base.
        raise DataError(f"ONNX Runtime cannot run {model}: {str(error).strip()}") from None


def _sizes_to_build(request: Request) -> list[int]:
    """TensorRT builds again, in mid-test, for a batch outside the range that it has seen.

    Stating the range would fail for a graph that it takes in parts, such as a detector's.
    """
    return sorted({1, request.batch_size}) if request.provider == "tensorrt" else [1]


def _compile(model: Path, folder: Path, task: Task, request: Request) -> None:
    """TensorRT saves its own engine. For the others it is the optimised graph."""
    wanted, options = PROVIDERS[request.provider][0], _options(request)
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    if wanted != TENSORRT:
        options.optimized_model_filepath = str(folder / "model.onnx")
        apart = "session.optimized_model_external_initializers_file_name"  # A graph ends at 2 GB.
        options.add_session_config_entry(apart, "weights")
    session = _open(model, options, request, folder)
    system = _system(session, task, request)
    for size in _sizes_to_build(request):
        system.time(min(size, system.batch_size))
    check_placement(json.loads(Path(session.end_profiling()).read_bytes()), wanted)


def check_placement(profile: Sequence[Mapping[str, Any]], wanted: str) -> None:
    """A provider may leave shapes and box sorting to the CPU, but not the arithmetic."""
    nodes = [event["args"] for event in profile if "provider" in event.get("args", {})]
    on_cpu = {node["op_name"] for node in nodes if node["provider"] == CPU}
    heavy = sorted(filter(_HEAVY.search, on_cpu))
    if wanted != CPU and (heavy or all(node["provider"] != wanted for node in nodes)):
        what = ", ".join(heavy) or "the whole model"
        raise DataError(f"ONNX Runtime fell back from {wanted} for {what}.")


def _options(request: Request) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _threads(request)
    options.log_severity_level = 3
    return options


def _open(model: Path, options: Any, request: Request, folder: Path) -> Any:
    names = PROVIDERS[request.provider]
    tensorrt = {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)}
    providers = [(name, tensorrt if name == TENSORRT else {}) for name in names]
    session = onnxruntime.InferenceSession(model, options, providers, enable_fallback=False)
    if (found := session.get_providers()[0]) != names[0]:
        raise DataError(
            f"ONNX Runtime fell back from {names[0]} to {found}. It needs that provider's "
            "libraries, and for CUDA 13 driver 580 or later."
        )
    return session


def _system(session: Any, task: Task, request: Request) -> System:
    inputs = session.get_inputs()
    outputs = task.fit(inputs, [each.name for each in session.get_outputs()])
    if not (is_batched := takes_batches(inputs)) and request.insists_on_batch:
        raise DataError(
            "--mlperf_inference_batch_size: the model takes no batches, as the first dimension of "
            "an input is fixed."
        )
    batch_size = request.batch_size if is_batched else None
    workers = 1 if request.provider == "cpu" else _GPU_WORKERS
    return System(session, outputs, task, batch_size, workers)


def _hardware(request: Request) -> str:
    """An engine suits only what it was built on, and machines may share the cache."""
    cpu = re.findall(r"(?m)^(?:flags|Features)\s*:.*", Path("/proc/cpuinfo").read_text())[:1]
    if PROVIDERS[request.provider][0] not in (CUDA, TENSORRT):
        return str(cpu)
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return str([cpu, subprocess.run(query, capture_output=True, text=True, timeout=120).stdout])
    except subprocess.TimeoutExpired:
        raise DataError(
            "nvidia-smi gave no answer in 120 s. Check the GPU and its driver."
        ) from None


def _threads(request: Request) -> int:
    """One for each physical core of ours. ONNX Runtime would count those of the whole machine."""
    if request.threads:
        return request.threads
    allowed, topology = os.sched_getaffinity(0), "/sys/devices/system/cpu/cpu{}/topology"
    limits = [len(allowed)]
    with contextlib.suppress(OSError):
        cores = {Path(topology.format(n), "thread_siblings_list").read_text() for n in allowed}
        limits.append(len(cores))
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limits)
