"""A run's measurement and what follows it, in the status file, the history and an import."""

import signal
import tarfile
from pathlib import Path

import pytest

from accelbench.cli.main import main
from accelbench.results import records
from accelbench.results.history.store import History
from accelbench.results.regressions.analysis import analyse
from accelbench.results.regressions.comparison import compare
from accelbench.results.regressions.nights import DAY
from tests.driver import read_json_lines

pytestmark = pytest.mark.slow

LOCAL = ("--cloud=Local", "--history_db=h.db", "--json_path=all.json", "--csv_path=all.csv")
HELD = "--run_stage=provision,prepare,run"
RELEASED = Path(__file__).with_name("released_runs.tar.gz")
"""Run folders that accelbench 0.1.0 wrote. Each is named after what happened to it."""
STEERED = """
    def happens(what): return os.environ.get("FAULT") == what
    def Run(spec):
        yield Sample("rate", float(os.environ.get("RATE", 10)), "MiB/s")
        spec.run_labels["late"] = "label"
        if happens("kill") or (happens("kill second") and spec.run_number): os.kill(os.getpid(), 9)
        if happens("part"): spec.spoiled.append("Writes gave no number.")
        if happens("run"): raise errors.Benchmarks.RunError("It broke.")
    def Cleanup(spec):
        if happens("kill cleanup"): os.kill(os.getpid(), 9)
        if happens("cleanup"): raise errors.Benchmarks.RunError("Untidy.")
"""


def told(path):
    """Each run's status, oldest first, and the points of `rate`."""
    with History(path) as history:
        points = [
            p.value for series, each in history.series() if series.metric == "rate" for p in each
        ]
        return [run.status for run in history.runs()][::-1], points


def imported(folder, *sources):
    path = folder / "imported.db"
    path.unlink(missing_ok=True)
    flags = f"--history_db={path}", f"--temp_dir={folder / 'nowhere'}"
    assert main(["history", "import", *map(str, sources), *flags]) == 0
    return told(path)


def expect(pkb, statuses, points):
    """The history, and imports of the run's folder, of --json_path and of an export, all agree."""
    assert told(pkb.folder / "h.db") == (statuses, points)
    export = pkb.folder / "export.json"
    export.unlink(missing_ok=True)
    assert (
        main(["history", "export", f"--history_db={pkb.folder}/h.db", f"--json_path={export}"]) == 0
    )
    for source in (pkb.temp_dir, pkb.folder / "all.json", export):
        found, values = imported(pkb.folder, source)
        assert ([s.replace("IMPORTED", "SUCCEEDED") for s in found], values) == (statuses, points)


@pytest.fixture
def steered(pkb, monkeypatch):
    module = pkb.module(STEERED)

    def run(fault, *flags, status, rate=10):
        monkeypatch.setenv("FAULT", fault)
        monkeypatch.setenv("RATE", str(rate))
        first = () if pkb.temp_dir.exists() else (*module, *LOCAL)
        return pkb(*first, *flags, status=-signal.SIGKILL if "kill" in fault else status)

    return run


def test_a_measurement_stays_a_point_though_cleanup_fails(pkb, steered):
    done = steered("cleanup", "--create_failed_run_samples", status=1)
    [line] = pkb.statuses()
    assert (line["status"], line["measurement_status"]) == ("FAILED", "SUCCEEDED")
    assert "10 MiB/s" in done.stdout
    assert pkb.samples("Run Failed")[0]["labels"]["run_stage"] == "cleanup"
    expect(pkb, ["SUCCEEDED"], [10])
    with History(pkb.folder / "h.db") as history:
        run = next(history.runs())
        assert "Untidy." in run.detail
        # Earlier nights at twice the rate, which is what makes this one a suspect.
        [rate] = map(records.collapsed, history.samples(run, ["rate"]))
        history.add(
            rate | {"run_uri": f"n{n}", "value": 20, "timestamp": run.time - n * DAY}
            for n in range(1, 9)
        )
        assert [each.run for each in analyse(history, now=run.time).suspects] == [run.id]
        [row] = compare(history, history.find("n1"), [run])
        assert (row.change_percent, row.verdict) == (-50, "worse")


def test_a_spoiled_part_fails_the_run_and_leaves_the_others_as_points(pkb, steered):
    done = steered("part", "--run_stage_iterations=2", status=1)
    [line] = pkb.statuses()
    assert (line["status"], line["measurement_status"]) == ("FAILED", "SUCCEEDED")
    assert line["status_detail"] == "Writes gave no number."
    assert "10 MiB/s" in done.stdout
    expect(pkb, ["SUCCEEDED"], [10])


def test_a_measurement_stays_a_point_though_we_are_killed_in_cleanup(pkb, steered):
    steered("kill cleanup", status=None)
    expect(pkb, ["SUCCEEDED"], [10])
    steered("", "--run_stage=teardown", status=0)
    [line] = pkb.statuses()
    assert (line["failed_substatus"], line["measurement_status"]) == ("PROCESS_KILLED", "SUCCEEDED")
    expect(pkb, ["SUCCEEDED"], [10])


def test_a_measurement_stays_a_point_though_a_file_does_not_take_it(pkb, steered):
    steered("", "--json_path=/dev/full", "--run_stage_retries=1", status=1)
    assert told(pkb.folder / "h.db") == (["SUCCEEDED"], [10])
    assert pkb.values("rate") == [10]


@pytest.mark.parametrize(("later", "status"), [("--run_stage=cleanup,teardown", 0), ("resume", 1)])
def test_a_failed_run_stays_so(pkb, steered, later, status):
    assert "10 MiB/s" not in steered("run", HELD, status=1).stdout
    before = pkb.statuses()
    assert "FAILED" in steered("", later, status=status).stdout
    assert pkb.statuses() == before
    assert pkb.values("rate") == [10]
    assert not pkb.local_machines()
    expect(pkb, ["FAILED"], [])


@pytest.mark.parametrize(("later", "status"), [("--run_stage=teardown", 0), ("resume", 1)])
def test_a_yielded_sample_outlasts_sigkill_and_is_no_point(pkb, steered, later, status):
    steered("kill", status=None)
    assert pkb.values("rate") == [10]
    for source in (pkb.temp_dir, pkb.folder / "all.json"):
        assert imported(pkb.folder, source) == (["UNFINISHED"], [])
    steered("", later, status=status)
    assert [line["status"] for line in pkb.statuses()] == ["FAILED"]
    assert pkb.values("rate") == [10]
    assert (pkb.folder / "all.csv").read_text().count(",rate,") == 1
    expect(pkb, ["FAILED"], [])


def test_a_run_that_was_killed_between_its_iterations_is_no_point(pkb, steered):
    steered("kill second", "--run_stage_iterations=3", status=None)
    assert pkb.values("rate") == [10, 10]
    expect(pkb, ["UNFINISHED"], [])


def test_the_samples_of_a_call_that_was_retried_are_kept_and_do_not_count(pkb):
    body = """
        def Run(spec):
            yield Sample("rate", 10 if spec.run_number else 1, "MiB/s")
            assert spec.run_number
    """
    assert "10 MiB/s" in pkb(*pkb.module(body), *LOCAL, "--run_stage_retries=1").stdout
    assert pkb.values("rate") == [1, 10]
    expect(pkb, ["SUCCEEDED"], [10])


def test_resume_gives_no_sample_twice(pkb, steered):
    pkb.module(STEERED + "    Resume = Run")
    steered("kill", status=None)
    assert "10 MiB/s" in steered("", "resume", status=0).stdout
    [sample] = pkb.samples("rate")
    assert sample["labels"]["late"] == "label"
    assert read_json_lines(pkb.folder / "all.json")[0]["sample_uri"] == sample["sample_uri"]
    expect(pkb, ["SUCCEEDED"], [10])


def test_measuring_again_neither_mends_a_failure_nor_spoils_a_result(pkb, steered):
    steered("run", HELD, status=1, rate=1)
    steered("", "--run_stage=run", status=0, rate=10)
    assert "10 to 20" in steered("", "--run_stage=run", status=0, rate=20).stdout
    steered("run", "--run_stage=run,cleanup,teardown", status=1, rate=2)
    expect(pkb, ["FAILED", "SUCCEEDED", "FAILED"], [15])


def test_a_later_stage_changes_nothing_of_runs_that_are_over(pkb):
    module = pkb.module("def Prepare(spec): assert spec.uid != 'probe1'")
    pkb(*module, *LOCAL, "--num_benchmark_copies=3", "--stop_after_benchmark_failure", status=1)
    before = pkb.statuses()
    assert [line["status"] for line in before] == ["SUCCEEDED", "FAILED", "SKIPPED"]
    pkb("--run_stage=run", status=1)
    pkb("--run_stage=teardown")
    assert pkb.statuses() == before
    assert told(pkb.folder / "h.db")[0] == ["SUCCEEDED", "FAILED"]


@pytest.fixture
def released(pkb):
    with tarfile.open(RELEASED) as archive:
        archive.extractall(pkb.temp_dir, filter="data")
    return pkb.temp_dir / "runs"


@pytest.mark.parametrize(
    ("name", "statuses", "points"),
    [
        ("fine", ["IMPORTED"], [10]),
        ("failed", ["FAILED"], []),
        ("torndown", ["FAILED"], []),
        ("killed", ["FAILED"], []),
        ("retried", ["FAILED", "IMPORTED"], [11]),
        ("untidy", ["SUCCEEDED"], [10]),
    ],
)
def test_importing_a_folder_of_the_first_release(pkb, released, name, statuses, points):
    assert imported(pkb.folder, released / name) == (statuses, points)


def test_a_second_import_corrects_a_run_that_was_taken_on_trust(pkb, released):
    copy = pkb.write("all.json", (released / "failed/perfkitbenchmarker_results.json").read_text())
    assert imported(pkb.folder, copy) == (["IMPORTED"], [10])
    path = pkb.folder / "imported.db"
    assert (
        main(["history", "import", str(copy), f"--history_db={path}", f"--temp_dir={pkb.temp_dir}"])
        == 0
    )
    assert told(path) == (["FAILED"], [])


@pytest.mark.parametrize("name", ["held", "killed"])
def test_tearing_down_a_run_of_the_first_release_leaves_it_failed(pkb, released, name):
    pkb(pkb.module()[0], f"--run_uri={name}", "--run_stage=teardown")
    [line] = read_json_lines(released / name / "completion_statuses.json")
    assert line["status"] == "FAILED"
    assert imported(pkb.folder, released / name) == (["FAILED"], [])


def test_importing_a_folder_of_pkbs(pkb):
    rows = (
        f'{{"test": "t", "metric": "rate", "value": {n}, "timestamp": {n}, "run_uri": "u-{n}"}}\n'
        for n in (1, 2)
    )
    pkb.write("u/perfkitbenchmarker_results.json", "".join(rows))
    lines = (f'{{"name": "t", "status": "{s}"}}\n' for s in ("FAILED", "SUCCEEDED", "SKIPPED"))
    pkb.write("u/completion_statuses.json", "".join(lines))
    assert imported(pkb.folder, pkb.folder / "u") == (["FAILED", "IMPORTED"], [2])


def test_the_closing_table_sums_up_repeats_as_the_history_does(pkb):
    body = """
        def Run(spec):
            value = [10, 50, 12][spec.run_number]
            yield Sample("rate", value, "MiB/s", {"op": "read", "seed": spec.run_number})
            yield Sample("rate", value * 2, "MiB/s", {"op": "write"})
            yield Sample("rate", 999, "MiB/s", {"op": "write", "valid": False})
            yield from (Sample("loss", 9 - n, "", {"step": n, "final": n == 5}) for n in range(6))
    """
    done = pkb(*pkb.module(body), *LOCAL, "--run_stage_iterations=3")
    rows = [" ".join(line.split()) for line in done.stdout.strip().splitlines()]
    assert rows[:3] == [
        "RUN STATUS METRIC MEDIAN COUNT SPREAD",
        "probe0 SUCCEEDED rate op=read 12 MiB/s 3 10 to 50",
        "rate op=write 24 MiB/s 3 20 to 100",
    ]
    assert "loss 4 3 4 to 4" in rows
    assert sorted(told(pkb.folder / "h.db")[1]) == [12, 24]


UNHEEDED = {
    "container_image": "some/image:1",
    "container_base_image": "other",
    "workload_python": "/usr/bin/python3",
    "workload_wheels": "wheels",
    "nvidia_driver_version": "580",
    "cuda_toolkit_version": "12.1",
    "scale": "full",
    "cpu_stand_in": "true",
    "gpu_health_check": "fail",
    "telemetry_seconds": "1",
}


def test_no_label_names_a_flag_that_had_no_effect(pkb):
    body = "def Prepare(spec): note([(it := spec.config.software).scale, it.container_image])"
    heeding = pkb.module(body, name="heeding")
    flags = [f"--{name}={value}" for name, value in UNHEEDED.items()]
    pkb(pkb.module()[0], heeding[0], "--benchmarks=probe,heeding,cluster_boot", *LOCAL, *flags)
    found = {(s["test"], key) for s in pkb.samples() for key in s["labels"].keys() & UNHEEDED}
    assert found == {("heeding", "scale"), ("heeding", "container_image")}


def test_an_image_that_nothing_would_run_in_is_refused(pkb):
    said = pkb.refusal(*pkb.module(), *LOCAL, "--container_image=some/image:1")
    assert "probe run on the machine itself" in said
    said = pkb.refusal(*LOCAL, "--container_image=some/image:1")
    assert "cluster_boot run on the machine itself" in said


def test_a_file_that_is_no_longer_ours_neither_blocks_teardown_nor_is_written(pkb):
    pkb(*pkb.module(), *LOCAL, "--completion_status_file=mine", "--run_stage=provision")
    mine = pkb.write("mine", "my notes")
    assert "left as it is" in pkb("--run_stage=teardown").stderr
    assert (mine.read_text(), pkb.local_machines()) == ("my notes", [])
