"""MNIST with PyTorch's DistributedDataParallel under MPI, read from one file through PnetCDF."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from posixpath import dirname
from typing import Any

from accelbench import errors, launch, progress, runtimes
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common import comparability
from accelbench.benchmarks.pnetcdf import inputs, log
from accelbench.benchmarks.pnetcdf.data_set import MNIST_NETCDF
from accelbench.benchmarks.pnetcdf.options import Options
from accelbench.benchmarks.training.estimates import SETUP_MINUTES
from accelbench.benchmarks.training.fixed_length import NOT_MLPERF
from accelbench.benchmarks.training.performance import MOST_INPUT_WAIT
from accelbench.config.specs import RunSpec
from accelbench.findings import Finding
from accelbench.packages import pnetcdf, python_environment, wheels
from accelbench.packages.devices import accelerators_of
from accelbench.parallel import in_parallel
from accelbench.remote import ranks
from accelbench.remote.vm import Vm
from accelbench.runtimes import Program, Runtime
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
DATA_SETS = (MNIST_NETCDF,)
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
    if config.software.uses_our_pins and any(
        each.abilities.is_controller for each in config.machines
    ):
        yield from pnetcdf.diagnose_here(may_use_installed=config.options.use_installed)


def CheckPrerequisites(config: RunSpec) -> None:
    if config.tpu_groups or not config.machines:
        raise errors.Config.InvalidValue(f"{BENCHMARK_NAME} needs machines with CPUs or GPUs.")
    if (count := config.options.ranks) < len(config.machines):
        raise errors.Config.InvalidValue(
            f"--pnetcdf_mnist_ranks is {count}, so some of the {len(config.machines)} machines "
            "would be idle."
        )
    inputs.check(config)
    runtimes.check(config, lambda has_gpu: _needs(config, has_gpu and _wants_gpus(config), None))
    if config.software.uses_our_pins and (folder := config.software.workload_wheels):
        wheels.find(folder, pnetcdf.BINDINGS_FILE)
    if problems := [each for each in Diagnose(config) if each.is_fine is False]:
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
    scale = software.scale or (with_gpus if has_gpus else "mini")
    comparability.set_scale(spec, scale, NOT_MLPERF)

    if has_gpus:
        in_parallel(runtimes.require_driver, spec.vms)
    chosen = _runtimes(spec)
    if software.uses_our_pins:  # The input is checked before anything is installed.
        files = inputs.stage(spec)
        spec.bindings = _install_pnetcdf(spec)
    else:
        runtimes.install(spec, chosen, partial(_needs, spec.config, has_gpus))
        files, spec.bindings = inputs.stage(spec), None
    spec.input_files = files or in_parallel(inputs.write_digits, chosen)
    ranks.prepare(spec.vms)


def _runtimes(spec: BenchmarkSpec[Options]) -> list[Runtime]:
    gpus = spec.accelerators_used
    return [runtimes.choose(vm, BENCHMARK_NAME, spec.device, gpus=gpus) for vm in spec.vms]


def _wants_gpus(config: RunSpec) -> bool:
    return not (config.options.cpu_only or config.software.cpu_stand_in)


def _needs(config: RunSpec, has_gpus: bool, vm: Vm | None) -> set[str]:
    names = {"numpy", "torch", "mpi4py", "pnetcdf_python", runtimes.MPIEXEC}
    return names | inputs.needs(config, vm) | ({"torch_cuda"} if has_gpus else set())


def _install_pnetcdf(spec: BenchmarkSpec[Options]) -> list[dict[str, Any]]:
    libraries = pnetcdf.libraries(spec.vms, may_use_installed=spec.options.use_installed)
    spec.run_labels["pnetcdf_version"] = libraries[0].version

    def install(index: int) -> dict[str, Any]:
        vm = spec.vms[index]
        environment = python_environment.ensure(vm, BENCHMARK_NAME, spec.device)
        vm.RemoteCommand(["bash", "-c", _WARM_UP, environment])
        return pnetcdf.bindings(vm, libraries[index], environment)._asdict()

    return in_parallel(install, range(len(spec.vms)))


def Run(spec: BenchmarkSpec[Options]) -> Iterator[Sample]:
    options, epochs = spec.options, _epochs(spec.options, spec.run_labels["scale"])
    path, chosen = spec.output_folder / f"result_{spec.run_number}.txt", _runtimes(spec)
    model = _model_path(spec, spec.vms[0])
    ours = [pnetcdf.Bindings(**each) for each in spec.bindings or ()]

    def program(host: ranks.Host) -> Program:
        file, bindings = spec.input_files[host.index], ours[host.index] if ours else None
        is_alone = host.count == 1 or host.vm.abilities.is_controller
        request = {name: getattr(options, name) for name in _PASSED_ON}
        request |= {"epochs": epochs, "device": spec.device, "model_path": model}
        request |= {"input_file": file, "bindings": bindings.folder if bindings else None}
        request["address"] = None if is_alone else host.address
        return chosen[host.index].python(
            *("-m", "mpi4py", *runtimes.module(BENCHMARK_NAME), json.dumps(request)),
            env=bindings.variables if bindings else {},
            reads=[dirname(file)],
        )

    said = launch.mpi(
        chosen,
        program,
        count=options.ranks,
        mpiexec=(lambda host: ours[host.index].mpiexec) if ours else None,
        name=f"{BENCHMARK_NAME}-{spec.run_number}",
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
    """All else that it leaves is in the cache, or goes with the run's folder."""
    in_parallel(lambda vm: runtimes.choose(vm).clean_up(), spec.vms)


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
