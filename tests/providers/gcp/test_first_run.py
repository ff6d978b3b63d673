"""What a first run meets: a new project's quotas, an organisation's policies, a slow boot."""

import json
import threading
from pathlib import Path

import pytest

from tests.lab.gcp import guests, replies
from tests.lab.gcp.project import NEW_PROJECTS_QUOTAS
from tests.lab.sshd import make_key

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nothing_is_left")]

L4, TPU = "--machine_type=g2-standard-4", "--tpu_type=v5litepod-4"


@pytest.fixture
def other_keys(tmp_path):
    kind, key = Path(f"{make_key(tmp_path / 'other')}.pub").read_text().split()[:2]
    return {"items": [{"namespace": "hostkeys", "key": kind, "value": key}]}


def key_reads(gcp):
    return sum(call.endswith("getGuestAttributes") for call in gcp.calls)


class TestHostKeys:
    @pytest.mark.parametrize("machine", [L4, TPU])
    def test_those_that_the_agent_replaces_are_never_pinned(self, pkb, gcp, other_keys, machine):
        def finish_booting(host):
            gcp.published_keys = guests.host_keys
            host.start_sshd()

        def on_boot(host, machine):
            host.stop_sshd()
            threading.Timer(1.5, finish_booting, [host]).start()

        gcp.published_keys, gcp.on_boot = lambda host: other_keys, on_boot
        pkb(*pkb.module(), machine, "--default_timeout=30")
        assert key_reads(gcp) == 1

    def test_they_are_read_again_if_sshd_has_others(self, pkb, gcp, other_keys):
        stale = [other_keys]
        gcp.published_keys = lambda host: stale.pop() if stale else guests.host_keys(host)
        pkb(*pkb.module(), L4)
        assert key_reads(gcp) == 2

    @pytest.mark.parametrize("is_empty", [False, True])
    def test_one_that_was_not_published_is_refused(self, pkb, gcp, other_keys, is_empty):
        gcp.published_keys = lambda host: {} if is_empty else other_keys
        said = pkb(*pkb.module(), L4, "--default_timeout=2", status=1).stderr
        assert "is not one that the machine has published" in said
        assert not pkb.notes()


@pytest.mark.parametrize(
    ("policy", "remedy", "way_round"),
    [
        ("compute.managed.requireOsLogin", "Have the project exempted", None),
        ("compute.disableGuestAttributesAccess", "--nogcp_guest_attributes", True),
        ("compute.managed.disableGuestAttributesAccess", "--nogcp_guest_attributes", True),
        ("compute.vmExternalIpAccess", "--noassign_external_ip", True),
    ],
)
def test_a_policy_is_named_with_the_way_round_it(pkb, gcp, policy, remedy, way_round):
    gcp.enforced_policies = {policy}
    flags = [*pkb.module(), L4]
    found = json.loads(pkb("doctor", *flags, "--format=json", status=1).stdout)["findings"]
    [problem] = (each for each in found if each["is_fine"] is False)
    assert problem["detail"].startswith(f"{policy} is enforced")
    assert remedy in problem["remedy"]
    assert remedy in pkb(*flags, status=1).stderr
    if way_round:
        pkb(*flags, remedy)


@pytest.mark.parametrize("refusal", [*replies.TPU_REFUSALS_OF_ONE_ZONE, "location"])
def test_what_one_zone_says_of_a_tpu_leads_to_the_next(pkb, gcp, refusal):
    def before(method_id):
        if (
            refusal == "location"
            and gcp.calls.count(method_id) == 1
            and "nodes.create" in method_id
        ):
            raise replies.closed_location("us-central1-a")

    failure = replies.TPU_REFUSALS_OF_ONE_ZONE.get(refusal)
    gcp.before = before
    gcp.failure_for = lambda zone, name: failure if zone == "us-central1-a" else None
    pkb(*pkb.module(), TPU, "--zone=us-central1-a", "--failover_zones=us-west4-a")
    assert gcp.calls.count("tpu.projects.locations.nodes.create") == 2
    assert pkb.samples("answer")[0]["labels"]["zone"] == "us-west4-a"


class TestQuotas:
    @pytest.fixture(autouse=True)
    def _new_project(self, gcp):
        gcp.compute.quotas = dict(NEW_PROJECTS_QUOTAS)

    def test_doctor_counts_disks_and_addresses(self, pkb, gcp):
        gcp.compute.quotas |= {"NVIDIA_A100_GPUS": 8, "GPUS_ALL_REGIONS": 8}
        pkb("doctor", "--benchmarks=mlperf")
        more = ["--imagenet_data_dir=gs://bucket/imagenet", "--num_vms=5"]
        said = pkb("doctor", "--benchmarks=mlperf", *more, status=1).stdout
        assert "SSD_TOTAL_GB in us-central1: 3500 needed, 250 free" in said
        assert "IN_USE_ADDRESSES in us-central1: 5 needed, 4 free" in said
        assert "480 vCPUs cannot feed the accelerators" in said

    def test_four_chips_of_v5e_are_all_that_it_gives(self, pkb):
        said = pkb(*pkb.module(), "--tpu_type=v5litepod-8", status=1).stderr
        assert "TPUV5sLitepodServingPerProjectPerZoneForTPUAPI" in said
        pkb(*pkb.module(), TPU)

    def test_flex_start_does_not_wait_for_quota(self, pkb, gcp):
        flex = ["--machine_type=a2-highgpu-1g", "--gce_provisioning_model=FLEX_START"]
        gcp.compute.quotas |= {"NVIDIA_A100_GPUS": 1, "GPUS_ALL_REGIONS": 8}
        said = pkb(*pkb.module(), *flex, "--num_vms=2", status=1).stderr
        assert "would wait in vain: NVIDIA_A100_GPUS is 1" in said
        assert not gcp.creations


class TestTheTpusTimer:
    def test_a_node_that_cannot_delete_itself_is_given_back_at_once(self, pkb, gcp):
        gcp.default_accounts_role = "roles/viewer"
        assert "has no role here that deletes TPUs" in pkb("doctor", *pkb.module(), TPU).stdout
        said = pkb(*pkb.module(), TPU, status=1).stderr
        assert "could not delete itself" in said
        assert "--allow_no_deadline" in said
        assert not pkb.notes()

    def test_unless_the_user_accepts_that(self, pkb, gcp):
        gcp.default_accounts_role = "roles/viewer"
        assert "bill until `pkb sweep" in pkb(*pkb.module(), TPU, "--allow_no_deadline").stderr


def test_compute_engine_says_what_a_type_holds_that_our_table_lacks(pkb):
    body = "def Prepare(spec): note(spec.vms[0].accelerators)"
    pkb(*pkb.module(body), "--machine_type=a5x-highgpu-4g")
    assert pkb.notes()[0] == "Accelerators(kind='gpu', model='vr200', count=4)"


def test_nccl_is_told_how_to_reach_g4s_other_gpus(pkb):
    body = """
        from accelbench.packages import nvidia_docker
        def Prepare(spec):
            note(spec.vms[0].RemoteCommand("cat /etc/nccl.conf")[0].strip())
            note(nvidia_docker.run_arguments(spec.vms[0])[-1])
    """
    pkb(*pkb.module(body), "--machine_type=g4-standard-384")
    assert pkb.notes()[:2] == ["NCCL_P2P_LEVEL=SYS", "--env=NCCL_P2P_LEVEL=SYS"]
    assert pkb.samples("answer")[0]["labels"]["nccl_p2p_level"] == "SYS"


def test_no_price_or_cap_stands_in_the_way_of_giving_machines_back(pkb):
    prices = pkb.write("prices.yaml", "GCP: {hourly: {g2-standard-4: {on_demand: 1}}}")
    flags = [*pkb.module(), L4, f"--price_file={prices}", "--max_cost_usd=1"]
    pkb(*flags, "--run_stage=provision")
    prices.write_text("GCP: {hourly: {g2-standard-4: {on_demand: 99}, g2-standard-5: {spot: 1}}}")
    assert "no 'g2-standard-5'" in pkb("doctor", *flags, status=1).stdout
    pkb("--run_stage=teardown")
