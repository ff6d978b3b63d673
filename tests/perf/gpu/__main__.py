"""`python -m tests.perf.gpu RESULTS WHEELS [MODEL...]`. It needs no .venv and no network."""

import shutil
import signal
import sys
import tempfile
from pathlib import Path

_SECONDS = 560
"""For the runs. Stopping the last and asking nvidia-smi take the rest of ten minutes."""


def main(results, wheel_folder, *names):
    if sys.version_info < (3, 11):  # noqa: UP036 (this is the user's Python)
        sys.exit("This needs Python 3.11 or newer. Give one with PYTHON=PATH.")
    if not shutil.which("nvidia-smi"):
        sys.exit("This needs an NVIDIA GPU, and there is no nvidia-smi on the PATH.")
    from tests.perf.gpu import wheels  # An older Python could not import it.

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A time limit keeps the report too.
    with tempfile.TemporaryDirectory() as scratch:
        wheels.supply(Path(wheel_folder), Path(scratch, "packages"))
        from tests.perf.gpu import check  # These import what was just supplied.
        from tests.perf.gpu.comparison import MODELS, compare

        known = [*MODELS, check.NAME]
        if unknown := [name for name in names if name not in known]:
            sys.exit(f"Cannot measure {', '.join(unknown)}. There are {', '.join(known)}.")
        chosen = {name: MODELS[name] for name in names or known if name in MODELS}
        folders, with_check = (
            (Path(results).absolute(), Path(scratch)),
            check.NAME in (names or known),
        )
        is_complete = compare(chosen, "gpu", _SECONDS, *folders, with_check=with_check)
    sys.exit(0 if is_complete else 1)


main(*sys.argv[1:])
