"""A link that is cut again and again, to a real agent on this machine."""

import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from accelbench import errors
from accelbench.remote import resuming, services, transport
from accelbench.remote.agent import stream
from accelbench.remote.resuming import FragileRoute
from accelbench.remote.session import agent_arguments
from accelbench.remote.subprocess_link import SubprocessLink
from accelbench.remote.transport import Timeouts, Transport
from tests.lab.waiting import wait_until
from tests.machines import open_vm


class Line:
    """A connection that breaks after some bytes, or goes silent and is never closed."""

    def __init__(self, link, allowance):
        self.link, self.allowance, self.is_silent = link, allowance, False
        self.settimeout = link.settimeout

    def sendall(self, data):
        if not self.is_silent:
            self.link.sendall(self._allowed(data))

    def recv(self, size):
        data = self._allowed(self.link.recv(size))
        if self.is_silent:
            raise TimeoutError
        return data

    def close(self):
        if not self.is_silent:
            self.link.close()

    def _allowed(self, data):
        if self.allowance <= 0:
            raise ConnectionResetError
        self.allowance -= len(data)
        return data[: self.allowance] if self.allowance < 0 else data


class Route(FragileRoute):
    def __init__(self):
        self.lines, self.is_down = [], False
        self.allowance = lambda: sys.maxsize

    def __str__(self):
        return "the machine"

    def open(self):
        if self.is_down:
            raise errors.VirtualMachine.UnreachableError("The server is down.")
        link = SubprocessLink([sys.executable, *agent_arguments(resumable=True)])
        self.lines.append(Line(link, self.allowance()))
        return self.lines[-1]

    def go_down(self, *, silently=False):
        self.is_down, self.lines[-1].is_silent = True, silently
        self.lines[-1].close()


@pytest.fixture
def route():
    route = Route()
    yield route
    for line in route.lines:
        line.link.close()


@pytest.fixture
def connect(route, tmp_path):
    def connect(outage_seconds=60, silence_seconds=10):
        timeouts = Timeouts(0.1, silence_seconds, outage_seconds=outage_seconds)
        vm.transport = Transport(route, str(tmp_path / "on-machine"), timeouts)
        return vm

    with open_vm(tmp_path) as vm:
        yield connect


@pytest.fixture
def background():
    executor = ThreadPoolExecutor()
    yield executor.submit
    executor.shutdown(wait=False)


def is_running(pid):
    try:
        return " Z " not in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return False


def say_evicted():
    raise errors.Resource.Preempted("It was evicted.")


def start_sleeper(vm, background, folder):
    """Returns the call, and the ids of the command and of its agent."""
    call = background(vm.RemoteCommand, f"echo $$ $PPID >{folder}/pids; exec sleep 300")
    wait_until(lambda: (folder / "pids").exists() and (folder / "pids").read_text())
    return call, *map(int, (folder / "pids").read_text().split())


@pytest.mark.parametrize("seed", range(2))
def test_copies_and_commands_outlast_cuts_at_any_byte(route, connect, background, tmp_path, seed):
    generator = random.Random(seed)
    route.allowance = lambda: generator.randrange(100_000, stream.WINDOW // 2)
    content = generator.randbytes(stream.WINDOW * 3 // 2)
    (tmp_path / "sent").write_bytes(content)
    vm = connect()
    count = f"echo once >>{tmp_path}/starts; seq 500000; seq 1000 >&2"
    calls = [background(run, count) for run in (vm.RemoteCommand, vm.RobustRemoteCommand)]
    vm.PushFile(tmp_path / "sent", tmp_path / "there")
    vm.PullFile(tmp_path / "back", tmp_path / "there")
    assert (tmp_path / "back").read_bytes() == content
    expected = tuple("".join(f"{n + 1}\n" for n in range(last)) for last in (500_000, 1000))
    assert [call.result(60) == expected for call in calls] == [True, True]
    assert (tmp_path / "starts").read_text() == "once\n" * 2
    assert len(route.lines) > 7


def test_an_outage_does_not_count_against_a_timeout(
    route, connect, background, monkeypatch, caplog
):
    monkeypatch.setattr(transport, "_STOP_SECONDS", 0.5)
    monkeypatch.setattr(resuming, "_UNREMARKED_SECONDS", 0)
    vm = connect()
    services.start(vm, "server", ["sleep", "300"])
    route.go_down()
    wait_until(lambda: not vm.transport.is_connected)
    call = background(vm.RemoteCommand, "echo late", timeout=1.5)
    time.sleep(2.5)
    route.is_down = False
    assert call.result(60)[0] == "late\n"
    assert vm.transport.seconds_lost >= 2.5
    assert caplog.text.count("Lost the machine (The server is down). Reconnecting.") == 1
    assert services.is_running(vm, "server")
    assert services.end(vm, "server").how == "was stopped (cancelled)"


def test_a_stream_that_is_never_closed_leaves_no_process(route, connect, background, tmp_path):
    vm = connect()
    call, command, _ = start_sleeper(vm, background, tmp_path)
    route.lines[0].is_silent = True
    assert route.lines[0].link.has_ended.wait(30)
    os.kill(command, signal.SIGUSR1)
    with pytest.raises(errors.CommandError, match=f"exit status {128 + signal.SIGUSR1}"):
        call.result(60)


def test_both_ends_give_up_on_an_outage_that_lasts(route, connect, background, tmp_path):
    vm = connect(outage_seconds=0.5, silence_seconds=1)
    call, command, agent = start_sleeper(vm, background, tmp_path)
    route.go_down(silently=True)
    with pytest.raises(errors.VirtualMachine.UnreachableError, match=r"default_timeout.*is down"):
        call.result(60)
    wait_until(lambda: not is_running(command) and not is_running(agent))
    assert route.lines[0].link.has_ended.wait(30)


def test_connections_that_carry_nothing_count_as_an_outage(route, connect, background, tmp_path):
    vm = connect(outage_seconds=0.5, silence_seconds=0.5)
    call, _, agent = start_sleeper(vm, background, tmp_path)
    os.kill(agent, signal.SIGSTOP)
    failure = call.exception(60)
    for number in (signal.SIGTERM, signal.SIGCONT):
        os.kill(agent, number)
    assert isinstance(failure, errors.VirtualMachine.UnreachableError)


def test_the_first_connection_waits_for_a_server_that_is_away(route, connect, background):
    route.is_down = True
    call = background(connect().RemoteCommand, "echo there")
    time.sleep(0.3)
    route.is_down = False
    assert call.result(60)[0] == "there\n"


def test_a_machine_that_is_gone_ends_the_wait(route, connect, background, tmp_path):
    vm = connect(silence_seconds=2, outage_seconds=5)
    call, command, agent = start_sleeper(vm, background, tmp_path)
    vm.transport.check_alive = say_evicted
    route.go_down()
    with pytest.raises(errors.Resource.Preempted):
        call.result(60)
    os.kill(agent, signal.SIGTERM)
    wait_until(lambda: not is_running(command))


def test_the_next_controller_ends_commands_and_keeps_jobs(route, connect, background, tmp_path):
    job = f"echo once >>{tmp_path}/starts; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo ok"
    vm = connect()
    vm.transport.check_alive = say_evicted  # So it gives up without a word to the agent.
    first = background(vm.RobustRemoteCommand, job, name="job")
    wait_until((tmp_path / "starts").exists)
    _, command, agent = start_sleeper(vm, background, tmp_path)
    route.go_down(silently=True)
    assert first.exception(60)
    route.is_down = False

    assert is_running(command)
    connect().RemoteCommand("true")
    wait_until(lambda: not is_running(command) and not is_running(agent))
    (tmp_path / "go").touch()
    assert vm.RobustRemoteCommand(job, name="job")[0] == "ok\n"
    assert (tmp_path / "starts").read_text() == "once\n"


def test_a_killed_agent_fails_its_command_and_is_replaced(connect, background, tmp_path):
    vm = connect()
    call, command, agent = start_sleeper(vm, background, tmp_path)
    for pid in (agent, command):
        os.kill(pid, signal.SIGKILL)
    with pytest.raises(errors.VirtualMachine.ConnectionLostError, match="its agent has ended"):
        call.result(60)
    assert vm.RemoteCommand("echo again")[0] == "again\n"


def test_closing_ends_the_agent_and_its_commands(connect, background, tmp_path):
    vm = connect()
    _, command, agent = start_sleeper(vm, background, tmp_path)
    vm.transport.close()
    wait_until(lambda: not is_running(command) and not is_running(agent))


def test_stopping_does_not_wait_out_an_outage(route, connect, background, tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "_STOP_SECONDS", 0.2)
    vm = connect(outage_seconds=600)
    call, _, agent = start_sleeper(vm, background, tmp_path)
    route.go_down()
    with pytest.raises(errors.VirtualMachine.UnreachableError, match="server is down"):
        vm.transport.stop_all()
    assert isinstance(call.exception(60), errors.VirtualMachine.ConnectionLostError)
    os.kill(agent, signal.SIGTERM)
