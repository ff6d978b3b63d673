"""MPI ranks, started by mpiexec, or by srun in a Slurm allocation.

Each machine gets a script that starts its ranks, so paths may differ from machine to machine. The
script also says how its rank ended, which no launcher does in a way that can be relied on.

With an image, each machine has one container for all its ranks, and the image's own mpiexec starts
them. So its MPI need not match the machine's or Slurm's, and the image needs no ssh.
"""

import contextlib
import json
import re
import shlex
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from accelbench import errors
from accelbench.parallel import in_parallel
from accelbench.remote import interfaces, mpi_scripts, peer_shell
from accelbench.remote.commands import describe_status, last_lines
from accelbench.remote.vm import Vm

_TRY_PMIX = ["srun", "--mpi=pmix", "--nodes=1", "--ntasks=1", "true"]
# On standard error: a record from our scripts, or an MPI's own word of an abort.
_ENDING = re.compile(
    r'accelbench (?P<record>{"(?:rank": \d+, "status": \d+|lost": "[\w.-]+")})'
    r"|(?:Abort\(\d+\) on node|MPI_ABORT was invoked on rank) (?P<aborted>\d+)"
)


class _Ending(NamedTuple):
    rank: int | None = None
    status: int | None = None
    """None if the rank aborted."""
    lost: str | None = None
    """The name of a machine that could not be reached."""


class Machine(NamedTuple):
    vm: Vm
    ranks: int
    command: Sequence[str]
    """Of each rank."""
    mpiexec: str
    container: Sequence[str]
    """The words before a command that run it in a new container. Empty if there is no image."""
    variables: Sequence[str]
    """The names of those that the command sets for itself."""


class MpiJob:
    def __init__(self, name: str, machines: Sequence[Machine]) -> None:
        self._name = name
        self._machines = machines
        self._first = machines[0]
        self._vms = [each.vm for each in machines]
        self._by_rank = [each.vm for each in machines for _ in range(each.ranks)]
        self._is_spread = len(machines) > 1 and not self._first.vm.abilities.is_controller

    def run(
        self,
        env: Mapping[str, str],
        stdout_path: Path | None,
        on_line: Callable[[str], None] | None,
        shown_as: str | None,
    ) -> str:
        first, container = self._first.vm, self._first.container
        names = dict(zip(self._vms, in_parallel(self._interface, self._vms), strict=True))
        in_parallel(lambda each: self._write_scripts(each, env, names[each.vm]), self._machines)
        scripts = [f"{self._folder(vm)}/start" for vm in self._by_rank]
        has_srun = first.abilities.launcher == "srun" and not container
        launcher = self._srun() if has_srun else self._mpiexec()
        relayed = [vm.name for vm in self._vms] if container and self._is_spread else []
        settings = json.dumps([_ENDING.pattern, self._folder(first), relayed])
        supervisor = ["python3", "-I", "-S", "-c", mpi_scripts.SUPERVISE, settings, *self._entry()]
        if all(names.values()) and not has_srun:
            lines = interfaces.for_launcher(list(names.values()), _prefix(self._first.mpiexec))
            supervisor += ["bash", self._write(first, "launch", f'{lines}exec "$@"')]
        try:
            stdout, stderr = first.RobustRemoteCommand(
                [*supervisor, *launcher, "bash", "-c", mpi_scripts.CHOOSE, "rank", *scripts],
                name=self._name,
                stdout_path=stdout_path,
                on_line=on_line,
                shown_as=shown_as or shlex.join(launcher),
            )
            if not _ENDING.search(stderr):
                return stdout
            failure = self._explain(launcher[0], 0, stdout, stderr)
        except errors.Error as error:
            failure = error
            if isinstance(error, errors.CommandError) and error.exit_status:
                failure = self._explain(launcher[0], error.exit_status, error.stdout, error.stderr)
        in_parallel(self._kill_ranks, [vm for vm in self._vms if vm.transport.is_connected])
        raise failure

    def _folder(self, vm: Vm) -> str:
        return f"{vm.transport.folder}/ranks/{self._name}"

    def _write(self, vm: Vm, name: str, text: str) -> str:
        return vm.write_private(f"{self._folder(vm)}/{name}", text)

    def _interface(self, vm: Vm) -> str:
        """Empty if the MPI is to choose, as on one host, where any interface will do."""
        if not self._is_spread:
            return ""
        peer = next(each for each in self._vms if each is not vm)
        name = interfaces.towards(vm, peer.internal_ip)
        return name if name and name != "lo" else ""

    def _write_scripts(self, machine: Machine, env: Mapping[str, str], interface: str) -> None:
        vm, own = machine.vm, [*machine.variables, *map(str, machine.command)]
        marks = [f"ACCELBENCH_RUN={vm.transport.folder}", f"ACCELBENCH_RANKS={self._folder(vm)}"]
        env = vm.nccl.with_log(env)
        start = mpi_scripts.START.format(
            variables=shlex.join([*(f"{name}={value}" for name, value in env.items()), *marks]),
            network=interface and interfaces.for_ranks(interface, _prefix(machine.mpiexec), own),
            folder=shlex.quote(self._folder(vm)),
            command=shlex.join(map(str, machine.command)),
        )
        self._write(vm, "start", start)
        if machine.container:
            words = {"variables": shlex.join(marks), "container": shlex.join(machine.container)}
            self._write(vm, "enter", mpi_scripts.ENTER.format(**words))

    def _entry(self) -> list[str]:
        """Into the first machine's container, if there is one."""
        return ["bash", f"{self._folder(self._first.vm)}/enter"] if self._first.container else []

    def _srun(self) -> list[str]:
        """The list of nodes gives their number. From 23.11, Slurm refuses --nodes beside it."""
        nodes = [vm.allocation for vm in self._by_rank if vm.allocation]
        return [
            *_job_step(nodes[0].job),
            *(f"--mpi={self._protocol()}", "--kill-on-bad-exit=1", "--distribution=arbitrary"),
            f"--ntasks={len(nodes)}",
            f"--nodelist={','.join(each.node for each in nodes)}",
        ]

    def _protocol(self) -> str:
        """Under one that they do not speak, the ranks would each run alone, and without a word."""
        first, version = self._vms[0], self._open_mpi_version()
        if version and first.TryRemoteCommand(_TRY_PMIX):
            return "pmix"
        if version and version >= 5:
            raise errors.Setup.InvalidSetupError(
                f"{self._first.mpiexec} is Open MPI {version}, whose ranks meet only through PMIx, "
                "and `srun --mpi=pmix` does not work on this cluster. MPICH needs no PMIx."
            )
        return "pmi2"

    def _open_mpi_version(self) -> int | None:
        ask = [*self._entry(), self._first.mpiexec, "--version"]
        found = re.search(r"(?:Open MPI|OpenRTE)\D*(\d+)", self._first.vm.RemoteCommand(ask)[0])
        return int(found[1]) if found else None

    def _mpiexec(self) -> list[str]:
        first, mpiexec = self._first.vm, self._first.mpiexec
        is_open_mpi = bool(self._open_mpi_version())
        words = [mpiexec, "-n", str(len(self._by_rank))]
        if is_open_mpi:
            words += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        if not self._is_spread:  # Named, or inside somebody's Slurm job it would use that.
            return words + ([] if is_open_mpi else ["-launcher", "fork", "-hosts", "localhost"])

        line = "{} slots={}\n" if is_open_mpi else "{}:{}\n"
        names = {vm: "localhost" if vm is first and is_open_mpi else vm.name for vm in self._vms}
        slots = "".join(line.format(names[vm], self._by_rank.count(vm)) for vm in self._vms)
        hosts = self._write(first, "hosts", slots)
        shell = self._write(first, "remote_shell", self._remote_shell())
        if self._first.container:
            shell = self._write(first, "relay", mpi_scripts.RELAY)
        if not is_open_mpi:
            words += ["-launcher", "ssh", "-launcher-exec", shell, "-localhost", first.internal_ip]
            return [*words, "-f", hosts, "-genvnone", "-wdir", "/"]
        if self._first.container:  # It would end with a daemon that left for the background.
            words.append("--leave-session-attached")
        # Only the first machine has a key, and the ranks' own PATH need not have its daemon.
        words += ["--mca", "plm_rsh_agent", shell, "--mca", "plm_rsh_no_tree_spawn", "1"]
        return [*words, "--hostfile", hosts, "--prefix", _prefix(mpiexec)]

    def _remote_shell(self) -> str:
        shells = self._shells()

        def case(machine: Machine) -> str:
            vm, prefix = machine.vm, shlex.quote(_prefix(machine.mpiexec))
            enter = shlex.quote(f"{self._folder(vm)}/enter" if machine.container else "")
            shell = shlex.join(shells[vm])
            return f"    {shlex.quote(vm.name)}) prefix={prefix} enter={enter} shell=({shell}) ;;"

        return mpi_scripts.REMOTE_SHELL.format(
            cases="\n".join(map(case, self._machines)),
            own_prefix=re.sub(r"(\W)", r"\\\1", _prefix(self._first.mpiexec)),
        )

    def _shells(self) -> dict[Vm, list[str]]:
        """The words with which the first machine has each one run a line of shell."""
        first, *others = self._vms
        if first.abilities.has_sshd:
            return {vm: self._shell_on(vm) for vm in self._vms}
        return {first: ["bash", "-c"], **peer_shell.open_to(first, others)}

    def _shell_on(self, vm: Vm) -> list[str]:
        if node := vm.allocation:
            place = ["--mpi=none", "--nodes=1", "--ntasks=1", f"--nodelist={node.node}"]
            return [*_job_step(node.job), *place, "bash", "-c"]
        transport = self._first.vm.transport
        interval = max(round(transport.timeouts.heartbeat_seconds or 0), 1)
        count = max(int((transport.timeouts.silence_seconds or 0) // interval), 1)
        return [
            *("ssh", "-F", f"{transport.folder}/peer_config", "-oBatchMode=yes"),
            *("-oConnectTimeout=30", f"-oServerAliveInterval={interval}"),
            *(f"-oServerAliveCountMax={count}", vm.name),
        ]

    def _explain(self, launcher: str, status: int, stdout: str, stderr: str) -> errors.Error:
        first, endings = self._first.vm, list(map(_ending, _ENDING.finditer(stderr)))
        if lost := next((ending.lost for ending in endings if ending.lost), None):
            error = errors.VirtualMachine.MachineLostError(
                f"{first.name} lost {lost}, so the other ranks were stopped."
            )
            error.add_note(last_lines(_ENDING.split(stderr)[0], 2))
            return error

        rank, how = None, "aborted"
        if endings:
            rank, own_status, _ = min(endings, key=_is_a_consequence)
            if own_status:
                how = describe_status(status := own_status)
        elif aborted := [rank for each in in_parallel(self._aborted, self._vms) for rank in each]:
            rank = aborted[0]

        if rank is None:
            message = f"On {first.name}, {PurePosixPath(launcher).name} {describe_status(status)}."
            shown = stderr
        else:
            vm, shown = self._by_rank[rank], ""
            with contextlib.suppress(errors.Error):
                tail = ["tail", "-n", "50", f"{self._folder(vm)}/{rank}.stderr"]
                shown = vm.RemoteCommand(tail, ignore_failure=True, timeout=10)[0]
            message = f"Rank {rank} on {vm.name} ({vm.transport.route}) {how}."
            if len(self._by_rank) > 1:
                message += " The other ranks were stopped."
        return errors.VirtualMachine.RemoteCommandError(
            message,
            exit_status=status,
            stdout=stdout,
            stderr=stderr,
            last_lines=last_lines(shown or stdout),
        )

    def _aborted(self, vm: Vm) -> list[int]:
        """By their own files, since an abort may end the launcher before it passes the news on."""
        search = 'cd "$0" && grep -lE "^(Traceback|Abort\\()" $(ls -tr *.stderr) </dev/null'
        try:
            command = ["sh", "-c", search, self._folder(vm)]
            names = vm.RemoteCommand(command, ignore_failure=True, timeout=10)[0].split()
        except errors.Error:
            return []
        return [int(name.removesuffix(".stderr")) for name in names]

    def _kill_ranks(self, vm: Vm) -> None:
        with contextlib.suppress(errors.Error):
            mark = f"ACCELBENCH_RANKS={self._folder(vm)}"
            vm.RemoteCommand(["bash", "-c", mpi_scripts.KILL, mark], timeout=10)


def _job_step(job: str) -> list[str]:
    return ["srun", f"--jobid={job}", "--overlap", "--overcommit", "--cpu-bind=none"]


def _ending(found: re.Match[str]) -> _Ending:
    if found["aborted"]:
        return _Ending(int(found["aborted"]))
    return _Ending(**json.loads(found["record"]))


def _is_a_consequence(ending: _Ending) -> int:
    """A rank that crashes takes others with it, and they may be the first to say so."""
    status = ending.status or 0
    return 2 if status == 128 + signal.SIGTERM else 0 if status > 128 else 1


def _prefix(mpiexec: str) -> str:
    return str(PurePosixPath(mpiexec).parent.parent)
