"""The harness on a machine: its code, its image and its scratch path, all kept for the next run."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from accelbench import errors
from accelbench.benchmarks.inference import report
from accelbench.benchmarks.inference.nvidia import rounds
from accelbench.benchmarks.inference.nvidia.plan import Plan
from accelbench.benchmarks.vendors.description import digest
from accelbench.packages import docker, git_checkout, nvidia_docker
from accelbench.remote import limits
from accelbench.remote.vm import Vm

_log = logging.getLogger(__name__)

ACCURACY = "accuracy.txt"
_WORK = "/work"  # The harness has this path written into its scripts.
_LOGS = "build/logs"
# What its own `launch_docker` grants, less the user's home folder and the Docker socket.
_CONTAINER = (
    *("--rm", "--init", "--network=host", "--shm-size=32g", "--cap-add=SYS_ADMIN"),
    *("--security-opt=apparmor=unconfined", "--security-opt=seccomp=unconfined"),
    f"--workdir={_WORK}",
)
# A mark holds what its step was done for, and is absent while the step runs.
_MARKED = """
mark=$1 key=$2
shift 2
mkdir -p "${mark%/*}" && rm -f "$mark" && "$@" && printf %s "$key" >"$mark"
"""


class _User(NamedTuple):
    uid: str
    gid: str
    name: str
    group: str


@dataclass
class Places:
    """What Prepare finds out, and later stages need."""

    root: str
    scratch: str
    container: list[str] = field(default_factory=list)
    """The arguments of `docker run`, up to the image."""


class Workspace:
    def __init__(self, vm: Vm, plan: Plan, run_id: str, places: Places) -> None:
        self.vm, self.places = vm, places
        self._plan = plan
        self._run_name = f"accelbench-{digest(run_id)}"
        self._label = f"accelbench={self._run_name}"
        self._checkout = f"{places.root}/{plan.round.name}-{plan.commit[:12]}"
        self.folder = f"{self._checkout}/{rounds.FOLDER}"

    # The code

    def fetch(self) -> None:
        plan = self._plan
        parts = [f"{rounds.FOLDER}/{part}" for part in plan.round.parts]
        git_checkout.fetch(self.vm, plan.repository, plan.commit, self._checkout, parts)
        if not self.vm.TryRemoteCommand(["test", "-f", f"{self.folder}/Makefile"]):
            raise errors.Config.InvalidValue(
                f"{plan.repository} at {plan.commit[:12]} has no {rounds.FOLDER}/Makefile."
            )

    def read(self, path: str) -> str:
        return self.vm.RemoteCommand(["git", "-C", self.folder, "show", f"HEAD:./{path}"])[0]

    def paths(self, folder: str) -> list[str]:
        return self.vm.RemoteCommand(["git", "-C", self.folder, "ls-files", folder])[0].split()

    def write(self, files: Mapping[str, str], copies: Path) -> None:
        """`copies` keeps them among the run's logs."""
        for name, text in files.items():
            (copies / name).parent.mkdir(parents=True, exist_ok=True)
            (copies / name).write_text(text, encoding="utf-8")
            self.vm.RemoteCommand(["mkdir", "-p", f"{self.folder}/{name}".rpartition("/")[0]])
            self.vm.PushFile(copies / name, f"{self.folder}/{name}")

    # The container

    def provide_container(self, uuids: Sequence[str], options: Sequence[str]) -> None:
        vm, scratch = self.vm, self.places.scratch
        vm.Install("nvidia_docker")
        user = _User(*vm.RemoteCommand("id -u; id -g; id -un; id -gn")[0].splitlines())
        tag = digest(self._plan.commit, vm.software.container_image or "", *user)
        image, started = f"accelbench-inference:{tag}", time.monotonic()
        if not (was_cached := docker.has_image(vm, image)):
            vm.RemoteCommand(docker.command(vm, "tag", self._build_image(tag, user), image))
        self._note("build_image", started, was_cached=was_cached)
        docker.record_image(vm, image)
        docker.remove_at_the_end(vm, self._label)
        self.places.container = [
            *(*_CONTAINER, f"--label={self._label}", f"--user={user.uid}:{user.gid}"),
            *nvidia_docker.run_arguments(vm, uuids),
            *(f"--volume={self.folder}:{_WORK}", f"--volume={scratch}:{scratch}"),
            *(f"--env=MLPERF_SCRATCH_PATH={scratch}", *options, "--", image),
        ]

    def _build_image(self, tag: str, user: _User) -> str:
        vm, row = self.vm, self._plan.round
        plain, with_user = (name.format(tag) for name in row.images)
        if not vm.TryRemoteCommand("type -P make"):
            vm.InstallPackages("make")
        # As root, for Docker's sake, so the Makefile must be told whose account to add.
        make = ["make", f"--directory={self.folder}", f"DOCKER_TAG={tag}", *row.image_settings]
        make += [f"UID={user.uid}", f"GROUPID={user.gid}"]
        make = vm.as_root([*make, f"UNAME={user.name}", f"GROUPNAME={user.group}"])
        if ready := vm.software.container_image:
            if not docker.has_image(vm, ready):
                docker.pull(vm, ready)
            vm.RemoteCommand(docker.command(vm, "tag", "--", ready, plain))
        else:
            buildx = docker.command(vm, "buildx", "version")
            if row.needs_buildx and not vm.TryRemoteCommand(buildx):
                vm.InstallPackages("docker-buildx")
            _log.info("Building the image on %s. --container_image skips this.", vm.name)
            self._job("build_docker", [*make, "build_docker"], limit=limits.IMAGE)
        look_up = ["run", "--rm", "--network=none", "--entrypoint=id", plain, user.uid]
        if vm.TryRemoteCommand(docker.command(vm, *look_up)):  # Adding it twice fails.
            return plain
        self._job("docker_add_user", [*make, "docker_add_user"], limit=limits.IMAGE)
        return with_user

    def _in_container(self, target: str, *variables: str) -> list[str]:
        return docker.command(self.vm, "run", *self.places.container, "make", target, *variables)

    def _job(
        self,
        target: str,
        command: Sequence[str],
        name: str | None = None,
        log: Path | None = None,
        limit: limits.Limit | None = None,
    ) -> None:
        try:
            self.vm.RobustRemoteCommand(command, name=name, stdout_path=log, limit=limit)
        except errors.VirtualMachine.RemoteCommandError as error:
            # The message would show the start of our wrapper, and not which step it was.
            before, _, rest = str(error).partition("`")
            error.args = (f"{before}`make {target}`{rest.partition('`')[2]}",)
            raise

    # The steps

    def once(self, step: str, command: Sequence[str], mark: str, key: Sequence[str]) -> None:
        """Makes a target, unless `mark` says that it was made with the same `key`."""
        started, wanted = time.monotonic(), digest(*key)
        was_cached = self.vm.RemoteCommand(["cat", mark], ignore_failure=True)[0] == wanted
        if not was_cached:
            _log.info("On %s: make %s", self.vm.name, " ".join(command))
            marked = ["sh", "-c", _MARKED, "step", mark, wanted, *self._in_container(*command)]
            self._job(command[0], marked)
        self._note(step, started, was_cached=was_cached)

    def _note(self, step: str, started: float, *, was_cached: bool) -> None:
        seconds = time.monotonic() - started
        self.vm.pending_samples.append(report.step_sample(step, seconds, was_cached=was_cached))

    def run_harness(self, name: str, arguments: Sequence[str], into: Path) -> None:
        """Runs a test, or rejoins the one of that name, and brings LoadGen's logs."""
        logs = f"{_LOGS}/{self._run_name}/{name}"
        variables = (self._plan.run_args(*arguments), f"LOG_DIR={_WORK}/{logs}")
        into.mkdir(parents=True, exist_ok=True)
        try:
            command = self._in_container("run_harness", *variables)
            self._job("run_harness", command, f"harness-{name}", into / "stdout")
        except errors.VirtualMachine.RemoteCommandError as error:
            if type(error) is errors.VirtualMachine.RemoteCommandError:
                self._pull(logs, into)
            raise
        self._pull(logs, into)

    def _pull(self, logs: str, into: Path) -> None:
        """The folders between are named for the system, which only the harness knows."""
        find = ["find", f"{self.folder}/{logs}", "-type", "f"]
        for path in self.vm.RemoteCommand(find, ignore_failure=True)[0].splitlines():
            if (name := path.rpartition("/")[2]) in (report.SUMMARY, report.DETAIL, ACCURACY):
                self.vm.PullFile(into / name, path)

    def tidy(self) -> None:
        if self.places.container:
            docker.remove_containers(self.vm, self._label, ignore_failure=True)
        self.vm.RemoteCommand(["rm", "-rf", f"{self.folder}/{_LOGS}/{self._run_name}"])
