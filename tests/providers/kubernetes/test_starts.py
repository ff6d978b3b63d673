"""Pods that cannot start, or not yet, on a real control plane and with only the shipped Role."""

import json

import pytest

from tests.forked import ForkedPkb
from tests.lab.kubernetes.users import shipped_rules
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

GPU = {"labels": {"nvidia.com/gpu.product": "NVIDIA-L4"}, "resources": {"nvidia.com/gpu": 1}}
AT_ONCE = "--nok8s_wait_for_nodes"


@pytest.fixture
def pkb(kubernetes, lab, tmp_path):
    driver = ForkedPkb(tmp_path, lab, kubernetes.flags)
    yield driver
    driver.stop_all()


def failure(pkb, kubernetes, name, *flags):
    """Its substatus and its one line. It must leave nothing."""
    pkb(f"--run_uri={name}", *flags, status=1)
    status = json.loads((pkb.temp_dir / f"runs/{name}/completion_statuses.json").read_text())
    assert not kubernetes.holdings()
    assert "\n" not in status["status_detail"]
    return status["failed_substatus"], status["status_detail"]


def patch(pkb, spec):
    return f"--k8s_pod_patch={pkb.write('patch.yaml', {'spec': spec})}"


def in_machine(pkb, **fields):
    return patch(pkb, {"containers": [{"name": "machine", **fields}]})


def set_quota(kubernetes, hard):
    kubernetes.create(
        {"kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": hard}}
    )
    wait_until(lambda: kubernetes.admin.get("resourcequotas", "team")["status"].get("used"))


def test_a_pod_that_fits_no_node_gives_the_schedulers_reason(pkb, kubernetes):
    kubernetes.add_node(taints=["nvidia.com/gpu=present:NoSchedule"], **GPU)
    kind, line = failure(pkb, kubernetes, "full", "--gpu_count=2", AT_ONCE)
    assert kind == "INSUFFICIENT_CAPACITY"
    assert "0/1 nodes are available: 1 Insufficient nvidia.com/gpu. To wait" in line
    assert "affinity/selector" in failure(pkb, kubernetes, "other", "--gpu_type=l40s", AT_ONCE)[1]
    assert "untolerated taint" in failure(pkb, kubernetes, "unread", AT_ONCE)[1]
    kubernetes.let_user_read_nodes()
    line = failure(pkb, kubernetes, "taint")[1]  # No cloud is behind the node, so it ends soon.
    assert "The taints are nvidia.com/gpu=present:NoSchedule. To put up with" in line


def test_what_a_pod_names_and_is_not_there_fails_at_once(pkb, kubernetes):
    kubernetes.add_node()
    variable = {"name": "A", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "k"}}}
    for name, flag, cause in [
        ("image", "--container_image=no/such:1", "The image no/such:1 cannot be pulled"),
        ("claim", "--k8s_volume_claims=data:/data", 'persistentvolumeclaim "data" not found'),
        ("secret", in_machine(pkb, env=[variable]), 'secret "hub" not found'),
    ]:
        kind, line = failure(pkb, kubernetes, name, flag)
        assert (kind, cause in line) == ("INVALID_VALUE", True), line


def test_the_dry_run_refuses_before_a_job_exists(pkb, kubernetes):
    assert 'violates PodSecurity "baseline' in pkb.refusal(patch(pkb, {"hostNetwork": True}))
    assert 'unknown field "spec.template.spec.hostnet"' in pkb.refusal(patch(pkb, {"hostnet": 1}))
    assert 'serviceaccount "nobody" not found' in pkb.refusal("--k8s_service_account=nobody")
    assert 'RuntimeClass "nvidia" not found' in pkb.refusal("--k8s_runtime_class=nvidia")
    assert "configs/kubernetes/role.yaml" in pkb.refusal("--k8s_namespace=default")
    assert "has no Kueue" in pkb.refusal("--k8s_queue=team")
    kubernetes.user.revoke("jobs", "delete")
    assert "you may not: delete jobs." in pkb.refusal()
    assert not kubernetes.holdings()


def test_without_the_dry_run_the_jobs_events_give_the_reason(pkb, kubernetes):
    kubernetes.user.revoke("pods", "create")
    kind, line = failure(pkb, kubernetes, "host", patch(pkb, {"hostIPC": True}))
    assert (kind, "violates PodSecurity" in line) == ("INVALID_VALUE", True)


def test_doctor_and_a_run_both_name_a_full_quota(pkb, kubernetes):
    def findings(*flags, status):
        return pkb("doctor", "--gpu_type=l4", *flags, status=status).stdout

    kubernetes.add_node(**GPU)
    sliced = GPU["labels"] | {"nvidia.com/gpu.sharing-strategy": "time-slicing"}
    kubernetes.add_node(labels=sliced, resources={"nvidia.com/gpu": 4})
    assert "node-reader.yaml" in findings(status=0)
    kubernetes.let_user_read_nodes()
    assert "1 of 2 nodes could take a pod" in findings(status=0)
    offer = " ".join(findings("--gpu_count=2", status=0).split())
    assert "0 of 2 nodes could" in offer
    assert "1 x (NVIDIA-L4, nvidia.com/gpu=1)" in offer
    line = failure(pkb, kubernetes, "sliced", "--gpu_type=l4", "--gpu_count=2", AT_ONCE)[1]
    assert "1 node(s) didn't match Pod's node affinity" in line
    set_quota(kubernetes, {"requests.nvidia.com/gpu": "0"})
    assert "exceeded quota: team" in findings(status=1)
    assert not kubernetes.holdings()
    kind, line = failure(pkb, kubernetes, "quota", "--gpu_count=1", AT_ONCE)
    assert kind == "QUOTA_EXCEEDED"
    assert "exceeded quota: team, requested: requests.nvidia.com/gpu=1" in line


@pytest.mark.usefixtures("workloads")
def test_a_job_that_a_queue_holds_is_swept_and_ends_by_itself_if_it_starts_late(pkb, kubernetes):
    kubernetes.add_node()
    flags = ["--k8s_queue=team", "--k8s_ttl_seconds=0", "--k8s_wait_minutes=0.05"]
    kind, line = failure(pkb, kubernetes, "never", *flags)
    assert kind == "INSUFFICIENT_CAPACITY"
    assert "(--k8s_wait_minutes)" in line
    assert "waits in the queue team." in line

    def abandoned(name):
        """By a controller that died a day ago."""
        process = pkb.start(*flags[:2], f"--run_uri={name}", "--num_vms=2", seconds_ahead=-86400)
        wait_until(lambda: len(kubernetes.holdings()) == 2)
        process.kill()
        process.communicate()
        return kubernetes.admin.list("jobs")[0]["metadata"]["name"]

    kubernetes.add_node()
    kubernetes.admin.patch("jobs", abandoned("late"), {"spec": {"suspend": False}})
    wait_until(lambda: not kubernetes.holdings())
    assert len(kubernetes.pods) == 2

    name = abandoned("held")
    with pytest.MonkeyPatch.context() as elsewhere:  # A colleague, who has no journal.
        elsewhere.setenv("XDG_STATE_HOME", str(pkb.folder / "colleague"))
        assert name in pkb("sweep", "--delete").stdout
    assert not kubernetes.holdings()


def test_kueues_own_reason_is_given(pkb, kubernetes, workloads):
    kubernetes.user.grant(shipped_rules("queue-reader"))
    process = pkb.start("--k8s_queue=taem")
    [job] = wait_until(lambda: kubernetes.admin.list("jobs"))
    held = {"type": "QuotaReserved", "status": "False", "message": "LocalQueue taem doesn't exist"}
    workload = {
        "apiVersion": "kueue.x-k8s.io/v1beta1",
        "kind": "Workload",
        "metadata": {"name": "w", "labels": {"kueue.x-k8s.io/job-uid": job["metadata"]["uid"]}},
        "status": {"conditions": [held]},
    }
    kubernetes.admin.request("POST", workloads, json=workload)
    assert "taem doesn't exist. Name another with --k8s_queue" in pkb.finish(process, 1).stderr
    assert not kubernetes.holdings()
