"""Which runs share machines with `--reuse_machines`, as a dry run tells. No machine is made."""

import json

import pytest
import yaml

from accelbench.cli.main import main
from accelbench.runner import turns
from accelbench.runner.budget import Allowance
from accelbench.runner.rates import Rate
from accelbench.runner.run_folder import RunState

REUSE = "--reuse_machines"


@pytest.fixture
def run(tmp_path, capsys):
    """Runs cluster_boot once for each set of flags, and returns what was printed."""

    def run(flags_of_each, *flags, status=0):
        path = tmp_path / "runs.yaml"
        runs = [{"cluster_boot": {"flags": each}} for each in flags_of_each]
        path.write_text(yaml.dump({"benchmarks": runs}))
        assert (
            main([*flags, f"--benchmark_config_file={path}", "--project=p", "--dry_run"]) == status
        )
        said = capsys.readouterr()
        return said.err if status else said.out

    return run


@pytest.fixture
def plan(run):
    return lambda *arguments: json.loads(run(*arguments, "--format=json"))


def deadline(planned):
    [request] = planned["requests"]
    return int(request["body"]["scheduling"]["maxRunDuration"]["seconds"])


def test_a_dry_run_says_what_it_saves_and_what_it_would(run, plan):
    apart, together = plan([{}] * 4), plan([{}] * 4, REUSE)
    first, *others = together["runs"]
    assert [each["reuses_machines_of"] for each in apart["runs"]] == [None] * 4
    assert [(each["reuses_machines_of"], each["requests"]) for each in others] == [
        (first["uid"], [])
    ] * 3
    assert deadline(first) == sum(map(deadline, apart["runs"]))
    saving = together["reuse_machines"]
    assert saving == apart["reuse_machines"] | {"enabled": True}
    assert saving["machines_saved"] == 3
    usd = apart["expected_cost_usd"] - together["expected_cost_usd"]
    assert 0 < usd == pytest.approx(saving["cost_saved_usd"])
    assert usd == pytest.approx(first["hourly_usd"] * saving["minutes_saved"] / 60)
    assert "--reuse_machines would save 3 machines: about 8 minutes and $0.01" in run([{}] * 4)
    text = run([{}] * 4, REUSE)
    assert "--reuse_machines saves 3 machines" in text
    assert "deadline: 15 minutes, and 61 for all turns" in text
    assert text.count("on the machines of cluster_boot0") == 3
    assert REUSE not in run([{}])
    assert "saves nothing" in run([{}] * 2, REUSE, "--cloud=Local")


@pytest.mark.parametrize(
    ("flags", "shares"),
    [
        ({"cluster_boot_time_reboot": True, "retries": 1, "timeout_minutes": 30}, True),
        ({"scale": "mini", "container_base_image": "other", "gpu_power_limit": 200}, True),
        ({"metadata": "try:2"}, True),
        ({"machine_type": "n1-standard-2", "num_vms": 1}, True),
        ({"machine_type": "n1-standard-4"}, False),
        ({"num_vms": 2}, False),
        ({"zone": "us-central1-f"}, False),
        ({"boot_disk_size": 77}, False),
        ({"gce_preemptible_vms": True}, False),
        ({"gcp_service_account": "a@p.iam.gserviceaccount.com"}, False),
        ({"nvidia_driver_version": "570"}, False),
        ({"owner": "another"}, False),
    ],
)
def test_runs_share_only_what_each_would_have_been_given(plan, flags, shares):
    renters = [each["reuses_machines_of"] for each in plan([{}, flags, {}], REUSE)["runs"]]
    assert renters == [None, "cluster_boot0" if shares else None, "cluster_boot0"]


def test_the_cap_pays_for_the_deadline_of_all_turns(plan):
    whole = plan([{}] * 4, REUSE, "--max_cost_usd=0.07")
    first = whole["runs"][0]
    assert deadline(first) == sum(each["deadline_seconds"] for each in whole["runs"])
    assert 0.06 < deadline(first) * first["hourly_usd"] / 3600 < whole["max_cost_usd"] <= 0.07


@pytest.mark.parametrize(
    ("first_took", "own", "later"), [(500, 600, 600), (860, 600, 400), (1400, 460, 0), (1700, 0, 0)]
)
def test_what_a_turn_overran_comes_off_the_next_deadline(first_took, own, later):
    rates = {"vm": {"zone": Rate(3600, 3600, {})}}  # A dollar a second.
    planned = [Allowance(600, rates=rates, later_seconds=each) for each in (1200, 600, 0)]
    first = RunState(bills={"vm": {"most_hourly": 3600, "start": 0, "end": first_took}})
    left = turns.within_budget(planned[1:], [first], sum(each.max_cost_usd for each in planned))
    assert ((left.seconds, left.later_seconds) if left else (0, 0)) == pytest.approx((own, later))


def test_turns_too_long_for_one_deadline_get_another_set(plan):
    runs = plan([{"timeout_minutes": 50 * 24 * 60}] * 3, REUSE)["runs"]
    assert [each["reuses_machines_of"] for each in runs] == [None, "cluster_boot0", None]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["--run_processes=2"], "cannot go with --run_processes"),
        (["--run_stage=provision,prepare"], "cannot go with --run_stage"),
        (["nightly"], "A night takes no --reuse_machines"),
        (["schedule", "cron"], "A night takes no --reuse_machines"),
    ],
)
def test_what_it_cannot_go_with_is_refused(run, words, reason):
    assert reason in run([{}] * 2, *words, REUSE, status=1)
