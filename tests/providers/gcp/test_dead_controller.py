"""What is left when the controller is killed: deadlines, `pkb sweep` and `pkb resume`."""

import json
import shutil
import time

import pytest

from accelbench.runner import journal
from tests.lab.gcp import replies
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

L4, TPU = "--machine_type=g2-standard-4", "--tpu_type=v5litepod-8"
A_DAY = 86400
JOB = "echo started >>/tmp/starts; until [ -e /tmp/finish ]; do sleep 0.05; done; echo 7"
WITHOUT_RESUME = f"""
    def Run(spec):
        stdout, _ = spec.vms[0].RobustRemoteCommand({JOB!r}, name="work")
        starts, _ = spec.vms[0].RemoteCommand("cat /tmp/starts")
        return [Sample("result", stdout, "", {{"starts": starts}})]
"""


def kill_in_run(pkb, gcp, *flags, body=WITHOUT_RESUME):
    known = set(gcp.hosts)
    process = pkb.start(*pkb.module(body), *flags)
    [key, *_] = wait_until(
        lambda: [
            k
            for k, v in list(gcp.hosts.items())
            if k not in known and v[0].path("/tmp/starts").exists()
        ]
    )
    process.kill()
    process.communicate()
    return gcp.hosts[key][0]


def test_compute_engine_keeps_the_deadline(pkb, gcp):
    kill_in_run(pkb, gcp, L4, "--skip_firewall_rules", "--timeout_minutes=10")
    gcp.compute.enforce_deadlines(time.time() + 500)
    assert gcp.holdings()
    gcp.compute.enforce_deadlines(time.time() + 601)
    assert gcp.holdings() == []
    assert "already gone" in pkb("sweep", "--delete", seconds_ahead=A_DAY).stdout
    assert journal.read_all() == ([], [])


@pytest.mark.parametrize("api", ["node", "queued"])
def test_a_tpu_deletes_itself(pkb, gcp, api):
    flags = ["--skip_firewall_rules", f"--gcp_tpu_api={api}"]
    done = pkb(*pkb.module(), TPU, *flags, "--timeout_minutes=0.1", "--run_stage=provision")
    assert "A timer on the node" in done.stderr
    assert gcp.tpu.nodes
    wait_until(lambda: not gcp.holdings())
    assert "Bearer of-the-node" in gcp.authorizations


@pytest.mark.parametrize("has_journal", [True, False])
def test_sweep_deletes_what_has_expired_and_nothing_else(pkb, gcp, has_journal):
    theirs = {"name": "pkb-theirs-0", "labels": {"owner": "root"}, "status": "RUNNING"}
    gcp.compute.instances["us-central1-a", "pkb-theirs-0"] = theirs
    gcp.tpu.nodes["us-east5-a", "their-tpu"] = {"name": "their-tpu"}
    provision = [*pkb.module(), "--run_stage=provision"]
    pkb(*provision, L4, "--timeout_minutes=9000", "--run_uri=young")
    kept = gcp.holdings()
    pkb(*provision, L4, "--num_vms=3", "--zone=europe-west4-a", "--run_uri=Old")
    pkb(*provision, TPU)
    pkb(*provision, TPU, "--gcp_tpu_api=queued", "--zone=us-east5-b")
    gcp.tpu.preempt(*next(iter(gcp.tpu.queued)))
    gcp.compute.disks["us-east5-a", "orphan"] = {
        "name": "orphan",
        "labels": gcp.created("nodes")[0].body["labels"],
    }
    if not has_journal:
        shutil.rmtree(journal.folder())

    everything = gcp.holdings()
    pkb("sweep", "--delete")
    listed = json.loads(pkb("sweep", "--format=json", seconds_ahead=A_DAY).stdout)["resources"]
    assert gcp.holdings() == everything
    assert {each["name"] for each in listed if each["is_due"]} == set(everything) - set(kept)
    pkb("sweep", "--delete", seconds_ahead=A_DAY)
    assert gcp.holdings() == kept
    pkb("sweep", "--delete", "--run_uri=young")  # Without a journal, it could be a colleague's.
    assert gcp.holdings() == (["pkb-theirs-0", "their-tpu"] if has_journal else kept)


def test_an_incomplete_listing_fails_the_sweep(pkb, gcp):
    assert "Nothing of accelbench's is left" in pkb("sweep").stdout
    gcp.compute.unreachable_zones = ["us-east5-a"]
    said = pkb("sweep", status=1).stdout
    assert "instances in zones/us-east5-a" in said
    assert "nodes in us-east5-a" in said


@pytest.mark.parametrize(
    ("error", "status"), [(replies.disabled("tpu"), 0), (replies.forbidden(), 1)]
)
def test_not_allowed_to_look_is_not_the_same_as_switched_off(pkb, gcp, error, status):
    def before(method_id):
        if method_id.startswith("tpu."):
            raise error

    gcp.before = before
    pkb("sweep", status=status)


def test_a_named_project_that_cannot_be_entered_fails_the_sweep(pkb, gcp):
    pkb(*pkb.module(), L4, "--run_stage=provision")
    said = pkb(
        "sweep", "--project=other", "--gcp_api_endpoint=https://127.0.0.1:1", status=1
    ).stdout
    assert "could not list other: There are no Google Cloud credentials" in said
    pkb.common = []  # With no provider to ask, the journal still leads to the machine.
    assert "instance pkb-" in pkb("sweep", "--cloud=Azure").stdout


def test_a_damaged_journal_file_is_reported_and_kept(pkb):
    journal.folder().mkdir(parents=True)
    (journal.folder() / "torn.json").write_text('{"format": 1, "resou')
    assert "torn.json" in pkb("sweep", "--delete", status=1).stdout
    assert (journal.folder() / "torn.json").exists()


@pytest.mark.usefixtures("nothing_is_left")
class TestResume:
    def test_it_rejoins_the_job(self, pkb, gcp):
        host = kill_in_run(
            pkb,
            gcp,
            L4,
            "--run_uri=cut",
            "--num_benchmark_copies=2",
            body=WITHOUT_RESUME + "    Resume = Run",
        )
        pkb.common = []
        process = pkb.start("resume", "cut")
        host.path("/tmp/finish").touch()
        pkb.finish(process)
        [sample] = pkb.samples("result")
        assert (sample["value"], sample["labels"]["starts"]) == (7, "started\n")
        assert [status["status"] for status in pkb.statuses()] == ["SUCCEEDED", "SKIPPED"]
        assert (pkb.notes(), len(pkb.samples("cost"))) == (["Prepare", "Cleanup"], 1)
        assert "nothing to resume" in pkb("resume", "cut", status=1).stderr

    def test_without_a_resume_function_it_saves_the_output(self, pkb, gcp):
        kill_in_run(pkb, gcp, L4).path("/tmp/finish").touch()
        assert "has no Resume function" in pkb("resume", status=1).stderr
        assert "7\n" in [path.read_text() for path in pkb.run_folder.rglob("*.stdout")]

    def test_a_run_that_died_in_prepare_is_torn_down(self, pkb, gcp):
        kill_in_run(pkb, gcp, L4, body=WITHOUT_RESUME + "    Prepare = Run")
        assert "has not been through prepare" in pkb("resume", status=1).stderr

    def test_the_morning_after_it_still_collects_the_result(self, pkb, gcp):
        no_timer = ["--gcloud_scopes=logging-write", "--allow_no_deadline", "--timeout_minutes=45"]
        host = kill_in_run(pkb, gcp, TPU, *no_timer, body=WITHOUT_RESUME + "    Resume = Run")
        host.path("/tmp/finish").touch()
        pkb("resume", seconds_ahead=10 * 3600)
        assert pkb.values("result") == [7]
        assert pkb.values("cost") == [
            pytest.approx(10 * 8 * 1.20, rel=0.01)
        ]  # It did bill all night.

    def test_a_machine_that_its_deadline_took_costs_only_until_then(self, pkb, gcp):
        kill_in_run(pkb, gcp, L4, "--timeout_minutes=60")
        gcp.compute.enforce_deadlines(time.time() + 3601)
        done = pkb("resume", "--ssh_connect_timeout=1", seconds_ahead=10 * 3600, status=1)
        assert "its deadline passed" in done.stderr
        assert pkb.values("cost") == [pytest.approx(0.707 + 100 * 0.10 / 730)]
