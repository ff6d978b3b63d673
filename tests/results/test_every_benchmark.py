"""Each shipped benchmark, from its real samples to history, ranking, an alert and report."""

import contextlib
import json
import re
import time
from typing import NamedTuple

import pytest

from accelbench import metrics
from accelbench.cli.compare import compare
from accelbench.cli.regressions import regressions
from accelbench.cli.report import report
from accelbench.runner.catalog import Catalog
from tests.benchmarks.cubes.made import shell, write_cube
from tests.driver import ROOT
from tests.lab.replay import planned
from tests.results.history.made import DAY
from tests.results.report.test_report import section

SCALES = {"mini", "short", "full"}
OTHER_SCALES = {"maxtext": SCALES - {"full"}, "torchtitan": SCALES - {"full"}}
PACES = (1, 1.01, 1, 1.01, 1, 0.5, 0.5, 0.5)
"""Of each night. The drop takes three to be confirmed."""
OTHER_RESULTS = {
    "dlio": ["--dlio_search_up_to=2"],
    "mlcube": ["--mlcube_tasks=download"],
    "mlperf_inference": ["--mlperf_inference_mode=accuracy", "--scale=mini"],
}
"""Flags with which a benchmark is ranked by another metric."""
ENGINE = re.compile(r" · (accelbench|maxtext|torchtitan|vllm|sglang|tensorrt-llm)\b")


class Case(NamedTuple):
    flags: tuple[str, ...]
    test: str
    scale: str | None
    main_metrics: set[str]


def record_cases(replay, cube):
    """Each run gets a machine of its own, and on the last night a rival that kept its pace."""
    cases, now = {}, time.time()

    def follow(*flags):
        for run, benchmark in planned(*flags):
            name = f"case{len(cases):03}"
            nights = {pace: replay.measure(run, benchmark, pace) for pace in set(PACES)}
            for ago, pace in enumerate(reversed(PACES)):
                replay.record(nights[pace], "earlier" if ago else name, name, now - ago * DAY)
            replay.record(nights[1], name, f"rival of {name}", now)
            samples, labels = nights[1].calls[-1]
            assert all((labels | each.metadata).get("converged", True) for each in samples), flags
            scale = (labels | samples[-1].metadata).get("scale")
            main = {each.metric for each in samples} & {*benchmark.main_metrics}
            cases[name] = Case(flags, run.name, scale, main)
        return scale

    for name in Catalog(contextlib.nullcontext):
        flags = [f"--benchmarks={name}", *([cube] if name == "mlcube" else [])]
        if default := follow(*flags):
            for scale in sorted(OTHER_SCALES.get(name, SCALES) - {default}):
                assert follow(*flags, f"--scale={scale}") == scale
        if name in OTHER_RESULTS:
            follow(*flags, *OTHER_RESULTS[name])
    for config in sorted(
        [*ROOT.glob("configs/examples/*.yaml"), *ROOT.glob("configs/nightly/*.yaml")]
    ):
        follow(f"--benchmark_config_file={config}")
    return cases


@pytest.mark.slow
def test_every_result_is_tracked_ranked_alerted_on_and_reported(replay, tmp_path):
    cube = write_cube(tmp_path / "cube", {"download": shell(":"), "train": shell(":")})
    cases = record_cases(replay, cube)
    assert "short" in {case.scale for case in cases.values() if "nightly/" in case.flags[0]}

    found = json.loads(regressions([], replay.flags)[0])
    alerted = {key for alert in found["alerts"] for key in alert["series"]}
    report(replay.flags)
    trends, races = (section(tmp_path / "report.html", part) for part in ("series", "machines"))
    for name, case in cases.items():
        tracked = [each for each in found["series"] if each["labels"]["machine_type"] == name]
        assert {each["metric"] for each in tracked} >= case.main_metrics, case
        assert {each["nights"] for each in tracked} == {len(PACES)}, case
        assert name in trends, case

        ranked = json.loads(compare([name], replay.flags)[0])
        if not metrics.of_benchmark(case.test).ranking:
            assert ["measures nothing" in e["reason"] for e in ranked["unranked"]] == [True] * 2
            continue
        assert None not in {each["higher_is_better"] for each in tracked}, case
        assert ranked["ranking"], case
        for first, second in zip(ranked["ranking"][::2], ranked["ranking"][1::2], strict=True):
            machines = [ENGINE.split(each["machine"])[0] for each in (first, second)]
            assert machines == [f"rival of {name}", name], case
            assert first["task"] == second["task"], case
            its_own = second["metric"], second["flags"]
            [series] = (each for each in tracked if (each["metric"], each["labels"]) == its_own)
            assert series["series"] in alerted, case
            assert second["task"] in races, case
        assert f"rival of {name}" in races, case
