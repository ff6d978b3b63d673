"""A submission on one machine: its code, its image, and the way to start it."""

import logging
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from accelbench import errors
from accelbench.benchmarks.vendors.description import Submission, digest
from accelbench.packages import docker, git_checkout, nvidia_docker
from accelbench.remote import limits
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

# Settings travel under a prefix, so that they act on nothing of ours and sudo lets them pass.
_PREFIX = "ACCELBENCH_SET_"
# They are set before the config, which may derive others from them, and after, so that they win.
_START = """
_apply() {
    for _name in "${!ACCELBENCH_SET_@}"; do export "${_name#ACCELBENCH_SET_}=${!_name}"; done
}
cd "$1" || exit
_config=$2 _tools=$3 _command=("${@:4}")
set --
_apply
if [ -n "$_config" ]; then source "./$_config" >&2; _apply; fi
PATH=${_tools:+$_tools:}$PATH exec "${_command[@]}"
"""
# `docker exec -it` insists that its input is a terminal. The far end stays open and silent.
_ON_A_TERMINAL = """
import os, signal, sys
far, near = os.openpty()
os.set_inheritable(far, True)
os.dup2(near, 0)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""
# Launchers call Docker without sudo. The label lets Cleanup find what a killed one left.
# Their `--gpus all` becomes the GPUs of the run.
_DOCKER = """#!/bin/bash
if [ "$1" = run ]; then
    words=(run --label={label})
    shift
    until [[ $# = 0 || $1 = -- || $1 = --gpus* ]]; do words+=("$1"); shift; done
    if [[ $1 = --gpus && $2 = all ]]; then set -- {gpus} "${{@:3}}"
    elif [[ $1 = --gpus=all ]]; then set -- {gpus} "${{@:2}}"; fi
    set -- "${{words[@]}}" "$@"
fi
exec {docker} "$@"
"""
# Launchers up to v3.0 call this, and NVIDIA no longer ships it.
_NVIDIA_DOCKER = """#!/bin/bash
if [[ $1 = run && " $*" != *" --gpus"* ]]; then set -- run {gpus} "${{@:2}}"; fi
exec "${{0%/*}}/docker" "$@"
"""


class Workspace:
    def __init__(self, vm: Vm, submission: Submission, run_id: str) -> None:
        self.vm = vm
        self._submission = submission
        self._name = f"submission-{digest(run_id, vm.name)}"
        self._label = f"accelbench={self._name}"
        self._root = f"{self._place()}/{self._name}"
        self._tools, self._logs = f"{self._root}/bin", f"{self._root}/logs"
        self._folder = str(PurePosixPath(self._root, "code", submission.folder))

    def _place(self) -> str:
        return self.vm.GetScratchDir()

    def fetch(self) -> None:
        vm, submission = self.vm, self._submission
        _log.info("Fetching %s of %s.", submission.folder, submission.repository)
        folder = PurePosixPath(submission.folder)
        self._check_out(vm)
        at = f"{submission.repository} at {submission.commit[:12]}"
        if not vm.TryRemoteCommand(["test", "-d", self._folder]):
            raise errors.Config.InvalidValue(f"{at} has no folder {folder}.")
        for name in filter(
            None, (submission.config, submission.dockerfile, submission.batch_script)
        ):
            if not vm.TryRemoteCommand(["test", "-f", f"{self._folder}/{name}"]):
                present = vm.RemoteCommand(["ls", self._folder])[0].splitlines()
                alike = ", ".join(each for each in present if each[:6] == name[:6])
                raise errors.Config.InvalidValue(
                    f"{at} has no {folder / name}.{f' It has: {alike}.' * bool(alike)}"
                )

    def _check_out(self, vm: Vm) -> None:
        submission, code = self._submission, f"{self._root}/code"
        if submission.packages:
            vm.InstallPackages(" ".join(submission.packages))
        folder = str(PurePosixPath(submission.folder))
        git_checkout.fetch(vm, submission.repository, submission.commit, code, [folder])

    def read_setting(self, name: str, settings: Mapping[str, str]) -> str:
        """Its value as the command will see it."""
        command = self._start(["printenv", name], tools="")
        return self.vm.RemoteCommand(command, ignore_failure=True, env=_packed(settings))[0].strip()

    def provide_image(self) -> str:
        """Returns its name."""
        self.vm.Install("nvidia_docker" if self._submission.accelerator == "gpu" else "docker")
        self._install_tools()
        return self._docker_image()

    def _docker_image(self) -> str:
        """Builds or pulls it, unless the machine has it."""
        vm, submission = self.vm, self._submission
        ready = vm.software.container_image or submission.image
        recipe = (submission.commit, submission.folder, submission.dockerfile or "")
        image = ready or f"accelbench-{submission.benchmark}:{digest(*recipe)}"
        if not docker.has_image(vm, image):
            if ready:
                docker.pull(vm, image)
            else:
                _log.info("Building the image on %s. --container_image skips this.", vm.name)
                build = ["build", "--network=host", f"--tag={image}"]
                build += [f"--file={self._folder}/{submission.dockerfile}", self._folder]
                vm.RobustRemoteCommand(docker.command(vm, *build), limit=limits.IMAGE)
        docker.record_image(vm, image)
        return image

    def _install_tools(self) -> None:
        vm = self.vm
        docker.remove_at_the_end(vm, self._label)
        remove = vm.as_root(["rm", "-rf", self._root])
        vm.set_undo("the submission's files", remove, removes_files=True)
        real = vm.RemoteCommand("type -P docker")[0].strip()
        # `--env=NAME` takes its value from the client's own environment.
        client = [real] if vm.system.is_root else ["sudo", "-n", "--preserve-env", real]
        is_gpu = self._submission.accelerator == "gpu"
        gpus = nvidia_docker.run_arguments(vm) if is_gpu else ["--gpus=all"]
        programs = {
            "docker": _DOCKER.format(
                label=self._label, docker=shlex.join(client), gpus=shlex.join(gpus)
            ),
            "nvidia-docker": _NVIDIA_DOCKER.format(gpus=shlex.join(self._device_arguments())),
        }
        for name, text in programs.items():
            self._write_tool(name, text)

    def _write_tool(self, name: str, text: str) -> None:
        write = 'mkdir -p "${0%/*}" && printf %s "$1" >"$0" && chmod 755 "$0"'
        self.vm.RemoteCommand(["sh", "-c", write, f"{self._tools}/{name}", text])

    def _device_arguments(self) -> list[str]:
        """For our `docker`, which puts the run's GPUs in place of `all`."""
        if self._submission.accelerator == "gpu":
            return ["--gpus=all"]
        return ["--privileged"] * (self._submission.accelerator == "tpu")

    def logs_folder(self, run_number: int) -> str:
        return f"{self._logs}/{run_number}"

    def launch(
        self, run_number: int, settings: Mapping[str, str], image: str, data: str, output: Path
    ) -> None:
        """Runs the command to its end, or rejoins it. Its standard output goes to `output`."""
        submission, variables = self._submission, _packed(settings)
        command = self._command(run_number, list(variables), image, data)
        self.vm.RemoteCommand(["mkdir", "-p", self.logs_folder(run_number)])
        try:
            self.vm.RobustRemoteCommand(
                command, env=variables, name=f"train-{run_number}", stdout_path=output
            )
        except errors.VirtualMachine.RemoteCommandError as error:
            # The message would show our wrapper, where the user looks for the submission's command.
            before, _, rest = str(error).partition("`")
            if after := rest.partition("...`")[2]:
                error.args = (f"{before}`{shlex.join(submission.command)}`{after}",)
            raise

    def _command(self, run_number: int, variables: list[str], image: str, data: str) -> list[str]:
        submission = self._submission
        command = self._start(submission.command, self._tools * submission.starts_container)
        if image and not submission.starts_container:
            options = ["--rm", "--init", "--network=host", "--ipc=host"]
            options += [*self._device_arguments(), *["--tty"] * submission.terminal]
            options += [f"--volume={self._root}:{self._root}", f"--entrypoint={command[0]}"]
            options += [docker.mount(data, is_read_only=True)] * bool(data)
            options += [f"--env={name}" for name in variables]
            command = [f"{self._tools}/docker", "run", *options, "--", image, *command[1:]]
        elif submission.terminal:
            command = ["python3", "-I", "-c", _ON_A_TERMINAL, *command]
        return command

    def _start(self, command: Sequence[str], tools: str) -> list[str]:
        config = self._submission.config or ""
        return ["bash", "-c", _START, "submission", self._folder, config, tools, *command]

    def pull_logs(self, run_number: int, into: Path) -> list[Path]:
        if not (pattern := self._submission.logs):
            return []
        folder = self.logs_folder(run_number)
        find = ["find", folder, "-type", "f", "-name", pattern, "-printf", r"%P\0"]
        names = sorted(self.vm.RemoteCommand(find)[0].split("\0")[:-1])
        for name in names:
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            self.vm.PullFile(into / name, f"{folder}/{name}")
        return [into / name for name in names]

    def remove(self) -> None:
        """The image stays, for the next run."""
        vm, remove = self.vm, ["rm", "-rf", self._root]
        if vm.TryRemoteCommand(["test", "-d", self._tools]):
            docker.remove_containers(vm, self._label, ignore_failure=True)
            remove = vm.as_root(remove)  # Containers write as root.
        vm.RemoteCommand(remove)


def _packed(settings: Mapping[str, str]) -> dict[str, str]:
    return {_PREFIX + name: value for name, value in settings.items()}
