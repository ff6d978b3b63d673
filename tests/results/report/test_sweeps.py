"""The chart that a criterion declares, and the rest of the report beside a sweep."""

import json
import re

import pytest

from accelbench.results.history.store import History
from accelbench.results.report import summaries, sweeps
from tests.driver import ROOT
from tests.results import serving
from tests.results.report import fleet
from tests.results.report.test_report import section

pytestmark = pytest.mark.slow

_PRICE, _THROUGHPUT = "USD per million output tokens", "Output tokens/sec of all users"


@pytest.fixture
def history(tmp_path):
    with History(tmp_path / "history.db") as opened:
        yield opened


def charts(history):
    return sweeps.of(summaries.collect(history, ()))


def test_each_set_up_is_a_curve_with_a_point_for_each_concurrency(history):
    serving.add_race(history)
    [chart] = charts(history)
    assert (chart["x"], chart["y"]) == ("Output tokens/sec for each user", _PRICE)
    lines = {line["name"]: line["points"] for line in chart["lines"]}
    assert len(lines) == 5
    points = lines["a2-highgpu-1g · vllm 0.27.1 bf16"]
    assert [each["at"] for each in points] == ["1", "4", "16", "64", "256"]
    assert (points[3]["x"], points[3]["y"]) == pytest.approx((1000 / 25.6, 0.2))
    assert [each["isOutside"] for each in points] == [False] * 4 + [True]
    assert all(each["isOutside"] for each in lines["g2-standard-8 · vllm 0.27.1 bf16"])


def test_throughput_stands_in_for_a_price_that_is_not_known(history):
    serving.add(history, "race1", "own")
    assert [chart["y"] for chart in charts(history)] == [_THROUGHPUT]
    serving.add(history, "race1", "rented-1", usd=2)
    drawn = {chart["y"]: [line["index"] for line in chart["lines"]] for chart in charts(history)}
    assert drawn == {_PRICE: [1], _THROUGHPUT: [0, 1]}


def test_other_work_has_another_chart_and_offline_has_none(history):
    serving.add(history, "race1", "a-1", "--nollm_serving_check_answers", users=[4])
    serving.add(history, "race1", "b-1", users=[4])
    serving.add(history, "race1", "c-1", users=[4], scenario="Server")
    serving.add(history, "race1", "d-1", users=[4], scenario="Offline")
    found = charts(history)
    assert [line["name"][0] for chart in found for line in chart["lines"]] == ["b", "c", "a"]
    assert found[1]["lines"][0]["points"][0]["at"] == ""
    assert found[2]["title"].endswith("answers not checked")


def test_only_the_newest_sweep_of_a_set_up_is_drawn(history):
    serving.add(history, "old", "a-1", users=[1, 4], when=fleet.START - 3600)
    serving.add(history, "new", "a-1", users=[4, 16, 64], spoiled=[16], engine_version="2")
    [[line]] = (chart["lines"] for chart in charts(history))
    assert (line["name"], [p["at"] for p in line["points"]]) == ("a-1 · vllm 2 bf16", ["4", "64"])
    assert f"concurrency=16: {serving.SPOILER}" in section(fleet.report(history, 1)[1], "sweeps")


def test_the_page_ranks_by_price_and_shows_whole_runs_before_points(history):
    serving.add_race(history)
    summary, page = fleet.report(history, 1)
    ranked = section(page, "machines")
    assert re.findall(r"\$[\d.]+", ranked) == ["$0.18", "$0.20", "$0.23", "$0.25"]
    assert "9,739 tokens/sec Fastest" in ranked
    assert "g2-standard-8 · vllm 0.27.1 bf16 None of its measurements met the limits." in ranked
    metrics = [line.split(" | ")[1] for line in summary.splitlines() if line.startswith("| llm")]
    assert all(name.startswith("best_") for name in metrics[:8])
    assert metrics[8:13] == [f"output_throughput at concurrency={n}" for n in serving.USERS]


def test_a_best_that_only_one_set_up_has_says_whose_it_is(history):
    serving.add(history, "race1", "a-1", users=[4])
    serving.add(history, "race1", "a-1", users=[4], engine="sglang", pace=0.1)
    assert "a-1 · engine=vllm | best_output_throughput |" in fleet.report(history, 1)[0]


def test_the_guides_chart_is_drawn_from_a_results_file_alone(pkb):
    guide = (ROOT / "docs/benchmarks.md").read_text()
    [declared] = (text for text in guide.split("```") if "Chart(" in text and "import" in text)
    run = """
def Run(spec):
    for depth, rate in ((16, 900), (1, 100), (4, 350)):
        point = {"depth": depth}
        yield Sample("reads", rate, "reads/sec", point)
        yield Sample("latency", 1000 * depth / rate, "ms", point)
        yield Sample("in_time", depth < 16, "", point)
    yield Sample("best_reads", 350, "reads/sec")
"""
    flags = pkb.module(declared.removeprefix("python") + run)
    pkb(*flags, "--cloud=Local", "--hourly_price_usd=1.26", "--run_uri=own")
    pkb("history", "import", pkb.run_folder, "--history_db=other.db")
    pkb("report", "--history_db=other.db")
    data = re.search('id="data"[^>]*>(.*?)</script>', (pkb.folder / "report.html").read_text())
    [[line]] = (chart["lines"] for chart in json.loads(data[1])["sweep"])
    points = [(each["at"], each["y"], each["isOutside"]) for each in line["points"]]
    assert points == [("1", 100, False), ("4", 350, False), ("16", 900, True)]
    assert "350 reads/sec $1.00" in section(pkb.folder / "report.html", "machines")
