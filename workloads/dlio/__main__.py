"""One rank: `python -m workloads.dlio PLUGIN_FOLDER OVERRIDE...`. The overrides go to Hydra."""

# mypy: disable-error-code="import-not-found"

import sys

from .. import mpi
from .ending import skip_exit_handlers_that_crash


def main() -> None:
    mpi.start()
    from dlio_benchmark import main as dlio

    from . import observer, repairs

    if plugins := sys.argv.pop(1):
        sys.path.append(plugins)
    repairs.apply(dlio.DLIOBenchmark)
    observer.attach(dlio.DLIOBenchmark)
    dlio.main()
    skip_exit_handlers_that_crash()


if __name__ == "__main__":
    main()
