"""Holds a run's devices to what its YAML file needs, before renting and again on the machines."""

from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.common import comparability
from accelbench.benchmarks.from_yaml import hardware, options
from accelbench.benchmarks.from_yaml.definition import Definition
from accelbench.benchmarks.from_yaml.hardware import Hardware
from accelbench.config.specs import RunSpec
from accelbench.packages import python_compiler, tpu_tooling
from accelbench.runtimes import Runtime
from accelbench.runtimes.environment import Environment


def check_ordered(defined: Definition, run: RunSpec) -> None:
    from accelbench.benchmarks.from_yaml import survey  # Other benchmarks start sooner for it.

    _check(defined, run, survey.as_ordered(run))


def choose(defined: Definition, spec: BenchmarkSpec[Any]) -> None:
    from accelbench.benchmarks.from_yaml import survey

    found = survey.as_found(spec.vms)
    _check(defined, spec.config, found)
    spec.hardware = _in_use(defined, spec.config, found, len(spec.vms))._asdict()
    if scale := hardware.scale_of(spec.config, defined.scales, found):
        comparability.set_scale(spec, scale, "it is not timed by MLPerf's rules")


def chosen(spec: BenchmarkSpec[Any]) -> Hardware | None:
    """None for a benchmark that does not heed its devices."""
    return Hardware(**kept) if (kept := getattr(spec, "hardware", None)) else None


def set_up(defined: Definition, found: Hardware, runtime: Runtime) -> None:
    if found.kind == "tpu" and not runtime.image:
        tpu_tooling.tune(runtime.vm)
    is_ours = isinstance(runtime, Environment)
    if found.kind != "cpu" and defined.needs.compiler and is_ours:
        python_compiler.ensure(runtime.vm, runtime.interpreter())


def ranks_per_host(defined: Definition, run: RunSpec) -> int | None:
    ranks = options.variables(defined.options, run.flags).get(options.RANKS)
    return int(ranks) if ranks else None


def _check(defined: Definition, run: RunSpec, found: Hardware | None) -> None:
    scale = hardware.scale_of(run, defined.scales, found)
    if found:
        hosts = sum(each.gpus.hosts if each.gpus else 1 for each in run.machines)
        defined.needs.check(run, _in_use(defined, run, found, hosts), scale)
        if defined.requirements and run.software.uses_our_pins:
            defined.requirements.pins(found.kind)
    if defined.trains:
        defined.trains.check(found, options.variables(defined.options, run.flags))


def _in_use(defined: Definition, run: RunSpec, found: Hardware, hosts: int) -> Hardware:
    """Without the devices that the launcher leaves idle. On a CPU, each rank counts as one."""
    if defined.settings.launcher == "once":
        return found._replace(devices=found.devices // hosts)
    if not (ranks := ranks_per_host(defined, run)):
        return found
    if found.kind != "cpu" and ranks * hosts > found.devices:
        if not defined.trains:
            return found
        raise errors.Config.InvalidValue(
            f"{run.name} takes a device for each of its {ranks * hosts} ranks, and the run "
            f"has {found.devices}. Lower --{run.name}_{options.RANKS}."
        )
    return found._replace(devices=ranks * hosts)
