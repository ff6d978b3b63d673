"""What cannot work, or would give a wrong number, and can be told before there is a machine."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain

from accelbench import errors
from accelbench.benchmarks.storage import sizing
from accelbench.benchmarks.storage.plan import Plan
from accelbench.benchmarks.storage.settings import FORMATS
from accelbench.benchmarks.storage.workloads import STOCK
from accelbench.config.specs import MachineSpec
from accelbench.files import user_path

_BY_SAMPLE = tuple(kind for kind in FORMATS if kind != "tfrecord")
_READS = {
    "pytorch": _BY_SAMPLE,
    "dali": _BY_SAMPLE,
    "native_dali": ("tfrecord", "npy", "jpeg", "png"),
}
_LARGEST_GENERATOR_BATCH = 256
_PLUGINS = (
    "reader.reader_classname",
    "reader.data_loader_classname",
    "checkpoint.checkpoint_mechanism_classname",
)


def check(plan: Plan, machines: int) -> None:
    problems = chain(_flags(plan, machines), _pace(plan), _reading(plan), _places(plan))
    if problem := next(chain(problems, _plugins(plan)), None):
        raise errors.Config.InvalidValue(problem)


def check_disks(plan: Plan, accelerators: int, machines: Sequence[MachineSpec]) -> None:
    """Of scratch disks that are yet to be rented. Their machines' memory may call for more."""
    disks = (each.disks[0] for each in machines if each.disks and each.abilities.is_rented)
    sizes = [disk.total_gb for disk in disks if disk.disk_size]
    if plan.options.data_dir or not sizes:
        return
    files = sizing.data_set(plan, accelerators, memory_bytes=0)
    needed = sizing.data_bytes(plan, files)
    if not plan.options.checkpoint_dir:
        needed += sizing.checkpoint_bytes(plan, files, accelerators) // len(machines)
    if (gib := math.ceil(needed / 2**30)) > min(sizes):
        raise errors.Config.InvalidValue(
            f"The data and checkpoints take {gib:,} GB or more, and the scratch disk has "
            f"{min(sizes):,}. Raise --data_disk_size, or give --dlio_data_dir."
        )


def _flags(plan: Plan, machines: int) -> Iterator[str]:
    options = plan.options
    if options.num_accelerators and options.search_up_to:
        yield "Give --dlio_num_accelerators or --dlio_search_up_to, not both."
    for flag in ("num_accelerators", "search_up_to"):
        if (getattr(options, flag) or 0) % machines:
            yield (
                f"--dlio_{flag}={getattr(options, flag)} does not divide among {machines} "
                "machines, and DLIO needs the same number on each."
            )
    if not (options.train or options.generate):
        yield "With --nodlio_generate and --nodlio_train there is nothing to do."
    if options.search_up_to and not options.train:
        yield "--dlio_search_up_to needs --dlio_train."
    if plan.scale == "full" and plan.file and not STOCK[options.workload].has_full_scale:
        yield (
            f"DLIO 2.0.0 cannot run {options.workload} at --scale=full. --scale=short writes its "
            "checkpoints at their real size."
        )


def _pace(plan: Plan) -> Iterator[str]:
    for kind in ("tensor", "pipeline"):
        if plan["checkpoint.num_layers"] % plan[f"checkpoint.{kind}_parallelism"]:
            yield f"checkpoint.num_layers must be a multiple of checkpoint.{kind}_parallelism."
    if plan["checkpoint.steps_between_checkpoints"] in (0, 1):
        yield "checkpoint.steps_between_checkpoints must be 2 or more, or -1 to go by epochs."
    if not plan["train.computation_time"]:
        yield "train.computation_time must be above 0, or there is no utilisation to measure."


def _reading(plan: Plan) -> Iterator[str]:
    kind, loader = plan["dataset.format"], plan["reader.data_loader"]
    has_own_loader = bool(plan.get("reader.data_loader_classname"))
    is_own = has_own_loader or plan.get("reader.reader_classname")
    if kind == "mmap_indexed_binary" and not is_own:
        yield "DLIO 2.0.0 reads no samples from mmap_indexed_binary files. Use indexed_binary."
    if kind not in _READS.get(loader, FORMATS) and not is_own:
        yield f"DLIO's {loader} loader cannot read {kind}. It reads: {', '.join(_READS[loader])}."
    if {loader, plan["framework"]} == {"pytorch", "tensorflow"}:
        yield f"DLIO's {loader} loader does not work with the framework {plan['framework']}."
    if loader == "custom" and not has_own_loader:
        yield "The loader `custom` needs reader.data_loader_classname."
    if has_own_loader and not plan.get("reader.data_loader_sampler"):
        yield "A loader plug-in needs reader.data_loader_sampler: index or iterative."
    batch = max(plan["reader.batch_size"], plan["reader.batch_size_eval"])
    if loader == "tensorflow" and kind != "tfrecord" and batch > _LARGEST_GENERATOR_BATCH:
        yield (
            f"DLIO 2.0.0's tensorflow loader never ends an epoch of {kind} with batches above "
            f"{_LARGEST_GENERATOR_BATCH}. Use --dlio_loader=pytorch."
        )
    if kind == "csv" and plan.get("dataset.compression") not in (None, "none"):
        yield "DLIO 2.0.0 does not find the compressed csv files that it writes."
    for part in ("train", "eval"):
        if plan.get(f"dataset.num_subfolders_{part}") == 1 and plan.options.generate:
            yield f"DLIO 2.0.0 cannot make one subfolder. Set dataset.num_subfolders_{part} to 0."


def _places(plan: Plan) -> Iterator[str]:
    options = plan.options
    place = options.data_dir or ""
    for flag, is_given, prefix in (
        ("--nodlio_generate", not options.generate, ""),
        ("--dlio_keep_data", options.keep_data, ""),
        ("--dlio_gcsfuse_flags", options.gcsfuse_flags, "gs://"),
        ("--dlio_s3_endpoint", options.s3_endpoint, "s3://"),
    ):
        if is_given and not (place and place.startswith(prefix)):
            yield f"{flag} needs --dlio_data_dir{f' with {prefix}' * bool(prefix)}."
    if not place.startswith("s3://"):
        return
    if (plan["dataset.format"], plan["reader.data_loader"]) != ("tfrecord", "tensorflow"):
        yield (
            "DLIO 2.0.0 reaches s3:// only with the format tfrecord and the tensorflow loader. "
            "For others, mount the bucket and give the mount point."
        )
    if plan["workflow.checkpoint"] and not options.checkpoint_dir:
        yield "With s3://, give --dlio_checkpoint_dir or --nodlio_checkpoint."


def _plugins(plan: Plan) -> Iterator[str]:
    folder = user_path(plan.options.plugin_dir) if plan.options.plugin_dir else None
    if folder and not folder.is_dir():
        yield f"--dlio_plugin_dir: {folder} is not a folder."
    for setting in _PLUGINS:
        if not (name := plan.get(setting)) or name.startswith("dlio_benchmark."):
            continue
        module = "/".join(name.split(".")[:-1])
        if not re.fullmatch(r"\w+(\.\w+)+", name):
            yield f"{setting}: expected MODULE.CLASS, got '{name}'."
        elif not folder:
            yield f"{setting}: give --dlio_plugin_dir, the folder that holds {module}.py."
        elif not any((folder / f"{module}{end}").is_file() for end in (".py", "/__init__.py")):
            yield f"{setting}: there is no {module}.py in {folder}."
