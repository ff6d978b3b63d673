"""The machine as a benchmark sees it. Its methods keep PKB's names."""

import itertools
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypedDict, Unpack

from accelbench import errors
from accelbench.config.settings import Software
from accelbench.remote import commands, limits
from accelbench.remote.commands import CommandLine, PathLike
from accelbench.remote.limits import Limit
from accelbench.remote.output import Output
from accelbench.remote.system import PROBE_SCRIPT, LsCpu, System
from accelbench.remote.transport import Transport
from accelbench.sample import Sample

_log = logging.getLogger(__name__)

_DEADLINE_MARGIN_SECONDS = 60
_is_installing = ContextVar("is_installing", default=False)


class CommandOptions(TypedDict, total=False):
    env: Mapping[str, str]
    """Extra variables. They reach neither the log nor the process list."""
    suppress_logging: bool
    """Keeps the command and its output out of the log and of error messages."""
    limit: Limit
    """One of `limits`, for a command of that kind. A `timeout` comes first."""
    # PKB modules pass these, and they have nothing to control here.
    should_pre_log: bool
    disable_tty_lock: bool
    stack_level: int


class Services(Protocol):
    """What a `Vm` needs from the layers above it. The runner hands it in."""

    def install(self, vm: "Vm", package: str) -> None: ...
    def uninstall(self, vm: "Vm", package: str) -> None: ...
    def install_os_packages(self, vm: "Vm", packages: Sequence[str]) -> None: ...
    def update_os_packages(self, vm: "Vm") -> None: ...
    def authenticate(self, vm: "Vm") -> None: ...
    def find_data_file(self, name: str) -> Path: ...
    def install_data(self, vm: "Vm", module: str, names: Sequence[str], path: str) -> None: ...


@dataclass(frozen=True)
class Disk:
    mount_point: str | None
    device_path: str | None = None


@dataclass(frozen=True)
class Accelerators:
    """What a machine was ordered with."""

    kind: str
    """gpu or tpu."""
    model: str
    count: int
    """In devices as a framework counts them, which for some TPUs is two a chip."""


class Seat(NamedTuple):
    """A machine's place in a Slurm allocation."""

    job: str
    node: str


@dataclass(eq=False, repr=False, kw_only=True)
class Vm:
    name: str
    cloud: str
    transport: Transport
    services: Services
    output_folder: Path
    """Where the output of its jobs is kept, on the controller."""
    ip_address: str
    internal_ip: str
    user_name: str
    ssh_port: int | None = None
    zone: str | None = None
    machine_type: str | None = None
    image: str | None = None
    accelerators: Accelerators | None = None
    software: Software = field(default_factory=Software)
    labels: dict[str, Any] = field(default_factory=dict)
    """What its provider and its installed packages add to the samples."""
    is_static: bool = False
    is_local: bool = False
    """It is the controller itself."""
    seat: Seat | None = None
    install_packages: bool = True
    declared_disks: tuple[Disk, ...] = ()
    create_start_time: float = 0.0
    bootable_time: float = 0.0
    deadline: float | None = None
    """When the run is out of time. Jobs end themselves soon after, should the controller die."""
    stall_seconds: float | None = None
    """A command with no timeout is stopped once it and the machine have done nothing for this."""
    has_users_commands: bool = False
    """A user's module may wait in `RemoteCommand` for as long as the run lets it."""
    nccl_settings: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.installed_packages: set[str] = set()
        self.pending_samples: list[Sample] = []
        """Measured outside `Run`, as staging is. The runner publishes them when the stage ends."""
        self.gpu_changes_to_undo: list[list[str]] = []
        """nvidia-smi's arguments for each."""
        self._command_numbers = itertools.count(1)

    def __repr__(self) -> str:
        return f"Vm({self.name})"

    # Commands

    def RemoteCommand(
        self,
        command: CommandLine,
        retries: int | None = None,
        ignore_failure: bool = False,
        login_shell: bool = False,
        timeout: float | None = None,
        **options: Unpack[CommandOptions],
    ) -> tuple[str, str]:
        """Returns stdout and stderr. `retries` is ignored: a lost link repeats no command."""
        return self.RemoteCommandWithReturnCode(
            command, retries, ignore_failure, login_shell, timeout, **options
        )[:2]

    def RemoteCommandWithReturnCode(
        self,
        command: CommandLine,
        retries: int | None = None,
        ignore_failure: bool = False,
        login_shell: bool = False,
        timeout: float | None = None,
        **options: Unpack[CommandOptions],
    ) -> tuple[str, str, int]:
        if unknown := options.keys() - CommandOptions.__annotations__.keys():
            raise TypeError(f"RemoteCommand takes no argument {', '.join(sorted(unknown))}")
        shown = "(not shown)" if options.get("suppress_logging") else commands.display(command)
        is_ours = _is_installing.get() or not self.has_users_commands
        limit = self._limit(timeout, options.get("limit", limits.COMMAND if is_ours else None))
        env, may_sudo = options.get("env"), self.may_use_root
        request = commands.request(
            command, login_shell, env, limit.seconds, may_sudo=may_sudo, limit=limit
        )

        def attempt() -> tuple[str, str, int]:
            _log.debug("%s$ %s", self.name, shown)
            with closing(Output(*self._output_paths("command"))) as output:
                outcome = self.transport.run(request, output)
                stdout, stderr = output.texts()
            said = ("", "") if options.get("suppress_logging") else (stdout, stderr)
            code = commands.judge(
                self.name, self.transport.route, shown, outcome, said, limit, ignore_failure
            )
            return stdout, stderr, code

        return commands.with_tries(limit, attempt)

    RemoteHostCommand = RemoteCommand
    RemoteHostCommandWithReturnCode = RemoteCommandWithReturnCode

    def TryRemoteCommand(
        self, command: CommandLine, timeout: float | None = None, **options: Unpack[CommandOptions]
    ) -> bool:
        """Whether the command exits with 0. A lost link is an error, not a no."""
        *_, code = self.RemoteCommandWithReturnCode(
            command, ignore_failure=True, timeout=timeout, **options
        )
        return code == 0

    def RobustRemoteCommand(
        self,
        command: CommandLine,
        timeout: float | None = None,
        ignore_failure: bool = False,
        *,
        env: Mapping[str, str] | None = None,
        stdout_path: Path | None = None,
        on_line: Callable[[str], None] | None = None,
        name: str | None = None,
        limit: Limit | None = None,
    ) -> tuple[str, str]:
        """Runs a long command detached, so that it outlives a lost connection.

        Its output streams into `output_folder`, or stdout into `stdout_path`, and `on_line` sees
        each line of stdout as it arrives. If this run has started a job of that `name` before,
        the call rejoins it. `limit` is one of `limits`, for a command of that kind.
        """
        whole, shown = self._limit(timeout, limit), commands.display(command)

        def attempt() -> tuple[str, str]:
            limit = self._within_deadline(whole)
            request = commands.request(
                command, False, env, limit.seconds, may_sudo=self.may_use_root, limit=limit
            )
            default_path, stderr_path = self._output_paths("job")
            paths = stdout_path or default_path, stderr_path
            _log.debug("%s$ %s (detached; output in %s)", self.name, shown, paths[0])
            with closing(Output(*paths, keep=True, on_line=on_line)) as output:
                outcome = self.transport.run_detached(request, output, name)
                said = output.texts()
            commands.judge(
                self.name, self.transport.route, shown, outcome, said, limit, ignore_failure
            )
            return said

        return attempt() if name else commands.with_tries(whole, attempt)

    def _within_deadline(self, limit: Limit) -> Limit:
        if self.deadline is None:
            return limit
        left = max(self.deadline - time.time(), 0) + _DEADLINE_MARGIN_SECONDS
        return replace(limit, seconds=left if limit.seconds is None else min(left, limit.seconds))

    def collect_jobs(self) -> None:
        """Waits for the jobs that an earlier controller left, and saves their output."""
        for name in self.transport.unclaimed_jobs():
            with closing(Output(*self._output_paths("job"), keep=True)) as output:
                self.transport.run_detached(None, output, name)

    def set_undo(self, change: str, *commands: Sequence[str], removes_files: bool = False) -> None:
        """Notes on the machine how to take back a change that is about to be made there.

        Teardown runs the commands, or else whoever finds that the run was killed. They replace
        those of the same `change`, so none at all means that it has been undone. Those that
        remove files wait for as long as the run can be resumed.
        """
        if not self.is_rented:
            self.transport.set_undo(change, commands, removes_files)

    def _limit(self, timeout: float | None, chosen: Limit | None) -> Limit:
        if timeout is not None:
            return Limit(timeout)
        return chosen or limits.of_the_run(self.stall_seconds)

    def _output_paths(self, kind: str) -> tuple[Path, Path]:
        # The time keeps the files of separate stages and attempts apart, and in order.
        stem = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{kind}{next(self._command_numbers)}"
        return self.output_folder / f"{stem}.stdout", self.output_folder / f"{stem}.stderr"

    # Files

    def PushFile(self, source_path: PathLike, remote_path: PathLike = "") -> None:
        """Copies a file or folder. A relative `remote_path` starts where commands do."""
        _log.debug("%s: uploading %s to %r", self.name, source_path, str(remote_path))
        self.transport.upload(os.fspath(source_path), os.fspath(remote_path))

    def PullFile(self, local_path: PathLike, remote_path: PathLike) -> None:
        """Fetches a file or folder. A `remote_path` that does not exist is tried as a glob."""
        _log.debug("%s: downloading %s to %s", self.name, remote_path, local_path)
        self.transport.download(os.fspath(remote_path), os.fspath(local_path))

    def PushDataFile(self, data_file: str, remote_path: PathLike = "") -> None:
        """Copies a file from `--data_search_paths`."""
        self.PushFile(self.services.find_data_file(data_file), remote_path)

    def InstallPreprovisionedBenchmarkData(
        self,
        benchmark_name: str,
        filenames: Iterable[str],
        install_path: PathLike,
        timeout: float | None = None,
    ) -> None:
        """Fetches files of `BENCHMARK_DATA`, verified. The run's deadline replaces `timeout`."""
        self.services.install_data(self, benchmark_name, list(filenames), os.fspath(install_path))

    def DownloadPreprovisionedData(
        self, install_path: PathLike, module_name: str, filename: str, timeout: float | None = None
    ) -> None:
        self.InstallPreprovisionedBenchmarkData(module_name, [filename], install_path)

    @cached_property
    def scratch_disks(self) -> list[Disk]:
        """The declared disks, or else a folder that is removed at teardown."""
        if self.declared_disks:
            return list(self.declared_disks)
        folder = f"{self.transport.folder}/scratch"
        self.RemoteCommand(["mkdir", "-p", folder])
        return [Disk(folder)]

    def GetScratchDir(self, disk_num: int = 0) -> str:
        folders = [disk.mount_point for disk in self.scratch_disks if disk.mount_point]
        if disk_num >= len(folders):
            raise errors.Config.InvalidValue(
                f"{self.name} has {len(folders)} mounted scratch disks, so there is no number "
                f"{disk_num}. Add a mount_point to its disk_specs."
            )
        return folders[disk_num]

    # Software

    def Install(self, package_name: str) -> None:
        """Installs a module of packages/, once. Does nothing if `install_packages` is false."""
        if self.install_packages and package_name not in self.installed_packages:
            with _installing():
                self.services.install(self, package_name)
            self.installed_packages.add(package_name)

    def Uninstall(self, package_name: str) -> None:
        if self.install_packages:
            self.services.uninstall(self, package_name)
            self.installed_packages.discard(package_name)

    def InstallPackages(self, packages: str) -> None:
        """Installs packages of the operating system, named with spaces between them."""
        if self.install_packages:
            with _installing():
                self.services.install_os_packages(self, packages.split())

    def AptUpdate(self) -> None:
        if self.install_packages:
            self.services.update_os_packages(self)

    def AuthenticateVm(self) -> None:
        """Lets this machine SSH into the others of the run, until teardown."""
        self.services.authenticate(self)

    # The machine itself

    @cached_property
    def system(self) -> System:
        return self._probe()

    def _probe(self) -> System:
        return System.parse(self.RemoteCommand(PROBE_SCRIPT, suppress_logging=True)[0])

    @property
    def is_rented(self) -> bool:
        return not (self.is_static or self.is_local or self.seat)

    @property
    def may_use_root(self) -> bool:
        """Otherwise we use no sudo there, and change no system setting."""
        return not (self.is_local or self.seat)

    @property
    def is_probed(self) -> bool:
        """Whether `system` is known, so that reading it needs no connection."""
        return "system" in vars(self)

    @property
    def OS_TYPE(self) -> str:
        return self.system.os_type

    @property
    def hostname(self) -> str:
        return self.system.hostname

    @property
    def num_cpus(self) -> int:
        return self.system.num_cpus

    @property
    def total_memory_kb(self) -> int | None:
        return self.system.total_memory_kb

    def NumCpusForBenchmark(self, report_only_physical_cpus: bool = False) -> int:
        threads = self.system.lscpu.threads_per_core if report_only_physical_cpus else 1
        return max(self.num_cpus // threads, 1)

    def CheckLsCpu(self) -> LsCpu:
        return self.system.lscpu

    def as_root(self, argv: Sequence[str]) -> list[str]:
        """The arguments that run `argv` as root, without ever asking for a password."""
        return list(argv) if self.system.is_root else ["sudo", "-n", *argv]

    def Reboot(self) -> float:
        """Returns the seconds until the machine took a command again."""
        if not self.may_use_root:
            raise errors.Config.InvalidValue(f"--cloud={self.cloud} never reboots a machine.")
        read_boot_id = ["cat", "/proc/sys/kernel/random/boot_id"]
        boot_id = self.RemoteCommand(read_boot_id)
        limit = self.transport.patience.outage_seconds
        started = time.monotonic()
        with suppress(errors.VirtualMachine.ConnectionLostError):
            _, stderr, code = self.RemoteCommandWithReturnCode(
                self.as_root(["reboot"]), ignore_failure=True
            )
            if 0 < code <= 128:  # Above that it died of a signal: the shutdown's own.
                raise errors.VirtualMachine.RemoteCommandError(
                    f"Cannot reboot {self.name}: {stderr.strip()}"
                )
        while time.monotonic() < started + limit:
            time.sleep(0.25)
            with suppress(errors.VirtualMachine.RemoteCommandError):
                self.transport.wait_for_session(0)
                if self.RemoteCommand(read_boot_id) != boot_id:
                    seconds = time.monotonic() - started
                    self.system = self._probe()  # It may have come up with another kernel.
                    return seconds
        raise errors.VirtualMachine.UnreachableError(
            f"{self.name} was not back {limit:g} s after its reboot (--default_timeout)."
        )


@contextmanager
def _installing() -> Iterator[None]:
    """The commands are ours meanwhile, even if a user's module asked for them."""
    token = _is_installing.set(True)
    try:
        yield
    finally:
        _is_installing.reset(token)
