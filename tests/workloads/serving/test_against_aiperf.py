import json

import pytest

from accelbench.workloads.serving import point
from accelbench.workloads.serving.request import Request
from tests.lab import aiperf, llama_cpp
from tests.lab.llm_relay import Relay

USERS, REQUESTS, INPUT_TOKENS = 2, 11, 96
OUTPUT_TOKENS = 12
"""So few that a TPOT over all tokens, and not all but the first, would be 8% off."""


@pytest.mark.long
def test_aiperf_makes_the_same_figures_of_the_same_streams(tmp_path):
    aiperf.need()
    with (
        llama_cpp.serve(tmp_path, streams=USERS) as url,
        Relay(url, lambda body: json.loads(body)["max_tokens"] == OUTPUT_TOKENS) as relay,
    ):
        request = Request(
            step="point",
            url=relay.url,
            model=llama_cpp.MODEL,
            api="chat",
            input_tokens=INPUT_TOKENS,
            output_tokens=OUTPUT_TOKENS,
            concurrency=USERS,
            requests=REQUESTS,
        )
        ours = point.run(request, tmp_path)
        assert ours["problems"] == []
        relay.is_replaying = True
        theirs = aiperf.profile(
            *(relay.url, llama_cpp.MODEL, tmp_path / "aiperf", "--endpoint-type", "chat"),
            *("--isl", INPUT_TOKENS, "--osl", OUTPUT_TOKENS),
            *("--concurrency", USERS, "--request-count", REQUESTS),
        )
    counts = {
        "requests": "request_count",
        "input_tokens": "total_isl",
        "output_tokens": "total_osl",
    }
    assert {name: ours[name] for name in counts} == {
        name: theirs[other]["avg"] for name, other in counts.items()
    }
    figures = {
        "TTFT": (ours["ttft_ms"]["p50"], theirs["time_to_first_token"]["p50"]),
        "TPOT": (ours["tpot_ms"]["p50"], theirs["inter_token_latency"]["p50"]),
        "latency": (ours["latency_ms"]["p50"], theirs["request_latency"]["p50"]),
        "throughput": (
            ours["output_tokens"] / ours["seconds"],
            theirs["output_token_throughput"]["avg"],
        ),
    }
    print(figures)
    for name, (our_figure, their_figure) in figures.items():
        assert our_figure == pytest.approx(their_figure, rel=0.04), name
