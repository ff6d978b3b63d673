"""A benchmark that makes each of `--launches` with three ranks, and reports what they found."""

from dataclasses import dataclass

from accelbench import errors, launch, runtimes
from accelbench.config.options import option
from accelbench.runtimes import Program
from accelbench.sample import Sample

BENCHMARK_NAME = "probe"
BENCHMARK_CONFIG = "probe: {vm_groups: {default: {vm_count: null}}}"
WORD = "it's $(text)"

# Each prints the sum of the ranks, their hosts, whether all are in containers, and the word.
_REPORT = """
places = gather((rank, socket.gethostname(), os.path.exists("/in-the-image")))
if rank == 0:
    numbers, hosts, inside = zip(*places)
    print(sum(numbers), ",".join(hosts), all(inside), os.environ["WORD"], flush=True)
"""
_MPI = f"""
import os, signal, socket, sys, time
from mpi4py import MPI
rank, gather = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.gather
{_REPORT}
if sys.argv[1] == "fails":
    MPI.COMM_WORLD.Barrier()
    time.sleep(1)  # For the others to leave it.
    if rank == 2:
        sys.stderr.write("its last words\\n")
        os._exit(7)
    time.sleep(600)
"""
_TORCH = f"""
import os, socket
from torch import distributed
distributed.init_process_group("gloo")
rank = distributed.get_rank()
def gather(own):
    distributed.all_gather_object(everyones := [None] * distributed.get_world_size(), own)
    return everyones
{_REPORT}
distributed.destroy_process_group()
"""


@dataclass(frozen=True)
class Options:
    launches: tuple[str, ...] = option((), "Each is torchrun or an MPI, and perhaps `:fails`.")


def _runtimes(spec):
    return [runtimes.choose(vm) for vm in spec.vms]


def Prepare(spec):
    runtimes.install(spec, _runtimes(spec))


def _launch(spec, kind, fate):
    job = {"name": f"{kind}-{fate}", "count": 3}
    if kind == "torchrun":
        env = {"PYTHONPATH": "/opt/torch", "WORD": WORD}
        return launch.torchrun(_runtimes(spec), Program(["python3", "-c", _TORCH], env), **job)
    home = f"/opt/mpi/{kind}"
    env = {"PYTHONPATH": home, "LD_LIBRARY_PATH": f"{home}/lib", "WORD": WORD}
    program = Program(["python3", "-m", "mpi4py", "-c", _MPI, fate], env, reads=[home])
    return launch.mpi(_runtimes(spec), program, mpiexec=lambda _: f"{home}/bin/mpiexec", **job)


def Run(spec):
    for kind, _, fate in (each.partition(":") for each in spec.options.launches):
        try:
            total, hosts, inside, word = _launch(spec, kind, fate).strip().split(" ", 3)
            yield Sample("total", total, "", {"hosts": hosts, "inside": inside, "word": word})
        except errors.CommandError as error:
            left = [vm.RemoteCommand("pgrep -f '[m]pi4py' || true")[0] for vm in spec.vms]
            labels = {"message": " ".join(str(error).split()), "left": "".join(left)}
            yield Sample("exit_status", error.exit_status, "", labels)


def Cleanup(spec):
    pass
