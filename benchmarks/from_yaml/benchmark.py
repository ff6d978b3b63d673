"""Gives a YAML file the members of a benchmark's module."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from accelbench import errors, launch, metrics, runtimes
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.from_yaml import definition, options, readings
from accelbench.config.flag_schema import FlagGroup, FlagSchema
from accelbench.config.specs import RunSpec
from accelbench.packages.devices import kind_of
from accelbench.parallel import in_parallel
from accelbench.remote.commands import last_lines
from accelbench.remote.ranks import Host
from accelbench.remote.vm import Vm
from accelbench.runtimes import Program, Runtime
from accelbench.sample import Sample

_log = logging.getLogger(__name__)
_Spec = BenchmarkSpec[Any]

_CONFIG = """
"{name}":
  description: {description}
  vm_groups:
    default: {{vm_spec: *default_dual_core, vm_count: null}}
"""
_TAIL_BYTES = 1 << 16


class YamlBenchmark(ModuleType):
    def __init__(self, path: Path) -> None:
        self._definition = defined = definition.read(path)
        self._settings = settings = defined.settings
        super().__init__(settings.name)
        self.__file__ = str(path)
        self.files = defined.files
        self.BENCHMARK_NAME = settings.name
        description = json.dumps(settings.description or f"From {path.name}.", ensure_ascii=False)
        self.BENCHMARK_CONFIG = _CONFIG.format(name=settings.name, description=description)
        self.MAIN_METRICS = [each.name for each in defined.readings]
        self.METRICS = [
            metrics.Metric(each.name, each.unit, metrics.DIRECTIONS[each.better])
            for each in defined.readings
            if each.better
        ]
        if minutes := settings.expected_minutes:
            self.ExpectedMinutes = lambda _: minutes
        flags = {each.name: each for each in defined.options.values()}
        self.flags = FlagGroup(settings.name, f"Flags of {path.name}.", flags)

    def add_flags_to(self, schema: FlagSchema) -> None:
        schema.add(self.flags)
        for name, each in self._definition.options.items():
            if schema.find(each.name) is not each:
                node = self._definition.root.child("options").child(name)
                raise node.invalid(f"there is a flag --{each.name} already. Choose another name.")

    def CheckPrerequisites(self, config: RunSpec) -> None:
        self._definition.check()
        runtimes.check(config, image=self._settings.image)

    def Prepare(self, spec: _Spec) -> None:
        spec.run_labels["code_version"] = self._definition.digest()
        chosen = self._runtimes(spec)
        in_parallel(self._equip, spec.vms)
        runtimes.install(spec, chosen)
        if setup := self._definition.setup:
            launch.set_up(chosen, partial(self._program, spec, setup.argv), shown_as=setup.text)

    def Run(self, spec: _Spec) -> Iterator[list[Sample]]:
        chosen, command = self._runtimes(spec), self._definition.command
        stem = f"{spec.uuid[:8]}-run{spec.run_number}"  # A retry keeps the output of the last try.
        paths = [spec.output_folder / f"{stem}-host{index}.stdout" for index in range(len(chosen))]
        launcher = launch.LAUNCHERS[self._settings.launcher]
        argv = command.rank_argv if options.RANKS in self._definition.options else command.argv
        if ranks := self._variables(spec).get(options.RANKS):
            launcher = partial(launcher, count=int(ranks) * len(chosen))  # type: ignore[call-arg]
        launcher(
            chosen,
            partial(self._program, spec, argv),
            name=f"command-{spec.run_number}",
            stdout_path=lambda host: paths[host.index],
            shown_as=command.text,
        )
        outputs = [(path, path.with_suffix(".stderr")) for path in paths if path.exists()]
        found = readings.find(self._definition.readings, outputs)
        yield list(self._samples(found, has_hosts=len(outputs) > 1))
        _require_all(found, outputs[0])

    Resume = Run

    def Cleanup(self, spec: _Spec) -> None:
        in_parallel(lambda runtime: runtime.clean_up(), self._runtimes(spec))

    def _runtimes(self, spec: _Spec) -> list[Runtime]:
        return [runtimes.choose(vm, image=self._settings.image) for vm in spec.vms]

    def _equip(self, vm: Vm) -> None:
        if kind_of(vm) == "gpu":
            runtimes.require_driver(vm)
        folder, files = _working_folder(vm), self.files
        vm.RemoteCommand(["mkdir", "-p", folder, *(folder / each.target.parent for each in files)])
        for each in files:
            if each.target.name:
                vm.PushFile(each.source, folder / each.target.parent)
            else:  # The YAML file's own folder.
                for entry in each.source.iterdir():
                    vm.PushFile(entry, folder)

    def _variables(self, spec: _Spec) -> dict[str, str]:
        return options.variables(self._definition.options, spec.config.flags)

    def _program(self, spec: _Spec, argv: list[str], host: Host) -> Program:
        scratch = host.vm.GetScratchDir()
        env = {
            "PYTHONUNBUFFERED": "1",
            "ACCELBENCH_SCRATCH": scratch,
            "ACCELBENCH_ADDRESSES": " ".join(vm.internal_ip for vm in spec.vms),
            **self._variables(spec),
        }
        folders = [scratch, *self._definition.mounts]
        return Program(argv, env, writes=folders, cwd=str(_working_folder(host.vm)))

    def _samples(self, found: Sequence[readings.Matches], *, has_hosts: bool) -> Iterator[Sample]:
        for matches in found:
            reading, kept = matches.reading, matches.kept
            if 0 < len(kept) < matches.count:
                _log.warning(
                    "%s matched %s times. A random %s of those become samples.",
                    *(reading.name, f"{matches.count:,}", f"{len(kept):,}"),
                )
            for match in kept:
                labels = {"launcher": self._settings.launcher, "match_index": match.position}
                if has_hosts:
                    labels["host_index"] = match.host
                if reading.last_is_result:
                    labels["final"] = match is matches.last[match.host]
                yield Sample(reading.name, match.value, reading.unit, labels)


def _working_folder(vm: Vm) -> Path:
    return Path(vm.transport.folder, "work")


def _require_all(found: Sequence[readings.Matches], output: tuple[Path, Path]) -> None:
    problems = []
    for each in found:
        if each.fault:
            problems.append(str(each.fault))
        elif not each.count:
            problems.append(each.reading.node.locate("not found in the output."))
        elif not each.has_result:
            problems.append(each.reading.node.locate("the last value is NaN or infinite."))
    if not problems:
        return
    error = errors.Benchmarks.RunError("\n".join(problems))
    endings = [f"{path} ends with:\n{text}" for path in output if (text := _ending(path))]
    error.add_note("\n".join(endings) or "The command printed nothing.")
    raise error


def _ending(path: Path) -> str:
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
        return last_lines(file.read().decode(errors="replace").rstrip())
