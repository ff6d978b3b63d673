"""MPI between machines that cannot log in to each other."""

import contextlib
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from accelbench import errors
from accelbench.remote import peer_shell, ranks
from tests.lab.image import MPIS
from tests.lab.waiting import wait_until
from tests.machines import open_pod
from tests.remote.rank_program import RANK


@pytest.fixture
def pair(lab):
    return lab.start_hosts(2, shared={"/opt/mpi": MPIS})


@pytest.fixture
def vms(pair, tmp_path):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(open_pod(tmp_path, host)) for host in pair]


def add_up(vms, kind, fate="none"):
    folder = f"/opt/mpi/{kind}"
    variables = [f"PYTHONPATH={folder}", f"LD_LIBRARY_PATH={folder}/lib"]
    return ranks.run(
        vms,
        lambda _: ["env", *variables, "python3", "-m", "mpi4py", "-c", RANK, fate],
        name=f"{kind}-{fate}",
        mpi=ranks.Mpi(3, lambda _: f"{folder}/bin/mpiexec"),
        env={"WORD": "word"},
    )


def test_a_line_runs_only_for_the_key_and_ends_with_its_client(pair, vms):
    first, second = vms
    ask = peer_shell.open_to(first, [second])[second]
    line = "uname -n; printf '\\0%s' \"it's\" >&2; head -c 300000 /dev/zero; exit 7"
    said = first.RemoteCommandWithReturnCode([*ask, line], ignore_failure=True)
    assert said == (f"{pair[1].name}\n" + "\0" * 300000, "\0it's", 7)

    *program, key_file, address, port = ask
    other_key = first.write_private("/tmp/other-key", "0" * 64)
    refused = [*program, other_key, address, port, "touch /tmp/ran"]
    assert first.RemoteCommandWithReturnCode(refused, ignore_failure=True)[2] == 255
    assert not pair[1].path("/tmp/ran").exists()

    first.RemoteCommand(f"{shlex.join([*ask, 'sleep 601'])} &>/dev/null & echo $! >/tmp/client")
    wait_until(lambda: pair[1].has_process("sleep 601"))
    key = first.RemoteCommand(["cat", key_file])[0]
    assert not any(key in host.run("ps -eww -o args") for host in pair)
    assert peer_shell.open_to(first, [second])[second] == ask  # As when a run is resumed.
    first.RemoteCommand("kill $(cat /tmp/client)")
    wait_until(lambda: not pair[1].has_process("sleep 601"))

    second.transport.stop_all(tidy_up=True)
    assert first.RemoteCommandWithReturnCode([*ask, "true"], ignore_failure=True)[2] == 255


def test_more_callers_than_it_has_files_for_do_not_end_the_listener(pair, vms):
    first, second = vms
    ask = peer_shell.open_to(first, [second])[second]
    second.RemoteCommand("pgrep -f 'program.py [s]erve' | xargs -I{} prlimit -p {} --nofile=32")
    call = "for _ in {1..40}; do exec {fd}<>/dev/tcp/$0/$1; done; sleep 0.3"
    first.RemoteCommand(["bash", "-c", call, *ask[-2:]])
    wait_until(lambda: first.TryRemoteCommand([*ask, "true"]), seconds=10)


def test_an_address_that_is_not_the_machines_is_reported(vms):
    vms[1].internal_ip = vms[0].internal_ip
    with pytest.raises(errors.Setup.InvalidSetupError, match=r"(?s)cannot listen.*Cannot assign"):
        peer_shell.open_to(vms[0], vms[1:])


@pytest.mark.slow
def test_ranks_meet_and_one_that_dies_or_is_lost_is_named(pair, vms):
    hosts = ",".join([pair[0].name, pair[0].name, pair[1].name])
    for kind in ("mpich", "openmpi", "openmpi4"):
        assert add_up(vms, kind) == f"3 {hosts} word\n"
    assert not pair[1].path("/home/bench/.ssh/authorized_keys").exists()
    with pytest.raises(errors.CommandError, match=f"Rank 2 on {pair[1].name}"):
        add_up(vms, "mpich", "raise")

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(add_up, vms, "mpich", "wait")
        wait_until(pair[1].path("/tmp/waiting").exists, seconds=60)
        pair[1].run("pkill -KILL -f 'program.py [s]erve'")
        with pytest.raises(errors.VirtualMachine.MachineLostError, match=f"lost {pair[1].name}"):
            waiting.result()
