"""Gives a YAML file the members of a benchmark's module."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from accelbench import launch, metrics, runtimes
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.from_yaml import definition, devices, failures, options, readings, trains
from accelbench.benchmarks.training.metrics import LLAMA_ENGINE
from accelbench.config.flag_schema import FlagGroup, FlagSchema
from accelbench.config.specs import RunSpec
from accelbench.config.tree import Block, merge
from accelbench.config.user_config import benchmark_defaults
from accelbench.packages.devices import kind_of
from accelbench.parallel import in_parallel
from accelbench.registry import EntryPoint
from accelbench.remote.outages import Outages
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
    default: {{vm_spec: {machines}, vm_count: null}}
"""


class YamlBenchmark(ModuleType):
    def __init__(self, path: Path, entry: EntryPoint | None = None) -> None:
        """`entry` is for one that is installed, and not a user's own file."""
        self._definition = defined = definition.read(path)
        self._settings = settings = defined.settings
        super().__init__(settings.name)
        self.__file__ = str(path)
        self.files = () if entry else defined.every_file
        """What has to travel with the YAML file."""
        self.BENCHMARK_NAME = settings.name
        description = json.dumps(settings.description or f"From {path.name}.", ensure_ascii=False)
        machines = defined.root.child("machines").mapping()
        self.BENCHMARK_CONFIG = _CONFIG.format(
            name=settings.name,
            description=description,
            machines="{}" if machines else "*default_dual_core",
        )
        self.MAIN_METRICS = [each.name for each in defined.readings]
        self.METRICS = [
            metrics.Metric(each.name, each.unit, metrics.DIRECTIONS[each.better])
            for each in defined.readings
            if each.better
        ]
        if defined.trains:
            self.MAIN_METRICS = ["tokens_per_second"]
            self.METRICS += LLAMA_ENGINE.metrics
            self.RANKING = LLAMA_ENGINE.ranking
        if entry and entry.is_shipped:  # Its declarations have an entry point of their own.
            self.METRICS, self.RANKING = [], []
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

    def GetConfig(self, given: Block) -> Block:
        """Adds `machines` as it was read, so that a mistake in it is refused with its line."""
        group = Block()
        if (machines := self._definition.root.child("machines")).value:
            group.put("vm_spec", machines.value, machines.origin)
        defaults = benchmark_defaults(self.BENCHMARK_CONFIG, self.BENCHMARK_NAME)
        return merge(defaults, {"vm_groups": {"default": group}}, given)

    def CheckPrerequisites(self, config: RunSpec) -> None:
        self._definition.check()
        runtimes.check(config, image=self._settings.image)
        if self._definition.heeds_devices:
            devices.check_ordered(self._definition, config)

    def Prepare(self, spec: _Spec) -> None:
        spec.run_labels["code_version"] = self._definition.digest()
        if self._definition.heeds_devices:
            devices.choose(self._definition, spec)
        chosen = self._runtimes(spec)
        in_parallel(self._equip, spec.vms)
        runtimes.install(spec, chosen)
        if found := devices.chosen(spec):
            in_parallel(partial(devices.set_up, self._definition, found), chosen)
        if setup := self._definition.setup:
            launch.set_up(chosen, partial(self._program, spec, setup.argv), shown_as=setup.text)

    def Run(self, spec: _Spec) -> Iterator[list[Sample]]:
        return self._measure(spec, rejoins=False)

    def Resume(self, spec: _Spec) -> Iterator[list[Sample]]:
        return self._measure(spec, rejoins=True)

    def Cleanup(self, spec: _Spec) -> None:
        in_parallel(lambda runtime: runtime.clean_up(), self._runtimes(spec))

    def _measure(self, spec: _Spec, *, rejoins: bool) -> Iterator[list[Sample]]:
        defined, training = self._definition, self._definition.trains
        # After a break the lines come all at once, so their times say nothing.
        steps = trains.StepTimes(training.speed) if training and not rejoins else None
        outages = Outages(spec.vms)
        outputs = self._launch(spec, steps.read if steps else None)
        speed = [training.speed] if training else []
        found = readings.find([*defined.readings, *speed], outputs)
        labels = readings.find_labels(defined.labels, outputs)
        spec.run_labels |= labels
        yield list(self._samples(found[: len(defined.readings)], has_hosts=len(outputs) > 1))
        block = defined.root.child("labels")
        failures.require_all(
            found, [node for n, node in block.entries() if n not in labels], outputs[0]
        )
        if training and (used := devices.chosen(spec)):
            was_broken = outages.seconds(spec.vms[:1])
            spec.timed = steps.timed(spec.vms[0]) if steps and not was_broken else None
            training.check_shape(labels, spec.run_labels["scale"])
            values = options.variables(defined.options, spec.config.flags) | labels
            yield training.samples(spec, found[-1], values, used.devices)

    def _launch(
        self, spec: _Spec, on_line: Callable[[str], None] | None
    ) -> list[tuple[Path, Path]]:
        """Returns each machine's standard output and standard error."""
        chosen, command = self._runtimes(spec), self._definition.command
        stem = f"{spec.uuid[:8]}-run{spec.run_number}"  # A retry keeps the output of the last try.
        paths = [spec.output_folder / f"{stem}-host{index}.stdout" for index in range(len(chosen))]
        launcher = launch.LAUNCHERS[self._settings.launcher]
        argv = command.rank_argv if options.RANKS in self._definition.options else command.argv
        count = (devices.ranks_per_host(self._definition, spec.config) or 0) * len(chosen)
        if self._definition.trains and (used := devices.chosen(spec)):
            count = used.devices  # The speed of one is multiplied by this.
        if count and options.RANKS in self._definition.options:
            launcher = partial(launcher, count=count)  # type: ignore[call-arg]
        launcher(
            chosen,
            partial(self._program, spec, argv),
            name=f"command-{spec.run_number}",
            stdout_path=lambda host: paths[host.index],
            on_line=on_line,
            shown_as=command.text,
        )
        return [(path, path.with_suffix(".stderr")) for path in paths if path.exists()]

    def _runtimes(self, spec: _Spec) -> list[Runtime]:
        requirements, found = self._definition.requirements, devices.chosen(spec)
        if requirements and found and spec.config.software.uses_our_pins:
            pins = requirements.pins(found.kind)
            return [runtimes.choose(vm, spec.name, found.kind, own_pins=pins) for vm in spec.vms]
        return [runtimes.choose(vm, image=self._settings.image) for vm in spec.vms]

    def _equip(self, vm: Vm) -> None:
        if kind_of(vm) == "gpu":
            runtimes.require_driver(vm)
        folder, files = _working_folder(vm), self._definition.files
        vm.RemoteCommand(["mkdir", "-p", folder, *(folder / each.target.parent for each in files)])
        for each in files:
            if each.target.name:
                vm.PushFile(each.source, folder / each.target.parent)
            else:  # The YAML file's own folder.
                for entry in each.source.iterdir():
                    vm.PushFile(entry, folder)

    def _variables(self, spec: _Spec) -> dict[str, str]:
        variables = options.variables(self._definition.options, spec.config.flags)
        if found := devices.chosen(spec):
            variables |= found.variables()
        if scale := spec.run_labels.get("scale"):
            variables["ACCELBENCH_SCALE"] = scale
        return variables | trains.variables(scale) if self._definition.trains else variables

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
