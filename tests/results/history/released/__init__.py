"""A history file and a results file that accelbench 0.1.0 wrote.

They hold what `record` made of each of `COMMANDS` in a checkout of that release, and an accepted
alert.
"""

import gzip
from pathlib import Path

from tests.benchmarks.cubes.made import shell, write_cube
from tests.lab.replay import planned

RESULTS = Path(__file__).with_name("results.json.gz")
_HISTORY = Path(__file__).with_name("history.db.gz")
COMMANDS = {
    "short": "--benchmarks=mlperf --scale=short",
    "missed": "--benchmarks=mlperf --scale=mini --mlperf_runs=2",
    "cube": "--benchmarks=mlcube --scale=short --mlcube_path=cube",
    "dlio": "--benchmarks=dlio --scale=mini",
    "pnetcdf": "--benchmarks=pnetcdf_mnist --scale=mini",
}


def unpack_history(path):
    Path(path).write_bytes(gzip.decompress(_HISTORY.read_bytes()))


def record(replay, when, pace):
    """It writes a cube into the working folder."""
    write_cube(Path("cube"), {"train": shell(":")})
    for name, flags in COMMANDS.items():
        replay.accuracies = [0.5] if name == "missed" else []
        [(run, benchmark)] = planned("--cloud=Local", *flags.split())
        replay.record(replay.measure(run, benchmark, pace), name, "machine", when)
