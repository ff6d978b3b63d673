"""A cube's image and containers, in the Docker engine of one machine."""

import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from accelbench import errors
from accelbench.benchmarks.cubes import arguments
from accelbench.benchmarks.cubes.arguments import Place, outermost
from accelbench.benchmarks.cubes.definition import DIRECTORY, FILE, Cube, Task
from accelbench.benchmarks.cubes.sources import input_problem
from accelbench.config import secrets
from accelbench.packages import docker, nvidia_docker
from accelbench.packages.devices import accelerators_of
from accelbench.remote import limits
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

_SHOWN_LINES = 8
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
"$@"
echo $? $(($(date +%s%N) - start)) >"$record/end"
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


def check_local() -> None:
    if not shutil.which("docker"):
        raise errors.Config.InvalidValue(
            "mlcube needs Docker, and --cloud=Local installs nothing. Install it so that "
            "`docker version` works without sudo, or use another machine."
        )


class Engine:
    def __init__(self, vm: Vm, run_id: str) -> None:
        self._vm = vm
        self._label = f"accelbench-cube={run_id}"
        self._folder = f"{vm.GetScratchDir()}/mlcube-{run_id}"
        self.tree = f"{self._folder}/tree"
        """Where the cube's files belong."""

    def install(self, cube: Cube) -> None:
        vm, needed = self._vm, cube.accelerator_count
        if needed and (count := self._count_gpus()) < needed:
            raise errors.Config.InvalidValue(
                f"The cube's accelerator_count is {needed}, and {vm.name} has {count} GPUs. "
                "Use another machine, or change --mlcube_accelerator_count."
            )
        if vm.may_use_root:
            vm.Install("nvidia_docker" if needed else "docker")
        docker.record_version(vm)
        remove = self._privileged(["rm", "-rf", self._folder])
        vm.set_undo("the cube's files", remove, removes_files=True)

    def _count_gpus(self) -> int:
        found = accelerators_of(self._vm)
        return found.count if found and found.kind == "gpu" else 0

    def provide_image(self, cube: Cube, place: Place) -> None:
        vm, image, strategy = self._vm, cube.docker.image, cube.docker.build_strategy
        if strategy == "always" or not docker.has_image(vm, image):
            build_file = place.build_file(cube.docker)
            if strategy != "pull" and vm.TryRemoteCommand(["test", "-f", build_file]):
                _log.info("Building %s on %s.", image, vm.name)
                vm.RobustRemoteCommand(
                    docker.command(vm, *arguments.build(cube.docker, place)), limit=limits.IMAGE
                )
            elif strategy == "always":
                raise errors.Config.InvalidValue(
                    f"The build strategy is 'always', but there is no {build_file}."
                )
            else:
                self._pull(image, strategy)
        docker.record_image(vm, image)

    def _pull(self, image: str, strategy: str) -> None:
        try:
            docker.pull(self._vm, image)
        except errors.VirtualMachine.RemoteCommandError:
            if strategy == "pull":
                _log.warning("To build the image instead, pass --mlcube_build_strategy=auto.")
            raise

    def run(self, cube: Cube, task: Task, place: Place, job: str, logs: Path) -> Finished:
        """Rejoins the `job` if it was started before. Its logs come back even if it fails."""
        vm, record = self._vm, f"{self._folder}/{job}"
        task = self._with_kinds(task, place)
        make_folders = ["mkdir", "-p", record, *map(place.mounted_for, task.parameters)]
        if not vm.TryRemoteCommand(make_folders):  # Docker would make them root's.
            vm.RemoteCommand(self._privileged(make_folders))
        gpus = nvidia_docker.run_arguments(vm) if cube.accelerator_count else []
        docker.remove_at_the_end(vm, self._label)
        words = arguments.run(cube, task, place, self._label, gpus)
        command = docker.command(vm, *self._with_secrets_in_a_file(words, f"{record}/secrets"))
        stdout_path = logs / "stdout.log"
        stdout, stderr = vm.RobustRemoteCommand(
            ["bash", "-c", _TIMED, task.name, record, *command], stdout_path=stdout_path, name=job
        )
        status, nanoseconds = map(int, vm.RemoteCommand(["cat", f"{record}/end"])[0].split())

        self._gather(record, _outputs(task, place), f"{job}-logs")
        vm.PullFile(f"{logs}/", f"{record}/outputs")
        if status:
            meaning = f" ({_MEANINGS[status]})" if status in _MEANINGS else ""
            last_words = secrets.hidden(stderr.strip() or stdout).splitlines()[-_SHOWN_LINES:]
            raise errors.Benchmarks.RunError(
                f"The task '{task.name}' failed with exit status {status}{meaning}. See {logs}"
                + "".join(f"\n  {line[:300]}" for line in last_words)
            )
        return Finished(nanoseconds / 1e9, stdout_path, logs / "outputs")

    def _with_secrets_in_a_file(self, words: Sequence[str], path: str) -> list[str]:
        """Every user of the machine can read a command line."""
        (verb, *rest), assignments = arguments.apart_from_secrets(words)
        if not assignments:
            return [verb, *rest]
        write = ["sh", "-c", 'umask 077; printenv TEXT >"$0"', path]
        self._vm.RemoteCommand(write, env={"TEXT": "\n".join(assignments)})
        return [verb, f"--env-file={path}", *rest]

    def _gather(self, record: str, outputs: Sequence[str], job: str) -> None:
        """As a job, so that a resumed run does not take a later task's logs for this one's."""
        owner = self._vm.RemoteCommand(["id", "-u"])[0].strip()
        gather = self._privileged(["bash", "-c", _GATHER, "gather-logs", record, owner, *outputs])
        if complaints := self._vm.RobustRemoteCommand(gather, name=job)[1].splitlines():
            _log.warning("Some of the task's logs may be missing: %s", complaints[0])

    def _with_kinds(self, task: Task, place: Place) -> Task:
        """An earlier task may have made an input, so only now can its kind be seen."""
        paths = [place.of(each) for each in task.parameters]
        probe = self._privileged(["sh", "-c", _KINDS, "kinds", *paths])
        kinds, parameters = self._vm.RemoteCommand(probe)[0].splitlines(), []
        for each, path, found in zip(task.parameters, paths, kinds, strict=True):
            if not each.is_output and (problem := input_problem(task.name, each, path, found)):
                raise errors.Benchmarks.RunError(f"On {self._vm.name}: {problem}")
            parameters.append(replace(each, kind=each.kind or found))
        return replace(task, parameters=tuple(parameters))

    def remove_containers(self) -> None:
        docker.remove_containers(self._vm, self._label, ignore_failure=True)

    def remove_files(self) -> None:
        vm, remove = self._vm, self._privileged(["rm", "-rf", self._folder])
        if vm.TryRemoteCommand(remove):
            return
        if image := vm.labels.get("container_image"):  # Without sudo, only a container is root.
            options = ["--rm", "--user=0", "--entrypoint=rm", f"--volume={self._folder}:/cube"]
            vm.TryRemoteCommand(docker.command(vm, "run", *options, image, "-rf", "/cube/tree"))
        vm.RemoteCommand(remove)

    def _privileged(self, words: Sequence[str]) -> list[str]:
        """What a container writes belongs to root."""
        return self._vm.as_root(words) if self._vm.may_use_root else list(words)


def _outputs(task: Task, place: Place) -> list[str]:
    """Names and paths in turn, without an output that another one holds."""
    names = {place.of(each): each.name for each in task.parameters if each.is_output}
    outer = outermost(names)
    return [word for path in names if path in outer for word in (names[path], path)]
