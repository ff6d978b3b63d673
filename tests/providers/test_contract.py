"""What holds wherever the machines come from. A new provider gets a line in the fixture `place`."""

import json
import shutil

import pytest

from accelbench import providers
from accelbench.runner import journal, polling
from tests.lab.aws.ec2 import backend
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

CLOUDS = ["GCP", "AWS"]
ALLOCATORS = [*CLOUDS, "Slurm", "Kubernetes"]
EVERY = ["Local", "Static", *ALLOCATORS]
USES_THE_MACHINE = """
    def Prepare(spec):
        (HERE / "sent").write_bytes(bytes(range(256)))
        spec.vms[0].PushFile(HERE / "sent", "kept")

    def Run(spec):
        [vm] = spec.vms
        vm.PullFile(HERE / "back", "kept")
        said, complaint = vm.RobustRemoteCommand("echo 7; echo oops >&2; rm kept")
        assert (complaint, vm.TryRemoteCommand("exit 3")) == ("oops\\n", False)
        return [Sample("answer", said, "")]
"""
IS_STOPPED = """
    def Run(spec):
        note("Run")
        spec.vms[0].RobustRemoteCommand("sleep 600")
"""


@pytest.mark.parametrize("place", EVERY, indirect=True)
def test_from_plan_to_teardown_each_stage_in_a_process_of_its_own(place):
    pkb = place.pkb
    flags = [*pkb.module(USES_THE_MACHINE), *place.flags]
    [planned] = json.loads(pkb(*flags, "--dry_run", "--format=json").stdout)["runs"]
    assert bool(planned["requests"]) == (place.name in ALLOCATORS)
    findings = json.loads(pkb.start("doctor", *flags, "--format=json").communicate(60)[0])[
        "findings"
    ]
    assert [f for f in findings if f["is_fine"] is False and f["subject"] != "quota"] == []
    assert not place.holdings()

    pkb(*flags, "--run_uri=r", "--run_stage=provision,prepare")
    assert place.holdings() or place.name == "Static"
    pkb(*flags, "--run_uri=r", "--run_stage=run,cleanup,teardown")
    assert (pkb.folder / "back").read_bytes() == bytes(range(256))
    [answer] = pkb.samples("answer")
    assert (answer["value"], answer["labels"]["cloud"]) == (7, place.name)
    assert bool(pkb.samples("billed_time")) >= (place.name in CLOUDS)


# GCP has tests of its own.
@pytest.mark.parametrize("place", ["AWS", "Slurm", "Kubernetes"], indirect=True)
def test_runs_take_turns_on_the_machines(place):
    pkb = place.pkb
    pkb(*pkb.module(USES_THE_MACHINE), *place.flags, "--num_benchmark_copies=2", "--reuse_machines")
    first, second = (each["labels"] for each in pkb.samples("answer"))
    assert second == first | {"reused_machines": "True"}


@pytest.mark.parametrize("place", EVERY, indirect=True)
def test_a_signal_gives_everything_back(place):
    pkb = place.pkb
    process = pkb.start(*pkb.module(IS_STOPPED), *place.flags)
    wait_until(lambda: "Run" in pkb.notes(), seconds=120)
    process.terminate()
    pkb.finish(process, status=1)
    assert pkb.statuses()[0]["failed_substatus"] == "PROCESS_KILLED"


@pytest.mark.parametrize(
    ("place", "zones"),
    [("GCP", ["us-central1-a", "us-central1-z"]), ("AWS", ["us-east-1a", "us-east-1z"])],
    indirect=["place"],
)
def test_a_later_runs_wrong_zone_is_found_before_the_first_is_billed(place, zones):
    runs = {"benchmarks": [{"probe": {"flags": {"zone": zone}}} for zone in zones]}
    config = f"--benchmark_config_file={place.pkb.write('runs.yaml', runs)}"
    said = place.pkb.refusal(place.pkb.module()[0], config, *place.flags)
    assert f"{place.name} has no zone {zones[1]}." in said


@pytest.mark.parametrize("place", ALLOCATORS, indirect=True)
def test_what_is_rented_is_journalled_listed_and_safe_to_delete_twice(place):
    place.pkb(*place.pkb.module(), *place.flags, "--run_stage=provision")
    provider = providers.allocator(place.name)
    made = [entry.resource for entry in journal.read_all()[0]]
    [machine] = [resource for resource in made if resource.is_machine]
    listing = provider.find_ours(machine.account, machine.endpoint)
    assert listing.gaps == []
    assert {(journal.identity(r), r.expires) for r in listing.resources} == {
        (journal.identity(r), r.expires) for r in made
    }
    assert not any(resource.has_expired for resource in made)
    assert provider.why_gone(machine) is None

    shutil.rmtree(journal.folder())  # The listing alone must be enough.
    assert provider.delete(machine) is False
    for resource in sorted(listing.resources, key=lambda each: not each.is_machine):
        polling.until(lambda resource=resource: provider.delete(resource), 60, "the deletion")
    assert all(provider.delete(resource) for resource in listing.resources)
    assert provider.why_gone(machine) is not None
    assert provider.find_ours(machine.account, machine.endpoint).resources == []


@pytest.mark.parametrize("place", ["GCP", "AWS"], indirect=True)
def test_a_port_that_one_turn_opened_is_closed_for_the_next(place, request):
    pkb, cloud = place.pkb, request.getfixturevalue(place.name.lower())
    body = """
        def Run(spec):
            vm = spec.vms[0]
            if not vm.is_reused:
                vm.AllowPort(22)
                vm.AllowPort(8000, source_range="203.0.113.0/24")
                vm.AllowPort(8000, source_range=["203.0.113.0/24", "198.51.100.0/24"])
            note(turn := f"turn-{vm.is_reused:d}")
            while not (HERE / turn).exists(): time.sleep(0.02)
            return []
    """

    def ports():
        if place.name == "GCP":
            rules = [
                each
                for rule in cloud.compute.firewalls.values()
                for each in rule.get("allowed", ())
            ]
            return {(each["IPProtocol"], int(each["ports"][0])) for each in rules}
        group = cloud.created("instance")[0].body["NetworkInterface.1.SecurityGroupId.1"]
        rules = backend("us-east-1").get_security_group_from_id(group).ingress_rules
        return {(rule.ip_protocol, rule.from_port) for rule in rules}

    process = pkb.start(
        *pkb.module(body), *place.flags, "--num_benchmark_copies=2", "--reuse_machines"
    )
    seen = []
    for turn in ("turn-0", "turn-1"):
        wait_until(lambda turn=turn: turn in pkb.notes(), seconds=120)
        seen.append(ports())
        pkb.write(turn, "")
    pkb.finish(process)
    assert seen == [{(kind, port) for kind in ("tcp", "udp") for port in (22, 8000)}, {("tcp", 22)}]
