"""The fault campaign on GCP."""

import pytest

from tests.lab.gcp import replies
from tests.providers.campaign import WORK, Campaign

pytestmark = pytest.mark.slow

_FIREWALL = [("firewalls.insert", 1), ("firewalls.insert", 2), ("globalOperations.get", 1)]
_NO_FIREWALL = [("firewalls.get", 1), ("firewalls.delete", 1), ("globalOperations.list", 1)]
_INSTANCE = [("instances.insert", 1), ("zoneOperations.get", 1), ("instances.get", 1)]
_BOOTED = [("instances.getGuestAttributes", 1), ("disks.get", 1)]
_NO_INSTANCE = [("instances.delete", 1), ("zoneOperations.list", 1)]
_NODE = [("locations.operations.get", 1), ("nodes.get", 1), ("nodes.getGuestAttributes", 1)]
SCENARIOS = {
    "one GPU machine": (
        ["--machine_type=g2-standard-4"],
        [*_FIREWALL, *_INSTANCE, *_BOOTED, *WORK, *_NO_INSTANCE, *_NO_FIREWALL],
    ),
    "two after a stockout": (
        [
            "--machine_type=g2-standard-4",
            "--num_vms=2",
            "--zone=us-central1-c",
            "--failover_zones=us-east5-a",
        ],
        [
            *[("firewalls.insert", 3), ("resourcePolicies.insert", 1), ("regionOperations.get", 1)],
            *[
                *_INSTANCE,
                ("instances.insert", 2),
                ("resourcePolicies.get", 1),
                ("resourcePolicies.delete", 1),
            ],
            *[
                ("regionOperations.list", 1),
                ("resourcePolicies.insert", 2),
                ("instances.insert", 3),
            ],
            *[*_BOOTED, *WORK, *_NO_INSTANCE, ("resourcePolicies.delete", 2)],
        ],
    ),
    "a TPU slice": (
        ["--tpu_type=v4-16"],
        [
            ("nodes.create", 1),
            *_NODE,
            *WORK,
            ("nodes.delete", 1),
            ("locations.operations.list", 1),
            *_NO_FIREWALL,
        ],
    ),
    "a queued TPU": (
        ["--tpu_type=v5litepod-8", "--gcp_tpu_api=queued"],
        [
            ("queuedResources.create", 1),
            ("queuedResources.get", 1),
            *_NODE,
            *WORK,
            ("queuedResources.delete", 1),
        ],
    ),
}
CAMPAIGN = Campaign(
    SCENARIOS,
    (replies.unavailable, replies.rate_limited, replies.forbidden),
    ["--gce_preemptible_vms"],
)


@pytest.fixture(autouse=True)
def _stockout(gcp):
    gcp.failure_for = lambda zone, name: replies.stockout() if zone == "us-central1-c" else None


def test_the_steps_cover_every_call_that_a_run_makes(pkb, gcp):
    assert CAMPAIGN.calls_left_out(pkb, gcp) == []


@pytest.mark.parametrize(("scenario", "step", "fault"), CAMPAIGN.cases(sample=14), ids=str)
def test_nothing_is_left_and_nothing_is_made_twice(pkb, gcp, scenario, step, fault):
    CAMPAIGN.check(pkb, gcp, scenario, step, fault)
