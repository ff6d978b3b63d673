"""MPI ranks, started by mpiexec, or by srun in a Slurm allocation.

Each machine gets a script that starts its ranks, so paths may differ from machine to machine. The
script also says how its rank ended, which no launcher does in a way that can be relied on.
"""

import contextlib
import re
import shlex
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from accelbench import errors
from accelbench.config import secrets
from accelbench.parallel import in_parallel
from accelbench.remote.vm import Vm

_Failed = errors.VirtualMachine.RemoteCommandError
_SHOWN_LINES = 8
_RANK = "${OMPI_COMM_WORLD_RANK:-${PMI_RANK:-$SLURM_PROCID}}"
# Given each rank's script, it runs its own.
_CHOOSE = f'rank={_RANK}; exec bash "${{@:rank+1:1}}" "$rank"'
_START = """\
export {variables}
cd {folder} || exit
{command} 2> >(tee "$1.stderr" >&2) && exit
status=$?
echo "accelbench: rank $1 ended with $status" >&2
sleep 0.2 # For its last words, before the launcher kills everything.
exit $status
"""
# mpiexec's way to the other machines.
_SSH = """\
#!/bin/bash
while [[ $1 = -* ]]; do shift; done
host=$1 command=${{*:2}}
case $host in
{prefixes}
esac
ssh -F {config} -o BatchMode=yes -o ConnectTimeout=30 -o ServerAliveInterval={interval} \\
    -o ServerAliveCountMax={count} "$host" "${{command//{own_prefix}/"$prefix"}}" <&0
status=$?
[ $status != 255 ] || echo "accelbench: lost $host" >&2
exit $status
"""
# Launchers may wait for ever for the survivors, so this ends one once a rank or a host has.
_SUPERVISE = """
import re, subprocess, sys, threading, time
launcher = subprocess.Popen(sys.argv[2:], stderr=subprocess.PIPE)
def end():
    for stop in (launcher.terminate, launcher.kill):
        time.sleep(2)
        stop()
def watch(has_ended=False):
    for line in launcher.stderr:
        sys.stderr.buffer.write(line)
        sys.stderr.flush()
        if not has_ended and re.search(sys.argv[1].encode(), line):
            has_ended = True
            threading.Thread(target=end, daemon=True).start()
watcher = threading.Thread(target=watch, daemon=True)
watcher.start()
status = launcher.wait()
watcher.join(2)
print("\\naccelbench: status", status if status >= 0 else 128 - status, file=sys.stderr)
"""
_TRY_PMIX = ["srun", "--mpi=pmix", "--nodes=1", "--ntasks=1", "true"]
_WRITE = 'umask 077; mkdir -p "${0%/*}" && printf %s "$TEXT" >"$0.new" && chmod u+x "$0.new"'
# What sshd started is out of the agent's sight, so it is found by a variable.
_KILL = """
marked=$(grep -lzxF -- "$0" /proc/[0-9]*/environ 2>/dev/null | cut -d/ -f3)
[ -z "$marked" ] || kill -KILL $marked 2>/dev/null
true
"""
_ENDING = re.compile(
    r"accelbench: rank (?P<rank>\d+) ended with (?P<status>\d+)"
    r"|accelbench: lost (?P<host>\S+)"
    r"|(?:Abort\(\d+\) on node|MPI_ABORT was invoked on rank) (?P<aborted>\d+)"
)


class MpiJob:
    """`counts` and `launchers` give each machine's number of ranks, and its mpiexec."""

    def __init__(
        self, name: str, vms: Sequence[Vm], counts: Sequence[int], launchers: Sequence[str]
    ) -> None:
        self._name = name
        self._vms = vms
        self._launchers = launchers
        self._by_rank = [vm for vm, count in zip(vms, counts, strict=True) for _ in range(count)]
        self._is_spread = len(vms) > 1 and not all(vm.is_local for vm in vms)

    def run(
        self,
        commands: Sequence[Sequence[str]],
        env: Mapping[str, str],
        stdout_path: Path | None,
        on_line: Callable[[str], None] | None,
    ) -> str:
        first = self._vms[0]
        in_parallel(
            lambda pair: self._write_start(*pair, env), zip(self._vms, commands, strict=True)
        )
        scripts = [f"{self._folder(vm)}/start" for vm in self._by_rank]
        launcher = self._srun() if first.seat else self._mpiexec()
        command = ["python3", "-I", "-S", "-c", _SUPERVISE, _ENDING.pattern]
        try:
            stdout, stderr = first.RobustRemoteCommand(
                [*command, *launcher, "bash", "-c", _CHOOSE, "rank", *scripts],
                name=self._name,
                stdout_path=stdout_path,
                on_line=on_line,
            )
            said, _, last_words = stderr.rpartition("accelbench: status")
            if (status := int(last_words.split()[0])) or _ENDING.search(said):
                raise self._explain(launcher[0], status, said.strip() or stdout)
        except errors.Error:
            in_parallel(self._kill_ranks, [vm for vm in self._vms if vm.transport.is_connected])
            raise
        return stdout

    def _folder(self, vm: Vm) -> str:
        return f"{vm.transport.folder}/ranks/{self._name}"

    def _write(self, vm: Vm, name: str, text: str) -> str:
        """Replaces the file, so that ranks which are being rejoined keep the one that they read."""
        path = f"{self._folder(vm)}/{name}"
        vm.RemoteCommand(["sh", "-c", f'{_WRITE} && mv "$0.new" "$0"', path], env={"TEXT": text})
        return path

    def _write_start(self, vm: Vm, command: Sequence[str], env: Mapping[str, str]) -> None:
        marks = {"ACCELBENCH_RUN": vm.transport.folder, "ACCELBENCH_RANKS": self._folder(vm)}
        text = _START.format(
            variables=shlex.join(f"{name}={value}" for name, value in {**env, **marks}.items()),
            folder=shlex.quote(self._folder(vm)),
            command=shlex.join(map(str, command)),
        )
        self._write(vm, "start", text)

    def _srun(self) -> list[str]:
        """The list of nodes gives their number. From 23.11, Slurm refuses --nodes beside it."""
        seats = [vm.seat for vm in self._by_rank if vm.seat]
        return [
            *("srun", f"--jobid={seats[0].job}", "--overlap", "--overcommit", "--cpu-bind=none"),
            *(f"--mpi={self._protocol()}", "--kill-on-bad-exit=1", "--distribution=arbitrary"),
            f"--ntasks={len(seats)}",
            f"--nodelist={','.join(seat.node for seat in seats)}",
        ]

    def _protocol(self) -> str:
        """Under one that they do not speak, the ranks would each run alone, and without a word."""
        first, version = self._vms[0], self._open_mpi_version()
        if version and first.TryRemoteCommand(_TRY_PMIX):
            return "pmix"
        if version and version >= 5:
            raise errors.Setup.InvalidSetupError(
                f"{self._launchers[0]} is Open MPI {version}, whose ranks meet only through PMIx, "
                "and `srun --mpi=pmix` does not work on this cluster. MPICH needs no PMIx."
            )
        return "pmi2"

    def _open_mpi_version(self) -> int | None:
        said = self._vms[0].RemoteCommand([self._launchers[0], "--version"])[0]
        found = re.search(r"(?:Open MPI|OpenRTE)\D*(\d+)", said)
        return int(found[1]) if found else None

    def _mpiexec(self) -> list[str]:
        first, mpiexec = self._vms[0], self._launchers[0]
        is_open_mpi = bool(self._open_mpi_version())
        words = [mpiexec, "-n", str(len(self._by_rank))]
        if is_open_mpi:
            words += ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
        if not self._is_spread:  # Named, or inside somebody's Slurm job it would use that.
            return words + ([] if is_open_mpi else ["-launcher", "fork", "-hosts", "localhost"])

        line = "{} slots={}\n" if is_open_mpi else "{}:{}\n"
        names = {vm: "localhost" if vm is first and is_open_mpi else vm.name for vm in self._vms}
        slots = "".join(line.format(names[vm], self._by_rank.count(vm)) for vm in self._vms)
        hosts, ssh = self._write(first, "hosts", slots), self._write(first, "ssh", self._ssh())
        if is_open_mpi:
            # Only the first machine has a key, and the ranks' own PATH need not have its daemon.
            words += ["--mca", "plm_rsh_agent", ssh, "--mca", "plm_rsh_no_tree_spawn", "1"]
            return [*words, "--hostfile", hosts, "--prefix", _prefix(mpiexec)]
        words += ["-launcher", "ssh", "-launcher-exec", ssh, "-localhost", first.internal_ip]
        return [*words, "-f", hosts, "-genvnone", "-wdir", "/"]

    def _ssh(self) -> str:
        first, patience = self._vms[0], self._vms[0].transport.patience
        interval = max(round(patience.heartbeat_seconds or 0), 1)
        prefixes = (
            f"    {shlex.quote(vm.name)}) prefix={shlex.quote(_prefix(mpiexec))} ;;"
            for vm, mpiexec in zip(self._vms, self._launchers, strict=True)
        )
        return _SSH.format(
            prefixes="\n".join(prefixes),
            own_prefix=re.sub(r"(\W)", r"\\\1", _prefix(self._launchers[0])),
            config=shlex.quote(f"{first.transport.folder}/peer_config"),
            interval=interval,
            count=max(int((patience.silence_seconds or 0) // interval), 1),
        )

    def _explain(self, launcher: str, status: int, said: str) -> errors.Error:
        endings = list(_ENDING.finditer(said))
        for host in (ending["host"] for ending in endings if ending["host"]):
            return errors.VirtualMachine.MachineLostError(
                f"{self._vms[0].name} lost {host}, so the other ranks were stopped."
                + _last_lines(said.partition("accelbench: lost")[0], 2)
            )
        if endings:
            ending = min(endings, key=_is_a_consequence)
            rank = int(ending["rank"] or ending["aborted"])
            how = describe_status(int(ending["status"])) if ending["status"] else "aborted"
        elif aborted := [rank for each in in_parallel(self._aborted, self._vms) for rank in each]:
            rank, how = aborted[0], "aborted"
        else:
            program = PurePosixPath(launcher).name
            return _Failed(
                f"On {self._vms[0].name}, {program} {describe_status(status)}.{_last_lines(said)}"
            )
        vm, own_words = self._by_rank[rank], ""
        with contextlib.suppress(errors.Error):
            tail = ["tail", "-n", "50", f"{self._folder(vm)}/{rank}.stderr"]
            own_words = vm.RemoteCommand(tail, ignore_failure=True, timeout=10)[0]
        others = " The other ranks were stopped." * (len(self._by_rank) > 1)
        subject = f"Rank {rank} on {vm.name} ({vm.transport.route})"
        return _Failed(f"{subject} {how}.{others}{_last_lines(own_words)}")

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
            vm.RemoteCommand(["bash", "-c", _KILL, mark], timeout=10)


def describe_status(status: int) -> str:
    if status - 128 not in set(signal.Signals):
        return f"failed with exit status {status}"
    name = signal.Signals(status - 128).name
    return f"was killed by {name}" + ", perhaps for want of memory" * (name == "SIGKILL")


def _is_a_consequence(ending: re.Match[str]) -> int:
    """A rank that crashes takes others with it, and they may be the first to say so."""
    status = int(ending["status"] or 0)
    return 2 if status == 128 + signal.SIGTERM else 0 if status > 128 else 1


def _prefix(mpiexec: str) -> str:
    return str(PurePosixPath(mpiexec).parent.parent)


def _last_lines(text: str, count: int = _SHOWN_LINES) -> str:
    lines = secrets.hidden(text).strip().splitlines()[-count:]
    return "".join(f"\n  {line[:300]}" for line in lines)
