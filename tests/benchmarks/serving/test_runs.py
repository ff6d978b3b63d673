"""The whole command, against a server that already runs and whose timing is known."""

import json
import os
import signal
import statistics

import pytest

from accelbench.results.history.store import History
from tests.lab.llm_server import LlmServer
from tests.lab.waiting import wait_until

pytestmark = pytest.mark.slow

LOCAL = ("--benchmarks=llm_serving", "--cloud=Local")
SMALL = ("--llm_serving_input_tokens=40", "--llm_serving_output_tokens=6")
FEW = (*SMALL, "--llm_serving_concurrency=2", "--llm_serving_requests=6")
KEY = "Zq81-kept-secret-77aB"


def at(server):
    return (*LOCAL, f"--llm_serving_url={server.url}/v1")


def by_concurrency(pkb, metric):
    return {int(each["labels"]["concurrency"]): each["value"] for each in pkb.samples(metric)}


def measured(server, tokens=6):
    """Without the lead-ins, whose prompt is one word."""
    asked = [each for each in server.requests if each.prompt_tokens > 2]
    return [each for each in asked if each.output_tokens == tokens and each.writes]


def test_a_sweep_gives_the_servers_own_timing_and_the_price_within_the_limits(pkb, punctual):
    with LlmServer(ttft=0.3, tpot=0.05, tpot_per_stream=0.002) as server:
        flags = "--llm_serving_concurrency=60,20", "--llm_serving_requests=100"
        flags += "--llm_serving_tpot_limit_ms=120", "--hourly_price_usd=3.6"
        done = pkb(*at(server), *SMALL, *flags)
    first = sorted(measured(server), key=lambda each: each.arrived)[:100]
    seconds = sum(each.writes[-1] - each.arrived for each in first) / 20
    throughput = by_concurrency(pkb, "output_throughput")[20]
    assert throughput == pytest.approx(600 / seconds, rel=0.02)
    for name in ("ttft", "tpot"):
        truth = 1000 * statistics.median(getattr(each, name) for each in first)
        assert by_concurrency(pkb, f"{name}_p50")[20] == pytest.approx(truth, rel=0.02)
        assert by_concurrency(pkb, f"{name}_p99").keys() == {20, 60}

    assert by_concurrency(pkb, "within_limits") == {20: 1, 60: 0}
    assert pkb.values("best_concurrency") == [20]
    [price] = pkb.samples("best_cost_per_million_output_tokens")
    assert price["value"] == pytest.approx(1000 / throughput)
    assert "best_cost_per_million_output_tokens" in done.stdout
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["CONCURRENCY", "20", "60"] in rows
    assert ["within_limits", "1", "0"] in rows
    assert sum("ttft_p99" in row for row in rows) == 1
    labels = {"engine": "vllm", "engine_version": "0.0.1", "model": "test-model"}
    labels |= {"input_tokens": "40", "tpot_limit_ms": "120", "comparable": "False"}
    assert labels.items() <= price["labels"].items()
    assert pkb.values("known_answers") == [100]


def test_a_spoiled_concurrency_fails_the_run_and_the_others_count(pkb, punctual):
    with LlmServer(tpot=0.05) as server:

        def spoil_in_a_crowd(_):
            server.behaviour.fault = "cut" if server.most_streams > 16 else server.behaviour.fault

        server.behaviour.tokenize = lambda text: spoil_in_a_crowd(text) or text.split()
        flags = "--llm_serving_concurrency=12,24", "--llm_serving_requests=48"
        done = pkb(*at(server), *SMALL, *flags, "--history_db=h.db", status=1)
    assert "at a concurrency of 12" in done.stderr
    assert "With under 5 requests for each user" in done.stderr
    assert "At a concurrency of 24 there is no number." in done.stderr
    assert by_concurrency(pkb, "valid") == {12: 1, 24: 0}
    assert ["CONCURRENCY", "12"] in [line.split() for line in done.stdout.splitlines()]
    assert [s["metric"] for s in pkb.samples() if s["labels"].get("concurrency") == "24"] == [
        "valid"
    ]
    assert not pkb.samples("best_output_throughput")
    assert not pkb.samples("ttft_p99") + pkb.samples("cost_per_million_output_tokens")
    with History(pkb.folder / "h.db") as history:
        points = {series.metric: each for series, each in history.series()}
        assert [p.value for p in points["output_throughput"]] == pkb.values("output_throughput")


def test_a_server_that_talks_nonsense_is_not_measured_unless_the_check_is_off(pkb, punctual):
    with LlmServer(tpot=0.05, nonsense=True) as server:
        done = pkb(*at(server), *FEW, "--json_path=first.json", status=1)
        assert "--nollm_serving_check_answers" in done.stderr
        assert (pkb.values("known_answers"), pkb.values("valid")) == ([0], [0])
        assert not pkb.samples("output_throughput")
        assert "output_throughput" in pkb(*at(server), *FEW, "--nollm_serving_check_answers").stdout


def test_the_key_and_the_users_prompts_reach_the_server_and_no_file(pkb, punctual):
    chat = {"messages": [{"role": "user", "content": "My $(private) 'words'"}]}
    own = pkb.write("own prompts.jsonl", f'{json.dumps(chat)}\n{{"prompt": "Other words"}}\n')
    flags = *FEW[1:], f"--llm_serving_prompts={own}", f"--llm_serving_api_key={KEY}"
    with LlmServer(tpot=0.05, key=KEY) as server:
        done = pkb(*at(server), *flags)
    assert {each.api for each in measured(server)} == {"chat"}
    assert sum("My $(private) 'words'" in str(each.prompt) for each in measured(server)) == 3
    labels = pkb.samples("output_throughput")[0]["labels"]
    assert ("prompts_digest" in labels, "input_tokens" in labels) == (True, False)
    kept = [path.read_bytes() for path in pkb.temp_dir.rglob("*") if path.is_file()]
    for text in (done.stdout.encode(), done.stderr.encode(), *kept):
        assert KEY.encode() not in text
        assert b"$(private)" not in text


def test_resuming_sends_no_request_twice(pkb, punctual):
    with LlmServer(tpot=0.1) as server:
        flags = *SMALL, "--llm_serving_concurrency=2,3", "--llm_serving_requests=6"
        process = pkb.start(*at(server), *flags)
        wait_until(lambda: len(measured(server)) > 7)
        os.kill(process.pid, signal.SIGKILL)
        process.communicate()
        pkb("resume", f"--run_uri={pkb.run_folder.name}")
    assert len(measured(server)) == 12
    assert sorted(each["labels"]["concurrency"] for each in pkb.samples("tpot_p50")) == ["2", "3"]


def test_a_scenario_gives_the_figure_that_pkb_score_reads_from_its_logs(pkb, punctual):
    flags = "--llm_serving_scenario=Offline", "--llm_serving_seconds=1", "--scale=mini"
    with LlmServer(tpot=0.02, slots=4) as server:
        pkb(*at(server), *SMALL, *flags, "--hourly_price_usd=3.6")
    [folder] = pkb.run_folder.glob("*/loadgen_0")
    verdict = json.loads(pkb("score", folder, "--format=json").stdout)
    assert pkb.values("best_output_throughput") == [pytest.approx(verdict["score"])]
    assert pkb.values("cost_per_million_output_tokens") == [pytest.approx(1000 / verdict["score"])]
    assert not pkb.samples("ttft_p50")


URL = "--llm_serving_url=http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--llm_serving_url=127.0.0.1:8000"], "expected an address such as"),
        ([f"--llm_serving_url=http://me:{KEY}@127.0.0.1:1"], "must hold no login"),
        ([URL, "--llm_serving_engine=vllm"], "is for a server that we start"),
        ([URL, "--cloud=GCP", "--project=p"], "nothing would listen"),
        (["--llm_serving_url=http://llm.invalid", "--cloud=GCP", "--project=p"], "only to send"),
        ([f"--llm_serving_api_key={KEY}"], "is for the server at --llm_serving_url"),
        ([URL, f"--llm_serving_api_key={KEY}\nmore"], "holds a line break"),
        (["--llm_serving_concurrency=8", "--llm_serving_requests=4"], "cannot keep 8 users busy"),
        (["--llm_serving_concurrency=0"], "must be at least 1"),
        (["--llm_serving_mix=8k1k", "--llm_serving_input_tokens=9"], "sets both lengths"),
        (['--llm_serving_extra_body={"max_tokens": 1}'], "depends on 'max_tokens'"),
        (["--llm_serving_extra_body=top_k: 1"], "expected a JSON object"),
        (["--llm_serving_prompts=absent.jsonl"], "cannot read"),
    ],
)
def test_flags_that_cannot_work_are_refused_first(pkb, flags, cause):
    said = pkb.refusal(*LOCAL, *flags, "--dry_run")
    assert cause in said
    assert KEY not in said
