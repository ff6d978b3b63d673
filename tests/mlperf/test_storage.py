import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench.mlperf import scoring, storage
from tests.mlperf.logs import DLIO_LOG, dlio_summary, save


def score(folder, runs, asked_round=None):
    for name, lines in runs.items():
        save(folder / name / "summary.json", lines)
    [verdict] = scoring.score([folder], asked_round)
    return verdict


def five(**last):
    return {
        f"run{n}": dlio_summary(100 + n, day=n, **(last if n == 5 else {})) for n in range(1, 6)
    }


def test_five_runs_are_averaged_with_none_dropped(tmp_path):
    verdict = score(tmp_path, five() | {"run1": dlio_summary(51)})
    assert (verdict.benchmark, verdict.score, verdict.problems) == ("unet3d", 93, [])


@pytest.mark.parametrize(
    ("last", "problem"),
    [
        ({"utilization": 89.9}, "run5: the accelerators were 89.9% busy, and unet3d asks for 90%"),
        ({"files": 30_000}, "The runs differ in their number of files: 20000, 30000."),
    ],
)
def test_one_run_can_void_the_set_whatever_dlio_says(tmp_path, last, problem):
    verdict = score(tmp_path, five(**last))
    assert (verdict.score, verdict.problems) == (None, [problem])


def test_from_v2_the_first_of_six_runs_is_a_warm_up(tmp_path):
    runs = {f"2{n}": dlio_summary(100, day=n) for n in range(2, 7)} | {"x": dlio_summary(40, 50)}
    assert score(tmp_path, runs, "2.0").score == 100
    assert score(tmp_path, runs, "1.0").score is None


def test_v3_asks_for_the_warm_up(tmp_path):
    verdict = score(tmp_path, five(), "3.0")
    assert verdict.score == 103
    assert "has a warm-up before its 5 runs" in verdict.problems[0]


def test_hosts_that_each_ran_their_own_command_are_added_up(tmp_path):
    verdict = score(tmp_path, {f"run1/{host}": dlio_summary(host=host) for host in "ab"})
    assert (verdict.score, verdict.details["accelerators"]) == (200, 4)
    assert verdict.problems == ["An official result is the mean of 5 runs, and the set has 1."]


def test_the_size_of_the_data(tmp_path):
    assert int(storage.required_samples(7, 2, 256 * 2**30, 146_600_628)) == 9375
    assert storage.required_samples(7, 8, 256 * 2**30, 146_600_628) == 28_000
    verdict = score(tmp_path, {"run": dlio_summary(files=9000)})
    assert verdict.score == 100
    assert "9,000 files, where its accelerators and its hosts' memory call for 9,375" in str(
        verdict
    )


@pytest.mark.parametrize(
    ("name", "lines"), [("dlio.log", DLIO_LOG), ("summary.json", dlio_summary())]
)
@given(share=st.floats(0, 1))
def test_a_file_cut_anywhere_gives_the_right_score_or_none(tmp_path_factory, name, lines, share):
    whole = "\n".join(lines)
    path = save(tmp_path_factory.mktemp("cut") / name, [whole[: round(share * len(whole))]])
    [verdict] = scoring.score([path])
    assert verdict.score == 100 or (verdict.score is None and verdict.problems)


def configure(folder, **workload):
    save(folder / "dlio_config/config.yaml", [json.dumps({"workload": workload})])


@pytest.mark.parametrize(
    ("model", "seconds", "utilization", "asked", "expected", "problem"),
    [
        ("unet3d", 0.162, 90, None, ("3.0", "b200"), None),
        ("unet3d", 0.323, 90, "3.0", ("3.0", "h100"), "round 3.0 does not have unet3d on h100"),
        ("retinanet", 0.04755, 85, None, ("3.0", "b200"), None),
        ("retinanet", 0.0634, 85, None, ("3.0", "mi355"), None),
        ("retinanet", 0.04755, 84.9, None, ("3.0", None), "retinanet asks for 85%"),
    ],
)
def test_v3(tmp_path, model, seconds, utilization, asked, expected, problem):
    runs = {str(n): dlio_summary(100, utilization, day=n, files=10**7) for n in range(1, 7)}
    for name in runs:
        sizes = {"record_length_bytes": storage.WORKLOADS[model].record_bytes}
        configure(tmp_path / name, model=model, dataset=sizes, train={"computation_time": seconds})
    verdict = score(tmp_path, runs, asked)
    assert (verdict.round.name, verdict.details.get("accelerator")) == expected
    assert problem in verdict.problems[0] if problem else verdict.problems == []


def checkpointing(folder, hour, processes=64, count=10, fsync=True, **rates):
    metric = {"checkpoint_size_GB": 911.2}
    for phase in ("save", "load"):
        metric[f"{phase}_checkpoint_io_mean_GB_per_second"] = rates.get(phase, float("nan"))
    found = {"start": f"2026-07-14T{hour}:00:00", "num_accelerators": processes, "metric": metric}
    save(folder / f"{hour}/summary.json", [json.dumps(found)])
    settings = {
        "num_checkpoints_write": count * ("save" in rates),
        "num_checkpoints_read": count * ("load" in rates),
        "fsync": fsync,
    }
    configure(folder / str(hour), model={"name": "llama_70b"}, checkpoint=settings)


def test_checkpoints_are_saved_by_one_command_and_loaded_by_the_next(tmp_path):
    checkpointing(tmp_path, 10, save=19.5)
    assert score(tmp_path, {}).score is None
    checkpointing(tmp_path, 11, load=38.25)
    verdict = score(tmp_path, {})
    assert (verdict.benchmark, verdict.round.name, verdict.problems) == ("llama3-70b", "3.0", [])
    assert (verdict.score, verdict.unit) == (19.5, "GiB/s")
    assert verdict.details["load_gib_per_second"] == 38.25


@pytest.mark.parametrize(
    ("changes", "asked", "problem"),
    [
        ({}, "3.0", None),
        ({"processes": 8}, "2.0", None),
        ({"processes": 8}, "3.0", "8 processes, and the closed division asks for 64"),
        ({"count": 1}, "3.0", "it saves 1 checkpoints"),
        ({"fsync": False}, "3.0", "does not fsync"),
        ({}, "1.0", "round 1.0 has no checkpointing"),
    ],
)
def test_the_rules_of_checkpointing(tmp_path, changes, asked, problem):
    checkpointing(tmp_path, 10, save=19.5, load=38.25, **changes)
    verdict = score(tmp_path, {}, asked)
    assert verdict.score == 19.5
    assert problem in verdict.problems[0] if problem else verdict.problems == []
