"""A benchmark whose ranks add up their numbers, and then meet the fate that it is told."""

from dataclasses import dataclass

from accelbench.config.options import option
from accelbench.remote import ranks
from accelbench.sample import Sample

BENCHMARK_NAME = "probe"
BENCHMARK_CONFIG = "probe: {vm_groups: {default: {vm_count: null}}}"

RANK = """
import os, signal, socket, sys, time
from mpi4py import MPI
world, fate = MPI.COMM_WORLD, sys.argv[1]
total, hosts = world.allreduce(world.rank), world.gather(socket.gethostname())
if world.rank == 0:
    print(total, ",".join(hosts), os.environ["WORD"], flush=True)
if fate != "none":
    if world.rank == world.size - 1:
        if fate == "raise":
            raise ValueError("the last rank has had enough")
        if fate == "mute":  # As when the launcher loses the line that tells of the abort.
            print("Abort(1): its last words", file=sys.stderr, flush=True)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            time.sleep(0.5)
            world.Abort(1)
        if fate == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        while not os.path.exists("/tmp/go"):
            open("/tmp/waiting", "w").close()
            time.sleep(0.1)
    request = world.Ibarrier()
    while not request.Test():  # A plain barrier would spin.
        time.sleep(0.1)
"""


@dataclass(frozen=True)
class Options:
    mpi: str = option("/opt/mpi/mpich", "Where it is. {name} stands for the host's name.")
    ranks: int = option(3, "How many.")
    fate: str = option("none", "Of the last.", choices=("none", "raise", "mute", "crash", "wait"))


def Prepare(spec):
    ranks.prepare(spec.vms)


def Run(spec):
    def folder(host):
        return spec.options.mpi.format(name=host.vm.hostname)

    def command(host):
        variables = [f"PYTHONPATH={folder(host)}", f"LD_LIBRARY_PATH={folder(host)}/lib"]
        return ["env", *variables, "python3", "-m", "mpi4py", "-c", RANK, spec.options.fate]

    said = ranks.run(
        spec.vms,
        command,
        name=f"sum-{spec.run_number}",
        mpi=ranks.Mpi(spec.options.ranks, lambda host: f"{folder(host)}/bin/mpiexec"),
        env={"WORD": "it's $(text)"},
    )
    total, hosts, word = said.strip().split(" ", 2)
    return [Sample("total", total, "", {"hosts": hosts, "word": word})]


Resume = Run


def Cleanup(spec):
    pass
