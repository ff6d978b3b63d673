"""The harness on a machine: a copy of the image's, and its scratch path, kept for the next run."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from accelbench import errors, launch, runtimes
from accelbench.benchmarks.inference import report
from accelbench.benchmarks.inference.nvidia.plan import Plan
from accelbench.files import digest
from accelbench.remote import limits
from accelbench.remote.vm import Vm
from accelbench.runtimes import Mount, Program
from accelbench.runtimes.docker import Docker

_log = logging.getLogger(__name__)

ACCURACY = "accuracy.txt"
_WORK = "/work"  # The harness has this path written into its scripts.
_LOGS = "build/logs"
# What its own `launch_docker` grants, less the user's home folder and the Docker socket.
_GRANTS = (
    "--cap-add=SYS_ADMIN",
    *("--security-opt=apparmor=unconfined", "--security-opt=seccomp=unconfined"),
)
# Prints the round, where the harness tells it, and a checksum that differs between builds.
_INSPECT = f"""
cd {_WORK} && test -f Makefile -a -d build/harness || exit 0
echo "$(cat VERSION 2>/dev/null || echo "$0")"
find . -type f -printf '%p %s %T@\\n' | sort | cksum
"""
# A mark holds what its step was done for, and is absent while the step runs.
_MARK = 'mkdir -p "${0%/*}" && printf %s "$1" >"$0"'


@dataclass
class Setup:
    """What Prepare finds out, and later stages need."""

    scratch: str
    gpus: Sequence[str]
    data: str = ""
    """The folder with what the harness cannot download, unless that is in the scratch path."""
    folder: str = ""
    """The copy of the harness, which keeps its settings, engines and logs."""
    variables: Mapping[str, str] = field(default_factory=dict)


class Workspace:
    def __init__(self, vm: Vm, plan: Plan, run_id: str, setup: Setup) -> None:
        self.vm, self.setup = vm, setup
        self._plan = plan
        self._logs = f"{_LOGS}/accelbench-{digest(run_id)}"
        self._runtime = runtimes.choose(vm, gpus=setup.gpus or None)
        if isinstance(docker := self._runtime, Docker):
            self._runtime = replace(docker, as_login=True, options=(*docker.options, *_GRANTS))

    # The image

    def install(self, root: str) -> None:
        """The harness writes among its own files, so it runs from a copy under `root`."""
        vm, plan = self.vm, self._plan
        self._runtime.install(plan.config.data.root)
        found, _, build = self._in_image("sh", "-c", _INSPECT, plan.round.name).partition("\n")
        if found != plan.round.name:
            holds = f"the harness {found}, not {plan.round.name}" if found else "no built harness"
            raise errors.Config.InvalidValue(
                f"--container_image: {_WORK} of {self._runtime.image} holds {holds}. "
                + plan.round.instructions
            )
        image = vm.labels.get("container_image_id") or vm.labels["container_image"]
        folder = f"{root}/{plan.round.name}-{digest(image, build)}"
        if not vm.TryRemoteCommand(["test", "-e", mark := f"{folder}/.accelbench"]):
            _log.info("Copying the harness out of its image on %s.", vm.name)
            vm.RemoteCommand(["mkdir", "-p", folder])
            copy = Program(["cp", "-RfT", "--preserve=timestamps", _WORK, folder], writes=[folder])
            vm.RobustRemoteCommand(self._runtime.command(copy), limit=limits.TRANSFER)
            vm.RemoteCommand(["touch", mark])
        self.setup.folder = folder

    def read(self, path: str) -> str:
        return self._in_image("cat", f"{_WORK}/{path}")

    def paths(self, folder: str) -> list[str]:
        found = self._in_image("find", f"{_WORK}/{folder}", "-type", "f")
        return [path.removeprefix(f"{_WORK}/") for path in found.splitlines()]

    def _in_image(self, *argv: str) -> str:
        return self.vm.RemoteCommand(self._runtime.command(Program(argv)))[0]

    def write(self, files: Mapping[str, str], copies: Path) -> None:
        """`copies` keeps them among the run's logs."""
        for name, text in files.items():
            (copies / name).parent.mkdir(parents=True, exist_ok=True)
            (copies / name).write_text(text, encoding="utf-8")
            path = f"{self.setup.folder}/{name}"
            self.vm.RemoteCommand(["mkdir", "-p", path.rpartition("/")[0]])
            self.vm.PushFile(copies / name, path)

    # The steps

    def _make(self, *arguments: str) -> Program:
        setup = self.setup
        by_hand = self._plan.model.by_hand if setup.data else ()
        data = [Mount(f"{setup.data}/{each}", f"{setup.scratch}/{each}") for each in by_hand]
        return Program(
            ["make", *arguments],
            {"MLPERF_SCRATCH_PATH": setup.scratch, **setup.variables},
            writes=[Mount(setup.folder, _WORK), setup.scratch, *data],
            cwd=_WORK,
        )

    def once(self, step: str, arguments: Sequence[str], mark: str, key: Sequence[str]) -> None:
        """Makes a target, unless `mark` says that it was made with the same `key`."""
        vm, started, wanted = self.vm, time.monotonic(), digest(*key)
        was_cached = vm.RemoteCommand(["cat", mark], ignore_failure=True)[0] == wanted
        if not was_cached:
            _log.info("On %s: make %s", vm.name, " ".join(arguments))
            vm.RemoteCommand(["rm", "-f", mark])
            make = self._runtime.command(self._make(*arguments))
            vm.RobustRemoteCommand(make, shown_as=f"make {arguments[0]}")
            vm.RemoteCommand(["sh", "-c", _MARK, mark, wanted])
        seconds = time.monotonic() - started
        vm.pending_samples.append(report.step_sample(step, seconds, was_cached=was_cached))

    def run_harness(self, name: str, arguments: Sequence[str], into: Path) -> None:
        """Runs a test, or rejoins the one of that name, and brings LoadGen's logs."""
        logs = f"{self._logs}/{name}"
        make = self._make("run_harness", self._plan.run_args(*arguments), f"LOG_DIR={_WORK}/{logs}")
        into.mkdir(parents=True, exist_ok=True)
        try:
            launch.once(
                [self._runtime],
                make,
                name=f"harness-{name}",
                stdout_path=into / "stdout",
                shown_as="make run_harness",
            )
        except errors.VirtualMachine.RemoteCommandError:
            self._pull(logs, into)
            raise
        self._pull(logs, into)

    def _pull(self, logs: str, into: Path) -> None:
        """The folders between are named for the system, which only the harness knows."""
        find = ["find", f"{self.setup.folder}/{logs}", "-type", "f"]
        for path in self.vm.RemoteCommand(find, ignore_failure=True)[0].splitlines():
            if (name := path.rpartition("/")[2]) in (report.SUMMARY, report.DETAIL, ACCURACY):
                self.vm.PullFile(into / name, path)

    def clean_up(self) -> None:
        self._runtime.clean_up()
        if self.setup.folder:
            self.vm.RemoteCommand(["rm", "-rf", f"{self.setup.folder}/{self._logs}"])
