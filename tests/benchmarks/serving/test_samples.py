"""Which concurrency is the best, and what it costs."""

import pytest

from accelbench.benchmarks.serving import plan, samples
from accelbench.benchmarks.serving.lengths import Limits

LIMITS = Limits(ttft_ms=500, tpot_ms=30)


def point(users, tokens_per_second, *, ttft=None, tpot=None, usd=None, chips=0, limits=LIMITS):
    figures = {"seconds": 10, "requests": 100, "input_tokens": 80_000}
    figures |= {"output_tokens": 10 * tokens_per_second, "latency_ms": {}}
    figures |= {"ttft_ms": ttft or {"p50": 90, "p99": 100, "max": 900}}
    figures |= {"tpot_ms": {"p50": 20, "p99": 25, "max": 90} if tpot is None else tpot}
    return samples.Point(users, figures, limits, usd, chips)


def slow(users, tokens_per_second):
    return point(users, tokens_per_second, tpot={"p50": 29, "p99": 31, "max": 32})


def values(found):
    return {each.metric: each.value for each in found}


def test_the_whole_price_goes_to_the_output_tokens():
    found = values(point(16, 2000, usd=36, chips=8).samples())
    assert found["cost_per_million_output_tokens"] == pytest.approx(5)
    assert (found["output_throughput"], found["input_throughput"]) == (2000, 8000)
    assert found["output_throughput_per_chip"] == 250
    assert found["output_throughput_per_user"] == 50


def test_what_is_not_known_is_left_out():
    found = values(point(1, 50, ttft={"max": 80}, tpot={"max": 20}).samples())
    assert set(found) == {"valid", "within_limits"} | {
        f"{kind}_throughput" for kind in ("input", "output", "request")
    }


def test_offline_has_no_latencies():
    found = values(point(None, 50, limits=None).samples())
    assert not [name for name in found if name.startswith(("ttft", "tpot", "within"))]


@pytest.mark.parametrize(
    ("tpot", "is_within"),
    [
        ({"p99": 30, "max": 99}, True),
        ({"p99": 30.1, "max": 31}, False),
        ({"p50": 10, "max": 29}, True),
        ({"p50": 10, "max": 31}, False),
        ({}, False),
    ],
)
def test_without_a_99th_percentile_the_slowest_request_must_meet_the_limit(tpot, is_within):
    assert values(point(1, 50, tpot=tpot).samples())["within_limits"] == is_within


@pytest.mark.parametrize(
    ("points", "unmeasured", "best"),
    [
        ([point(1, 50), point(4, 180), slow(16, 500)], [], 4),
        ([point(1, 50), point(4, 180), point(16, 170)], [], 4),
        ([slow(1, 50), slow(4, 180)], [], None),
        ([point(4, 180), slow(16, 500)], [1, 64], 4),
        ([point(1, 50), slow(16, 500)], [4], None),
        ([point(1, 50), point(4, 180)], [16], None),
    ],
)
def test_the_best_is_within_the_limits_and_no_spoiled_point_could_beat_it(points, unmeasured, best):
    found = samples.best(points, unmeasured)
    assert (found and found.concurrency) == best


@pytest.mark.parametrize(
    "route", ["", "/", "/v1", "/v1/", "/v1/completions", "/v1/chat/completions", "/v1/models"]
)
@pytest.mark.parametrize("base", ["http://v1:8000", "https://[::1]/team/v10"])
def test_an_address_may_go_on_to_a_route(base, route):
    assert plan.base_url(f" {base}{route} ") == base
