"""A history file and a results file that accelbench 0.1.0 wrote.

They hold what `record` made of each of `COMMANDS` in a checkout of that release, and an accepted
alert. `nights.db.gz` holds what that release made of `nights`, after `pkb regressions accept all`.
"""

import gzip
from pathlib import Path

from tests.benchmarks.cubes.made import shell, write_cube
from tests.lab.replay import planned
from tests.results.history.made import sample

RESULTS = Path(__file__).with_name("results.json.gz")
COMMANDS = {
    "short": "--benchmarks=mlperf --scale=short",
    "missed": "--benchmarks=mlperf --scale=mini --mlperf_runs=2",
    "cube": "--benchmarks=mlcube --scale=short --mlcube_path=cube",
    "dlio": "--benchmarks=dlio --scale=mini",
    "pnetcdf": "--benchmarks=pnetcdf_mnist --scale=mini",
}


def unpack_history(path, name="history"):
    packed = Path(__file__).with_name(f"{name}.db.gz")
    Path(path).write_bytes(gzip.decompress(packed.read_bytes()))


def nights():
    """That release misdated `early`, took `disks` for one series, and `loops` for silent."""
    ours = {"series_keys": "scale", "scale": "full", "main_metric": True}
    for night in range(20):
        drop = 0.5 if night >= 14 else 1
        for disk, speed in (("pd-ssd", 100), ("pd-standard", 60)):
            labels = ours | {"data_disk_0_type": disk}
            yield sample(night, speed * drop, test="disks", run=f"{disk[3:]}{night}", **labels)
        yield sample(night, 100 if night < 3 else 50, test="early", **ours)
        yield sample(night, 100 * drop, test="steady")
        yield sample(night, 100 * drop, test="loops", **{"vm_1_/dev/loop0": drop})
        if night < 10:
            yield sample(night, test="retired", **ours)


def record(replay, when, pace):
    """It writes a cube into the working folder."""
    write_cube(Path("cube"), {"train": shell(":")})
    for name, flags in COMMANDS.items():
        replay.accuracies = [0.5] if name == "missed" else []
        [(run, benchmark)] = planned("--cloud=Local", *flags.split())
        replay.record(replay.measure(run, benchmark, pace), name, "machine", when)
