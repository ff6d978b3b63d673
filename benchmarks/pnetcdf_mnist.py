"""MNIST with PyTorch's DistributedDataParallel under MPI, read from one file through PnetCDF."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from accelbench import errors, progress
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.pnetcdf import inputs, log
from accelbench.benchmarks.pnetcdf.options import Options
from accelbench.benchmarks.training.estimates import SETUP_MINUTES
from accelbench.benchmarks.training.fixed_length import NOT_MLPERF
from accelbench.benchmarks.training.implementation import not_comparable
from accelbench.benchmarks.training.performance import MOST_INPUT_WAIT
from accelbench.config.settings import LOCAL, SLURM
from accelbench.config.specs import RunSpec
from accelbench.findings import Finding
from accelbench.packages import micromamba, pnetcdf, python_environment, user_python, workload
from accelbench.packages.devices import accelerators_of
from accelbench.parallel import in_parallel
from accelbench.remote import ranks
from accelbench.remote.vm import Vm
from accelbench.sample import Sample

_log = logging.getLogger(__name__)

BENCHMARK_NAME = "pnetcdf_mnist"
BENCHMARK_CONFIG = """
pnetcdf_mnist:
  description: Trains on MNIST with PyTorch under MPI, reading one file through PnetCDF.
  vm_groups:
    default:
      vm_count: null
      vm_spec:
        GCP: {machine_type: n2-standard-8, boot_disk_size: 50}
        AWS: {machine_type: m6i.2xlarge, zone: us-west-2, boot_disk_size: 50}
"""
MAIN_METRICS = ("Accuracy", "Loss", "Examples Per Second")

_EPOCHS = {"mini": 3, "short": 1, "full": 14}
_MINI_TARGET = 95
_MINUTES_AN_EPOCH = 2
_RECIPE = ("batch_size", "epochs", "learning_rate", "gamma", "single_pass")
_PASSED_ON = (*_RECIPE, "test_batch_size", "seed", "log_interval")
# Or on a first run every rank would compile the same thousand modules.
_WARM_UP = """
test -e "$0"/lib/python*/site-packages/torch/_dynamo/__pycache__ ||
    "$0/bin/python" -I -c 'import torch._dynamo'
"""

DataSets, OtherData = inputs.datasets, inputs.other_data


def Diagnose(config: RunSpec) -> Iterator[Finding]:
    if config.software.workload_python:  # It has the bindings, so nothing is built.
        return
    if any(machine.cloud == LOCAL for machine in config.machines):
        yield from pnetcdf.diagnose_here(may_use_installed=config.options.use_installed)
    if micromamba.own():
        return
    for machine in config.machines:
        os_type = machine.os_type or "ubuntu2404"
        if machine.host or machine.cloud == SLURM or machine.vm_spec.image:
            detail = "There is no micromamba here to copy to machines that lack PnetCDF."
            yield Finding("PnetCDF", None, detail, micromamba.HOW_TO_GET)
        elif machine.cloud != LOCAL and not pnetcdf.is_packaged_for(os_type):
            detail = f"{os_type} has no recent package of it, and there is no micromamba to copy."
            yield Finding("PnetCDF", False, detail, micromamba.HOW_TO_GET)


def CheckPrerequisites(config: RunSpec) -> None:
    if config.tpu_groups or not config.machines:
        raise errors.Config.InvalidValue(f"{BENCHMARK_NAME} needs machines with CPUs or GPUs.")
    if (count := config.options.ranks) < len(config.machines):
        raise errors.Config.InvalidValue(
            f"--pnetcdf_mnist_ranks is {count}, so some of the {len(config.machines)} machines "
            "would be idle."
        )
    inputs.check(config)
    workload.refuse_image(config)
    user_python.check(config, lambda has_gpu: _needs(config, has_gpu and _wants_gpus(config), None))
    if wheels := config.software.workload_wheels:
        python_environment.check_wheels(wheels)
        pnetcdf.source_in(wheels)
    if problems := [each for each in dict.fromkeys(Diagnose(config)) if each.is_fine is False]:
        raise errors.Setup.MissingExecutableError(
            " ".join(f"{each.subject}: {each.detail} {each.remedy}" for each in problems)
        )


def ExpectedMinutes(config: RunSpec) -> float:
    each = _MINUTES_AN_EPOCH * _epochs(config.options, config.software.scale or "full")
    return SETUP_MINUTES + config.lifecycle.minutes_of_runs(each)


def Prepare(spec: BenchmarkSpec[Options]) -> None:
    software = spec.config.software
    has_gpus = _wants_gpus(spec.config) and all(in_parallel(accelerators_of, spec.vms))
    spec.device = "cuda" if has_gpus else "cpu"
    spec.accelerators_used = None if has_gpus else ()
    with_gpus = "full" if inputs.is_given(spec.config) else "short"
    scale = spec.run_labels["scale"] = software.scale or (with_gpus if has_gpus else "mini")
    not_comparable(spec, NOT_MLPERF)
    _log.info("Scale: %s (not comparable with MLPerf results).", scale)

    if has_gpus:
        in_parallel(workload.need_driver, spec.vms)
    if software.workload_python:
        spec.installed, files = _in_users_python(spec), inputs.stage(spec)
    else:
        files, spec.installed = inputs.stage(spec), _in_our_environment(spec)

    def give_input(index: int) -> None:
        vm, installed = spec.vms[index], spec.installed[index]
        file = files[index] if files else inputs.write_digits(vm, installed["python"])
        installed["paths"]["input_file"] = file

    in_parallel(give_input, range(len(spec.vms)))
    ranks.prepare(spec.vms)


def _wants_gpus(config: RunSpec) -> bool:
    return not (config.options.cpu_only or config.software.cpu_stand_in)


def _needs(config: RunSpec, has_gpus: bool, vm: Vm | None) -> set[str]:
    names = {"numpy", "torch", "mpi4py", "pnetcdf_python", user_python.MPIEXEC}
    return names | inputs.needs(config, vm) | ({"torch_cuda"} if has_gpus else set())


def _in_users_python(spec: BenchmarkSpec[Options]) -> list[dict[str, Any]]:
    found = user_python.require(spec.vms, partial(_needs, spec.config, spec.device == "cuda"))
    spec.run_labels |= user_python.labels(found)
    return [
        {
            "python": python_environment.command(vm, BENCHMARK_NAME, spec.device),
            "mpiexec": each.mpiexec,
            "paths": {"bindings": None},
        }
        for vm, each in zip(spec.vms, found, strict=True)
    ]


def _in_our_environment(spec: BenchmarkSpec[Options]) -> list[dict[str, Any]]:
    libraries = pnetcdf.libraries(spec.vms, may_use_installed=spec.options.use_installed)
    spec.run_labels["pnetcdf_version"] = libraries[0].version

    def install(index: int) -> dict[str, Any]:
        vm, library = spec.vms[index], libraries[index]
        environment = python_environment.ensure(vm, BENCHMARK_NAME, spec.device)
        bindings = pnetcdf.bindings(vm, library, environment)
        python = python_environment.command(vm, BENCHMARK_NAME, spec.device, bindings.variables)
        vm.RemoteCommand(["bash", "-c", _WARM_UP, environment])
        paths = {"bindings": bindings.folder}
        return {"python": python, "mpiexec": library.mpiexec, "paths": paths}

    return in_parallel(install, range(len(spec.vms)))


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    options, epochs = spec.options, _epochs(spec.options, spec.run_labels["scale"])
    path, model = (
        spec.output_folder / f"result_{spec.run_number}.txt",
        _model_path(spec, spec.vms[0]),
    )

    def command(host: ranks.Host) -> list[str]:
        installed = spec.installed[host.index]
        request = {name: getattr(options, name) for name in _PASSED_ON} | installed["paths"]
        request |= {"epochs": epochs, "device": spec.device, "model_path": model}
        request["address"] = None if host.count == 1 or host.vm.is_local else host.address
        program = ["-m", "mpi4py", *python_environment.module(host.vm, BENCHMARK_NAME)]
        return [*installed["python"], *program, json.dumps(request)]

    said = ranks.run(
        spec.vms,
        command,
        name=f"{BENCHMARK_NAME}-{spec.run_number}",
        mpi=ranks.Mpi(options.ranks, lambda host: spec.installed[host.index]["mpiexec"]),
        stdout_path=path,
        on_line=partial(_show_progress, epochs),
    )
    result = log.parse(said, ranks=options.ranks, epochs=epochs)
    spec.run_labels |= result.facts | {"train_epochs": epochs}
    if spec.device != "cpu":
        spec.run_labels["input_bound"] = result.input_wait > MOST_INPUT_WAIT
    if model:
        spec.vms[0].PullFile(kept := spec.output_folder / model.rpartition("/")[2], model)
        _log.info("The model is in %s.", kept)
    if _has_target(spec) and result.accuracy < _MINI_TARGET:
        raise errors.Benchmarks.RunError(
            f"It did not learn: {result.accuracy:.1f}% is short of {_MINI_TARGET}%. See {path}"
        )
    yield from result.samples()


Resume = Run


def Cleanup(spec: BenchmarkSpec[Options]) -> None:
    """What it leaves is in the cache, or goes with the run's folder."""


def _epochs(options: Options, scale: str) -> int:
    return 1 if options.single_pass else options.epochs or _EPOCHS[scale]


def _model_path(spec: BenchmarkSpec[Options], vm: Vm) -> str | None:
    path = f"{vm.transport.folder}/mnist_cnn_{spec.run_number}.pt"
    return path if spec.options.save_model else None


def _has_target(spec: BenchmarkSpec[Options]) -> bool:
    """Only our own recipe on our own digits is known to reach it."""
    usual = {name: getattr(Options, name) for name in _RECIPE}
    is_usual = replace(spec.options, **usual) == spec.options
    return is_usual and spec.run_labels["scale"] == "mini" and not inputs.is_given(spec.config)


def _show_progress(epochs: int, line: str) -> None:
    if (event := log.parse_line(line)) and event["event"] == "step":
        done = round(event["epoch"] - 1 + event["done"] / event["of"], 2)
        progress.report("training", done, epochs, f"epochs, loss {event['loss']:.4f}")
    elif event and event["event"] == "epoch":
        note = f"epochs, {event['correct']:,} of {event['test_examples']:,} correct"
        progress.report("training", event["epoch"], epochs, note)
