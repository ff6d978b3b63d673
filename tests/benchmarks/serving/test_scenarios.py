"""The real LoadGen against the test server, and its logs through the controller's judge."""

import json
import subprocess
from types import SimpleNamespace

import pytest

from accelbench import errors
from accelbench.benchmarks.serving import articles as data
from accelbench.benchmarks.serving import mlperf
from accelbench.mlperf import scoring
from tests.driver import ROOT
from tests.lab import articles, inference
from tests.lab.llm_server import LlmServer

pytestmark = pytest.mark.slow

_START = """
import json, math, sys, time
from workloads.serving import __main__, probes, system, tally, tester
{setup}
if __name__ == "__main__":
    __main__.main(*sys.argv[1:])
"""
_BLIND_TO_LAG = """
tally._HARMLESS_LAG_MS = {}
probes._HARMLESS_LAG_MS = tester._HARMLESS_LAG_MS = math.inf
"""
"""Other tests share the cores."""
_QUICK = {"seconds": 1, "trial_seconds": 1, "precision": 0.1, "streams": 4, "patience_seconds": 1}
_LLAMA = "meta-llama/Llama-3.1-8B-Instruct"
_EIGHTY_A_SECOND = {"slots": 8, "ttft": 0.04, "tpot": 0.02}


def _python():
    return inference.python("serving", "accuracy")


@pytest.fixture
def measure(tmp_path):
    python = _python()

    def call(server, step, request=None, setup=_BLIND_TO_LAG, **settings):
        asked = {"step": step, "url": server.url, "model": "test-model", "processes": 2}
        asked |= {"input_tokens": 32, "output_tokens": 4, "loadgen": _QUICK | settings}
        asked |= {"tpot_limit_ms": 500} | (request or {})
        folder = tmp_path / "logs"
        command = [python, "-E", "-s", "-c", _START.format(setup=setup), json.dumps(asked)]
        done = subprocess.run([*command, folder], capture_output=True, text=True, cwd=ROOT)
        assert done.returncode == 0, done.stderr
        *notes, last = map(json.loads, done.stdout.splitlines())
        found = SimpleNamespace(folder=folder, notes=[each["note"] for each in notes], **last)
        found.spec = SimpleNamespace(run_labels={"comparable": True})
        if "result" in last and settings.get("mode") != "accuracy":
            found.judged = mlperf.judge(found.spec, found.result, folder)
            found.problems = " ".join(found.judged["problems"])
        return found

    return call


def _logged(found):
    [detail] = found.folder.rglob("mlperf_log_detail.txt")
    return inference.logged(detail.parent)


def _earns_a_score(found):
    return any(verdict.valid for verdict in scoring.score([found.folder]))


def test_offline_is_valid_fills_the_server_and_scores_as_pkb_score_does(measure, punctual):
    with LlmServer(**_EIGHTY_A_SECOND) as server:
        found = measure(server, "Offline", seconds=2)

    judged = found.judged
    assert not found.problems
    assert 0.6 * 320 < judged["output_tokens"] / judged["seconds"] <= 320
    assert judged["output_tokens"] == 4 * judged["requests"]
    assert 8 < server.most_streams <= judged["streams"] + 8 < judged["requests"]
    prompts = [each.prompt for each in server.requests]
    assert len(set(prompts)) == len(prompts)
    [verdict] = scoring.score([found.folder])
    assert verdict.unit == "tokens/s"
    assert verdict.score == pytest.approx(judged["output_tokens"] / judged["seconds"])


@pytest.mark.long
def test_offline_that_ends_too_soon_is_repeated(measure):
    low = "probes.capacity = lambda *_: probes.Capacity(rate=1, users=8)"
    with LlmServer(**_EIGHTY_A_SECOND) as server:
        found = measure(server, "Offline", setup=_BLIND_TO_LAG + low)

    assert "It ran faster than expected, and so ended too soon." in found.notes
    assert not found.problems
    assert found.judged["seconds"] >= 1


@pytest.mark.long
def test_offline_says_when_it_could_not_fill_the_server(measure):
    with LlmServer(ttft=0.2) as server:
        found = measure(server, "Offline", setup=_BLIND_TO_LAG + "probes._MOST_USERS = 4")

    assert found.spec.run_labels["lower_bound"] is True


@pytest.mark.long
def test_a_server_of_ours_is_not_probed_beyond_its_streams(measure):
    with LlmServer(ttft=0.2) as server:
        found = measure(server, "Offline", {"is_cache_off": True})

    assert found.judged["streams"] == 8
    assert "lower_bound" not in found.spec.run_labels


def test_the_search_finds_a_known_capacity(measure, punctual):
    with LlmServer(**_EIGHTY_A_SECOND) as server:
        found = measure(server, "Server", {"ttft_limit_ms": 300}, seconds=2)

    judged = found.judged
    assert not found.problems
    assert 0.75 * 80 < judged["rate"] <= 80
    failed = [n for n in found.notes if "missed the limit" in n and "passed" not in n]
    assert min(float(each.split()[0]) for each in failed) <= 1.101 * judged["target_rate"]
    assert 40 <= judged["ttft_ms"]["p50"] <= judged["ttft_ms"]["p90"] <= 300
    assert judged["tpot_ms"]["p50"] == pytest.approx(20, rel=0.4)
    assert found.spec.run_labels["limit_percentile"] == 90
    assert "its bounds were for 90% of the queries" in str(scoring.score([found.folder])[0])
    prompts = [each.prompt for each in server.requests]
    assert len(set(prompts)) == len(prompts)


def _with_edges(trial, full, capacity=80):
    """Trials and full tests fail beyond their edge. Only the full ones really run."""
    return f"""{_BLIND_TO_LAG}
probes.capacity = lambda *_: probes.Capacity(rate={capacity}, users=8)
passes = tester.Tester._passes
def judged(self, rate, seconds, *, is_trial):
    if is_trial:
        print(json.dumps({{"note": f"Trial at {{rate:.2f}}"}}))
        return rate <= {trial}
    return passes(self, rate, seconds, is_trial=False) and rate <= {full}
tester.Tester._passes = judged
"""


def test_after_a_failed_confirmation_the_best_test_is_the_one_that_counts(measure, punctual):
    with LlmServer(ttft=0.01, tpot=0.01) as server:
        found = measure(server, "Server", setup=_with_edges(250, 190, capacity=300), seconds=0.5)

    rates = [float(each.split()[0]) for each in found.notes if "missed the limit" in each]
    assert rates == pytest.approx([240, 218.2, 180.3, 198.3], abs=0.1)
    assert found.judged["target_rate"] == pytest.approx(rates[2], abs=0.01)
    log = _logged(found)
    assert log["effective_target_qps"] == pytest.approx(rates[2], abs=0.01)
    assert found.result["requests"] == log["result_query_count"]


def test_at_mini_the_search_leaves_out_rates_that_would_take_long(measure):
    with LlmServer(ttft=0.01, tpot=0.01) as server:
        found = measure(server, "Server", setup=_with_edges(0, 0, capacity=1), patience_seconds=60)

    assert found.notes == ["Trial at 0.80", "Trial at 0.67", "Trial at 0.46"]
    assert "No rate that was tried met the limits" in found.problems


@pytest.mark.long
def test_a_given_rate_is_held_to_the_99th_percentile_with_loadgens_own_figures(measure, punctual):
    with LlmServer(ttft=0.05, tpot=0.02, tokens_per_chunk=3) as server:
        found = measure(server, "Server", qps=150, patience_seconds=None)

    judged, log = found.judged, _logged(found)
    assert (judged["percentile"], judged["requests"]) == (99, 662)
    assert judged["ttft_ms"]["p99"] == log["result_first_token_99.00_percentile_latency_ns"] / 1e6
    assert judged["output_tokens"] / judged["seconds"] == pytest.approx(
        4 * judged["rate"], rel=0.01
    )
    assert not any("at once" in each for each in found.notes)
    [verdict] = scoring.score([found.folder])
    assert "2000 ms to the first token, and 500 ms for each other" in verdict.notes[0]


def test_a_hopeless_test_ends_early_and_is_invalid(measure, punctual):
    limits = {"ttft_limit_ms": 300, "tpot_limit_ms": 200}
    with LlmServer(slots=2, ttft=0.04, tpot=0.02) as server:
        found = measure(server, "Server", limits, qps=40, seconds=600)

    assert "40.00 requests a second ended early" in found.problems
    assert "rate" not in found.judged
    assert len(server.requests) < 1000
    assert _logged(found)["result_validity"] == "INVALID"


@pytest.mark.long
def test_a_test_ends_early_where_answers_are_late_and_no_queue_grows(measure, punctual):
    with LlmServer(tpot_per_stream=0.02, tpot=0.001, ttft=0.3) as server:
        limits = {"ttft_limit_ms": 1500, "tpot_limit_ms": 50}
        found = measure(server, "Server", limits, qps=12, seconds=10, patience_seconds=None)

    assert "ended early" in found.problems
    assert len(server.requests) < 200
    assert not _earns_a_score(found)


def test_limits_that_a_lone_request_misses_end_the_run_at_once(measure):
    with LlmServer(tpot=0.06) as server:
        found = measure(server, "Interactive", {"ttft_limit_ms": 5000, "tpot_limit_ms": 10})

    assert "a lone request has a TPOT of" in found.problems
    assert len(server.requests) < 12


@pytest.mark.parametrize(
    ("step", "fault", "cause"),
    [
        ("Offline", "cut", "stream cut"),
        ("Server", "http_500", "HTTP 500"),
        pytest.param("Server", "early_eos", "shorter output", marks=pytest.mark.long),
        pytest.param("Offline", "stall", "stalled", marks=pytest.mark.long),
    ],
)
def test_a_fault_gives_no_number_and_is_not_taken_for_overload(measure, step, fault, cause):
    known = "probes.capacity = lambda *_: probes.Capacity(rate=80, users=8)"
    with LlmServer(**_EIGHTY_A_SECOND, fault=fault, fault_after=16, fault_every=1000) as server:
        found = measure(server, step, {"stall_seconds": 5}, _BLIND_TO_LAG + known)

    assert cause in found.problems
    assert not any("missed the limit" in each for each in found.notes)
    assert "output_tokens" not in found.judged
    assert not _earns_a_score(found)
    assert fault == "stall" or len(server.requests) < 80


def test_a_loadgen_that_is_behind_its_schedule_gives_no_number(measure):
    late = "issue = system.Test._issue\n"
    late += "system.Test._issue = lambda *given: time.sleep(0.02) or issue(*given)"
    with LlmServer(ttft=0.01, tpot=0.01) as server:
        found = measure(server, "Server", {"ttft_limit_ms": 9000}, late, qps=100, seconds=0.5)

    assert "At 100.00 requests a second: The client fell behind" in found.problems
    assert not _earns_a_score(found)


@pytest.mark.long
def test_an_error_of_the_client_does_not_hang_loadgen(measure):
    broken = """
from workloads.serving import pool
def submit(*_): raise OSError("No buffer space")
pool.Pool.submit = submit
"""
    with LlmServer() as server:
        found = measure(server, "Server", setup=broken, qps=100)

    assert found.error == "No buffer space"
    assert not _earns_a_score(found)


@pytest.fixture
def dataset(tmp_path):
    path = articles.save(tmp_path / "cnn_eval.json")
    return {"dataset": str(path), "benchmark": "llama3.1-8b", "sends_token_ids": True}


def test_articles_go_as_token_ids_and_pkb_score_knows_the_limits(measure, dataset, punctual):
    request = {"is_cache_off": True, "output_tokens": 128, "ttft_limit_ms": 5000}
    with LlmServer(ttft=0.01, tpot=0.05, natural_tokens=5) as server:
        found = measure(server, "Interactive", request, qps=50, sends_whole_sets=True, **dataset)

    judged = found.judged
    assert judged["output_tokens"] == 5 * judged["requests"]
    timed = server.requests[-judged["requests"] :]
    assert sorted(each.prompt[0] for each in timed) == sorted([*range(12)] * 6)
    body = timed[0].body
    assert body["prompt"] == articles.article(body["prompt"][0])["tok_input"]
    assert (body["max_tokens"], body["temperature"], "ignore_eos" in body) == (128, 0, False)
    [verdict] = scoring.score([found.folder])
    assert verdict.benchmark == "llama3.1-8b"
    assert any(each.endswith("and the rules allow 30 ms") for each in verdict.problems)
    assert found.spec.run_labels["not_comparable_reason"] == "12 articles, not MLPerf's 13,368"


@pytest.mark.parametrize(
    ("reports", "cause"), [(False, "does not say whether"), (True, "served from the prefix cache")]
)
def test_articles_give_no_number_where_a_cache_may_hold_them(measure, dataset, reports, cause):
    with LlmServer(prefix_cache=True, reports_cached_tokens=reports) as server:
        found = measure(server, "Offline", **dataset)

    assert cause in found.problems
    assert len(server.requests) < 12


def test_accuracy_mode_scores_each_summary_against_its_own_article(measure, dataset, monkeypatch):
    def answer(prompt):
        """Every other summary has none of the right words."""
        is_right = isinstance(prompt, list) and prompt[0] % 2
        return articles.summary(prompt[0]) if is_right else "Nothing happened."

    with LlmServer(answer=answer, prefix_cache=True, reports_cached_tokens=True) as server:
        found = measure(server, "Offline", mode="accuracy", **dataset)

    samples = list(mlperf.accuracy(found.spec, found.result, found.folder))
    characters = sum(len(answer([each])) for each in range(12))
    assert {each.metric: (each.value, each.unit) for each in samples} == {
        **dict.fromkeys(("rouge1", "rouge2", "rougeL", "rougeLsum"), (50, "")),
        "gen_len": (characters, "characters"),
    }
    monkeypatch.setattr(data, "OFFICIAL_COUNT", 12)
    with pytest.raises(errors.Benchmarks.RunError, match=r"gen_len is \d+, under 7350879"):
        list(mlperf.accuracy(found.spec, found.result, found.folder))


@pytest.mark.long
def test_another_model_gets_the_articles_as_text(measure, dataset):
    with LlmServer(fault="error_event", fault_after=8) as server:
        found = measure(server, "Offline", mode="accuracy", dataset=dataset["dataset"])

    texts = {f"Sum this up.\n\n{articles.article(n)['input']}\n\nIn short:" for n in range(12)}
    assert server.requests[-1].prompt in texts
    assert "The engine is dead" in found.result["problems"][0]
    assert not list(found.folder.rglob("accuracy.txt"))


def _command(server, tmp_path, *flags):
    articles.save(tmp_path / "cnn_eval.json")
    flags += f"--llm_serving_url={server.url}", f"--llm_serving_model={_LLAMA}"
    return "--benchmarks=llm_serving", "--cloud=Local", f"--llm_serving_dataset={tmp_path}", *flags


@pytest.mark.long
def test_the_whole_command_runs_interactive_on_articles(pkb, tmp_path, punctual):
    flags = "--llm_serving_scenario=Interactive", "--llm_serving_qps=120", "--llm_serving_seconds=1"
    with LlmServer(models=(_LLAMA,), ttft=0.1, tpot=0.01, reports_cached_tokens=True) as server:
        pkb(*_command(server, tmp_path, *flags))

    [folder] = pkb.run_folder.glob("*/loadgen_0")
    verdict = json.loads(pkb("score", folder, "--format=json").stdout)
    [best] = pkb.samples("best_output_throughput")
    assert (verdict["benchmark"], verdict["score"]) == ("llama3.1-8b", pytest.approx(best["value"]))
    labels = {"scenario": "Interactive", "tpot_limit_ms": "30", "limit_percentile": "99"}
    assert (labels | {"articles": "12", "comparable": "False"}).items() <= best["labels"].items()
    assert pkb.values("best_request_rate") == [pytest.approx(120, rel=0.15)]


@pytest.mark.long
def test_the_whole_command_gives_rouge(pkb, tmp_path):
    def answer(prompt):
        return "Paris" if isinstance(prompt, str) else articles.summary(prompt[0])

    flags = "--llm_serving_mode=accuracy", "--nollm_serving_check_answers"
    with LlmServer(models=(_LLAMA,), answer=answer) as server:
        pkb(*_command(server, tmp_path, *flags))

    assert [pkb.values(name) for name in ("rouge1", "rouge2", "rougeL", "rougeLsum")] == [[100]] * 4
    assert not pkb.samples("output_throughput")


def test_rouge_stems_words_and_splits_sentences_as_the_reference_does():
    summary = "  Dogs were barking at Mr. Hale.  The cats slept. "
    reference = "The cat sleeps .\nA dog barks at Mr. Hale ."
    program = "import json, sys; from workloads.serving import rouge\n"
    program += "print(json.dumps(rouge.score([sys.argv[1], ''], [sys.argv[2]] * 2)))"
    said = subprocess.check_output([_python(), "-c", program, summary, reference], cwd=ROOT)

    # Both have 9 words, and share the, cat, dog, bark, at, mr and hale. The empty one halves all.
    assert json.loads(said) == {
        "rouge1": pytest.approx(50 * 7 / 9, abs=1e-4),
        "rouge2": pytest.approx(50 * 4 / 8, abs=1e-4),
        "rougeL": pytest.approx(50 * 5 / 9, abs=1e-4),
        "rougeLsum": pytest.approx(50 * 7 / 9, abs=1e-4),
        "gen_len": len("Dogs were barking at Mr. Hale.\nThe cats slept."),
        "gen_num": 2,
    }
