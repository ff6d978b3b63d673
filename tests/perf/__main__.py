"""`make perf`: each figure beside its baseline, in one run. Give names to run only those."""

import os
import sys
import tempfile
from pathlib import Path

from accelbench.cli.reports import table
from tests.lab import hosts
from tests.perf import (
    data,
    dlio,
    engine,
    gcp,
    history,
    inference,
    kubernetes,
    score,
    serving,
    tokens,
    training,
)

_MODULES = (
    engine,
    gcp,
    kubernetes,
    score,
    data,
    training,
    tokens,
    dlio,
    history,
    inference,
    serving,
)
MEASUREMENTS = {measure.__name__: measure for module in _MODULES for measure in module.MEASUREMENTS}


def rows_of(names):
    with tempfile.TemporaryDirectory() as scratch, hosts.Lab(Path(scratch)) as lab, lab.entered():
        os.environ["XDG_STATE_HOME"] = os.environ["XDG_CACHE_HOME"] = scratch
        os.environ["XDG_DATA_HOME"] = scratch
        # Users' Pythons keep bytecode, and the baselines' libraries have theirs.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        for name in names:
            print(f"Measuring {name} ...", file=sys.stderr)
            yield from MEASUREMENTS[name](lab, Path(scratch))
            lab.remove_hosts()


def main(names):
    if unknown := [name for name in names if name not in MEASUREMENTS]:
        sys.exit(f"Cannot measure {', '.join(unknown)}. There are {', '.join(MEASUREMENTS)}.")
    if reason := hosts.why_not_available():
        sys.exit(f"Cannot measure: {reason}.")
    lines = [("", "OURS", "BASELINE", "FIGURE", "AT MOST", "")]
    try:
        for row in rows_of(names or MEASUREMENTS):
            lines.append((*row[:-1], "met" if row.is_met else "MISSED"))
    finally:  # A failure or Ctrl-C keeps the figures that were taken before it.
        print(table(lines))


main(sys.argv[1:])
