"""Both kinds of command, on this machine and over a real sshd."""

import logging
import os
import signal
import threading

import pytest

from accelbench import errors
from accelbench.parallel import in_parallel
from accelbench.remote import output
from tests.lab.waiting import is_alive, wait_until
from tests.machines import open_vm

pytestmark = pytest.mark.slow


def test_streams_come_back_apart_and_exact(run):
    assert run("printf 'out\\n\\nend'; printf 'err é' >&2") == ("out\n\nend", "err é")


def test_bytes_that_are_not_text_do_not_fail_the_command(run):
    assert run(r"printf 'a\377b'")[0] == "a\ufffdb"


def test_writing_to_dev_stdout_loses_nothing(run):
    assert run("echo one; echo two >/dev/stdout")[0] == "one\ntwo\n"


def test_a_list_is_not_reinterpreted(run):
    words = ["a b", "$(echo no)", "it's", '"', "*", "; true", "~", "line\nbreak", "", "é"]
    assert run(["printf", "%s\\0", *words])[0].split("\0")[:-1] == words


def test_a_failure_names_the_status_and_the_last_words(run):
    with pytest.raises(errors.VirtualMachine.RemoteCommandError, match=r"status 3\.\n  it broke"):
        run("echo 'it broke' >&2; exit 3")
    assert run("echo fine; exit 3", ignore_failure=True) == ("fine\n", "")


def test_a_failure_carries_its_status_and_both_streams(run):
    with pytest.raises(errors.VirtualMachine.RemoteCommandError) as failure:
        run("seq 20; echo 'it broke' >&2; exit 3")
    error = failure.value
    assert (error.exit_status, error.stderr, error.last_lines) == (3, "it broke\n", "  it broke")
    assert error.stdout.split() == [str(number) for number in range(1, 21)]


def test_a_timeout_carries_its_output_and_is_not_a_failed_command(run):
    with pytest.raises(errors.VmUtil.IssueCommandTimeoutError) as failure:
        run("echo begun; sleep 300", timeout=1)
    assert (failure.value.exit_status, failure.value.stdout) == (None, "begun\n")
    assert not isinstance(failure.value, errors.VirtualMachine.RemoteCommandError)


def test_an_error_can_show_the_users_command_in_place_of_a_wrapper(vm):
    with pytest.raises(errors.CommandError, match="`make all` failed with exit status 2"):
        vm.RobustRemoteCommand(["sh", "-c", "exit 2"], shown_as="make all")


def test_a_missing_program_is_status_127(run):
    with pytest.raises(errors.VirtualMachine.RemoteCommandError, match="status 127"):
        run(["no-such-program"])


def test_status_255_is_not_taken_for_a_lost_link(run, tmp_path):
    with pytest.raises(errors.VirtualMachine.RemoteCommandError, match="status 255"):
        run(f"echo started >>{tmp_path}/starts; exit 255")
    assert (tmp_path / "starts").read_text() == "started\n"


def test_no_command_inherits_from_another(run):
    look = "pwd; umask; echo ${LEFT-unset}; type -t left || echo none; cat"
    before = run(look)
    run("cd /; umask 0; export LEFT=over; left() { :; }; set -e; exec </etc/passwd")
    run("true", env={"LEFT": "over"})
    assert run(look) == before
    assert before[0].endswith("unset\nnone\n")


def test_a_syntax_error_spoils_only_its_own_command(run):
    run("echo 'unclosed", ignore_failure=True)
    assert run("echo next")[0] == "next\n"


def test_commands_start_with_default_signal_handling(run):
    assert run("yes | head -1") == ("y\n", "")


def test_a_timeout_kills_every_descendant(run, tmp_path):
    script = f"""
        cd {tmp_path}
        sleep 300 & echo $! >>pids
        setsid sleep 300 & echo $! >>pids
        (trap '' TERM; exec sleep 300) & echo $! >>pids
        (timeout 300 sleep 300 & echo $! >>pids)
        (setsid sleep 300 & echo $! >>pids)
        echo $$ >>pids; echo so far; wait"""
    with pytest.raises(errors.VmUtil.IssueCommandTimeoutError, match=r"after 1 s\.\n  so far"):
        run(script, timeout=1, ignore_failure=True)
    pids = (tmp_path / "pids").read_text().split()
    assert len(pids) == 6
    assert not any(map(is_alive, pids))


def test_a_server_left_in_the_background_lives_on(run, vm):
    pid = int(run("nohup sleep 300 >/dev/null 2>&1 & echo $!")[0])
    vm.transport.close()
    try:
        assert run(f"kill -0 {pid} && echo alive")[0] == "alive\n"
    finally:
        os.kill(pid, signal.SIGKILL)


def test_a_plain_command_waits_for_background_output_as_ssh_does(vm):
    assert vm.RemoteCommand("(sleep 0.3; echo late) &")[0] == "late\n"


def test_more_commands_at_once_than_sshd_allows_sessions(run, tmp_path):
    gate = tmp_path / "gate"
    gate.mkdir()
    meet = "touch {0}/{1}; until [ $(ls {0} | wc -l) = 16 ]; do sleep 0.1; done; echo {1}"
    outputs = in_parallel(lambda n: run(meet.format(gate, n), timeout=60)[0], range(16))
    assert outputs == [f"{n}\n" for n in range(16)]


def test_large_output_comes_back_whole(run):
    assert run("seq 1000000")[0] == "".join(f"{n}\n" for n in range(1, 1_000_001))


def test_output_past_the_limit_says_where_the_rest_is(run, vm, monkeypatch):
    monkeypatch.setattr(output, "RETURNED_LIMIT", 3_000_000)
    lines = run("seq 1000000 1999999")[0].splitlines()
    [saved] = vm.output_folder.glob("*.stdout")
    [notice] = [line for line in lines if len(line) != 7]
    assert str(saved) in notice
    assert (lines[0], lines[-1], saved.stat().st_size) == ("1000000", "1999999", 8_000_000)


def test_return_codes(vm):
    assert vm.RemoteCommandWithReturnCode("echo a; exit 4", ignore_failure=True) == ("a\n", "", 4)
    assert vm.RemoteCommandWithReturnCode("kill -9 $$", ignore_failure=True)[2] == 137
    assert vm.TryRemoteCommand("true")
    assert not vm.TryRemoteCommand("false")


def test_the_agents_own_locale_does_not_reach_commands(sshd, tmp_path):
    with open_vm(tmp_path, sshd.static_vm()) as vm:
        assert vm.RemoteCommand("echo ${LC_CTYPE-unset}")[0] == "unset\n"


def test_login_shell(vm):
    assert vm.TryRemoteCommand("! shopt -q login_shell")
    assert vm.RemoteCommand("shopt -q login_shell && echo yes", login_shell=True)[0].endswith(
        "yes\n"
    )


def test_secrets_stay_out_of_the_log(vm, caplog):
    caplog.set_level(logging.DEBUG)
    assert vm.RemoteCommand("echo ${#TOKEN}", env={"TOKEN": "hunter2"})[0] == "7\n"
    with pytest.raises(errors.VirtualMachine.RemoteCommandError) as failure:
        vm.RemoteCommand("echo hunter2; false", suppress_logging=True)
    assert "${#TOKEN}" in caplog.text
    assert "hunter2" not in caplog.text + str(failure.value)


def test_a_job_streams_while_it_runs(vm, tmp_path):
    lines = []

    def on_line(line):
        lines.append((line, (tmp_path / "out").read_text()))
        (tmp_path / "seen").touch()

    script = f"echo first; until [ -e {tmp_path}/seen ]; do sleep 0.05; done; printf last"
    vm.RobustRemoteCommand(script, timeout=30, stdout_path=tmp_path / "out", on_line=on_line)
    assert lines == [("first", "first\n"), ("last", "first\nlast")]


def test_a_job_dies_when_its_output_cannot_be_taken(vm):
    pids = []

    def on_line(line):
        pids.append(line)
        raise OSError(28, "No space left on device")

    with pytest.raises(errors.VirtualMachine.RemoteCommandError, match="No space left"):
        vm.RobustRemoteCommand("echo $$; sleep 300", on_line=on_line)
    wait_until(lambda: not is_alive(pids[0]))


def test_stop_all_ends_commands_and_bars_their_threads(run, vm, tmp_path):
    raised = []

    def keep_trying():
        for _ in range(2):
            try:
                run(f"echo $$ >>{tmp_path}/pids; sleep 300")
            except BaseException as error:
                raised.append(type(error))

    thread = threading.Thread(target=keep_trying)
    thread.start()
    wait_until(lambda: (tmp_path / "pids").exists() and (tmp_path / "pids").read_text())
    vm.transport.stop_all()
    thread.join()
    [pid] = (tmp_path / "pids").read_text().split()
    assert not is_alive(pid)
    assert raised == [errors.VirtualMachine.RemoteCommandError, errors.Stopped]
    assert run("echo still")[0] == "still\n"


def test_machine_facts(vm):
    lscpu = vm.CheckLsCpu()
    assert vm.NumCpusForBenchmark() == len(os.sched_getaffinity(0))
    assert lscpu.socket_count * lscpu.cores_per_socket * lscpu.threads_per_core >= vm.num_cpus
    assert lscpu.numa_node_count >= 1
    assert (vm.hostname, vm.system.kernel_release) == (os.uname().nodename, os.uname().release)
    assert os.path.isdir(vm.GetScratchDir())
    with pytest.raises(errors.Config.InvalidValue, match="no number 1"):
        vm.GetScratchDir(1)
