"""One piece of work across several machines, where none can finish without the others."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from accelbench import errors
from accelbench.parallel import in_parallel
from accelbench.remote.mpi import Machine, MpiJob
from accelbench.remote.vm import Vm

PREPARED = "(ranks)"


@dataclass(frozen=True)
class Host:
    """One of the machines that ranks run on."""

    index: int
    vm: Vm
    count: int
    """Of machines."""
    address: str
    """The first machine's, where the ranks can meet."""


@dataclass(frozen=True)
class Mpi:
    count: int
    """Of ranks, on all the machines together."""
    mpiexec: Callable[[Host], str]
    """That of the MPI which the ranks are built for: MPICH or Open MPI."""
    container: Callable[[Host], Sequence[str]] | None = None
    """The words that run a command in a new container, if the ranks and `mpiexec` are in one."""
    variables: Callable[[Host], Sequence[str]] | None = None
    """The names of those that a rank's command sets for itself."""


def spread(count: int, machines: int) -> list[int]:
    """How many of the ranks each machine takes."""
    each, extra = divmod(count, machines)
    return [each + (index < extra) for index in range(machines)]


def prepare(vms: Sequence[Vm]) -> None:
    """Lets the first machine start MPI ranks on the others. `run` does it if it must."""
    if (
        len(vms) > 1
        and vms[0].abilities.launcher == "mpiexec"
        and vms[0].abilities.has_sshd
        and PREPARED not in vms[0].installed_packages
    ):
        vms[0].AuthenticateVm()
        vms[0].installed_packages.add(PREPARED)


def run(
    vms: Sequence[Vm],
    command: Callable[[Host], Sequence[str]],
    *,
    name: str,
    mpi: Mpi | None = None,
    env: Mapping[str, str] | None = None,
    stdout_path: Path | Callable[[Host], Path] | None = None,
    on_line: Callable[[str], None] | None = None,
    shown_as: str | None = None,
) -> str:
    """Runs the ranks to their end, or rejoins those of that `name`, and returns their output.

    With `mpi` they are started by mpiexec, or by srun in a Slurm allocation. Without it there is
    one on each machine, they find each other as `jax.distributed` does, and the output is the
    first one's. If a rank or a machine dies, the rest are stopped, and the error names it.
    """
    hosts = [Host(index, vm, len(vms), vms[0].internal_ip) for index, vm in enumerate(vms)]

    def path(host: Host) -> Path | None:
        if callable(stdout_path):
            return stdout_path(host)
        return None if host.index else stdout_path

    if mpi:
        prepare(vms[: mpi.count])
        counts = spread(mpi.count, len(hosts))

        def machine(host: Host) -> Machine:
            container = mpi.container(host) if mpi.container else ()
            variables = mpi.variables(host) if mpi.variables else ()
            ranks = counts[host.index]
            return Machine(host.vm, ranks, command(host), mpi.mpiexec(host), container, variables)

        job = MpiJob(name, in_parallel(machine, hosts[: mpi.count]))
        with _noticing_deaths(vms):
            return job.run(env or {}, path(hosts[0]), on_line, shown_as)

    outputs = {}

    def start(rank: int, vm: Vm) -> None:
        outputs[rank], _ = vm.RobustRemoteCommand(
            command(hosts[rank]),
            env=env,
            name=name,
            shown_as=shown_as,
            stdout_path=path(hosts[rank]),
            on_line=None if rank else on_line,
        )

    run_together(vms, start)
    return outputs[0]


def run_together(vms: Sequence[Vm], work: Callable[[int, Vm], object]) -> None:
    """Calls `work(rank, vm)` for each. The first failure stops the others, and is raised."""
    failures: list[tuple[int, BaseException]] = []
    lost: list[errors.Error] = []
    lock = threading.Lock()

    def stop(vm: Vm) -> None:
        try:
            vm.transport.stop_all()
        except errors.Error as error:
            error.add_note(f"{vm.name} was lost, so the other ranks were stopped.")
            lost.append(error)

    def run_one(rank: int) -> None:
        try:
            work(rank, vms[rank])
        except BaseException as failure:
            with lock:
                failures.append((rank, failure))
            if failures[0][1] is failure and len(vms) > 1:
                in_parallel(stop, [vm for vm in vms if vm is not vms[rank]])

    with _noticing_deaths(vms):
        in_parallel(run_one, range(len(vms)))
    if not failures:
        return
    rank, failure = failures[0]
    if isinstance(failure, errors.VirtualMachine.RemoteCommandError) and len(vms) > 1:
        if lost:  # The rank that failed first only noticed it.
            raise lost[0]
        failure.add_note(f"Rank {rank} failed, so the others were stopped.")
    raise failure


@contextlib.contextmanager
def _noticing_deaths(vms: Sequence[Vm]) -> Iterator[None]:
    """A job waits long for its machine to return, in case only our own link is down.

    If a neighbour cannot reach the machine either, that is not the case.
    """

    def check(vm: Vm, neighbour: Vm, ask_provider: Callable[[], None]) -> None:
        ask_provider()
        if vm.ssh_port and neighbour.transport.is_connected and _is_silent(vm, neighbour):
            raise errors.VirtualMachine.MachineLostError(
                f"{vm.name} ({vm.transport.route}) is down: {neighbour.name} cannot reach it "
                "either. The other ranks were stopped."
            )

    earlier = [vm.transport.check_alive for vm in vms]
    for index, vm in enumerate(vms if len(vms) > 1 else ()):
        vm.transport.check_alive = partial(check, vm, vms[index - 1], earlier[index])
    try:
        yield
    finally:
        for vm, check_alive in zip(vms, earlier, strict=True):
            vm.transport.check_alive = check_alive


def _is_silent(vm: Vm, neighbour: Vm) -> bool:
    try:
        return not neighbour.IsReachable(vm)
    except errors.Error:
        return False
