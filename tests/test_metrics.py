import contextlib

import pytest

from accelbench import metrics
from accelbench.benchmarks.gpu_tools import device_query
from accelbench.metrics import rankings
from accelbench.results.regressions.directions import higher_is_better
from accelbench.runner.catalog import Catalog
from tests.driver import check_declared


def test_every_benchmark_declares_its_main_metrics():
    for name, benchmark in Catalog(contextlib.nullcontext).items():
        assert any(name in table.benchmarks for table in metrics.TABLES), name
        declared = {each for metric in metrics.of_benchmark(name) for each in metric.names}
        assert set(benchmark.main_metrics) <= declared


def test_every_benchmark_is_ranked_by_main_metrics_that_have_a_better_side():
    for name, benchmark in Catalog(contextlib.nullcontext).items():
        for each in (each for group in rankings.BY_BENCHMARK[name] for each in group):
            assert metrics.is_declared(name, each.metric, each.unit, {}), each
            assert each.metric in (benchmark.main_metrics or [each.metric]), each
            assert higher_is_better(each.metric, each.unit) is not None, each


def test_amounts_that_only_some_gpus_show_are_declared():
    for name, unit in device_query.UNITS.items():
        assert metrics.is_declared("device_query", name, unit, {})


def test_no_two_declarations_disagree_on_which_way_is_better():
    for metric in (metric for table in metrics.TABLES for metric in table.metrics):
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
