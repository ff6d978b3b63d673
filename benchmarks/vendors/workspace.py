"""A submission on one machine: its code, its image, and the way to start it."""

import json
import logging
import shlex
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from accelbench import errors, runtimes
from accelbench.benchmarks.vendors.description import Submission
from accelbench.config.specs import RunSpec
from accelbench.files import digest
from accelbench.packages import git_checkout
from accelbench.remote.vm import Vm
from accelbench.runtimes import Program, Runtime
from accelbench.runtimes.docker import Build, Docker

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
_CACHE_EVENT = """
printf ':::MLLOG {"namespace": "", "time_ms": %s, "event_type": "POINT_IN_TIME", %s}\\n' \\
    "$(date +%s%3N)" '"key": "cache_clear", "value": '"$1"', "metadata": {}' >"$0"
"""


class Workspace:
    def __init__(self, vm: Vm, submission: Submission, run_id: str, run: RunSpec) -> None:
        self.vm = vm
        self._submission, self._run = submission, run
        self._name = f"submission-{digest(run_id, vm.name)}"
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
                hint = f" It has: {alike}." if alike else ""
                raise errors.Config.InvalidValue(f"{at} has no {folder / name}.{hint}")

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

    @property
    def _build(self) -> Build | None:
        if not (dockerfile := self._submission.dockerfile):
            return None
        names = [f"--tag={self._submission.image_name}", f"--file={self._folder}/{dockerfile}"]
        return Build(["--network=host", *names, self._folder])

    @cached_property
    def _runtime(self) -> Runtime:
        submission = self._submission
        if not submission.has_image:
            return Runtime(self.vm)
        gpus = () if submission.accelerator == "none" else None
        runtime = runtimes.choose(self.vm, image=submission.image_name, gpus=gpus)
        if isinstance(runtime, Docker):
            runtime.build = self._build
            if submission.terminal:
                runtime.options = [*runtime.options, "--tty"]
        return runtime

    def provide_image(self) -> str:
        """Returns its name."""
        vm, runtime = self.vm, self._runtime
        runtime.install(self._run.data.root)
        if vm.abilities.may_use_root:  # Containers write as root.
            remove = vm.as_root(["rm", "-rf", self._root])
            vm.set_undo("the submission's files", remove, removes_files=True)
        if self._submission.starts_container and isinstance(runtime, Docker):
            self._install_clients(runtime)
        return self._submission.image_name

    def _install_clients(self, docker: Docker) -> None:
        vm, is_gpu = self.vm, self._submission.accelerator == "gpu"
        docker.remove_at_the_end()
        client = [vm.RemoteCommand("type -P docker")[0].strip()]
        if vm.abilities.may_use_root and not vm.system.is_root:
            # `--env=NAME` takes its value from the client's own environment.
            client = ["sudo", "-n", "--preserve-env", *client]
        devices, every_gpu = shlex.join(docker.device_options()), "--gpus=all"
        self._write_tool(
            "docker",
            _DOCKER.format(
                label=docker.label, docker=shlex.join(client), gpus=devices if is_gpu else every_gpu
            ),
        )
        self._write_tool(
            "nvidia-docker", _NVIDIA_DOCKER.format(gpus=every_gpu if is_gpu else devices)
        )

    def _write_tool(self, name: str, text: str) -> None:
        self.vm.write_private(f"{self._tools}/{name}", text)

    def note_caches(self, were_cleared: bool) -> None:
        """Writes MLPerf's event on the machine, where a controller that rejoins finds it too."""
        value = json.dumps(were_cleared)
        self.vm.RemoteCommand(["sh", "-c", _CACHE_EVENT, f"{self._root}/cache-event", value])

    def cache_event(self) -> bytes:
        read = ["cat", f"{self._root}/cache-event"]
        return self.vm.RemoteCommand(read, ignore_failure=True)[0].encode()

    def logs_folder(self, run_number: int) -> str:
        return f"{self._logs}/{run_number}"

    @property
    def command_runtime(self) -> Runtime:
        """A launcher or a batch script runs on the host, and starts its own containers."""
        is_launcher = self._submission.starts_container or self._submission.batch_script
        return Runtime(self.vm) if is_launcher else self._runtime

    def program(self, run_number: int, settings: Mapping[str, str], data: str) -> Program:
        """Also makes the run's folder for logs."""
        self.vm.RemoteCommand(["mkdir", "-p", self.logs_folder(run_number)])
        reads = [data] if data else []
        return Program(self._command(run_number), _packed(settings), reads, [self._root])

    def _command(self, run_number: int) -> list[str]:
        submission = self._submission
        argv = self._start(submission.command, self._tools if submission.starts_container else "")
        if submission.terminal and not isinstance(self.command_runtime, Docker):
            return ["python3", "-I", "-c", _ON_A_TERMINAL, *argv]
        return argv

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
        self._runtime.clean_up()
        if isinstance(self._runtime, Docker):
            self._runtime.remove_folder(self._root)
        else:
            self.vm.RemoteCommand(["rm", "-rf", self._root])


def _packed(settings: Mapping[str, str]) -> dict[str, str]:
    return {_PREFIX + name: value for name, value in settings.items()}
