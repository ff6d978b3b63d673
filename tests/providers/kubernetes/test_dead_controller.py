"""Once the controller is killed, the cluster removes all of a run by itself. Nobody sweeps."""

import pytest

from tests.forked import ForkedPkb
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

LONG_RUN = """
    def Run(spec):
        note("Run")
        spec.vms[0].RobustRemoteCommand("sleep 600")
"""
SHORT_WAIT = "--k8s_wait_minutes=0.05"


def test_a_run_goes_whether_its_pods_were_pending_starting_or_running(
    tmp_path, lab, kubernetes, front
):
    """All in one test, as each has to wait for its deadline."""
    kubernetes.add_nodes(2)
    kubernetes.add_image("huge", pull_seconds=600)
    pkb = ForkedPkb(tmp_path, lab, [*front.flags, "--k8s_ttl_seconds=0", "--num_vms=2"])
    module = pkb.module(LONG_RUN)

    def kill_at(call, run_uri, *flags):
        front.after = lambda made: made.endswith(call) and process.kill()
        process = pkb.start(*module, f"--run_uri={run_uri}", "--timeout_minutes=0.1", *flags)
        pkb.finish(process, status=-9)
        front.after = lambda made: None

    def phases(run_uri):
        pods = kubernetes.admin.list("pods")
        return [p["status"]["phase"] for p in pods if f"-{run_uri}-" in p["metadata"]["name"]]

    # It might have waited an hour for its pods. That hour must not be added to its life.
    process = pkb.start(*module, "--run_uri=running", "--timeout_minutes=0.25")
    wait_until(lambda: "Run" in pkb.notes() or process.poll() is not None, seconds=60)
    process.kill()
    pkb.finish(process, status=-9)
    assert phases("running") == ["Running"] * 2

    kill_at("create services", "pending", SHORT_WAIT, "--k8s_node_selector=pool=none")
    kill_at("create services", "pulling", SHORT_WAIT, "--container_image=huge")
    kill_at("create jobs", "unseen", SHORT_WAIT)
    wait_until(lambda: phases("pending") == phases("pulling") == ["Pending"] * 2)
    wait_until(lambda: phases("unseen") == ["Running"] * 2)
    assert len(front.created("Service")) == 3

    calls = len(front.calls)
    wait_until(lambda: kubernetes.holdings() == [], seconds=120)
    assert len(front.calls) == calls
    assert not any(pod.is_running for pod in kubernetes.pods)
