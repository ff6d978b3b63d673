"""Against a model of an engine that runs on its own clock, so that 256 users take no time."""

import itertools
from collections import deque
from types import SimpleNamespace

import pytest

from accelbench.workloads.serving import steady
from accelbench.workloads.serving.answer import Answer
from accelbench.workloads.serving.request import Prompt
from accelbench.workloads.serving.tally import Tally
from tests.lab.llm_server import LlmServer
from tests.workloads.serving.client import point, request_for, streamed

PROMPT = Prompt("", output_tokens=64, input_tokens=1024)


def serve(prompts, users, tally, slots, prompts_per_step):
    """Each step reads some prompts and gives each running request a token, as on an H100."""
    now, prompts, running = 1.0, iter(prompts), []
    waiting = deque((each, now) for each in itertools.islice(prompts, users))
    while waiting or running:
        joining = min(len(waiting), slots - len(running), prompts_per_step)
        new = [waiting.popleft() for _ in range(joining)]
        now += 0.007 + 5e-5 * len(running) + 3e-5 * sum(p.input_tokens or 4 for p, _ in new)
        running += [SimpleNamespace(prompt=p, sent=sent, first=now, tokens=0) for p, sent in new]
        for each in running:
            each.tokens += 1
            if each.tokens == each.prompt.output_tokens:
                counts = {
                    "input_tokens": each.prompt.input_tokens or 4,
                    "output_tokens": each.tokens,
                }
                tally.add(each.prompt, Answer(each.sent, each.sent, each.first, now, now, **counts))
                waiting += [(prompt, now) for prompt in itertools.islice(prompts, 1)]
        running = [each for each in running if each.tokens < each.prompt.output_tokens]
    return tally.result()


def measured(users, prompts, slots=256, prompts_per_step=8):
    tally = steady.SteadyTally(request_for(requests=len(prompts)), users)
    asked = [*steady.lead_ins(prompts.__getitem__, users), *prompts]
    return serve(asked, users, tally, slots, prompts_per_step)


@pytest.mark.parametrize("prompts_per_step", [8, 64])
def test_the_first_burst_is_not_the_99th_percentile(prompts_per_step):
    together = serve([PROMPT] * 640, 64, Tally(request_for()), 256, prompts_per_step)
    spread = measured(64, [PROMPT] * 640, prompts_per_step=prompts_per_step)
    assert together["ttft_ms"]["p99"] > 1900
    assert spread["ttft_ms"]["p99"] < 300
    assert (spread["requests"], spread["output_tokens"]) == (640, 640 * 64)


@pytest.mark.parametrize(("users", "slots"), [(4, 256), (64, 256), (64, 16), (16, 1)])
def test_throughput_is_that_of_a_server_which_stays_busy(users, slots):
    batch = min(users, slots)
    cycle = 64 * 0.007 + batch * (63 * 5e-5 + 1024 * 3e-5)
    found = measured(users, [PROMPT] * 10 * users, slots)
    assert found["requests"] / found["seconds"] == pytest.approx(batch / cycle, rel=0.02)


def test_a_real_queue_stays_in_ttft():
    assert measured(64, [PROMPT] * 640, slots=16)["ttft_ms"]["p50"] > 2500


def test_a_lead_in_that_outlasts_the_others_leaves_the_whole_time():
    found = measured(4, [PROMPT] * 16 + [PROMPT._replace(output_tokens=5000)] + [PROMPT] * 3)
    assert found["seconds"] == pytest.approx(found["end"] - found["start"])
    assert found["seconds"] > 35


@pytest.mark.slow
def test_users_get_their_turns_from_the_real_client(punctual):
    with LlmServer(ttft=0.05, tpot=0.02) as server:
        result = point(server.url, concurrency=4, requests=20, output_tokens=8)
    lead_ins = [each for each in streamed(server)[4:] if each.prompt_tokens < 64]
    assert sorted(each.output_tokens for each in lead_ins) == [2, 4, 6, 8]
    assert (result["requests"], result["input_tokens"]) == (20, 20 * 64)
    assert result["end"] - result["start"] < result["seconds"]
