import math
import pickle
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from accelbench.workloads.serving.answer import Answer
from accelbench.workloads.serving.distribution import Distribution
from accelbench.workloads.serving.request import Prompt
from accelbench.workloads.serving.tally import Tally
from tests.workloads.serving.client import only_problem, request_for

PROMPT = Prompt("", output_tokens=11, input_tokens=100)


def answer(ttft=0.2, tpot=0.05, **changes):
    last = 5 + ttft + 10 * tpot
    good = Answer(5, 5, 5 + ttft, last, last, input_tokens=100, output_tokens=11, chunks=11)
    return replace(good, **changes)


def result(*answers, prompt=PROMPT, **fields):
    tally = Tally(request_for(**fields))
    for each in answers:
        tally.add(prompt, each)
    return tally.result()


def distribution(values):
    found = Distribution()
    for each in values:
        found.add(each)
    return found


def test_figures_follow_mlperfs_definitions():
    found = result(*[answer(sent=5.004)] * 5)
    assert found["problems"] == []
    assert (found["requests"], found["input_tokens"], found["output_tokens"]) == (5, 500, 55)
    assert found["seconds"] == pytest.approx(found["end"] - found["start"], abs=1e-3)
    assert found["seconds"] == pytest.approx(0.7)
    for name, ms in {"ttft_ms": 200, "tpot_ms": 50, "latency_ms": 700}.items():
        assert found[name] == pytest.approx({"p50": ms, "max": ms}, rel=1e-3)


@pytest.mark.parametrize(
    ("count", "names"),
    [(0, ""), (4, "max"), (5, "p50 max"), (9, "p50 max"), (10, "p50 p90 max"), (99, "p50 p90 max")],
)
def test_a_percentile_with_too_few_requests_is_left_out(count, names):
    assert list(distribution([1] * count).summary()) == names.split()


@given(st.integers(100, 400), st.integers())
def test_percentiles_are_those_of_the_sorted_values(count, seed):
    draw = random.Random(seed)
    values = sorted(draw.lognormvariate(-3, 2) for _ in range(count))
    exact = {f"p{p}": values[math.ceil(count * p / 100) - 1] * 1000 for p in (50, 90, 99)}
    exact["max"] = values[-1] * 1000
    assert distribution(values).summary() == pytest.approx(exact, rel=6e-4)


def test_memory_does_not_grow_with_the_values():
    draw = random.Random(0)
    few, many = (distribution(draw.uniform(1, 2) for _ in range(n)) for n in (4_000, 40_000))
    assert len(pickle.dumps(many)) < 1.1 * len(pickle.dumps(few))


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"cached_tokens": 16}, "prefix cache (16 of 100 tokens). Turn it off"),
        ({"output_tokens": 10}, "shorter output than asked for (10 tokens, not 11)"),
        ({"output_tokens": 12}, "longer output than asked for (12 tokens, not 11)"),
        ({"input_tokens": 80}, "another length than intended (80 tokens, not 100)"),
        ({"input_tokens": 120}, "another length than intended (120 tokens, not 100)"),
        ({"output_tokens": None}, "no token counts"),
        ({"first": 0}, "got no text"),
        ({"failure": "refused", "detail": "HTTP 429: Slow down"}, "Slow down). Lift the server's"),
    ],
)
def test_one_bad_answer_spoils_the_measurement(changes, said):
    problem = only_problem(result(*[answer()] * 9, answer(**changes)))
    assert problem.startswith("1 of 10 requests ")
    assert said in problem


@pytest.mark.parametrize("changes", [{"cached_tokens": 1}, {"input_tokens": 101}])
def test_a_start_token_is_no_fault(changes):
    assert result(answer(**changes))["problems"] == []


def test_a_cache_that_we_turned_off_gets_other_advice():
    problem = only_problem(result(answer(cached_tokens=99), is_cache_off=True))
    assert "was told to turn it off" in problem


def test_an_answer_that_may_stop_early_may_even_have_one_token():
    prompt = PROMPT._replace(may_stop_early=True)
    found = result(answer(output_tokens=1, tpot=0), answer(output_tokens=6), prompt=prompt)
    assert found["output_tokens"] == 7
    assert found["tpot_ms"] == pytest.approx({"max": 100})


@pytest.mark.parametrize(
    ("late", "count", "said"),
    [
        (answer(sent=5.03), 100, "TTFT mean of 200.0 ms by up to 30.0 ms. It sent up to 30 ms"),
        (answer(first_lag=0.03), 100, "TTFT mean"),
        (answer(ttft=0.5, sent=5.3), 2, "TTFT p99"),
        (answer(ttft=10, first_lag=0.1), 100, "TPOT mean"),
        (answer(last_lag=0.1), 100, "read up to 100 ms late"),
    ],
)
def test_lag_that_moves_a_figure_spoils_it(late, count, said):
    problem = only_problem(result(*[late] * count, *[answer()] * (100 - count)))
    assert problem.startswith("The client fell behind")
    assert said in problem


@pytest.mark.parametrize(
    "answers",
    [
        [answer(ttft=0.4, sent=5.008, first_lag=0.008, last_lag=0.008)] * 100,
        [answer(ttft=8, tpot=1, sent=5.2)] * 100,
        [answer(ttft=0.3, sent=5.1), *[answer()] * 199],
    ],
    ids=["a busy CPU", "small beside the figure", "beyond p99"],
)
def test_lag_that_moves_no_figure_is_harmless(answers):
    assert result(*answers)["problems"] == []


@pytest.mark.parametrize("held", [answer(tpot=0), answer(tpot=0.001, first_share=0.9)])
def test_answers_that_were_held_back_spoil_the_measurement(held):
    assert "3 of 4 answers came all at once" in only_problem(result(*[held] * 3, answer()))


def test_an_answer_in_one_piece_has_no_tpot():
    assert result(answer(tpot=0), answer(), answer())["tpot_ms"] == pytest.approx({"max": 50})
    instant = result(*[answer(ttft=0.001, tpot=0)] * 5)
    assert (instant["tpot_ms"], instant["facts"]["answers_without_tpot"]) == ({}, 5)


def test_a_first_chunk_of_many_tokens_may_not_flatter_tpot():
    def in_tens(tokens, first):
        each = answer(output_tokens=tokens, chunks=tokens // 10, first_share=first / tokens)
        return result(*[each] * 5, prompt=PROMPT._replace(output_tokens=tokens))

    assert "About 22% of each answer came together" in only_problem(in_tens(41, first=10))
    assert in_tens(41, first=1)["problems"] == in_tens(256, first=10)["problems"] == []
