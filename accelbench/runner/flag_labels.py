"""The flags for software and GPUs that become labels: only those that had an effect on the run.

A command's flags reach all of its benchmarks, and each heeds only some. What is installed or
started for a workload, such as an image, a driver or the user's Python, labels its machine itself.
"""

import logging
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.config.options import declared
from accelbench.config.settings import Gpus, Software
from accelbench.config.specs import RunSpec
from accelbench.runner.catalog import Benchmark

_log = logging.getLogger(__name__)
_GPU_SETTINGS = ("gpu_clock_speeds", "gpu_power_limit", "nvidia_driver_persistence_mode")


def in_effect(
    spec: BenchmarkSpec[Any], benchmark: Benchmark, machine_labels: Mapping[str, Any]
) -> dict[str, Any]:
    run, names = spec.config, set[str]()
    has_workload = benchmark.is_shipped and "scale" in spec.run_labels
    if has_workload and "simulated_accelerator" not in spec.run_labels:
        names.add("cpu_stand_in")
    if spec.accelerators_used is None or spec.accelerators_used:
        names.update(_GPU_SETTINGS)  # Where there is no GPU to set, they fail the run.
        has_any = any(key.endswith(("gpu_name", "tpu_type")) for key in machine_labels)
        if has_any and not run.software.cpu_stand_in:
            names.update(declared(Gpus))
    if run.flags.get("num_vms") in [len(vms) for vms in spec.vm_groups.values()]:
        names.add("num_vms")
    return _given(run, names) | read_by_module(run, benchmark)


def read_by_module(run: RunSpec, benchmark: Benchmark) -> dict[str, Any]:
    """A user's module runs on the bare machine. It heeds a flag only if its code names it."""
    given = run.flags.keys() & declared(Software).keys()
    if benchmark.is_shipped or not given:
        return {}
    return _given(run, given & _words_near(Path(benchmark.module.__file__ or "")))


def check_image(runs: Sequence[RunSpec], benchmarks: Mapping[str, Benchmark]) -> None:
    """Refuses an image that nothing would run in. Beside other runs, it may be meant for those."""
    given = [run for run in runs if run.software.container_image]
    bare = [run.name for run in given if not _may_use_image(benchmarks[run.name])]
    if not bare:
        return
    names = ", ".join(dict.fromkeys(bare))
    problem = f"--container_image: the commands of {names} run on the machine itself"
    if len(bare) == len(given):
        raise errors.Config.InvalidValue(
            f"{problem}. Leave the flag out, or choose a benchmark that uses accelbench.runtimes."
        )
    _log.warning("%s, and not in the image.", problem)


def _may_use_image(benchmark: Benchmark) -> bool:
    if benchmark.is_shipped:
        return getattr(benchmark.module, "HAS_WORKLOAD", True)
    words = _words_near(Path(benchmark.module.__file__ or ""))
    return not words.isdisjoint({"container_image", "runtimes", "choose"})


def _given(run: RunSpec, names: Iterable[str]) -> dict[str, Any]:
    values = {name: run.flags.get(name) for name in names}
    return {k: list(v) if isinstance(v, tuple) else v for k, v in values.items() if v is not None}


@cache
def _words_near(path: Path) -> frozenset[str]:
    """The attributes and keys in a module, and in the helpers that were imported from beside it."""
    sources = {path}
    for module in list(sys.modules.values()):
        source = Path(vars(module).get("__file__") or "") if hasattr(module, "__dict__") else path
        is_helper = source.parent == path.parent and not hasattr(module, "BENCHMARK_NAME")
        if is_helper and source.suffix == ".py":
            sources.add(source)
    text = b"\n".join(source.read_bytes() for source in sources if source.is_file())
    return frozenset(word.decode() for word in re.findall(rb"""[.'"](\w+)""", text))
