"""Lays flags and YAML over each other, in PKB's order, and gives the runs that result.

From low to high: a flag's default, `flags` in BENCHMARK_CONFIG, top-level `flags`, the benchmark's
`flags`, the zip, the matrix, the command line.
"""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Protocol

from accelbench import errors
from accelbench.config import matrix, secrets, selection, settings, static_hosts
from accelbench.config.abilities import Abilities
from accelbench.config.flag_schema import Flags, FlagSchema, values
from accelbench.config.groups import HARDWARE_FLAGS, GroupReader, scheduled_by
from accelbench.config.invocation import Invocation
from accelbench.config.options import Option, build, declared
from accelbench.config.specs import MachineSpec, RunSpec
from accelbench.config.tree import Block, Node, merge
from accelbench.config.user_config import UserConfig

_log = logging.getLogger(__name__)
_KEYS = ("description", "name", "flags", "vm_groups", "tpu_groups", "placement_group_specs")
_INVOCATION_FLAGS = declared(Invocation)


class Benchmark(Protocol):
    """What planning needs from a benchmark."""

    @property
    def defaults(self) -> Mapping[str, Any]: ...

    @property
    def options_class(self) -> type | None: ...

    @property
    def is_shipped(self) -> bool: ...

    def configure(self, user_config: Block, flags: Mapping[str, Any]) -> Mapping[str, Any]:
        """The whole config of one run."""


class Planner:
    def __init__(
        self,
        schema: FlagSchema,
        benchmarks: Mapping[str, Benchmark],
        users_own: Sequence[str],
        user: UserConfig,
        command_line: Flags,
        abilities_of: Callable[[str], Abilities],
    ) -> None:
        self._abilities_of = abilities_of
        self._schema = schema
        self._benchmarks = benchmarks
        self._users_own = users_own
        self._user = user
        top_level = schema.read(user.root.child("flags").entries())
        for name in ("benchmark_config_file", "config_override"):
            if name in top_level:
                raise top_level[name].node.invalid("this flag works only on the command line.")
        self.invocation = build(Invocation, values(top_level | command_line))
        self.flags = values(top_level | command_line)
        """Those that are set for the command as a whole."""
        self._top_level = _for_runs(top_level)
        self._command_line = _for_runs(command_line)
        self._read_pool = cache(static_hosts.from_file)
        self._warn = cache(_log.warning)
        self._counts: Counter[str] = Counter()
        self._hosts_dealt = 0

    def runs(self) -> list[RunSpec]:
        choices = selection.choose(
            self.invocation.benchmarks, self._user, self._benchmarks, self._users_own
        )
        for block in selection.benchmark_blocks(self._user, self._benchmarks):
            block.allow_keys([*_KEYS, *matrix.KEYS])
        copies = self.invocation.num_benchmark_copies
        points: list[tuple[selection.Choice, matrix.Point]] = []
        for choice in choices:
            points += [(choice, point) for point in self._expand(choice)]
            if len(points) * copies > matrix.MAX_RUNS:
                raise errors.Config.InvalidValue(
                    f"The plan has more than the limit of {matrix.MAX_RUNS:,} runs."
                )
        return [self._run(choice, point) for choice, point in points for _ in range(copies)]

    def _expand(self, choice: selection.Choice) -> list[matrix.Point]:
        choice.config.allow_keys([*_KEYS, *matrix.KEYS])
        defaults = choice.config._replace(value=self._benchmarks[choice.benchmark].defaults)
        return matrix.expand(
            choice.config._replace(value=merge(defaults.mapping(), choice.config.mapping())),
            self._schema,
            below=self._flags_in(defaults) | self._top_level | self._flags_in(choice.config),
            above=self._command_line,
            matrix_name=self.invocation.flag_matrix,
            zip_name=self.invocation.flag_zip,
        )

    def _flags_in(self, config: Node) -> Flags:
        return self._schema.read(config.child("flags").entries())

    def _run(self, choice: selection.Choice, point: matrix.Point) -> RunSpec:
        flags = point.flags
        benchmark = self._benchmarks[choice.benchmark]
        user_config = merge(choice.config.mapping())
        for key in matrix.KEYS:
            user_config.pop(key, None)
        user_config["flags"] = values(flags)
        config = choice.config._replace(value=benchmark.configure(user_config, values(flags)))
        config.allow_keys([*_KEYS, *matrix.KEYS])
        config.child("placement_group_specs").mapping()
        flags = flags | self._set_by_module(config, flags, benchmark) | self._command_line
        for name in flags.keys() & _INVOCATION_FLAGS.keys():
            raise flags[name].node.invalid(
                "this flag applies to the whole command. Move it to the top-level `flags`."
            )

        chosen = values(flags)
        reader = GroupReader(chosen, self._pool(chosen.get("static_vm_file")), self._abilities_of)
        run = RunSpec(
            name=choice.benchmark,
            label=choice.label,
            uid=self._next_uid(choice.benchmark),
            description=Option(name="description").read(config.child("description")) or "",
            flags=chosen,
            vm_groups=reader.groups(config, Node(benchmark.defaults), choice.config),
            options=build(benchmark.options_class, chosen) if benchmark.options_class else None,
            placement=build(settings.Machines, chosen),
            lifecycle=build(settings.Lifecycle, chosen),
            software=build(settings.Software, chosen),
            data=build(settings.Data, chosen),
            reporting=build(settings.Reporting, chosen),
            ssh=build(settings.Ssh, chosen),
            matrix_point={k: v for k, v in values(point.on_axes).items() if not secrets.are_in(v)},
            gpus=build(settings.Gpus, chosen),
        )
        self._hosts_dealt += len(run.machines)
        self._check(run, flags, reader)
        return run

    def _set_by_module(self, config: Node, flags: Flags, benchmark: Benchmark) -> Flags:
        """The flags that the module's GetConfig added or changed."""
        given = {**(benchmark.defaults.get("flags") or {}), **values(flags)}
        return self._schema.read(
            (name, node)
            for name, node in config.child("flags").entries()
            if name not in given or given[name] != node.value
        )

    def _next_uid(self, benchmark: str) -> str:
        self._counts[benchmark] += 1
        return f"{benchmark}{self._counts[benchmark] - 1}"

    def _pool(self, static_vm_file: str | None) -> list[MachineSpec]:
        pool = self._read_pool(static_vm_file) if static_vm_file else []
        if not pool or self.invocation.run_processes == 1:
            return pool
        first = self._hosts_dealt % len(pool)  # Runs that go at the same time get different hosts.
        return pool[first:] + pool[:first]

    def _check(self, run: RunSpec, flags: Flags, reader: GroupReader) -> None:
        if run.lifecycle.run_stage_time and run.lifecycle.run_stage_iterations > 1:
            raise flags["run_stage_time"].node.invalid("cannot go with run_stage_iterations.")
        if run.flags.get("num_vms", 1) > 1 and not reader.used_num_vms:
            self._warn(f"--num_vms has no effect on {run.label}: no group has `vm_count: null`.")
        clouds = {machine.cloud for machine in run.machines}
        if "cloud" not in run.flags and clouds == {run.placement.cloud}:  # Rented by default.
            for name in run.flags:
                if (option := self._schema.find(name)) and option.needs_cloud:
                    raise flags[name].node.invalid(f"this flag needs --cloud={option.needs_cloud}.")
        if run.placement.ip_addresses != "INTERNAL":
            self._check_external_addresses(run, flags["ip_addresses"].node)
        if run.gpus.changes_settings and (rootless := run.rootless_cloud):
            raise errors.Config.InvalidValue(
                f"Changing a GPU's settings takes root, which --cloud={rootless} does not use."
            )
        used = {"gpu_count"}.union(*(scheduled_by(machine.abilities) for machine in run.machines))
        if any(machine.abilities.selects_nodes for machine in run.machines):
            used.add("zone")
        unused = sorted(run.flags.keys() & HARDWARE_FLAGS - used)
        if unused and not run.rents_machines:
            names = ", ".join(f"--{name}" for name in unused)
            self._warn(f"{run.label} makes no cloud machine, so these have no effect: {names}.")

    def _check_external_addresses(self, run: RunSpec, flag: Node) -> None:
        rented = [machine for machine in run.machines if machine.abilities.is_rented]
        if self._benchmarks[run.name].is_shipped:
            self._warn(f"--ip_addresses has no effect on {run.label}, which uses internal ones.")
        elif any(run.ssh.via_internal_ip or not m.vm_spec.assign_external_ip for m in rented):
            raise flag.invalid(
                "with --ssh_via_internal_ip or --noassign_external_ip, machines are known only "
                "by their internal addresses."
            )


def _for_runs(flags: Flags) -> Flags:
    return {name: flag for name, flag in flags.items() if name not in _INVOCATION_FLAGS}
