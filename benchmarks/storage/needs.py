"""The packages that DLIO takes for a workload, for a Python that we did not fill."""

from accelbench.benchmarks.storage.plan import Plan
from accelbench.runtimes import MPIEXEC

# DLIO imports its tracer and TensorFlow whatever the workload.
_ALWAYS = {
    "dlio",
    "dftracer",
    "tensorflow",
    "hydra",
    "numpy",
    "pandas",
    "psutil",
    "mpi4py",
    MPIEXEC,
}
_FOR_SETTING = {
    "framework": {"pytorch": {"torch"}},
    "reader.data_loader": {
        "pytorch": {"torch"},
        "dali": {"dali"},
        "native_dali": {"dali", "torch"},
        "synthetic": {"dali"},
    },
    "dataset.format": {
        "hdf5": {"h5py"},
        "jpeg": {"pillow"},
        "png": {"pillow"},
        "synthetic": {"pillow"},
    },
}


def of(plan: Plan) -> set[str]:
    names = _ALWAYS.union(*(each.get(plan[key], ()) for key, each in _FOR_SETTING.items()))
    if (plan.options.data_dir or "").startswith("s3://"):
        names.add("tensorflow_io")
    if plan.options.trace:
        names.add("dftracer_tracing")
    return names
