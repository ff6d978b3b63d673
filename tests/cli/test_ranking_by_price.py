"""`pkb compare` for set-ups that serve a language model."""

import json
import re

import pytest

from accelbench.cli.compare import compare as compare_runs
from accelbench.config.invocation import Invocation
from tests.driver import ROOT
from tests.results import serving
from tests.results.serving import add

pytestmark = pytest.mark.slow


def rows(compare, *words, fields=("machine",)):
    ranking = json.loads(compare(*words, "--format=json"))["ranking"]
    return [tuple(each[field] for field in fields) for each in ranking]


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_the_cheapest_within_the_limits_comes_first(history, compare):
    serving.add_race(history)
    title, *table, note, _, heading, name, reason = lines(compare("race1"))
    assert title == (
        "llm_serving Qwen/Qwen3-8B (short), scenario=Concurrency input_tokens=1024 "
        "output_tokens=256 ttft_limit_ms=2000 tpot_limit_ms=100, a million output tokens"
    )
    assert table == [
        "MACHINE COST TOKENS/SEC PER USER TTFT p99 (ms) TPOT p99 (ms) CONCURRENCY PER HOUR",
        "a3-highgpu-1g · vllm 0.27.1 fp8 $0.18 9,739 38.04 1,114 31.54 256 $6.30 fastest, cheapest",
        "a2-highgpu-1g · vllm 0.27.1 bf16 $0.20 2,500 39.06 816 30.72 64 $1.80",
        "a3-highgpu-1g · sglang 0.5.17 bf16 $0.23 7,652 29.89 1,418 40.15 256 $6.30",
        "a3-highgpu-1g · vllm 0.27.1 bf16 $0.25 6,957 27.17 1,560 44.16 256 $6.30",
    ]
    assert note.startswith("Only output tokens are counted")
    assert (heading, reason) == ("Not ranked:", "None of its measurements met the limits.")
    assert "g2-standard-8 · vllm 0.27.1 bf16" in name


def test_the_json_has_the_price_the_rival_and_the_point(history, compare):
    add(history, "race1", "a-1", usd=1.8)
    add(history, "race1", "b-1", usd=18, pace=2)
    first, second = json.loads(compare("race1", "--format=json"))["ranking"]
    assert (first["value"], first["cost_usd"]) == pytest.approx((2500, 0.2))
    assert (first["metric"], first["ordered_by"]) == ("best_output_throughput", "cost_usd")
    assert first["rivals"] == {"engine": "vllm", "engine_version": "0.27.1", "quantization": "bf16"}
    assert [each["columns"]["best_concurrency"] for each in (first, second)] == [64, 256]
    cheap, fast = lines(compare("race1"))[2:4]
    assert (cheap.split("$1.80 ")[1], fast.split("$18.00 ")[1]) == ("cheapest", "fastest")


def test_those_with_no_price_follow_by_throughput_until_they_get_one(history, compare):
    add(history, "race1", "slow", pace=0.5)
    add(history, "race1", "fast", pace=2)
    fields = "machine", "cost_usd", "ordered_by"
    assert [(name.split()[0], *rest) for name, *rest in rows(compare, "race1", fields=fields)] == [
        ("fast", None, "value"),
        ("slow", None, "value"),
    ]
    add(history, "race1", "rented-1", usd=1.8)
    assert [name.split()[0] for (name,) in rows(compare, "race1")] == ["rented-1", "fast", "slow"]
    text = compare("race1")
    assert text.count("No price is known") == 2
    assert "--hourly_price_usd" in text
    priced = rows(compare, "race1", "--hourly_price_usd=1.8", fields=fields)
    assert [(name.split()[0], round(usd, 3)) for name, usd, _ in priced] == [
        ("fast", 0.072),
        ("rented-1", 0.2),
        ("slow", 0.4),
    ]


def test_a_price_that_was_given_to_the_run_is_replaced(history, compare):
    add(history, "race1", "own", usd=1.8)
    add(history, "race1", "rented-1", usd=2.7, reused_machines=True)
    found = rows(compare, "race1", "--hourly_price_usd=3.6", fields=("cost_usd",))
    assert [usd for (usd,) in found] == pytest.approx([0.3, 0.4])


@pytest.mark.parametrize(
    "other",
    [
        {"model": "Qwen/Qwen3-32B"},
        {"input_tokens": 8192},
        {"output_tokens": 1024},
        {"prompts_digest": "5f0c"},
        {"llm_serving_mix": "1k1k"},
        {"llm_serving_api": "chat"},
        {"ttft_limit_ms": 1999},
        {"tpot_limit_ms": 99},
        {"scenario": "Server"},
        {"scenario": "Offline"},
        {"scale": "mini"},
        {"articles": 64},
    ],
    ids=str,
)
def test_only_like_work_ranks_together(history, compare, other):
    add(history, "race1", "a-1", users=[4], model_revision="other")
    add(history, "race1", "b-1", users=[4], pace=2)
    add(history, "race1", "c-1", users=[4], pace=3, **other)
    tasks = {name[0]: task for name, task in rows(compare, "race1", fields=("machine", "task"))}
    assert tasks["a"] == tasks["b"] != tasks["c"]
    assert str(*other.values()) in tasks["c"]


def test_offline_ranks_copies_of_the_articles_together_and_a_lower_bound_apart(history, compare):
    offline = {"scenario": "Offline", "users": [4], "dataset": "cnn_dailymail", "articles": 13368}
    add(history, "race1", "a-1", llm_serving_dataset="gs://b/cnn", pace=2, **offline)
    add(history, "race1", "b-1", llm_serving_dataset="s3://b/cnn", **offline)
    add(history, "race1", "c-1", lower_bound=True, pace=3, **offline)
    (a,), (b,), (c,) = rows(compare, "race1", fields=("task",))
    assert a == b
    assert "within the limits" not in a
    assert c.endswith("server not full")


@pytest.mark.parametrize("words", [[], ["--metric=output_throughput"]])
def test_a_server_whose_answers_were_not_checked_ranks_apart(history, compare, words):
    add(history, "race1", "a-1", "--nollm_serving_check_answers", users=[4], usd=1, pace=9)
    add(history, "race1", "b-1", users=[4], usd=1)
    (_, _, none), (name, task, why) = rows(
        compare, "race1", *words, fields=("machine", "task", "ranked_apart")
    )
    assert (none, name[0]) == (None, "a")
    assert task.endswith("answers not checked")
    assert "a broken model can be fast" in why
    assert why in compare("race1", *words)


@pytest.mark.parametrize("words", [[], ["--metric=best_output_throughput"]])
def test_two_versions_are_no_repeats(history, compare, words):
    add(history, "race1", "a-1")
    add(history, "race1", "a-1", engine_version="0.28.0", pace=0.9)
    (old,), (new,) = rows(compare, "race1", *words)
    assert "0.27.1" in old
    assert "0.28.0" in new


def test_two_lists_of_concurrencies_are_no_repeats(history, compare):
    add(history, "race1", "a-1", users=[1, 4])
    add(history, "race1", "a-1", users=[4, 16])
    assert [name.split(" · ")[-1] for (name,) in rows(compare, "race1")] == [
        "llm_serving_concurrency=[4, 16]",
        "llm_serving_concurrency=[1, 4]",
    ]


def test_repeats_give_an_interval_of_the_price(history, compare):
    for pace in (1, 1.01, 0.99):
        add(history, "race1", "cheap-1", usd=1, pace=pace, users=[64])
        add(history, "race1", "dear-1", usd=4, pace=2 * pace, users=[64])
        add(history, "race1", "own", pace=pace, users=[64])
    fields = "runs", "interval", "within_noise"
    cheap, (runs, (low, high), is_noise), own = rows(compare, "race1", fields=fields)
    assert (len(runs), is_noise) == (3, False)
    assert 90 < low < 100 < high < 110
    assert cheap[1:] == own[1:] == (None, False)


def test_a_price_within_noise_is_not_called_the_cheapest(history, compare):
    for pace in (1, 1.1, 0.9):
        add(history, "race1", "a-1", usd=1, pace=pace, users=[64])
        add(history, "race1", "b-1", usd=3.03, pace=3 * pace, users=[64])
    a, b = lines(compare("race1"))[2:4]
    assert a.endswith(" within noise")
    assert b.endswith(" fastest, within noise")


def test_repeats_show_a_concurrency_that_ran(history, compare):
    for pace in (1, 2):
        add(history, "race1", "a-1", pace=pace)
    [(columns,)] = rows(compare, "race1", fields=("columns",))
    assert columns["best_concurrency"] == 64


def test_a_spoiled_point_is_told_whether_or_not_its_run_is_ranked(history, compare):
    add(history, "race1", "a-1", spoiled=[4])
    add(history, "race1", "b-1", spoiled=[64])
    found = json.loads(compare("race1", "--format=json"))
    [ranked], [rest] = found["ranking"], found["unranked"]
    assert ranked["spoiled"] == [f"No result at concurrency=4: {serving.SPOILER}"]
    assert rest["reason"] == (
        f"It has no best_output_throughput. No result at concurrency=64: {serving.SPOILER}"
    )
    assert compare("race1").count(serving.SPOILER) == 2


def test_a_metric_of_each_concurrency_has_a_row_for_each(history, compare):
    add(history, "race1", "a-1", usd=1.8, users=[64, 256])
    flag = "--llm_serving_engine=sglang"
    add(history, "race1", "a-1", flag, usd=1.8, users=[64], pace=0.9, engine="sglang")
    words = "race1", "--metric=cost_per_million_output_tokens"
    assert rows(compare, *words, fields=("machine", "within_limits")) == [
        ("a-1 · concurrency=256 engine=vllm", False),
        ("a-1 · concurrency=64 engine=vllm", True),
        ("a-1 · concurrency=64 engine=sglang", True),
    ]
    assert lines(compare(*words))[2].endswith("best, outside the limits")


def test_no_other_rate_is_given_a_price(history, compare):
    add(history, "race1", "a-1", usd=1.8, users=[4])
    for metric in ("input_throughput", "output_throughput_per_user"):
        assert rows(compare, "race1", f"--metric={metric}", fields=("cost_usd",)) == [(None,)]


def test_the_gate_judges_each_concurrency_and_names_the_version(history, compare):
    add(history, "old", "a-1", usd=1, users=[4, 16])
    add(history, "new", "a-1", usd=1, users=[4, 16], pace=0.9, engine_version="0.28.0")
    assert "Passed" in compare("old", "new", "--fail_if_worse=12")
    text = judged(history, "old", "new", status=3)
    assert "llm_serving output_throughput concurrency=16 is worse by 10.00%." in text
    assert "engine_version from 0.27.1 to 0.28.0" in text


def test_one_concurrency_is_never_set_against_another(history):
    add(history, "old", "a-1", users=[1, 4, 64])
    add(history, "more", "a-1", users=[1, 4, 16, 64])
    add(history, "other", "a-1", users=[1, 16, 64])
    assert "A has no llm_serving tpot_p50 concurrency=16" in judged(
        history, "old", "more", status=0
    )
    text = judged(history, "old", "other", status=1)
    assert "B has no valid result for llm_serving tpot_p50 concurrency=4." in text


def test_the_gate_fails_a_run_that_no_longer_meets_the_limits(history):
    add(history, "old", "a-1", users=[64], pace=0.41)
    add(history, "new", "a-1", users=[64], pace=0.40)
    text = judged(history, "old", "new", status=1)
    assert "B has no valid result for llm_serving best_output_throughput." in text
    assert "None of its measurements met the limits." in text


def test_the_example_plans_its_race_at_the_cost_that_it_states(pkb):
    text = (ROOT / "configs/examples/serving.yaml").read_text()
    flags = re.search(r"\./pkb\.py (.*)", text)[1].split()
    runs = json.loads(pkb(*flags, "--dry_run", "--format=json").stdout)["runs"]
    engines = {run["flags"].get("llm_serving_engine", "vllm") for run in runs}
    assert engines == {"vllm", "sglang", "tensorrt-llm"}
    assert {each["api"] for run in runs for each in run["requests"]} == {"compute", "tpu"}
    stated = int(re.search(r"about \$(\d+)", text)[1])
    assert sum(run["expected_cost_usd"] for run in runs) == pytest.approx(stated, rel=0.2)


def judged(history, *names, status):
    text, found = compare_runs(
        names, Invocation(history_db=str(history.path)), {"fail_if_worse": 5}
    )
    assert found == status, text
    return text
