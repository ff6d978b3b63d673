"""The real training workload, with a `mini` that reaches its target in one step.

For tests of what happens around training. That it learns is tested on Local and on Slurm.
"""

import shutil

from accelbench.packages.python_environment import WORKLOADS

TARGET = 0.01
_REAL = "_MINI_TARGET = 0.95"


def flags(pkb):
    copy = pkb.folder / "one_step/workloads"
    shutil.copytree(WORKLOADS, copy, ignore=shutil.ignore_patterns("__pycache__"))
    recipes = copy / "training/recipes/classifiers.py"
    assert _REAL in recipes.read_text()
    recipes.write_text(recipes.read_text().replace(_REAL, f"_MINI_TARGET = {TARGET}"))
    body = f"""
        from accelbench.runtimes import machine
        machine.WORKLOADS = Path({str(copy)!r})
    """
    return [pkb.module(body)[0], "--benchmarks=mlperf", "--mlperf_steps=1"]
