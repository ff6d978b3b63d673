"""`mpiexec python -m mpi4py -m workloads.pnetcdf_mnist REQUEST`. Rank 0 prints lines of JSON."""

import gc
import importlib
import json
import sys

from .. import mpi
from .request import Request

if __name__ == "__main__":
    request = Request(**json.loads(sys.argv[1]))
    if request.bindings:
        sys.path.append(request.bindings)
    # Collecting among PyTorch's modules would add seconds to each rank's start, and to its end.
    gc.disable()
    mpi.start()
    # Next, since NumPy would load the system's libstdc++, which may be too old for it.
    importlib.import_module("pnetcdf")
    importlib.import_module("torch._dynamo")  # The optimizer would, once collection is back on.

    from .training import train

    gc.freeze()
    gc.enable()
    train(request)
