"""What workloads/inference takes: packages of a Python that we did not fill, and a GPU."""

from accelbench.benchmarks.inference.models import Model
from accelbench.benchmarks.inference.options import Portable
from accelbench.config.specs import MachineSpec

_KERNELS = {
    "x86_64": (7.5, 8.0, 8.6, 8.9, 9.0, 12.0),
    "aarch64": (8.7, 8.9, 9.0, 10.0, 11.0, 12.0),
}
"""The compute capabilities that the wheels of onnxruntime-gpu 1.32.0 are built for. They hold no
PTX, from which the driver could compile for others."""
_OLDEST_FOR_CUDA_13 = 7.5
_WITHOUT_KERNELS = {
    "k80": ("x86_64", 3.7),
    "m60": ("x86_64", 5.2),
    "p100": ("x86_64", 6.0),
    "p4": ("x86_64", 6.1),
    "v100": ("x86_64", 7.0),
    "t4g": ("aarch64", 7.5),
    "b200": ("x86_64", 10.0),
    "b300": ("x86_64", 10.3),
}
"""Of the GPUs that clouds rent: the architecture of their hosts, and their compute capability."""


def packages(model: Model, options: Portable, provider: str, *, has_data: bool) -> set[str]:
    names = {"numpy", "loadgen", "onnxruntime"}
    if provider != "cpu":
        names.add("onnxruntime_gpu")
    if not (options.onnx or options.model_dir):
        names.add("huggingface_hub")
    if (model.weights.file if model.weights else options.onnx or "").endswith(".safetensors"):
        names |= {"onnx", "safetensors"}
    if has_data:
        names |= {"opencv", "crc32c"} if model.task == "classification" else {"opencv"}
    if model.task == "detection" and options.mode == "accuracy":
        names.add("pycocotools")
    return names


def why_not_ordered(machine: MachineSpec, provider: str) -> str | None:
    model = machine.gpus.model if machine.gpus else (machine.vm_spec.gpu_type or "").lower()
    return why_not(model, *_WITHOUT_KERNELS[model], provider) if model in _WITHOUT_KERNELS else None


def can_use(architecture: str, capability: float, provider: str) -> bool:
    return not why_not("GPU", architecture, capability, provider)


def why_not(gpu: str, architecture: str, capability: float, provider: str) -> str | None:
    """Why the pinned ONNX Runtime cannot use the GPU, if it cannot."""
    if capability < _OLDEST_FOR_CUDA_13:
        return (
            f"ONNX Runtime's CUDA 13 needs a Turing GPU or later, and the {gpu} is older. Give "
            "--workload_python with a build for CUDA 12."
        )
    # A kernel also runs on later GPUs of its own generation. TensorRT has kernels of its own.
    built = _KERNELS.get(architecture, ())
    if provider == "tensorrt" or any(int(capability) <= each <= capability for each in built):
        return None
    return (
        f"ONNX Runtime's wheel for {architecture} has no CUDA kernels for the {gpu} (compute "
        f"capability {capability}). Use the provider tensorrt, or give --workload_python with a "
        "build that has them."
    )
