"""`pkb compare` across machines."""

import json

from accelbench.cli.main import main
from accelbench.results.history.model import Run
from accelbench.runner import costs
from accelbench.runner.run_folder import RunState
from tests.results.history.made import START, sample


def add(history, name, speed, price, seconds=None, **labels):
    values = {("speed", "samples/sec"): speed, ("hourly_price", "USD/hour"): price}
    if seconds:
        values |= {("time_to_train", "seconds"): seconds, ("cost_per_converged_result", "USD"): 7}
    labels = {"machine_type": name, "scale": "full" if seconds else "short"} | labels
    history.add(sample(0, v, *key, f"race1-{name}", **labels) for key, v in values.items() if v)


def test_speeds_are_ranked_by_the_time_and_cost_of_a_million_samples(history, compare):
    add(history, "slow", 10_000, 18)
    add(history, "fast", 20_000, 72)
    add(history, "unpriced", 12_500, None)
    history.finish(Run("race1-x", "bench", START, "FAILED", "No quota.", {"tpu_type": "v6e-8"}, {}))
    found = json.loads(compare("race1", "--format=json"))
    assert [(e["machine"], e["seconds"], e["cost_usd"]) for e in found["ranking"]] == [
        ("fast", 50, 1),
        ("unpriced", 80, None),
        ("slow", 100, 0.5),
    ]
    assert found["unranked"] == [
        {"run": "race1-x", "name": "bench · v6e-8", "reason": "Failed: No quota."}
    ]
    rows = [" ".join(line.split()) for line in compare("race1").splitlines()]
    assert "fast 50 s $1.00 20,000 $72.00 fastest" in rows
    assert "slow 100 s $0.50 10,000 $18.00 cheapest" in rows
    assert "cheapest" in compare("race1-slow", "race1-fast")


def test_only_like_is_ranked_against_like(history, compare):
    add(history, "real", 100, 1, seconds=900)
    add(history, "pretend", 100, 1, seconds=5, cpu_stand_in=True)
    add(history, "brief", 100, 1)
    ranking = json.loads(compare("race1", "--format=json"))["ranking"]
    assert {each["machine"]: each["task"] for each in ranking} == {
        "real": "bench (full), to its target",
        "pretend": "bench (full, CPU stand-in), to its target",
        "brief": "bench (short), a million samples",
    }
    assert "fastest" not in compare("race1")


def test_another_depth_ranks_apart_and_other_options_are_shown(history, compare):
    add(history, "a", 100, 1, depth=50, bench_batch_size=256)
    add(history, "b", 100, 1, depth=50, bench_batch_size=512, provisioning_model="SPOT")
    add(history, "c", 900, 1, depth=18)
    ranking = json.loads(compare("race1", "--format=json"))["ranking"]
    assert {each["machine"]: each["task"].partition(" (")[0] for each in ranking} == {
        "a · bench_batch_size=256": "bench 50",
        "b (spot) · bench_batch_size=512": "bench 50",
        "c": "bench 18",
    }


def test_the_hourly_price_leaves_out_a_zone_that_was_given_up():
    bills = {
        str(number): {"slot": slot, "hourly": hourly, "start": 0, "end": 100}
        for number, (slot, hourly) in enumerate([("a", 9), ("a", 2), ("b", 3)])
    }
    samples = costs.samples(RunState(bills=bills))
    assert [each.value for each in samples if each.metric == "hourly_price"] == [5]


def test_the_first_turn_on_reused_machines_is_not_dearer_for_their_set_up(history, compare):
    def costs_usd():
        return [e["cost_usd"] for e in json.loads(compare("race1", "--format=json"))["ranking"]]

    add(history, "first", 100, 36, seconds=100)
    add(history, "alone", 100, 36, seconds=200)
    assert costs_usd() == [7, 7]
    add(history, "next", 100, 36, seconds=300, reused_machines=True)
    assert costs_usd() == [1, 2, 3]


def test_machines_that_are_not_rented_cost_their_stages_but_no_wait():
    spans = [("provision", 0, 900), ("prepare", 900, 960), ("run", 5000, 5300)]
    state = RunState(unrented_hourly_usd=10, stage_spans=spans, converged_results=2, earlier_cost=3)
    assert not list(costs.samples(state))
    spans.append(("teardown", 5300, 5300))
    assert {each.metric: each.value for each in costs.samples(state)} == {
        "cost": 1,
        "hourly_price": 10,
        "cost_per_converged_result": 2,
    }
    state.bills["1"] = {"slot": "a", "hourly": 6, "start": 0, "end": 3600}
    mixed = {each.metric: each.value for each in costs.samples(state)}
    assert (mixed["cost"], mixed["hourly_price"]) == (7, 16)


def test_a_price_for_rented_machines_is_said_to_have_no_effect(capsys):
    assert main(["--project=my-project", "--dry_run", "--hourly_price_usd=1"]) == 0
    assert "--hourly_price_usd has no effect" in capsys.readouterr().err


def test_a_name_that_is_wrong_or_alone_is_explained(history, compare):
    add(history, "only", 100, 1)
    assert "no run raec1. Did you mean 'race1'?" in compare("raec1", status=1)
    assert "Did you mean 'race1-only'?" in compare("race1-olny", "race1", status=1)
    assert "found 1 in race1" in compare("race1", status=1)
