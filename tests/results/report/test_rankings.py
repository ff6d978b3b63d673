"""Which results are ranked against each other, and by what."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from accelbench.cli.compare import compare
from accelbench.results.history.store import History
from accelbench.results.records import to_labels
from tests.lab.replay import planned
from tests.results.history.made import START, sample
from tests.results.report import fleet
from tests.results.report.test_report import section


@pytest.fixture
def history(replay):
    with History(Path(replay.flags.history_db)) as opened:
        yield opened


def measure(replay, machine, *flags, pace=1):
    [(run, benchmark)] = planned(*flags)
    replay.record(replay.measure(run, benchmark, pace), "race1", machine, START)


def rows(replay, *fields):
    ranking = json.loads(compare(["race1"], replay.flags)[0])["ranking"]
    return [tuple(each[field] for field in fields) for each in ranking]


def test_runs_bound_by_their_input_are_ranked_apart(replay, history):
    flags = "--benchmarks=mlperf", "--scale=short", "--mlperf_runs=2"
    for machine, waits, pace in (
        ("starved", [0.3, 0.4], 3),
        ("mixed", [0.3, 0], 2),
        ("fed", [], 1),
    ):
        replay.input_waits = waits
        measure(replay, machine, *flags, pace=pace)
    task = "mlperf resnet (short), a million samples"
    assert rows(replay, "task", "machine", "value") == [
        (task, "mixed", 2000),
        (task, "fed", 1000),
        (f"{task}, bound by its input", "starved", 3000),
        (f"{task}, bound by its input", "mixed", 2000),
    ]
    *fed, (why,), _ = rows(replay, "ranked_apart")
    assert fed == [(None,), (None,)]
    assert "waited for their input" in why
    assert why in compare(["race1"], replace(replay.flags, format="text"))[0]
    assert why in section(fleet.report(history, 1)[1], "machines")
    assert sorted(each[0].value for _, each in history.series()) == [1000, 2000, 3000]


def test_a_cpu_that_waits_for_its_input_is_ranked_as_usual(replay):
    replay.input_waits = [0.5]
    for machine in ("a", "b"):
        measure(replay, machine, "--benchmarks=mlperf", "--cloud=Local")
    assert rows(replay, "task") == [("mlperf resnet (mini), to its target",)] * 2


def test_each_scenario_has_its_own_metric_direction_and_cost(replay, history):
    for name, latency, rate in (("a", 4, 500), ("b", 2, 250)):
        for scenario, value, *metric in (
            ("SingleStream", latency, "latency", "ms"),
            ("Offline", rate, "throughput", "samples per second"),
            ("Server", 100 / latency, "throughput", "samples per second"),
        ):
            run = f"race1-{name}{scenario}", "mlperf_inference"
            labels = {"machine_type": name, "scenario": scenario}
            price = sample(0, 3.6, "hourly_price", "USD/hour", *run, **labels)
            history.add([sample(0, value, *metric, *run, **labels), price])
    found = rows(replay, "task", "flags", "value", "cost_usd")
    assert [(task.split(", ", 1)[1], of["machine_type"], *rest) for task, of, *rest in found] == [
        ("scenario=Offline, a million samples", "a", 500, 2),
        ("scenario=Offline, a million samples", "b", 250, 4),
        ("scenario=Server, a million samples", "b", 50, 20),
        ("scenario=Server, a million samples", "a", 25, 40),
        ("scenario=SingleStream, latency", "b", 2, None),
        ("scenario=SingleStream, latency", "a", 4, None),
    ]


def test_a_swept_variable_has_a_row_for_each_value_and_other_sizes_rank_apart(replay):
    flags = "--benchmarks=nccl", "--nccl_operations=all_reduce", "--nccl_num_runs=1"
    measure(replay, "a", *flags, "--nccl_extra_params=NCCL_ALGO=Ring,NCCL_ALGO=Tree")
    measure(replay, "b", *flags, "--nccl_maxbytes=1G")
    found = rows(replay, "task", "machine")
    assert [(task.split(", ")[1], machine.split(" · ")[-1]) for task, machine in found[:2]] == [
        ("operation=all_reduce maxbytes=256M", "NCCL_ALGO=Ring"),
        ("operation=all_reduce maxbytes=256M", "NCCL_ALGO=Tree"),
    ]
    assert found[2][0] == "nccl, operation=all_reduce maxbytes=1G, bus bandwidth"


def test_a_batch_that_changed_by_itself_is_named(replay, history):
    for run, batch, speed in (("race1-a", "128", 2500), ("race2-b", "512", 3000)):
        labels = {"scale": "short", "series_keys": "scale", "main_metric": "True"}
        labels |= {"machine_type": "h100", "train_batch_size": batch}
        record = {"test": "mlperf", "metric": "speed", "unit": "samples/sec", "value": speed}
        record |= {"run_uri": run, "sample_uri": run, "timestamp": START}
        history.add([record | {"labels": to_labels(labels)}])
    assert (
        "train_batch_size from 128 to 512"
        in compare(["race1", "race2"], replace(replay.flags, format="text"))[0]
    )
    document = compare(["race1", "race2"], replace(replay.flags, format="json"))[0]
    assert json.loads(document)["ranking"][0]["machine"] == "h100 · train_batch_size=512"
