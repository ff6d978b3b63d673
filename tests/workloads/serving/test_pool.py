import multiprocessing
import threading
import time

import pytest

from accelbench.workloads.data.reporting import DataError
from accelbench.workloads.serving.pool import Pool
from accelbench.workloads.serving.request import Prompt
from accelbench.workloads.serving.senders import default_count
from tests.lab.llm_server import LlmServer
from tests.lab.waiting import wait_until
from tests.workloads.serving.client import request_for

PROMPT = Prompt("France", 2)


def recording_pool(server, calls):
    return Pool(
        request_for(server.url, processes=2),
        8,
        keeps_text=True,
        on_first_token=lambda ticket: calls.append((ticket, "first")),
        on_end=lambda ticket, answer: calls.append((ticket, answer.failure or answer.text)),
    )


@pytest.mark.parametrize(
    ("streams", "cores", "count"),
    [(1, 96, 1), (1024, 2, 1), (64, 96, 2), (1024, 16, 4), (4096, 208, 16)],
)
def test_processes_follow_the_streams_and_leave_the_server_its_cores(streams, cores, count):
    assert default_count(streams, cores) == count


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "end"), [(None, " Paris la"), ("http_500", "refused")])
def test_each_request_from_any_thread_gets_both_calls_in_order(fault, end):
    calls = []
    with LlmServer(tpot=0.05, fault=fault) as server, recording_pool(server, calls) as pool:
        for ticket in range(8):
            threading.Thread(target=pool.submit, args=[ticket, PROMPT, time.monotonic()]).start()
        wait_until(lambda: len(calls) == 16)
    for ticket in range(8):
        assert [said for each, said in calls if each == ticket] == ["first", end]
    assert (pool.tally.requests, pool.tally.is_spoiled) == (8, bool(fault))


@pytest.mark.slow
def test_the_first_token_is_told_before_the_answer_ends_and_an_open_one_is_not_tallied():
    calls = []
    with LlmServer(fault="stall") as server, recording_pool(server, calls) as pool:
        pool.submit("a", PROMPT, time.monotonic())
        wait_until(lambda: calls)
    assert (calls, pool.tally.requests) == ([("a", "first")], 0)


@pytest.mark.slow
def test_when_a_sender_dies_every_request_still_ends():
    calls, others = [], set(multiprocessing.active_children())
    with LlmServer(fault="stall") as server, recording_pool(server, calls) as pool:
        pool.submit("open", PROMPT, time.monotonic())
        wait_until(lambda: calls)
        (set(multiprocessing.active_children()) - others).pop().kill()
        with pytest.raises(DataError, match="A process of the load client died"):
            pool.wait()
        pool.submit("later", PROMPT, time.monotonic())
    assert calls == [("open", "first"), ("open", "cut"), ("later", "first"), ("later", "cut")]


@pytest.mark.slow
def test_a_callback_that_holds_up_others_counts_as_lag():
    with LlmServer(ttft=0.1, tpot=0.05) as server, recording_pool(server, []) as pool:
        pool.on_first_token = lambda _: time.sleep(0.2)
        for ticket in range(5):
            pool.submit(ticket, PROMPT, time.monotonic())
        pool.wait()
    assert pool.tally.problems()[0].startswith("The client fell behind")
    assert pool.tally.problems(judges_lag=False) == []
