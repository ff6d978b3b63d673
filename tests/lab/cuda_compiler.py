"""XLA's compiler for NVIDIA's GPUs, at the workload's pins. It compiles without a GPU.

`make peers` fetches it, once.
"""

import hashlib
import shutil
import subprocess
import sys

from uv import find_uv_bin

from tests.driver import ROOT
from tests.lab import peers, require

_ALL_PINS = (ROOT / "workloads/training/requirements-cuda.txt").read_text().splitlines()
_PINS = [pin for pin in _ALL_PINS if pin.startswith("jax-cuda")]
_DIGEST = hashlib.sha256(repr([_PINS, sys.version_info[:2]]).encode()).hexdigest()[:12]
FOLDER = peers.FOLDER.with_name(f"cuda-compiler-{_DIGEST}")
"""For PYTHONPATH."""

H100 = """
platform_name: "CUDA"
dnn_version_info {major: 9 minor: 29}
gpu_device_info {
  name: "NVIDIA H100 80GB HBM3"
  cuda_compute_capability {major: 9 feature_extension: ACCELERATED_FEATURES}
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  device_memory_size: 84942979072 memory_bandwidth: 3352320000000 l2_cache_size: 52428800
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  driver_version: "13.0.0" runtime_version: "12.9.0" compile_time_toolkit_version: "12.9.0"
  dnn_version: "9.29.0"
  device_interconnect_info {active_links: 18}
}
"""


def need():
    require(
        sys.version_info < (3, 12), "needs the JAX of Python 3.11: later ones want a GPU for cuDNN"
    )
    require((FOLDER / "ready").exists(), "needs XLA's compiler for GPUs: run `make peers`")


def h100s(count):
    """Devices that can be compiled for, in a process that has FOLDER on its path."""
    import jax
    from jax._src import xla_bridge
    from jax._src.cudnn import fused_attention_stablehlo

    jax.devices()  # This registers the plug-in.
    fused_attention_stablehlo.check_cudnn_version = lambda: 92900
    # The public `get_topology_desc` wants the platform to start, which takes a GPU.
    topology = xla_bridge._topology_factories["cuda"](
        "", target_config=H100, topology=f"1x{max(count // 8, 1)}x{min(count, 8)}"
    )
    return topology._make_compile_only_devices()


def build():
    if (FOLDER / "ready").exists():
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    install = [find_uv_bin(), "--quiet", "--system-certs", "pip", "install", "--no-deps"]
    subprocess.run([*install, "--python", sys.executable, "--target", FOLDER, *_PINS], check=True)
    (FOLDER / "ready").touch()


if __name__ == "__main__":
    build()
