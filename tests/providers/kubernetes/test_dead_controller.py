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
BRIEF = ("--k8s_wait_minutes=0.05", "--timeout_minutes=0.1")


@pytest.mark.usefixtures("workloads")
def test_a_run_goes_whether_its_pods_were_queued_pending_or_running(
    tmp_path, lab, kubernetes, front
):
    """All in one test, as each has to wait for its deadline."""
    kubernetes.add_nodes(2)
    kubernetes.add_image("huge", pull_seconds=600)
    pkb = ForkedPkb(tmp_path, lab, [*front.flags, "--k8s_ttl_seconds=0", "--num_vms=2"])
    module = pkb.module(LONG_RUN)

    def phases(run_uri):
        pods = kubernetes.admin.list("pods")
        return [p["status"]["phase"] for p in pods if f"-{run_uri}-" in p["metadata"]["name"]]

    def kill_at(call, run_uri, phase, *flags, **clock):
        front.after = lambda made: made.endswith(call) and process.kill()
        process = pkb.start(*module, f"--run_uri={run_uri}", *flags, **clock)
        pkb.finish(process, status=-9)
        wait_until(lambda: phases(run_uri) == ([phase] * 2 if phase else []))

    # It might have waited an hour for its pods. That hour must not be added to its life.
    process = pkb.start(*module, "--run_uri=running", "--timeout_minutes=0.3")
    wait_until(lambda: "Run" in pkb.notes() or process.poll() is not None, seconds=60)
    process.kill()
    pkb.finish(process, status=-9)
    assert phases("running") == ["Running"] * 2

    kill_at("create jobs", "unseen", "Running", *BRIEF)
    kill_at("create services", "unplaced", "Pending", *BRIEF, "--k8s_node_selector=pool=none")
    kill_at("create services", "pulling", "Pending", *BRIEF, "--container_image=huge")
    # No deadline runs in a queue. Admitted a day late, it must not hold its nodes for hours.
    kill_at("create services", "queued", None, "--k8s_queue=team", seconds_ahead=-86400)
    assert len(front.created("Service")) == 4
    [queued] = (job for job in kubernetes.admin.list("jobs") if job["spec"]["suspend"])
    kubernetes.admin.patch("jobs", queued["metadata"]["name"], {"spec": {"suspend": False}})

    calls = len(front.calls)
    wait_until(lambda: kubernetes.holdings() == [], seconds=120)
    assert len(front.calls) == calls
    assert not any(pod.is_running for pod in kubernetes.pods)
