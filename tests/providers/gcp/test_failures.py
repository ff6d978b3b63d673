"""Failures that users of other provisioners have reported, each made to happen here."""

import time

import pytest

from accelbench.runner import journal
from tests.lab.gcp import replies
from tests.lab.gcp.server import LOSE_THE_REPLY
from tests.lab.waiting import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nothing_is_left")]

L4, TPU = "--machine_type=g2-standard-4", "--tpu_type=v5litepod-8"
QUEUED = [TPU, "--gcp_tpu_api=queued"]
ZONES = ["--zone=us-central1-a", "--failover_zones=us-central1-b,us-central1-c,us-east5-a"]
SLEEPS_ONCE = """
    def {function}(spec):
        if not (HERE / "slept").exists():
            (HERE / "slept").touch()
            spec.vms[0].{method}("sleep 300")
"""


def zones_tried(gcp):
    return [each.location for each in gcp.created("instance", "nodes", "queuedResources")]


def once(gcp, method, action):
    pending = [action]

    def before(method_id):
        if method_id.endswith(method) and pending:
            if isinstance(action, Exception):
                raise pending.pop()
            return pending.pop()
        return None

    gcp.before = before


def wait_for_sleep(gcp):
    return wait_until(
        lambda: [
            h for hosts in list(gcp.hosts.values()) for h in hosts if h.has_process("sleep 300")
        ]
    )


@pytest.mark.parametrize(
    ("failure", "then"),
    [
        (replies.stockout(), "us-central1-b"),
        (replies.stockout("ZONE_RESOURCE_POOL_EXHAUSTED"), "us-central1-b"),
        (replies.stockout(room_in="europe-west4-a,us-central1-c"), "us-central1-c"),
        (replies.preempted_while_starting(), "us-central1-b"),
        (replies.quota(), "us-east5-a"),
        (replies.operation_rate_exceeded(), "us-central1-a"),
    ],
    ids=["stockout", "other spelling", "hint", "preempted", "quota", "rate"],
)
def test_the_error_code_decides_where_to_go_next(pkb, gcp, failure, then):
    failures = [failure]
    gcp.failure_for = lambda zone, name: failures.pop() if failures else None
    pkb(*pkb.module(), L4, *ZONES)
    assert zones_tried(gcp) == ["us-central1-a", then]
    assert pkb.samples("answer")[0]["labels"]["zone"] == then


@pytest.mark.parametrize("flags", [[TPU], QUEUED])
@pytest.mark.parametrize(
    ("failure", "then"),
    [(replies.NO_TPU_CAPACITY, "us-central1-b"), (replies.NO_TPU_QUOTA, "us-east5-a")],
)
def test_so_it_does_for_tpus(pkb, gcp, flags, failure, then):
    gcp.failure_for = lambda zone, name: failure if zone == "us-central1-a" else None
    pkb(*pkb.module(), *flags, *ZONES)
    assert zones_tried(gcp) == ["us-central1-a", then]


def test_the_last_error_lists_every_attempt(pkb, gcp):
    gcp.failure_for = lambda zone, name: replies.stockout(room_in="europe-west4-a")
    pkb(*pkb.module(), L4, *ZONES, status=1)
    [status] = pkb.statuses()
    assert status["failed_substatus"] == "INSUFFICIENT_CAPACITY"
    assert [
        line.split(":")[0].strip() for line in status["status_detail"].splitlines()[1:-1]
    ] == zones_tried(gcp)
    assert len(zones_tried(gcp)) == 4
    assert "room in europe-west4-a" in status["status_detail"]


def test_a_global_quota_or_a_missing_permission_ends_the_search(pkb, gcp):
    gcp.failure_for = lambda zone, name: replies.quota("GPUS_ALL_REGIONS")
    assert "GPUS_ALL_REGIONS" in pkb(*pkb.module(), L4, *ZONES, status=1).stderr
    once(gcp, "instances.insert", replies.forbidden())
    assert (
        "compute.instances.create" in pkb(*pkb.module(), L4, *ZONES, "--retries=2", status=1).stderr
    )
    assert gcp.calls.count("compute.instances.insert") == 2


def test_half_a_group_is_deleted_before_the_next_zone(pkb, gcp):
    standing = []

    def failure_for(zone, name):
        standing.append({at for at, _ in gcp.compute.instances})
        if zone == "us-central1-a" and name.endswith("-1"):
            gcp.wait_until(lambda: gcp.hosts)
            return replies.stockout()
        return None

    gcp.failure_for = failure_for
    pkb(*pkb.module(), L4, *ZONES, "--num_vms=2")
    assert standing == [{"us-central1-a"}] * 2 + [{"us-central1-b"}] * 2


@pytest.mark.parametrize(
    "trouble", [replies.rate_limited(), replies.unavailable(), LOSE_THE_REPLY], ids=range(3)
)
@pytest.mark.parametrize(
    ("flags", "method"),
    [([L4], "instances.insert"), ([TPU], "nodes.create"), (QUEUED, "queuedResources.create")],
)
def test_a_request_is_repeated_and_makes_one_machine(pkb, gcp, flags, method, trouble):
    once(gcp, method, trouble)
    pkb(*pkb.module(), *flags, *ZONES)
    assert zones_tried(gcp) == ["us-central1-a"]
    assert sum(call.endswith(method) for call in gcp.calls) == 2


@pytest.mark.parametrize(
    ("flags", "function", "method"),
    [
        ([L4], "Run", "RobustRemoteCommand"),
        ([L4], "Prepare", "RemoteCommand"),
        ([TPU], "Prepare", "RobustRemoteCommand"),
        (QUEUED, "Run", "RobustRemoteCommand"),
    ],
)
@pytest.mark.parametrize("retries", [0, 1])
def test_preemption_is_told_from_an_ssh_fault(pkb, gcp, flags, function, method, retries):
    module = pkb.module(SLEEPS_ONCE.format(function=function, method=method))
    quick = [
        "--ssh_server_alive_interval=0.25",
        "--ssh_server_alive_count_max=4",
        "--ssh_connect_timeout=1",
    ]
    process = pkb.start(*module, *flags, *quick, "--gce_preemptible_vms", f"--retries={retries}")
    wait_for_sleep(gcp)
    gcp.preempt_all()
    assert "GCP took away" in pkb.finish(process, status=1 - retries).stderr
    assert pkb.statuses()[0].get("failed_substatus") == (None if retries else "INTERRUPTED")
    assert len(zones_tried(gcp)) == len(pkb.samples("billed_time")) // 4 == 1 + retries


def test_what_is_already_gone_counts_as_deleted(pkb, gcp):
    pkb(*pkb.module(), TPU, "--run_stage=provision")
    gcp.tpu.nodes.clear()
    pkb("--run_stage=teardown")


def test_a_name_that_someone_else_holds_is_left_alone(pkb, gcp):
    gcp.tpu.nodes["us-west4-a", "theirs"] = {"name": "theirs", "state": "READY"}
    assert "already exists" in pkb(*pkb.module(), TPU, "--tpu_name=theirs", status=1).stderr
    assert gcp.tpu.nodes.pop(("us-west4-a", "theirs"))["state"] == "READY"


def test_a_deletion_that_the_cloud_does_not_confirm_stays_on_record(pkb, gcp):
    def before(method_id):
        if "Cleanup" in pkb.notes():
            raise replies.unavailable()

    gcp.before = before
    assert "may still be billed" in pkb(*pkb.module(), L4, "--default_timeout=3", status=1).stderr
    assert {entry.resource.kind for entry in journal.read_all()[0]} == {"instance", "firewall"}
    gcp.before = lambda method_id: None
    pkb("sweep", "--delete")


def test_no_failover_while_the_failed_attempt_stands(pkb, gcp):
    def before(method_id):
        if method_id.endswith("queuedResources.delete"):
            raise replies.forbidden("tpu.nodes.delete")

    gcp.before, gcp.failure_for = before, lambda zone, name: replies.NO_TPU_CAPACITY
    pkb(*pkb.module(), *QUEUED, *ZONES, "--retries=1", status=1)
    assert zones_tried(gcp) == ["us-central1-a"]
    gcp.before = lambda method_id: None
    pkb("sweep", "--delete")


@pytest.mark.parametrize("flags", [QUEUED, [L4, "--gce_provisioning_model=FLEX_START"]])
def test_a_signal_withdraws_a_request_that_waits(pkb, gcp, flags):
    gcp.is_queue_held = True
    process = pkb.start(*pkb.module(), *flags)
    wait_until(lambda: zones_tried(gcp))
    process.terminate()
    pkb.finish(process, status=1)
    assert not pkb.samples("cost")


def test_a_queued_resource_that_cannot_be_deleted_yet(pkb, gcp):
    gcp.tpu.is_stuck_provisioning = True
    process = pkb.start(*pkb.module(), *QUEUED, "--default_timeout=2")
    wait_until(lambda: "PROVISIONING" in str(gcp.tpu.queued))
    process.terminate()
    assert "not supported when state is PROVISIONING" in pkb.finish(process, status=1).stderr
    gcp.tpu.is_stuck_provisioning = False
    pkb("sweep", "--delete")


def test_work_stops_before_the_clouds_deadline_and_its_log_is_kept(pkb, gcp):
    module = pkb.module("def Run(spec): spec.vms[0].RobustRemoteCommand('echo so far; sleep 300')")
    pkb(*module, L4, "--timeout_minutes=0.5", status=1)
    assert gcp.created("instance")[0].body["scheduling"]["maxRunDuration"] == {"seconds": "30"}
    [in_run] = (s["value"] for s in pkb.samples("billed_time") if s["labels"]["stage"] == "run")
    assert in_run <= 24.5
    assert [path.read_text() for path in pkb.run_folder.rglob("*.stdout")] == ["so far\n"]
    assert pkb.notes() == ["Prepare", "Cleanup"]


def test_a_node_that_cannot_be_seen_yet_is_not_taken_for_gone(pkb, gcp):
    gcp.tpu.hides_unfinished_nodes = True
    gcp.failure_for = lambda zone, name: gcp.wait_until(
        lambda: "tpu.projects.locations.operations.list" in gcp.calls
    )
    process = pkb.start(*pkb.module(), TPU)
    wait_until(lambda: gcp.tpu.nodes)
    process.terminate()
    pkb.finish(process, status=1)


def test_operations_that_the_client_cannot_parse(pkb, gcp):
    gcp.tpu.metadata_type = "type.googleapis.com/google.cloud.SomethingNew"
    pkb(*pkb.module(), TPU)
    assert len(gcp.created("nodes")) == 1


def test_a_zone_whose_api_stays_down_is_left(pkb, gcp):
    def before(method_id):
        if (
            method_id.endswith("nodes.create")
            and "tpu.projects.locations.nodes.get" not in gcp.calls
        ):
            raise replies.unavailable()

    gcp.before = before
    pkb(*pkb.module(), TPU, *ZONES, "--default_timeout=5")
    assert zones_tried(gcp) == ["us-central1-b"]
    [unanswered] = journal.read_all()[0]  # It might yet appear, so it is watched until it expires.
    assert unanswered.resource.location == "us-central1-a"
    pkb("sweep", "--delete", seconds_ahead=86400)


def test_the_wait_for_a_tpu_is_neither_billed_nor_taken_from_the_deadline(pkb, gcp):
    gcp.failure_for = lambda zone, name: time.sleep(8)
    pkb(*pkb.module(), *QUEUED, "--timeout_minutes=0.15")
    assert pkb.values("billed_time")[0] < pkb.values("End to End Runtime")[0] - 4


def test_a_failed_attempt_shortens_the_deadline_by_its_length_once(pkb, gcp):
    def failure_for(zone, name):
        if zone == "us-central1-a" and name.endswith("-3"):
            gcp.wait_until(lambda: len(gcp.hosts) == 3)
            time.sleep(8)
            return replies.stockout()
        return None

    gcp.failure_for = failure_for
    body = "def Run(spec): return [Sample('left', spec.vms[0].deadline - time.time(), '')]"
    pkb(*pkb.module(body), L4, *ZONES, "--num_vms=4", "--timeout_minutes=60")
    seconds = int(gcp.created("instance")[-1].body["scheduling"]["maxRunDuration"]["seconds"])
    assert seconds <= 3600 - 8
    assert pkb.values("left") == [pytest.approx(seconds - 180, abs=10)]
