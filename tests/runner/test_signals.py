"""Signals really sent, while a job runs on a host behind a real sshd."""

import os
import pty
import signal
import time

import pytest

from tests.lab.waiting import is_alive, wait_until

pytestmark = pytest.mark.slow

FIRST_FINISHES = """
    def Run(spec):
        if spec.uid != "probe0":
            spec.vms[0].{method}(f"echo $$ >>{{HERE}}/pids; sleep 300")
        return [Sample("answer", 42, "")]
    def Cleanup(spec): note(spec.vms[0].RemoteCommand("printf Cleanup")[0])
"""


def start_sleeping(pkb, sshd, *flags, method="RobustRemoteCommand", jobs=1, **options):
    module = pkb.module(FIRST_FINISHES.format(method=method))
    hosts = pkb.on_hosts(sshd.static_vm())
    pids = pkb.write("pids", "")
    process = pkb.start(*module, hosts, "--num_benchmark_copies=4", *flags, **options)
    wait_until(lambda: len(pids.read_text().split()) == jobs)
    return process, pids.read_text().split()


def remote_folders(sshd):
    return list(sshd.home.glob(".cache/accelbench/runs/*"))


@pytest.mark.parametrize("method", ["RemoteCommand", "RobustRemoteCommand"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=str)
def test_a_signal_stops_the_job_and_keeps_what_finished(pkb, sshd, number, method):
    process, [pid] = start_sleeping(pkb, sshd, method=method)
    process.send_signal(number)
    pkb.finish(process, status=1)
    assert not is_alive(pid)
    assert pkb.values("answer") == [42]
    assert [s["status"] for s in pkb.statuses()] == ["SUCCEEDED", "FAILED", "SKIPPED", "SKIPPED"]
    assert pkb.statuses()[1]["status_detail"] == f"Stopped by {number.name}."
    assert pkb.notes() == ["Prepare", "Cleanup"] * 2
    assert not remote_folders(sshd)


def test_ctrl_c_reaches_runs_side_by_side(pkb, sshd):
    process, pids = start_sleeping(pkb, sshd, "--run_processes=2", jobs=2, start_new_session=True)
    os.killpg(process.pid, signal.SIGINT)
    pkb.finish(process, status=1)
    assert not any(map(is_alive, pids))
    assert [s["status"] for s in pkb.statuses()] == ["SUCCEEDED", "FAILED", "FAILED", "SKIPPED"]
    assert pkb.notes().count("Cleanup") == 3
    assert not remote_folders(sshd)


def test_workers_stop_when_their_parent_is_killed(pkb, sshd):
    process, pids = start_sleeping(pkb, sshd, "--run_processes=2", jobs=2)
    process.kill()
    pkb.finish(process, status=-signal.SIGKILL)
    assert not any(map(is_alive, pids))
    assert not remote_folders(sshd)


def test_sigkill_loses_no_result_and_a_later_teardown_ends_the_job(pkb, sshd):
    process, [pid] = start_sleeping(pkb, sshd)
    process.kill()
    process.wait()
    assert pkb.values("answer") == [42]
    assert [s["status"] for s in pkb.statuses()] == ["SUCCEEDED", "FAILED", "SKIPPED", "SKIPPED"]
    assert is_alive(pid)
    pkb("--run_stage=cleanup,teardown")
    assert not is_alive(pid)
    assert pkb.notes() == ["Prepare", "Cleanup"] * 2
    assert not remote_folders(sshd)


def test_a_terminal_that_closes(pkb, sshd):
    ours, theirs = pty.openpty()
    process, [pid] = start_sleeping(pkb, sshd, stdout=theirs, stderr=theirs)
    os.close(theirs)
    os.close(ours)
    process.send_signal(signal.SIGHUP)
    assert process.wait(timeout=60) == 1
    assert not is_alive(pid)
    assert pkb.notes() == ["Prepare", "Cleanup"] * 2
    assert not remote_folders(sshd)


def test_nohup_is_respected(pkb, sshd):
    process, [pid] = start_sleeping(
        pkb, sshd, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    )
    process.send_signal(signal.SIGHUP)
    time.sleep(1)
    assert process.poll() is None
    assert is_alive(pid)


def test_one_signal_lets_cleanup_go_on_and_a_second_skips_to_teardown(pkb):
    module = pkb.module("def Cleanup(spec): note('Cleanup'); time.sleep(300)")
    process = pkb.start(*module, "--cloud=Local")
    wait_until(lambda: "Cleanup" in pkb.notes())
    process.send_signal(signal.SIGINT)
    time.sleep(1)
    assert process.poll() is None
    process.send_signal(signal.SIGINT)
    pkb.finish(process, status=1)
    assert pkb.values("answer") == [42]
    assert not pkb.local_machines()


def test_a_signal_ends_the_run_though_the_host_is_gone(pkb, host):
    module = pkb.module(FIRST_FINISHES.format(method="RobustRemoteCommand").replace("probe0", ""))
    hosts = pkb.on_hosts(host.static_vm())
    process = pkb.start(*module, hosts, "--ssh_connect_timeout=1")
    wait_until(lambda: host.has_process("sleep 300"))
    host.cut_link()
    process.terminate()
    assert "Could not stop the run's commands" in pkb.finish(process, status=1).stderr
    assert pkb.statuses()[0]["failed_substatus"] == "PROCESS_KILLED"
    assert "may still be on" in pkb.statuses()[0]["status_detail"]

    host.restore_link()
    pkb("--run_stage=cleanup,teardown")
    assert not host.has_process("sleep 300")


def test_measuring_again_after_sigkill_first_ends_the_old_job(pkb, sshd):
    body = """
        def Run(spec):
            if spec.run_number == 0:
                spec.vms[0].RobustRemoteCommand(f"echo $$ >{HERE}/pid; sleep 300")
            assert not spec.vms[0].TryRemoteCommand(f"grep sleep /proc/$(<{HERE}/pid)/cmdline")
    """
    pid = pkb.write("pid", "")
    process = pkb.start(*pkb.module(body), pkb.on_hosts(sshd.static_vm()))
    wait_until(pid.read_text)
    process.kill()
    process.wait()
    pkb("--run_stage=run,cleanup,teardown")
