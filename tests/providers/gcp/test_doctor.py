import json

import pytest

from tests.lab.gcp import replies

MLPERF = "--benchmarks=mlperf"


def problems(pkb, *flags):
    findings = json.loads(pkb("doctor", MLPERF, "--format=json", *flags, status=1).stdout)[
        "findings"
    ]
    return [
        (each["subject"], each["detail"], each["remedy"])
        for each in findings
        if each["is_fine"] is False
    ]


def test_a_project_that_is_ready(pkb, gcp):
    lines = pkb("doctor", MLPERF).stdout.splitlines()
    assert all(line.startswith("ok") for line in lines)
    subjects = (
        "credentials",
        "compute API",
        "roles",
        "OS Login",
        "way in",
        "way out",
        "offer",
        "quota",
    )
    assert all(subject in "".join(lines) for subject in subjects)
    assert not gcp.creations


def test_each_problem_comes_with_its_remedy(pkb, gcp):
    gcp.denied_permissions = {"compute.firewalls.create"}
    gcp.enforced_policies = {"compute.requireOsLogin"}
    gcp.not_offered = {("us-central1-b", "a2-highgpu-8g")}
    gcp.compute.quotas = {"NVIDIA_A100_GPUS": 8, "GPUS_ALL_REGIONS": 0}
    found = problems(pkb, "--num_vms=2", "--noassign_external_ip", "--gce_network_name=absent")
    assert [(subject, detail) for subject, detail, remedy in found if remedy] == [
        ("roles", "roles/compute.securityAdmin: lacks compute.firewalls.create"),
        (
            "OS Login",
            "compute.requireOsLogin is enforced, so the run's own SSH key would be ignored",
        ),
        ("way in", "there is no network absent"),
        ("way out", "absent has no Cloud NAT in us-central1"),
        ("offer", "us-central1-b does not offer a2-highgpu-8g"),
        ("quota", "NVIDIA_A100_GPUS in us-central1: 16 needed, 8 free"),
        ("quota", "GPUS_ALL_REGIONS: 16 needed, 0 free"),
    ]


def test_a_nat_is_a_way_out(pkb, gcp):
    gcp.compute.routers = [{"network": "global/networks/default", "nats": [{"name": "nat"}]}]
    assert "has a Cloud NAT" in pkb("doctor", MLPERF, "--noassign_external_ip").stdout


def test_the_tpu_api_and_its_offer(pkb, gcp):
    gcp.not_offered = {("us-east5-b", "v6e-8")}
    assert [subject for subject, *_ in problems(pkb, "--tpu_type=v6e-8")] == ["offer"]

    def before(method_id):
        if method_id.startswith("tpu."):
            raise replies.disabled("tpu")

    gcp.before = before
    [(_, _, remedy)] = problems(pkb, "--tpu_type=v6e-8")
    assert remedy == "gcloud services enable tpu.googleapis.com --project=lab"


@pytest.mark.parametrize(
    ("flag", "subject"),
    [("--project=other", "project"), ("--gcp_api_endpoint=https://127.0.0.1:1", "credentials")],
)
def test_what_stops_all_other_checks(pkb, flag, subject):
    assert [each[0] for each in problems(pkb, flag)] == [subject]


def test_each_way_out_of_missing_credentials_stays_in_its_column(pkb):
    pkb.common = []
    lines = pkb("doctor", "--project=some-project", status=1).stdout.splitlines()
    remedies = [line for line in lines if "gcloud auth" in line or "--cloud=Local" in line]
    assert [line.split()[0] for line in remedies] == ["->", "->"]
