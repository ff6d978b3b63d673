"""What goes wrong on AWS, and what is done about each."""

import shutil

import pytest

from accelbench.runner import journal
from tests.lab.aws import replies
from tests.lab.aws.ec2 import ACCOUNT, backend
from tests.lab.cloud import LOSE_THE_REPLY

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("nothing_is_left")]

A_DAY = 86400
ZONES = ["--zone=us-east-1a", "--failover_zones=us-east-1b,us-east-1c,us-west-2a"]


def fail_once(server, action, trouble):
    def before(call):
        if call == action and server.calls.count(action) == 1:
            return trouble()
        return None

    server.before = before


@pytest.mark.parametrize(
    ("failure", "then"),
    [
        (replies.stockout("us-east-1c", "us-east-1f"), "us-east-1c"),
        (replies.no_quota(), "us-west-2a"),
    ],
    ids=["stockout", "quota"],
)
def test_the_error_code_decides_where_to_go_next(pkb, aws, failure, then):
    aws.failure_for = lambda zone, name: failure if zone == "us-east-1a" else None
    pkb(*pkb.module(), *ZONES)
    assert [made.location for made in aws.created("instance")] == [then]
    assert aws.calls.count("RunInstances") == 2  # boto3 by itself repeats an HTTP 500.


def test_an_instance_that_never_runs_is_replaced_and_the_last_error_lists_every_try(pkb, aws):
    reasons = {
        "us-east-1a": "Server.InsufficientInstanceCapacity",
        "us-east-1b": "Client.VolumeLimitExceeded",
    }
    aws.ec2.launch_failure_for = reasons.get
    said = pkb(*pkb.module(), "--failover_zones=us-east-1e,us-east-1b,us-east-1c", status=1).stderr
    assert [made.location for made in aws.created("instance")] == ["us-east-1a", "us-east-1b"]
    assert "us-east-1e does not offer m7i.large" in said
    assert "Ask for more quota" in said
    assert pkb.statuses()[0]["failed_substatus"] == "QUOTA_EXCEEDED"


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--zone=us-east-1z", "There is no zone us-east-1z. us-east-1 has us-east-1a, "),
        ("--failover_zones=us-wset-2a", "has enabled. Did you mean 'us-west-2'?"),
        ("--machine_type=m5.7xlarge", "does not offer m5.7xlarge"),
        ("--image=/no/such", "us-east-1 has no image /no/such"),
        ("--boot_disk_size=8", "needs --boot_disk_size=15 or more"),
    ],
)
def test_mistakes_that_only_aws_can_see(pkb, aws, flag, message):
    assert message in pkb(*pkb.module(), flag, status=1).stderr
    assert "RunInstances" not in aws.calls


def test_a_region_that_refuses_everything_leaves_no_debt(pkb, aws):
    def before(call):
        if aws.region == "us-west-2":
            raise replies.forbidden()

    aws.before = before
    said = pkb(*pkb.module(), "--zone=us-west-2a", status=1).stderr
    assert "AWS refused" in said
    assert "still be billed" not in said


def test_an_instance_that_lists_no_longer_show_is_still_terminated(pkb, aws):
    body = """def Run(spec): note("Run"); return []"""
    aws.ec2.is_stale = lambda action: action == "DescribeInstances" and "Run" in pkb.notes()
    pkb(*pkb.module(body))
    assert aws.calls.count("TerminateInstances") == 1


def test_half_a_group_holds_up_no_failover_and_a_region_allows_its_zones(pkb, aws):
    def failure_for(zone, name):
        if zone == "us-east-1a" and aws.created("instance"):
            return replies.stockout("us-east-1c")
        aws.ec2.is_slow_to_stop = zone == "us-east-1a"
        return None

    aws.failure_for = failure_for
    try:
        pkb(*pkb.module(), "--num_vms=2", "--zone=us-east-1", "--default_timeout=90")
    finally:
        aws.ec2.is_slow_to_stop = False
    assert [made.location[-1] for made in aws.created("instance")] == ["a", "c", "c"]
    assert pkb.values("cost")


def test_a_lost_reply_makes_one_instance(pkb, aws):
    fail_once(aws, "RunInstances", lambda: LOSE_THE_REPLY)
    pkb(*pkb.module())
    assert (aws.calls.count("RunInstances"), len(aws.created("instance"))) == (2, 1)


def test_an_interruption_is_told_from_an_ssh_fault_and_retried(pkb, aws):
    body = f"""
        def Run(spec):
            from urllib.request import urlopen
            urlopen("{aws.endpoint}/step/run")
            spec.vms[0].RobustRemoteCommand("true")
            return [Sample("answer", 42, "")]
    """
    aws.after = lambda call: (
        call == "/step/run" and aws.calls.count(call) == 1 and aws.preempt_all()
    )
    quick = [
        "--ssh_server_alive_interval=0.25",
        "--ssh_server_alive_count_max=8",
        "--ssh_connect_timeout=1",
    ]
    said = pkb(*pkb.module(body), "--aws_spot_instances", "--retries=1", *quick).stderr
    assert "AWS took away instance" in said
    assert (len(aws.created("instance")), pkb.values("answer")) == (2, [42])


def test_a_sweep_in_another_account_confirms_nothing(pkb, aws, monkeypatch):
    pkb(*pkb.module(), "--run_stage=provision")
    with monkeypatch.context() as other:
        other.setenv("MOTO_ACCOUNT_ID", "999999999999")
        said = pkb("sweep", "--delete", seconds_ahead=A_DAY, status=1).stdout
    assert f"in the AWS account {ACCOUNT}, and your credentials are for 999999999999" in said
    assert len(journal.read_all()[0]) == 3
    pkb("sweep", "--delete", seconds_ahead=A_DAY)


def test_a_sweep_finds_what_is_ours_by_tags_in_every_region_and_on_every_page(pkb, aws):
    pkb(*pkb.module(), "--run_stage=provision", "--num_vms=3", "--zone=eu-west-1a")
    shutil.rmtree(journal.folder())
    here = backend("eu-west-1")
    here.create_key_pair("pkb-someone-elses", "ed25519", {})
    here.create_tags([next(iter(aws.ec2.instances))], {"Name": "renamed in the console"})

    def refuse(cause):
        def before(call):
            if aws.region == "us-west-2":
                raise replies.forbidden(cause)

        return before

    aws.before = refuse("")
    assert "INCOMPLETE" in pkb("sweep", "--delete", status=1).stdout
    assert len(aws.holdings()) > 6
    aws.before = refuse("with an explicit deny in a service control policy")
    pkb("sweep", "--delete", seconds_ahead=A_DAY)
    assert aws.holdings() == ["pkb-someone-elses"]
    here.delete_key_pair("pkb-someone-elses")


def test_no_credentials(pkb, aws, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "No AWS credentials were found" in pkb.refusal(*pkb.module())
    assert "aws configure" in pkb("doctor", *pkb.module(), status=1).stdout


def test_doctor_names_each_problem_and_makes_nothing(pkb, aws):
    doctor = ["doctor", *pkb.module(), "--machine_type=g6.12xlarge", "--num_vms=2"]
    aws.quotas |= {"L-DB2E81BA": 96.0, "L-3819A6DF": 64.0}
    assert "needs 96 vCPUs, and 96 are free" in pkb(*doctor).stdout

    assert "Invalid IAM" in pkb(*doctor, "--aws_ec2_instance_profile=typo", status=1).stdout

    def before(call):
        if call == "CreateSecurityGroup":
            raise replies.forbidden()

    aws.before = before
    aws.quotas["L-7A658B76"] = 0.1
    said = pkb(*doctor, "--aws_spot_instances", "--failover_zones=us-east-1e", status=1).stdout
    assert "--quota-code=L-3819A6DF --desired-value=96" in said
    assert "gp3 in us-east-1: needs 0.20 TiB, and 0.10 are free" in said
    assert "AWS refused CreateSecurityGroup" in said
    assert "These do: us-east-1a, " in said
    assert aws.creations == []
