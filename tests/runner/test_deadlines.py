"""On machines that cost nothing, the default deadline ends only what has stopped working."""

import pytest

pytestmark = pytest.mark.slow

TWO_SECONDS = """
    from accelbench.runner import budget
    budget._DEFAULT_MINUTES = 2 / 60
"""


def run_on(host, pkb, command, *flags, status=0):
    body = f"""{TWO_SECONDS}
    def Run(spec):
        spec.vms[0].RobustRemoteCommand({command!r})
        return [Sample("answer", 42, "")]
    """
    return pkb(*pkb.module(body), pkb.on_hosts(host.static_vm()), *flags, status=status)


def test_a_job_that_prints_and_then_computes_in_silence_outlives_it(pkb, host):
    prints = "for n in 1 2 3 4 5 6 7; do echo $n; sleep 0.5; done"
    run_on(host, pkb, f"{prints}; timeout 4 sh -c 'while :; do :; done'; true")
    assert pkb.values("answer") == [42]


def test_one_that_does_neither_is_stopped(pkb, host):
    assert "made no progress" in run_on(host, pkb, "sleep 300", status=1).stderr
    assert pkb.statuses()[0]["failed_substatus"] == "COMMAND_TIMEOUT"
    assert not host.has_process("sleep 300")
