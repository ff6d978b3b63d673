"""The alerts of a benchmark that sweeps: llm_serving, with five concurrencies a night."""

import json
import time

import pytest

from accelbench.cli.regressions import regressions
from accelbench.config.invocation import Invocation
from accelbench.results.history.store import History
from tests.driver import read_json_lines
from tests.lab.llm_server import LlmServer
from tests.results import serving
from tests.results.history.made import DAY

pytestmark = pytest.mark.slow


@pytest.fixture
def history(tmp_path):
    with History(tmp_path / "h.db") as opened:
        yield opened


def play(history, *flags, before=(), nights=3, **change):
    """Six steady nights with the flags of `before`, and then some with `flags` and a change."""
    for ago in range(nights + 6):
        given, more = (flags, change) if ago < nights else (before, {})
        steady = {key: value for key, value in change.items() if key == "engine"}
        when = time.time() - ago * DAY
        serving.add(history, f"night{ago}", "a3-1g", *given, usd=6, when=when, **steady | more)


def look(history, output="json"):
    text, status = regressions([], Invocation(history_db=str(history.path), format=output))
    return json.loads(text) if output == "json" else " ".join(text.split()), status


def test_a_slower_version_is_one_alert_that_names_it(history, pkb):
    play(history, engine_version="0.28.0", pace=0.8)
    done = pkb("regressions", "--history_db=h.db", status=3)
    text = " ".join(done.stdout.split())
    assert text.count("REGRESSION") == 1
    assert (
        "llm_serving (vllm bf16) on a3-1g: best_cost_per_million_output_tokens rose 25.0%" in text
    )
    assert "Changed that night: engine_version from 0.27.1 to 0.28.0." in text
    assert "and 4 more -20.0% open" in text
    assert len(done.stdout.splitlines()) < 20
    assert not look(history)[0]["forks"]


@pytest.mark.parametrize(
    ("label", "is_flag"),
    [("container_image", True), ("container_image", False), ("llm_serving_engine_binary", True)],
)
def test_so_is_one_that_came_in_a_new_image_or_binary(history, label, is_flag):
    for ago in range(9):
        version, pace = ("0.28.0", 0.8) if ago < 3 else ("0.27.1", 1)
        place = f"vllm:{version}" if label == "container_image" else f"/opt/{version}/vllm"
        flags = [f"--{label}={place}"] if is_flag else []
        labels = {label: place, "engine_version": version, "when": time.time() - ago * DAY}
        serving.add(history, f"night{ago}", "a3-1g", *flags, users=[4, 16], pace=pace, **labels)
    found, status = look(history)
    [alert] = found["alerts"]
    assert (status, alert["kind"], bool(found["forks"])) == (3, "regression", is_flag)
    assert f"{label} from " in alert["detail"]
    assert "engine_version from 0.27.1 to 0.28.0" in alert["detail"]


def test_a_slower_revision_of_the_model_is_named(history):
    play(history, model_revision="c0ffee0", pace=0.9)
    [alert] = look(history)[0]["alerts"]
    assert "model_revision from b968826 to c0ffee0" in alert["detail"]


def test_each_engine_has_an_alert_of_its_own(history):
    play(history, engine_version="0.28.0", pace=0.8)
    play(history, engine="sglang", engine_version="0.6", pace=0.9)
    vllm, sglang = (each["title"] + each["detail"] for each in look(history)[0]["alerts"])
    assert all(word in vllm for word in ("(vllm bf16)", "to 0.28.0"))
    assert all(word in sglang for word in ("(sglang bf16)", "to 0.6"))


def test_a_first_slow_night_is_a_few_lines(history):
    play(history, nights=1, pace=0.8)
    text, status = look(history, "text")
    assert (status, text.count("in run night0")) == (0, 7)


@pytest.mark.parametrize(
    "other",
    [{"engine": "sglang"}, {"model": "other"}, {"quantization": "fp8"}, {"input_tokens": 8192}],
    ids=str,
)
def test_what_is_served_names_a_series(history, other):
    serving.add(history, "one", "a3-1g", users=[4])
    serving.add(history, "one", "a3-1g", users=[4], engine_version="2", model_revision="2")
    count = len(list(history.series()))
    serving.add(history, "one", "a3-1g", users=[4], **other)
    assert len(list(history.series())) == 2 * count


def test_another_concurrency_forks_no_series(history):
    play(history, users=(1, 4, 8, 16, 64, 256))
    found, status = look(history)
    assert (status, found["alerts"], found["forks"]) == (0, [], [])
    nights = {(each["labels"].get("concurrency"), each["nights"]) for each in found["series"]}
    assert nights == {("8", 3), (None, 9), *((str(users), 9) for users in serving.USERS)}


def test_one_in_the_place_of_another_is_not_judged_by_it(history):
    play(history, users=(1, 8, 16, 64, 256))
    found, status = look(history)
    [alert] = found["alerts"]
    assert (status, alert["kind"], found["forks"]) == (0, "silence", [])
    assert " at concurrency=4 since run night3" in alert["detail"]


def test_a_shorter_list_is_named_as_the_cause_of_a_lower_best(history):
    play(history, users=(1, 4, 16))
    regression, _ = look(history)[0]["alerts"]
    assert "llm_serving_concurrency from [1, 4, 16, 64, 256] to [1, 4, 16]" in regression["detail"]


def test_a_spoiled_point_turns_its_own_series_invalid(history):
    play(history, nights=1, spoiled=[16])
    found, status = look(history)
    [alert] = found["alerts"]
    assert (status, alert["kind"]) == (3, "invalid")
    assert f"did not count at concurrency=16: {serving.SPOILER}" in alert["detail"]
    stopped = [each for each in found["series"] if each["series"] in alert["series"]]
    assert [each["labels"]["concurrency"] for each in stopped] == ["16"] * 5
    assert {each["nights"] for each in found["series"] if each not in stopped} == {7}


def test_a_version_too_slow_for_the_limits_is_named_too(history):
    play(history, engine_version="0.28.0", pace=0.1)
    regression, silence = look(history)[0]["alerts"]
    assert " at concurrency=" in regression["title"]
    assert "engine_version from 0.27.1 to 0.28.0" in regression["detail"]
    assert "best_output_throughput" in silence["detail"]


def test_a_new_machine_does_not_take_a_spoiled_points_place(history):
    play(history, nights=1, spoiled=[16])
    serving.add(history, "trial", "g2-8", pace=0.5, when=time.time())
    found, _ = look(history)
    assert ([alert["kind"] for alert in found["alerts"]], found["forks"]) == (["invalid"], [])


@pytest.mark.long
def test_the_night_that_meets_a_slower_version_exits_with_3(pkb):
    """All is real but the server. One night's results, moved back in time, are the history."""
    flags = {"cloud": "Local", "llm_serving_concurrency": [2], "llm_serving_requests": 2}
    flags |= {"llm_serving_output_tokens": 2, "llm_serving_check_answers": False}
    flags |= {"llm_serving_ttft_limit_ms": 9000, "llm_serving_tpot_limit_ms": 9000}
    flags |= {"hourly_price_usd": 2}
    night = "nightly", "--benchmark_config_file=suite.yaml", "--format=json"
    # So slow that a busy machine does not make the client fall behind.
    with LlmServer(ttft=0.8, tpot=0.8) as server:
        flags["llm_serving_url"] = server.url
        pkb.write("suite.yaml", {"flags": flags, "benchmarks": ["llm_serving"]})
        pkb(*night, "--history_db=first.db")
        first = read_json_lines(pkb.run_folder / "perfkitbenchmarker_results.json")
        with History(pkb.folder / "h.db") as history:
            for ago in range(1, 7):
                moved = {"run_uri": f"night{ago}-0", "timestamp": time.time() - ago * DAY}
                history.add(each | moved for each in first)
        server.behaviour.tpot = 1.6
        server.behaviour.pages = {"/version": {"version": "0.0.2"}}
        [alert] = json.loads(pkb(*night, "--history_db=h.db", status=3).stdout)["alerts"]
    assert "best_cost_per_million_output_tokens rose" in alert["title"]
    assert "engine_version from 0.0.1 to 0.0.2" in alert["detail"]
