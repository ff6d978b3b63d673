import contextlib
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from accelbench import metrics
from accelbench.benchmarks.gpu_tools import device_query
from accelbench.metrics import Apart, Axis, Chart, Criterion, Metric, criteria, engine
from accelbench.results.history.store import History
from accelbench.results.records import from_labels, to_labels
from accelbench.results.regressions import directions
from accelbench.results.regressions.directions import higher_is_better
from accelbench.runner.catalog import Benchmark, Catalog
from accelbench.sample import Sample
from tests.driver import check_declared, is_declared


def test_every_benchmark_declares_its_main_metrics():
    for name, benchmark in Catalog(contextlib.nullcontext).items():
        assert name in metrics.shipped(), name
        declared = {each for metric in benchmark.declared.metrics for each in metric.names}
        assert set(benchmark.main_metrics) <= declared


def test_every_benchmark_is_ranked_by_main_metrics_that_have_a_better_side():
    for name, benchmark in Catalog(contextlib.nullcontext).items():
        for each in (each for group in benchmark.declared.ranking for each in group):
            assert is_declared(name, each.metric, each.unit, {}), each
            assert each.metric in (benchmark.main_metrics or [each.metric]), each
            assert higher_is_better(each.metric, each.unit) is not None, each


def test_amounts_that_only_some_gpus_show_are_declared():
    for name, unit in device_query.UNITS.items():
        assert is_declared("device_query", name, unit, {})


def test_no_two_declarations_disagree_on_which_way_is_better():
    tables = [*(t for each in metrics.shipped().values() for t in each.tables), *engine.TABLES]
    for metric in (metric for table in tables for metric in table.metrics):
        for name in metric.names:
            assert higher_is_better(name, metric.unit) is metric.higher_is_better, name


@pytest.mark.parametrize(
    ("metric", "unit", "expected"),
    [
        ("Negative Log Perplexity", "perplexity", True),
        ("avg_busbw_std", "GB/s", None),
        ("Host to device bandwidth, stddev", "MB/s", None),
        ("End to End Start Timestamp", "seconds", None),
        ("score", "minutes", False),
        ("score", "points", True),
        ("score", "", None),
        ("speed", "", True),
        ("speed", "ms", False),
        ("test_perplexity", "", False),
    ],
)
def test_which_way_is_better(metric, unit, expected):
    assert higher_is_better(metric, unit) is expected


@pytest.mark.parametrize(
    ("metric", "unit"), [("speed", "samples/s"), ("pace", ""), ("accelerator_utilization", "%")]
)
def test_the_driver_refuses_what_is_not_declared(metric, unit):
    sample = {"test": "mlperf", "metric": metric, "unit": unit, "labels": {}}
    with pytest.raises(AssertionError, match=metric):
        check_declared([sample])
    check_declared([sample | {"test": "users_own"}])
    check_declared([sample | {"unit": "", "labels": {"event_type": "POINT_IN_TIME"}}])


def test_reading_the_declarations_imports_no_benchmark():
    script = "import sys; from accelbench import metrics; metrics.shipped(); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    ours = {name for name in done.stdout.split() if name.startswith("accelbench.")}
    assert "accelbench.benchmarks.training.metrics" in ours
    assert not [name for name in ours if re.search(r"\.(config|remote|datasets|mlperf)\b", name)]


DECLARING = "from accelbench.metrics import *\n"
_RANKED = "METRICS = [Metric('a', '', LOWER)]; RANKING = [[Criterion('a', '', {})]]".format


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("METRICS = Metric('a', '', LOWER)", "METRICS must be a list"),
        ("METRICS = [Metric('a', '', 'lower')]", "must be HIGHER, LOWER or NEITHER"),
        ("RANKING = [Criterion('a', '')]", "RANKING must be a list of groups"),
        ("RANKING = [[Criterion('a', 's')]]", "METRICS gives it no direction"),
        (_RANKED("rivals={'b'}"), "the rivals of 'a' must be a list"),
        (_RANKED("columns='b'"), "the columns of 'a' must be a list"),
        (_RANKED("by_cost=True"), "by_cost of 'a' needs cost"),
        (_RANKED("apart=[Apart('checked', False, '', '')]"), "all of them text"),
        (_RANKED("chart=Chart('n', 'a', ['a'])"), "the chart of 'a' must be as in Chart("),
        (_RANKED("chart=Chart('n', Axis('a', ''), Axis('a', ''))"), "must be as in Chart("),
        (_RANKED("chart=Chart('n', Axis('a', ''), [Axis('b', '')])"), "'b', which is not in"),
    ],
)
def test_a_bad_declaration_is_refused(pkb, source, message):
    assert message in pkb.refusal(*pkb.module(DECLARING + source), "--cloud=Local")


def test_a_module_may_use_the_names_for_its_own_ends(pkb):
    source = "METRICS = {'a': 1}; RANKING = ['first']; DATA_SETS = ['imagenet']"
    pkb(*pkb.module(source), "--cloud=Local")
    assert not {"ranking", "metric_direction"} & pkb.samples("answer")[0]["labels"].keys()


def test_a_sample_in_another_unit_does_not_take_the_declared_direction(pkb):
    done = pkb(
        *pkb.module(DECLARING + "METRICS = [Metric('answer', 'ms', LOWER)]"), "--cloud=Local"
    )
    assert "gave answer in 'units', but its METRICS say 'ms'" in done.stderr
    assert "metric_direction" not in pkb.samples("answer")[0]["labels"]


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_the_newest_sample_decides_the_direction_of_one_series(tmp_path, order):
    def sample(time):
        direction = {1: "higher", 2: "lower"}[time]
        labels = {"series_keys": "", "main_metric": True, "metric_direction": direction}
        names = {"test": "own", "metric": "throughput", "run_uri": f"r{time}", "sample_uri": "s"}
        return names | {"unit": "", "value": 1, "timestamp": time, "labels": to_labels(labels)}

    with History(tmp_path / "history.db") as history:
        for time in order:
            history.add([sample(time)])
        [(series, points)] = history.series()
    assert (directions.of(series), len(points)) == (False, 2)


@pytest.mark.parametrize(
    ("declared", "count"),
    [
        ([], 1),
        ([Metric("loads", "", None, is_finished_result=True)], 2),
        ([Metric("x", "", None)], 0),
    ],
)
def test_a_benchmark_says_what_a_finished_result_is(declared, count):
    benchmark = Benchmark(SimpleNamespace(BENCHMARK_NAME="own", METRICS=declared), None)
    samples = [Sample(name, 1, "") for name in ("loads", "loads", "time_to_train")]
    assert benchmark.finished_results([*samples, Sample("loads", None, "")]) == count


_WORDS = st.lists(st.text(), max_size=2).map(tuple)
_CRITERIA = st.builds(
    Criterion,
    *(st.text(), st.text(), st.text(), _WORDS),
    is_rate=st.booleans(),
    columns=_WORDS,
    apart=st.lists(st.builds(Apart), max_size=2).map(tuple),
    chart=st.none() | st.builds(Chart, y=st.tuples(st.builds(Axis)), within_limits=st.text()),
)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.lists(_CRITERIA, min_size=1, max_size=2), min_size=1, max_size=2))
def test_a_ranking_comes_back_from_a_results_file(ranking):
    labels = from_labels(to_labels({"ranking": metrics.ranking_label(ranking)}))
    assert metrics.ranking_of("own", labels) == ranking


def test_a_ranking_that_an_earlier_release_wrote_is_read():
    text = '[[{"metric":"a","unit":"s","columns":["b"]}]]'
    assert metrics.ranking_of("own", {"ranking": text}) == [[Criterion("a", "s", columns=("b",))]]


def test_shipped_criteria_would_pass_as_a_users():
    for declared in metrics.shipped().values():
        for each in (each for group in declared.ranking for each in group):
            assert not list(criteria.problems(each, declared.metrics))


@pytest.mark.parametrize("text", ["3", "first", "[[{}]]", '[[{"metric":1,"unit":""}]]'])
def test_somebody_elses_label_of_that_name_is_no_ranking(text):
    assert metrics.ranking_of("nccl", {"ranking": text}) == metrics.of_benchmark("nccl").ranking
