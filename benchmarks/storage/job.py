"""DLIO on a run's machines: its environment, its command, and the files that it leaves."""

import glob
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from accelbench import errors, launch, runtimes
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.storage import needs, settings
from accelbench.benchmarks.storage.options import Options
from accelbench.benchmarks.storage.plan import Plan
from accelbench.benchmarks.storage.sizing import Files
from accelbench.benchmarks.storage.target import Target, clients
from accelbench.files import user_path
from accelbench.parallel import in_parallel
from accelbench.remote import ranks
from accelbench.remote.vm import Vm
from accelbench.runtimes import Program, Runtime

_NEED_DALI = ("dali", "native_dali", "synthetic")
_WITHOUT_CHECKPOINTS = {  # Or DLIO would still allocate them.
    "workflow.checkpoint": False,
    "checkpoint.model_size": 0,
    "checkpoint.optimization_groups": (),
    "checkpoint.layer_parameters": (),
}


def install(spec: BenchmarkSpec[Options], plan: Plan) -> None:
    def copy_plugins(vm: Vm) -> None:
        vm.RemoteCommand(["rm", "-rf", _plugins(vm)])
        vm.PushFile(user_path(str(plan.options.plugin_dir)).resolve(), _plugins(vm))

    vms = clients(spec)
    for vm in vms:
        if vm.software.uses_our_pins and vm.system.cpu_arch != "x86_64":
            raise errors.Benchmarks.UnsupportedConfigError(
                f"DLIO 2.0.0's dependencies are built for x86_64, and {vm.name} is "
                f"{vm.system.cpu_arch}."
            )
    runtimes.install(spec, [_runtime(vm, plan) for vm in vms], lambda _: needs.of(plan))
    if plan.options.plugin_dir:
        in_parallel(copy_plugins, vms)


def _runtime(vm: Vm, plan: Plan) -> Runtime:
    """As the login, since shared storage may refuse root, and the data must stay the user's."""
    workload = "dlio/dali" if plan["reader.data_loader"] in _NEED_DALI else "dlio"
    return runtimes.choose(vm, workload, gpus=(), as_login=True)


def _plugins(vm: Vm) -> str:
    return f"{vm.transport.folder}/dlio-plugins"


def environment(options: Options, *, traces: bool = False) -> dict[str, str]:
    found = {
        "CUDA_VISIBLE_DEVICES": "",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "DFTRACER_ENABLE": str(int(traces)),  # It is on unless it is told otherwise.
    }
    if traces:
        found |= {"DFTRACER_INC_METADATA": "1", "DFTRACER_TRACE_COMPRESSION": "0"}
    return found | ({"S3_ENDPOINT": options.s3_endpoint} if options.s3_endpoint else {})


class Job:
    """Needs the attribute `data_name` on the spec."""

    def __init__(self, spec: BenchmarkSpec[Options], plan: Plan) -> None:
        self._spec = spec
        self._plan = plan
        self._target = Target(spec)
        self._vms = clients(spec)

    def generate(self, vms: Sequence[Vm], files: Files, processes: int) -> None:
        """The machines must share the storage."""
        if "indexed_binary" in self._plan["dataset.format"] and processes >= sum(files):
            vms, processes = vms[:1], 1  # DLIO's ranks would share each file, and ruin its index.
        changes = {"workflow.generate_data": True, "workflow.train": False, **_WITHOUT_CHECKPOINTS}
        changes["train.total_training_steps"] = -1  # DLIO would count the writers as accelerators.
        self._launch(vms, "generate", processes, files, changes)

    def train(
        self, files: Files, accelerators: int, on_epoch: Callable[[int], None]
    ) -> tuple[Path, dict[str, Any]]:
        """Returns the folder with DLIO's output, and what the observer found."""
        name, observed = f"run_{self._spec.run_number}", {}

        def read(line: str) -> None:
            if line.startswith(('{"epoch": ', '{"hosts": ')):
                observed.update(message := json.loads(line))
                if "epoch" in message:
                    on_epoch(message["epoch"])

        changes = {"workflow.generate_data": False, "workflow.train": True}
        folder = self._spec.output_folder / name
        self._launch(self._vms, name, accelerators, files, changes, read)
        self._vms[0].PullFile(f"{folder.parent}/", _output(self._vms[0], name))
        in_parallel(lambda vm: self._fetch_ranks_files(vm, name, folder), self._vms[1:])
        return folder, observed

    def remove_from_s3(self, name: str) -> None:
        runtime = _runtime(self._vms[0], self._plan)
        arguments = [*runtimes.module("dlio.s3"), self._target.address(name)]
        program = runtime.python(*arguments, env=environment(self._spec.options))
        runtime.vm.RobustRemoteCommand(runtime.command(program))

    def _launch(
        self,
        vms: Sequence[Vm],
        name: str,
        count: int,
        files: Files,
        changes: settings.Settings,
        on_line: Callable[[str], None] | None = None,
    ) -> None:
        plan, chosen = self._plan, [_runtime(vm, self._plan) for vm in vms]
        env = environment(plan.options, traces=plan.options.trace and changes["workflow.train"])

        def program(host: ranks.Host) -> Program:
            output = _output(host.vm, name)
            values = plan.changes | changes
            values |= {
                "dataset.num_files_train": files.train,
                "dataset.num_files_eval": files.valid,
            }
            values |= self._folders(host.vm, output, writes_checkpoints=changes["workflow.train"])
            return chosen[host.index].python(
                *("-m", "mpi4py", *runtimes.module("dlio")),
                _plugins(host.vm) if plan.options.plugin_dir else "",
                f"workload={plan.file}" if plan.file else "~workload",
                *settings.as_overrides(values),
                f"hydra.run.dir={settings.for_hydra(output)}",
                env=env,
                writes=self._target.mounts(host.vm),
            )

        launch.mpi(chosen, program, count=count, name=f"dlio-{name}", on_line=on_line)

    def _folders(self, vm: Vm, output: str, *, writes_checkpoints: bool) -> settings.Settings:
        target = self._target
        is_wanted = writes_checkpoints and self._plan["workflow.checkpoint"]
        found = {
            "output.folder": output,
            "dataset.data_folder": target.folder(vm, self._spec.data_name),
            "checkpoint.checkpoint_folder": target.checkpoints(vm)
            if is_wanted
            else _output(vm, "no_checkpoints"),
        }
        if target.scheme == "s3":
            # With this back end DLIO makes no folder, not even for checkpoints.
            vm.RemoteCommand(["mkdir", "-p", found["checkpoint.checkpoint_folder"]])
            found |= {"storage.storage_type": "s3", "storage.storage_root": target.bucket}
        return found

    def _fetch_ranks_files(self, vm: Vm, name: str, folder: Path) -> None:
        """Not the machine's log, which would pass for a second run."""
        for pattern in ("*_output.json", *["trace-*"] * self._plan.options.trace):
            vm.PullFile(folder, f"{glob.escape(_output(vm, name))}/{pattern}")


def _output(vm: Vm, name: str) -> str:
    return f"{vm.transport.folder}/dlio/{name}"
