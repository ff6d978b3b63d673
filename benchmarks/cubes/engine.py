"""A cube's image and containers, in the Docker engine of one machine."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from accelbench import errors, launch
from accelbench.benchmarks.cubes import arguments
from accelbench.benchmarks.cubes.arguments import Place, outermost
from accelbench.benchmarks.cubes.definition import DIRECTORY, FILE, Cube, Task
from accelbench.benchmarks.cubes.sources import input_problem
from accelbench.packages.devices import accelerators_of
from accelbench.remote.vm import Vm
from accelbench.runtimes import Program, Runtime
from accelbench.runtimes.docker import Build, Docker

_log = logging.getLogger(__name__)

_MEANINGS = {
    125: "Docker could not start it",
    126: "a program could not be run",
    127: "a program was not found",
    137: "it was killed, perhaps for lack of memory",
}
_KINDS = f"""
for path; do
    if [ -d "$path" ]; then echo {DIRECTORY}; elif [ -e "$path" ]; then echo {FILE}; else echo; fi
done"""
# The clock is the machine's, so that neither a lost link nor a new controller changes the time.
_TIMED = """
record=$1
shift
mkdir -p "$record/outputs" && touch "$record/start" || exit
start=$(date +%s%N)
"$@" || exit
echo $(($(date +%s%N) - start)) >"$record/end"
"""
# Outputs hold whole data sets, so only what this task wrote, and looks like a log, is read.
_GATHER = r"""
record=$1 owner=$2
shift 2
marks=':::MLL|:::MLPv0|MLPerf Results Summary|Running DLIO|"train_au_mean_percentage"'
while [ $# -gt 0 ]; do
    to=$record/outputs/$1 from=$2
    shift 2
    if [ -f "$from" ] && [ "$from" -nt "$record/start" ] && grep -qE "$marks" "$from"; then
        case $from in *.txt | *.log | *.out | *.json) end= ;; *) end=.log ;; esac
        mkdir -p "$to" && cp "$from" "$to/${from##*/}$end"
    elif [ -d "$from" ]; then
        mkdir -p "$to" && cd "$from" && find . -type f -cnewer "$record/start" \( \
            -name 'result_*.txt' -o -name 'result_*.txt.gz' -o -name accuracy.txt \
            -o -name scaling.json -o \
            \( -name '*.txt' -o -name '*.log' -o -name '*.out' -o -name '*summary*.json' \) \
            -exec grep -qE "$marks" {} \; \) -print0 |
            xargs -0r cp --parents --no-preserve=mode -t "$to"
    fi
done
chown -R "$owner" "$record/outputs"
"""


class Finished(NamedTuple):
    seconds: float
    stdout: Path
    outputs: Path
    """A folder with the MLPerf logs that the task wrote, under each output's name."""


class Engine:
    def __init__(self, vm: Vm, run_id: str) -> None:
        self._vm = vm
        self._folder = f"{vm.GetScratchDir()}/mlcube-{run_id}"
        self.tree = f"{self._folder}/tree"
        """Where the cube's files belong."""

    def _docker(self, cube: Cube | None = None) -> Docker:
        """Cleanup may come before the cube was read."""
        if not cube:
            return Docker(self._vm, self._vm.labels.get("container_image", ""), gpus=())
        return Docker(self._vm, cube.docker.image, None if cube.accelerator_count else ())

    def install(self, cube: Cube, place: Place) -> None:
        vm, needed, docker = self._vm, cube.accelerator_count, self._docker(cube)
        found = accelerators_of(vm) if needed else None
        if (count := found.count if found and found.kind == "gpu" else 0) < needed:
            raise errors.Config.InvalidValue(
                f"The cube's accelerator_count is {needed}, and {vm.name} has {count} GPUs. "
                "Use another machine, or change --mlcube_accelerator_count."
            )
        remove = vm.as_root_if_allowed(["rm", "-rf", self._folder])
        vm.set_undo("the cube's files", remove, removes_files=True)
        strategy, build_file = cube.docker.build_strategy, place.build_file(cube.docker)
        if strategy != "pull" and vm.TryRemoteCommand(["test", "-f", build_file]):
            docker.build = Build(arguments.build(cube.docker, place), strategy == "always")
        elif strategy == "always":
            raise errors.Config.InvalidValue(
                f"The build strategy is 'always', but there is no {build_file}."
            )
        docker.install_engine()
        try:
            docker.provide_image()
        except errors.VirtualMachine.RemoteCommandError as error:
            if strategy == "pull":
                error.add_note("To build the image instead, pass --mlcube_build_strategy=auto.")
            raise

    def run(self, cube: Cube, task: Task, place: Place, job: str, logs: Path) -> Finished:
        """Rejoins the `job` if it was started before. Its logs come back even if it fails."""
        vm, record = self._vm, f"{self._folder}/{job}"
        task = self._with_kinds(task, place)
        make_folders = ["mkdir", "-p", record, *map(place.mounted_for, task.parameters)]
        if not vm.TryRemoteCommand(make_folders):  # Docker would make them root's.
            vm.RemoteCommand(vm.as_root_if_allowed(make_folders))
        docker = self._docker(cube)
        words = arguments.run(cube, task, place, docker.device_options())
        words, variables = arguments.apart_from_secrets(words)
        command = docker.run(*words, env=variables)
        timed = Program(["bash", "-c", _TIMED, task.name, record, *command])
        stdout_path, failure = logs / "stdout.log", None
        try:
            launch.once([Runtime(vm)], timed, name=job, stdout_path=stdout_path)
        except errors.VirtualMachine.RemoteCommandError as error:
            failure = error
        self._gather(record, _outputs(task, place), f"{job}-logs")
        vm.PullFile(f"{logs}/", f"{record}/outputs")
        if failure:
            status = failure.exit_status
            meaning = f" ({_MEANINGS[status]})" if status in _MEANINGS else ""
            raise errors.Benchmarks.RunError(
                f"The task '{task.name}' failed with exit status {status}{meaning}. See {logs}\n"
                + failure.last_lines
            )
        nanoseconds = int(vm.RemoteCommand(["cat", f"{record}/end"])[0])
        return Finished(nanoseconds / 1e9, stdout_path, logs / "outputs")

    def _gather(self, record: str, outputs: Sequence[str], job: str) -> None:
        """As a job, so that a resumed run does not take a later task's logs for this one's."""
        owner = self._vm.RemoteCommand(["id", "-u"])[0].strip()
        script = ["bash", "-c", _GATHER, "gather-logs", record, owner, *outputs]
        gather = self._vm.as_root_if_allowed(script)  # What a container writes belongs to root.
        if complaints := self._vm.RobustRemoteCommand(gather, name=job)[1].splitlines():
            _log.warning("Some of the task's logs may be missing: %s", complaints[0])

    def _with_kinds(self, task: Task, place: Place) -> Task:
        """An earlier task may have made an input, so only now can its kind be seen."""
        paths = [place.of(each) for each in task.parameters]
        probe = self._vm.as_root_if_allowed(["sh", "-c", _KINDS, "kinds", *paths])
        kinds, parameters = self._vm.RemoteCommand(probe)[0].splitlines(), []
        for each, path, found in zip(task.parameters, paths, kinds, strict=True):
            if not each.is_output and (problem := input_problem(task.name, each, path, found)):
                raise errors.Benchmarks.RunError(f"On {self._vm.name}: {problem}")
            parameters.append(replace(each, kind=each.kind or found))
        return replace(task, parameters=tuple(parameters))

    def remove_containers(self) -> None:
        self._docker().clean_up()

    def remove_files(self) -> None:
        self._docker().remove_folder(self._folder)


def _outputs(task: Task, place: Place) -> list[str]:
    """Names and paths in turn, without an output that another one holds."""
    names = {place.of(each): each.name for each in task.parameters if each.is_output}
    outer = outermost(names)
    return [word for path in names if path in outer for word in (names[path], path)]
