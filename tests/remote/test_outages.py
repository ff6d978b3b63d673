"""Links that are really cut, and servers that really die, on throw-away hosts."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from accelbench import errors
from tests.lab.waiting import wait_until
from tests.machines import open_vm

pytestmark = pytest.mark.slow

QUICK = {"server_alive_interval": 0.25, "server_alive_count_max": 4, "connect_timeout": 1}
COUNTING_JOB = """
    echo started >>/tmp/starts
    n=0; until [ -e /tmp/finish ]; do echo $((n += 1)); echo e$n >&2; sleep 0.02; done
    echo $n >/tmp/counted"""


@pytest.fixture
def background(lab):
    with ThreadPoolExecutor() as executor:
        yield executor.submit


@pytest.fixture
def vm(host, tmp_path, background):
    with open_vm(tmp_path, host.static_vm(), outage_seconds=30, **QUICK) as machine:
        yield machine


def assert_ran_once_and_lost_nothing(host, job):
    host.path("/tmp/finish").touch()
    stdout, stderr = job.result(timeout=60)
    numbers = range(1, int(host.path("/tmp/counted").read_text()) + 1)
    assert stdout.split() == [str(n) for n in numbers]
    assert stderr.split() == [f"e{n}" for n in numbers]
    assert host.path("/tmp/starts").read_text() == "started\n"


def test_a_job_outlives_dropped_connections(host, vm, background):
    job = background(vm.RobustRemoteCommand, COUNTING_JOB)
    wait_until(host.path("/tmp/starts").exists)
    for _ in range(5):
        host.drop_connections()
        time.sleep(0.3)
    assert_ran_once_and_lost_nothing(host, job)


def test_a_job_outlives_a_silent_cut(host, vm, background, caplog):
    job = background(vm.RobustRemoteCommand, COUNTING_JOB)
    wait_until(host.path("/tmp/starts").exists)
    host.cut_link()
    wait_until(lambda: "The job goes on" in caplog.text)
    time.sleep(2)
    host.restore_link()
    assert_ran_once_and_lost_nothing(host, job)


def test_a_job_outlives_a_minute_without_sshd_on_default_settings(host, tmp_path, background):
    with open_vm(tmp_path, host.static_vm()) as vm:
        job = background(vm.RobustRemoteCommand, COUNTING_JOB)
        wait_until(host.path("/tmp/starts").exists)
        host.stop_sshd()
        time.sleep(60)
        host.path("/tmp/finish").touch()  # It ends while nobody is listening.
        wait_until(host.path("/tmp/counted").exists)
        host.start_sshd()
        assert_ran_once_and_lost_nothing(host, job)


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_job_starts_once_when_its_start_goes_unconfirmed(host, vm, background, caplog, lost):
    vm.RemoteCommand("true")
    if lost == "request":
        host.cut_link()
    else:
        host.run("ip route add blackhole 10.77.0.1")
    job = background(vm.RobustRemoteCommand, COUNTING_JOB)
    wait_until(lambda: "The job goes on" in caplog.text)
    assert host.path("/tmp/starts").exists() == (lost == "reply")
    host.restore_link()
    host.run("ip route flush type blackhole")
    wait_until(host.path("/tmp/starts").exists)
    assert_ran_once_and_lost_nothing(host, job)


@pytest.mark.parametrize("fault", ["drop_connections", "cut_link"])
def test_a_plain_command_fails_and_is_not_repeated(host, vm, background, fault):
    command = background(
        vm.RemoteCommand, "echo started >>/tmp/starts; sleep 300", ignore_failure=True
    )
    wait_until(lambda: host.has_process("sleep 300"))
    getattr(host, fault)()
    with pytest.raises(errors.VirtualMachine.ConnectionLostError) as failure:
        command.result()
    assert not isinstance(failure.value, errors.CommandError)
    host.restore_link()
    assert vm.RemoteCommand("cat /tmp/starts")[0] == "started\n"
    wait_until(lambda: not host.has_process("sleep 300"))


def test_a_connection_that_died_while_idle_is_replaced(host, vm):
    vm.RemoteCommand("true")
    host.cut_link()
    host.drop_connections()
    time.sleep(1.1)
    host.restore_link()
    assert vm.RemoteCommand("echo again")[0] == "again\n"


def test_a_timeout_holds_while_the_controller_is_cut_off(host, vm, background):
    job = background(vm.RobustRemoteCommand, "sleep 300", timeout=2)
    wait_until(lambda: host.has_process("sleep 300"))
    host.cut_link()
    wait_until(lambda: not host.has_process("sleep 300"))
    host.restore_link()
    with pytest.raises(errors.VmUtil.IssueCommandTimeoutError):
        job.result()


def test_a_timeout_reaches_what_runs_under_sudo(host, vm):
    with pytest.raises(errors.VmUtil.IssueCommandTimeoutError):
        vm.RemoteCommand("""sudo bash -c 'trap "" TERM; sleep 300'""", timeout=1)
    assert not host.has_process("sleep 300")


def test_a_job_gives_up_on_a_machine_that_stays_away(host, tmp_path, background):
    with open_vm(tmp_path, host.static_vm(), outage_seconds=1, **QUICK) as vm:
        job = background(vm.RobustRemoteCommand, "sleep 300")
        wait_until(lambda: host.has_process("sleep 300"))
        host.stop_sshd()
        with pytest.raises(errors.VirtualMachine.UnreachableError, match="Connection refused"):
            job.result()


def test_a_job_lost_to_a_reboot_is_reported_and_not_restarted(host, vm, background):
    job = background(vm.RobustRemoteCommand, COUNTING_JOB, ignore_failure=True)
    wait_until(host.path("/tmp/starts").exists)
    host.run("reboot", check=False)
    with pytest.raises(errors.VirtualMachine.RemoteCommandError, match="machine restarted"):
        job.result()
    assert host.path("/tmp/starts").read_text() == "started\n"


def test_a_job_that_fills_the_disk_is_stopped_with_the_cause(host, tmp_path):
    host.run(
        "mkdir /home/bench/.cache; mount -t tmpfs -o size=1m,mode=777 tmpfs /home/bench/.cache"
    )
    with (
        open_vm(tmp_path, host.static_vm()) as vm,
        pytest.raises(errors.VirtualMachine.RemoteCommandError, match="No space left"),
    ):
        vm.RobustRemoteCommand("yes", ignore_failure=True)
    assert not host.has_process("yes")


def test_reboot_waits_for_the_new_boot(host, vm):
    before = vm.RemoteCommand("cat /proc/sys/kernel/random/boot_id")
    assert vm.Reboot() > 1
    assert vm.RemoteCommand("cat /proc/sys/kernel/random/boot_id") != before


def test_reboot_without_sudo_says_so(host, vm):
    host.run("rm /etc/sudoers.d/lab")
    with pytest.raises(errors.VirtualMachine.RemoteCommandError, match="Cannot reboot"):
        vm.Reboot()
