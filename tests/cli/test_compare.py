"""`pkb compare`: any metric, repeats, names and the gate."""

import json
import os
import random
import re
import subprocess
import sys
import uuid

import pytest

from accelbench.cli.main import main
from accelbench.results.history.model import UNFINISHED, Run
from accelbench.results.history.store import History
from accelbench.results.records import to_labels
from tests.driver import ROOT
from tests.results.history.made import START

SPEED, LOSS = ("speed", "tokens/sec", "higher"), ("loss", "", "lower")


class Bench:
    """A history of a user's own benchmark, and the command on it."""

    def __init__(self, history, capsys):
        self.history, self._capsys, self._count = history, capsys, 0

    def run(self, command, results, test="train", status="SUCCEEDED", extra=(), **options):
        """`results` has a value, or a list of them, for each metric, unit and direction."""
        self._count += 1
        run_id = f"{command}-{uuid.UUID(int=random.Random(self._count).getrandbits(128))}"
        labels = {"cloud": "Local", "main_metric": True, "series_keys": ",".join(options)}
        rows = [
            {"test": test, "run_uri": run_id, "sample_uri": f"{metric}{index}"}
            | {"timestamp": START + self._count, "metric": metric, "unit": unit, "value": value}
            | {
                "labels": to_labels(
                    labels | options | {"metric_direction": way} | dict(extra) | own
                )
            }
            for (metric, unit, way), values in results.items()
            for index, each in enumerate(values if isinstance(values, list) else [values])
            for value, own in [each if isinstance(each, tuple) else (each, {})]
        ]
        self.history.add(rows, status)
        self.history.finish(Run(run_id, test, START + self._count, status, None, {}, {}))
        return run_id

    def repeat(self, command, speeds, **options):
        return [self.run(command, {SPEED: speed}, **options) for speed in speeds]

    def __call__(self, *words, status=0):
        code = main(["compare", *words, f"--history_db={self.history.path}"])
        out, err = self._capsys.readouterr()
        assert code == status, out + err
        self.stderr = err
        return out or err

    def json(self, *words, status=0):
        return json.loads(self(*words, "--format=json", status=status))

    def ranking(self, *words, fields=("machine", "value")):
        return [tuple(row[each] for each in fields) for row in self.json(*words)["ranking"]]


@pytest.fixture
def bench(tmp_path, capsys):
    with History(tmp_path / "h.db") as history:
        yield Bench(history, capsys)


def test_a_sweep_is_ranked_by_any_metric_with_every_option_that_differs(bench):
    for batch, rate, speed, loss in ((8, 0.1, 100, 0), (16, 0.2, 400, 2), (32, 0.3, 200, -1)):
        curve = [9, 9, (loss, {"final": True})]
        bench.run(
            "sweep", {SPEED: speed, LOSS: curve}, batch=batch, rate=rate, model=f"m{batch}", x=1
        )
    assert bench.ranking("sweep", "--metric=loss") == [
        ("Local · batch=32 model=m32 rate=0.3", -1),
        ("Local · batch=8 model=m8 rate=0.1", 0),
        ("Local · batch=16 model=m16 rate=0.2", 2),
    ]
    rows = bench.json("sweep", "--metric", "speed", "--hourly_price_usd=3.6")["ranking"]
    assert [(row["flags"]["batch"], row["cost_usd"]) for row in rows] == [
        ("16", 2.5),
        ("32", 5),
        ("8", 10),
    ]
    assert not bench.stderr
    assert bench("sweep", "--metric=speed").startswith("speed (higher is better), a million tokens")
    assert "Did you mean 'speed'?" in bench("sweep", "--metric=sped", status=1)


def test_a_benchmark_that_declares_no_ranking_is_ranked_by_its_main_metrics(bench):
    for batch, speed in ((8, 1), (16, 2)):
        bench.run("sweep", {SPEED: speed, LOSS: speed, ("rows", "", "none"): 5}, batch=batch)
    assert sorted(bench.ranking("sweep", fields=("metric", "value")), key=lambda row: row[0]) == [
        *[("loss", 1), ("loss", 2)],
        *[("speed", 2), ("speed", 1)],
    ]


def test_declared_columns_stand_in_their_order_and_belong_to_their_row(bench):
    declared = [[{"metric": "speed", "unit": "tokens/sec", "columns": ["wait", "loss"]}]]
    for name, speed in (("a", 1), ("b", 2)):
        sizes = [(speed * size, {"size": size, "series_keys": "size"}) for size in (10, 100)]
        results = {SPEED: sizes, LOSS: 7, ("wait", "ms", "lower"): sizes}
        bench.run("sweep", results, extra={"ranking": json.dumps(declared), "cpu_model": name})
    assert [" ".join(line.split()) for line in bench("sweep").splitlines()[1:4]] == [
        "MACHINE tokens/sec wait loss",
        "b · size=100 200 200 7 best",
        "a · size=100 100 100 7",
    ]


def test_a_direction_that_nobody_declared_is_never_silent(bench):
    for batch in (1, 2):
        bench.run("sweep", {("stalls", "", ""): batch, ("wait", "ms", ""): batch}, batch=batch)
    assert "best" not in bench("sweep", "--metric=stalls")
    assert "Nothing says which way stalls is better" in bench.stderr
    assert bench.ranking("sweep", "--metric=stalls", fields=["higher_is_better"]) == [(None,)] * 2
    assert bench.ranking("sweep", "--metric=stalls", "--better=lower", fields=["value"]) == [
        (1,),
        (2,),
    ]
    assert not bench.stderr
    assert bench.ranking("sweep", "--metric=wait", fields=["value"]) == [(1,), (2,)]
    assert "wait is taken to be better if lower" in bench.stderr
    assert "--better needs --metric" in bench("sweep", "--better=lower", status=1)


def test_other_benchmarks_rank_together_but_not_stand_ins_failures_or_other_units(bench):
    bench.run("all", {SPEED: 1}, test="one")
    bench.run("all", {SPEED: 2}, test="two")
    bench.run("all", {SPEED: 9}, test="two", cpu_stand_in=True)
    bench.run("all", {("speed", "GB/s", "higher"): 8}, test="disk")
    bench.run("all", {SPEED: 99}, test="two", status="FAILED")
    bench.run("all", {LOSS: 1}, test="three")
    found = bench.json("all", "--metric=speed")
    tasks = {}
    for row in found["ranking"]:
        tasks.setdefault(row["task"], []).append((row["machine"], row["value"]))
    assert tasks == {
        "speed (higher is better), a million tokens": [("two · Local", 2), ("one · Local", 1)],
        "speed (higher is better), a million GB": [("Local", 8)],
        "CPU stand-in, speed (higher is better), a million tokens": [("Local", 9)],
    }
    assert [each["reason"] for each in found["unranked"]] == ["Failed: ", "It has no valid speed."]


def test_the_price_is_for_each_machine_and_leaves_rented_ones_alone(bench):
    bench.run("all", {SPEED: 1}, extra={"vm_count": 2, "clients_vm_count": 1})
    bench.run("all", {SPEED: 2}, extra={"machine_type": "mine", "static_hosts": "h"})
    bench.run("all", {SPEED: 3}, extra={"machine_type": "a3-highgpu-8g"})
    found = bench.ranking("all", "--metric=speed", "--hourly_price_usd=2", fields=["hourly_usd"])
    assert found == [(None,), (2,), (6,)]


def test_five_runs_a_side_from_one_distribution_are_within_noise(bench):
    bench.repeat("a", [80, 70, 120, 75, 110])
    bench.repeat("b", [100, 72, 115, 78, 105])
    bench.repeat("c", [40, 42, 38, 41, 39])
    assert "+25.0%  -30.7% to +56.3%  within noise" in bench("a", "b")
    [row] = bench.json("a", "c")["metrics"]
    assert (row["verdict"], row["runs_a"], row["runs_b"]) == ("worse", 5, 5)
    assert row["interval"][0] < row["change_percent"] == -50 < row["interval"][1] < 0
    found = bench.ranking("a", "b", "c", fields=("value", "within_noise"))
    assert found == [(100, True), (80, True), (40, False)]
    assert not re.search("fastest|cheapest", bench("a", "b", "c", "--hourly_price_usd=1"))
    assert "fastest, cheapest" in bench("b", "c", "--hourly_price_usd=1")


def test_the_samples_of_one_call_are_no_repeats_and_calls_are_few_runs(bench):
    for name, speed in (("a", 100), ("b", 90)):
        values = [speed + step / 100 for step in range(50)]
        bench.run(f"one{name}", {SPEED: values})
        bench.run(
            f"calls{name}", {SPEED: [(v, {"run_number": n % 5}) for n, v in enumerate(values)]}
        )
    [row] = bench.json("onea", "oneb")["metrics"]
    assert (row["verdict"], row["interval"]) == ("worse, noise unknown", None)
    assert bench.json("callsa", "callsb")["metrics"][0]["verdict"] == "worse, few runs"


def test_intervals_widen_with_the_number_of_metrics(bench):
    for name, speeds in (("a", (100, 101, 102, 103, 104)), ("b", (95, 96, 97, 98, 99))):
        for speed in speeds:
            bench.run(name, {(f"m{n}", "MB/s", "higher"): speed for n in range(30)})
    assert {row["verdict"] for row in bench.json("a", "b")["metrics"]} == {"within noise"}
    assert [row["verdict"] for row in bench.json("a", "b", "--metric=m0")["metrics"]] == ["worse"]


def test_printed_names_prefixes_points_and_lists_name_runs(bench):
    small = bench.repeat("sweep1", [1, 2], train_batch=8)
    large = bench.repeat("sweep1", [3], train_batch=16, extra={"cpu_model": "Big CPU 9"})
    other = bench.repeat("sweep2", [4], train_batch=8)
    alone = bench.repeat("night", [5], train_batch=8)

    def named(name):
        return [run["id"] for run in bench.json(name, "night")["a"]]

    printed = bench("sweep1", "--metric=speed").splitlines()[2].split()[0]
    assert named(printed) == named(f"{large[0][:16]}…") == named("sweep1/Big 9") == large
    assert named("sweep1/train_batch=8") == named("sweep1/batch=8") == small
    assert named("ni") == alone
    assert named("sweep2,night,sweep2") == other + alone
    assert "It may be: sweep2, sweep1." in bench("swe", "night", status=1)
    assert all(each in bench("sweep1-", "night", status=1) for each in small + large)
    assert "train_batch=16, train_batch=8" in bench("sweep1/batch=9", "night", status=1)
    for empty in ("", "night,", "sweep1/"):
        assert "is empty" in bench(empty, "night", status=1)
    assert "has no run" in bench("%", "night", status=1)


GATED = {
    "slower": ({SPEED: 89, LOSS: 1}, 3, "train speed is worse by 11.00%"),
    "a higher loss": ({SPEED: 200, LOSS: 1.2}, 3, "train loss is worse by 20.00%"),
    "stalled": ({SPEED: 0, LOSS: 1}, 3, "worse by 100.00%"),
    "at the limit": ({SPEED: 90, LOSS: 1.1}, 0, "Passed --fail_if_worse=10, with 2 results judged"),
    "a new metric": ({SPEED: 100, LOSS: 1, ("new", "s", "lower"): 1}, 0, "A has no train new"),
    "a lost metric": ({SPEED: 100}, 1, "B has no valid result for train loss"),
    "lost and slower": ({SPEED: 50}, 3, "B has no valid result for train loss"),
    "invalid": ({SPEED: (100, {"valid": False})}, 1, "B has no valid result of train"),
}


@pytest.mark.parametrize(("results", "status", "said"), GATED.values(), ids=GATED)
def test_the_gate_judges_one_run_a_side(bench, results, status, said):
    bench.run("a", {SPEED: 100, LOSS: 1})
    bench.run("b", results)
    assert said in bench("a", "b", "--fail_if_worse=10", status=status)
    assert bench.json("b", "--fail_if_worse=10", status=status)["gate"]["passed"] == (not status)
    bench("a", "b")


def test_the_gate_does_not_pass_what_it_could_not_judge(bench):
    def gate(*names, status=1):
        return bench(*names, "--fail_if_worse=0", status=status)

    bench.run("crashed", {}, status="FAILED")
    assert "is FAILED" in gate("crashed")
    bench.run("good", {SPEED: 100})
    assert "This is the first" in gate("good", status=0)
    assert "name the same run" in gate("good", "good", status=0)
    bench.run("failed", {SPEED: 100}, status="FAILED")
    bench.run("killed", {SPEED: 100}, status=UNFINISHED)
    bench.run("other", {SPEED: 100}, test="other")
    assert "is FAILED" in gate("good", "failed")
    assert "is UNFINISHED" in gate("good", "killed")
    assert "failed or did not finish" in gate("failed", "good")
    assert "no metric in common" in gate("crashed", "good")
    assert "B has no valid result for train speed" in gate("good", "other")
    assert "has no run of nope" in gate("good", "failed", "--benchmarks=nope")
    assert "B has no valid result" in gate("good", "other", "--benchmarks=train")
    for percent in ("nan", "-1", ""):
        assert "--fail_if_worse" in bench("good", f"--fail_if_worse={percent}", status=1)
    assert "takes one name or two" in gate("good", "good", "good")
    bench.run("retried", {}, status="FAILED")
    bench.run("retried", {SPEED: 100})
    assert "is FAILED" in gate("good", "retried", status=0)
    for name, stalls in (("few", 1), ("many", 5)):
        bench.run(name, {("stalls", "", ""): stalls})
    assert "Nothing says which way train stalls is better" in gate("few", "many")
    gate("few", "many", "--metric=stalls", "--better=lower", status=3)


def test_a_named_baseline_without_the_benchmark_does_not_pass(bench):
    bench.run("a", {SPEED: 100}, test="other")
    bench.run("b", {SPEED: 1})
    assert "no run of a" in bench("a", "b", "--fail_if_worse=5", "--benchmarks=train", status=1)


def test_noise_excuses_a_loss_only_if_repeats_show_it(bench):
    bench.repeat("a", [100, 72, 115, 78, 105])
    bench.repeat("b", [80, 70, 120, 75, 110])
    bench.repeat("c", [40, 42, 38, 41, 39])
    assert "too noisy to tell" in bench("a", "b", "--fail_if_worse=5")
    bench("a", "c", "--fail_if_worse=5", status=3)
    bench("a", "c", "--fail_if_worse=61")


@pytest.mark.parametrize(("metric", "worse"), [(SPEED, [40, 60]), (LOSS, [150, 250])])
def test_a_wide_interval_does_not_excuse_repeats_that_are_all_worse(bench, metric, worse):
    for name, values in (("a", [100, 101]), ("b", worse)):
        for value in values:
            bench.run(name, {metric: value})
    [row] = bench.json("a", "b", "--fail_if_worse=5", status=3)["metrics"]
    assert row["interval"][0] < 0 < row["interval"][1]


def test_a_lone_run_is_gated_against_the_last_good_one_of_its_set_up(bench):
    bench.run("old", {SPEED: 1}, batch=8)
    alike = bench.repeat("alike", [100, 101], batch=8)
    unlike = bench.run("unlike", {SPEED: 500}, batch=16)
    bench.run("failed", {SPEED: 500}, batch=8, status="FAILED")
    bench.run("now", {SPEED: 100}, batch=8)
    bench.run("later", {SPEED: 500}, batch=8)
    assert [run["id"] for run in bench.json("now", "--fail_if_worse=5")["a"]] == alike
    assert "batch from 8 to 16" in bench(unlike, "--fail_if_worse=5")


@pytest.mark.parametrize("words", [["regressions"], ["--benchmarks=cluster_boot", "--dry_run"]])
def test_no_other_command_takes_the_gate(words, capsys):
    assert main([*words, "--fail_if_worse=5"]) == 1
    assert "works only with `pkb compare`" in capsys.readouterr().err


def test_a_priced_sweep_from_the_command_to_its_ranking(pkb):
    """The module has a flag `metric` of its own."""
    body = """
        flags.DEFINE_integer("metric", 1, "")
        def Run(spec): return [Sample("rate", 1000 * FLAGS.metric, "rows/s")]
    """
    matrix = {"flag_matrix": "m", "flag_matrix_defs": {"m": {"metric": [1, 2]}}}
    config = f"--benchmark_config_file={pkb.write('sweep.yaml', {'probe': matrix})}"
    priced = "--cloud=Local", "--num_vms=2", "--hourly_price_usd=1.8", "--run_uri=sweep"
    closing = pkb(*pkb.module(body), config, *priced).stdout
    assert pkb.values("hourly_price") == [3.6, 3.6]
    for cost, took in zip(pkb.values("cost"), pkb.values("End to End Runtime"), strict=True):
        assert 0 < cost < took / 1000
    first, second = re.findall(r"^(probe\d) ", closing, re.MULTILINE)
    found = json.loads(
        pkb("compare", first, f"sweep/{second}", "--metric=rate", "--format=json").stdout
    )
    assert found["metrics"][0]["change_percent"] == 100
    assert [(row["flags"]["metric"], row["cost_usd"]) for row in found["ranking"]] == [
        ("2", 0.5),
        ("1", 1),
    ]


@pytest.mark.slow
def test_the_manuals_recipe_gates_from_the_second_run_on(pkb):
    manual = (ROOT / "docs/comparing.md").read_text().partition("## Gating a CI job")[2]
    recipe = re.search(r"```sh\n(.*?)```", manual, re.DOTALL)[1]
    pkb.module(
        'def Run(spec): return [Sample("rate", int(os.environ["RATE"]), "rows/s")]', "my_train"
    )
    command = f'pkb() {{ "{sys.executable}" -P -m accelbench "$@"; }}\n{recipe}'

    def job(number, rate):
        variables = os.environ | {"BUILD_NUMBER": str(number), "RATE": str(rate)}
        done = subprocess.run(
            ["sh", "-c", command], cwd=pkb.folder, env=variables, capture_output=True, text=True
        )
        return done.returncode, done.stdout.splitlines()[-1].strip()

    assert job(1, 100) == (
        0,
        "The history has no earlier result under another --run_uri. This is the first.",
    )
    assert job(2, 90) == (3, "my_train rate is worse by 10.00%.")
    assert job(3, 90) == (3, "my_train rate is worse by 10.00%.")
    assert job(4, 97) == (0, "Passed --fail_if_worse=5, with 1 result judged.")


def test_a_cost_far_below_a_cent_keeps_two_digits(bench):
    bench.run("a", {SPEED: 40_000_000})
    assert "$0.000014 " in bench("a", "--metric=speed", "--hourly_price_usd=2")


def test_millions_are_written_in_full(bench):
    bench.run("a", {SPEED: 16_465_873})
    bench.run("b", {SPEED: 0.1234567})
    assert "16,465,873  0.123457" in bench("a", "b")
