"""The fault campaign on Kubernetes."""

from collections import Counter

import pytest

from accelbench.runtimes import pod_image
from tests.forked import ForkedPkb
from tests.lab.kubernetes.front import forbidden, rate_limited, unavailable
from tests.lab.waiting import wait_until
from tests.providers.campaign import WORK, Campaign

pytestmark = pytest.mark.slow


def first(*names):
    return [(name, 1) for name in names]


_CHECKS = first("dry-run jobs", "create selfsubjectaccessreviews", "dry-run pods")
_START = [
    *first("create jobs", "after create: list pods", "after create: get jobs", "list events"),
    *[("after create: list pods", 2), ("get nodes", 1), ("patch jobs", 1), ("exec pods", 1)],
]
_TEARDOWN = first("after patch: get jobs", "delete jobs", "after delete: get jobs", "get services")
SCENARIOS = {
    "one pod": (["--k8s_ttl_seconds=0"], [*_CHECKS, *_START, *WORK, *_TEARDOWN]),
    "two GPU pods with volumes": (
        [
            *("--num_vms=2", "--gpu_type=h100", "--k8s_ttl_seconds=0"),
            *("--k8s_scratch_class=fast", "--k8s_scratch_size=10Gi"),
        ],
        [
            *first("list nodes", "create jobs", "create services"),
            *[("patch jobs", 1), ("exec pods", 1), ("exec pods", 2), *WORK, *_TEARDOWN],
        ],
    ),
}
CAMPAIGN = Campaign(SCENARIOS, (unavailable, rate_limited, forbidden), [])


@pytest.fixture
def pkb(tmp_path, lab, kubernetes, front):
    model = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
    kubernetes.add_nodes(2, labels=model, resources={"nvidia.com/gpu": 8})
    kubernetes.add_storage_class("fast", volumes=4)
    kubernetes.add_image(pod_image.default(), pull_seconds=0.5)  # So that it is seen to wait.
    kubernetes.let_user_read_nodes()
    driver = ForkedPkb(tmp_path, lab, front.flags)
    yield driver
    driver.stop_all()


def test_the_steps_cover_every_call_that_a_run_makes(pkb, front):
    # That one is made only if it wins a race with the cluster's garbage collector.
    assert set(CAMPAIGN.calls_left_out(pkb, front)) <= {"after delete: delete services"}


@pytest.mark.parametrize(("scenario", "step", "fault"), CAMPAIGN.cases(sample=6), ids=str)
def test_nothing_is_left_and_nothing_is_made_twice(pkb, kubernetes, front, scenario, step, fault):
    def bring_deadlines_forward():
        """Nothing may need the sweep. test_dead_controller.py waits for real deadlines."""
        for job in kubernetes.admin.list("jobs"):
            assert job["spec"]["activeDeadlineSeconds"]
            if "deletionTimestamp" not in job["metadata"]:
                now = {"spec": {"activeDeadlineSeconds": 1}}
                kubernetes.admin.patch("jobs", job["metadata"]["name"], now)
        wait_until(lambda: kubernetes.holdings() == [], seconds=60)

    CAMPAIGN.check(pkb, front, scenario, step, fault, before_sweep=bring_deadlines_forward)

    work = Counter(call for call in front.calls if call.startswith("/step/"))
    assert max(work.values(), default=0) <= len(front.created("Job"))
    if fault in ("lost reply", "preemption"):
        assert pkb.values("answer") == [42]
        assert len(front.created("Job")) <= (2 if fault == "preemption" else 1)
