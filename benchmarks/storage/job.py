"""DLIO on a run's machines: its environment, its command, and the files that it leaves."""

import glob
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from accelbench import errors
from accelbench.benchmark_spec import BenchmarkSpec
from accelbench.benchmarks.storage import settings
from accelbench.benchmarks.storage.options import Options
from accelbench.benchmarks.storage.plan import Plan
from accelbench.benchmarks.storage.sizing import Files
from accelbench.benchmarks.storage.target import Target, clients
from accelbench.files import user_path
from accelbench.packages import python_environment
from accelbench.parallel import in_parallel
from accelbench.remote import ranks
from accelbench.remote.vm import Vm

_NEED_DALI = ("dali", "native_dali", "synthetic")
_WITHOUT_CHECKPOINTS = {  # Or DLIO would still allocate them.
    "workflow.checkpoint": False,
    "checkpoint.model_size": 0,
    "checkpoint.optimization_groups": (),
    "checkpoint.layer_parameters": (),
}


def install(vm: Vm, plan: Plan, mpiexec: str | None) -> dict[str, Any]:
    """Returns what `Job` needs to know of the machine. `mpiexec` goes with the user's Python."""
    if vm.system.cpu_arch != "x86_64" and not vm.software.workload_python:
        raise errors.Benchmarks.UnsupportedConfigError(
            f"DLIO 2.0.0's dependencies are built for x86_64, and {vm.name} is "
            f"{vm.system.cpu_arch}."
        )
    pins = "dlio/dali" if plan["reader.data_loader"] in _NEED_DALI else "dlio"
    plugins = ""
    if plan.options.plugin_dir:
        plugins = f"{vm.transport.folder}/dlio-plugins"
        vm.RemoteCommand(["rm", "-rf", plugins])
        vm.PushFile(user_path(plan.options.plugin_dir).resolve(), plugins)
    return {
        "python": python_environment.command(vm, pins, "cpu"),
        "mpiexec": mpiexec or f"{python_environment.ensure(vm, pins, 'cpu')}/bin/mpiexec",
        "plugins": plugins,
    }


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
    """Needs the attributes `programs` and `data_name` on the spec."""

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
        vm, address = self._vms[0], self._target.address(name)
        vm.RobustRemoteCommand(
            [*self._program(vm)["python"], *python_environment.module(vm, "dlio.s3"), address],
            env=environment(self._spec.options),
        )

    def _launch(
        self,
        vms: Sequence[Vm],
        name: str,
        count: int,
        files: Files,
        changes: settings.Settings,
        on_line: Callable[[str], None] | None = None,
    ) -> None:
        plan = self._plan

        def command(host: ranks.Host) -> list[str]:
            program, output = self._program(host.vm), _output(host.vm, name)
            values = plan.changes | changes
            values |= {
                "dataset.num_files_train": files.train,
                "dataset.num_files_eval": files.valid,
            }
            values |= self._folders(host.vm, output, writes_checkpoints=changes["workflow.train"])
            return [
                *(*program["python"], "-m", "mpi4py", *python_environment.module(host.vm, "dlio")),
                program["plugins"],
                f"workload={plan.file}" if plan.file else "~workload",
                *settings.as_overrides(values),
                f"hydra.run.dir={settings.for_hydra(output)}",
            ]

        ranks.run(
            vms,
            command,
            name=f"dlio-{name}",
            mpi=ranks.Mpi(count, lambda host: self._program(host.vm)["mpiexec"]),
            env=environment(plan.options, traces=plan.options.trace and changes["workflow.train"]),
            on_line=on_line,
        )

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

    def _program(self, vm: Vm) -> Any:
        return self._spec.programs[self._vms.index(vm)]

    def _fetch_ranks_files(self, vm: Vm, name: str, folder: Path) -> None:
        """Not the machine's log, which would pass for a second run."""
        for pattern in ("*_output.json", *["trace-*"] * self._plan.options.trace):
            vm.PullFile(folder, f"{glob.escape(_output(vm, name))}/{pattern}")


def _output(vm: Vm, name: str) -> str:
    return f"{vm.transport.folder}/dlio/{name}"
