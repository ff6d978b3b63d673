"""Which files are results, and which are copies of one."""

import gzip
import json

import pytest

from accelbench import errors
from accelbench.mlperf import scoring
from tests.mlperf.logs import DLIO_LOG, dlio_summary, line, save, save_set, summary, training

COPIES = {
    "plain": lambda old, new: new.write_bytes(old.read_bytes()),
    "crlf": lambda old, new: new.write_bytes(old.read_bytes().replace(b"\n", b"\r\n")),
    "bom": lambda old, new: new.write_text(old.read_text(), encoding="utf-8-sig"),
    "gzip": lambda old, new: new.write_bytes(gzip.compress(old.read_bytes())),
    "symlink": lambda old, new: new.symlink_to(old),
    "hard link": lambda old, new: new.hardlink_to(old),
}
OLD_SERVER = [
    each.replace("PerformanceOnly", "Performance")
    for each in summary("Server", "Scheduled samples per second : 90")
]


def score(*paths, asked_round=None):
    [verdict] = scoring.score(paths, asked_round)
    return verdict


def copy(how, old, new):
    new.parent.mkdir(exist_ok=True)
    COPIES[how](old, new)


def save_storage(folder, count):
    for n in range(1, count + 1):
        save(folder / f"{n}/summary.json", dlio_summary(100 + n, day=n))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_log_in_another_encoding_is_not_taken_for_a_failed_run(tmp_path, encoding):
    save_set(tmp_path, [10, 11, 12, 13, 14], submission_division="open")
    fastest = tmp_path / "result_0.txt"
    fastest.write_text(fastest.read_text(), encoding)
    with pytest.raises(errors.BadInput, match=r"result_0.txt: .* saved as UTF-8"):
        score(tmp_path)


class TestCopies:
    def test_a_copy_in_any_form_does_not_complete_a_training_set(self, tmp_path):
        save_set(tmp_path, [10, 11, 12, 13], submission_division="open")
        for n, how in enumerate(COPIES, start=4):
            copy(how, tmp_path / "result_0.txt", tmp_path / f"result_{n}.txt")
        lines = (tmp_path / "result_1.txt").read_text().splitlines()
        save(tmp_path / "result_20.txt", lines[:-3])
        save(tmp_path / "result_21.txt", lines[-6:])
        save(tmp_path / "result_23.txt", lines[-3:])
        save(tmp_path / "result_24.txt", lines[-1:])
        save(tmp_path / "result_22.txt", [f"0: {each}" for each in lines])
        verdict = score(tmp_path)
        assert (verdict.score, verdict.problems[0]) == (
            None,
            "A score of resnet takes 5 runs, not 4.",
        )

        save(tmp_path / "result_30.txt", training(20, at=10**6, submission_division="open"))
        assert score(tmp_path).score == 12

    def test_runs_that_start_and_stop_together_are_no_copies(self, tmp_path):
        for seed in range(5):
            save(tmp_path / f"result_{seed}.txt", training(seed=seed, submission_division="open"))
        assert score(tmp_path).score == 10

    @pytest.mark.parametrize("how", COPIES)
    def test_a_copy_does_not_complete_a_storage_set(self, tmp_path, how):
        save_storage(tmp_path, 4)
        copy(how, tmp_path / "4/summary.json", tmp_path / "5/summary.json")
        verdict = score(tmp_path)
        assert verdict.score is None
        assert verdict.problems[1] == "5: a copy of 4, so it does not count"

    def test_a_copy_makes_no_storage_run_a_warm_up(self, tmp_path):
        save_storage(tmp_path, 5)
        copy("plain", tmp_path / "5/summary.json", tmp_path / "backup/summary.json")
        assert score(tmp_path, asked_round="2.0").score == 103

    def test_a_storage_runs_log_is_a_copy_of_its_summary(self, tmp_path):
        save(tmp_path / "a/summary.json", dlio_summary())
        save(tmp_path / "b/dlio.log", [each.replace(":00.0", ":02.0") for each in DLIO_LOG])
        assert "Without its copies the set has 1 of 5 runs." in score(tmp_path).problems

    def test_copies_are_not_the_five_server_runs_of_an_early_round(self, tmp_path):
        first = save(tmp_path / "run_1/mlperf_log_summary.txt", OLD_SERVER)
        assert score(tmp_path).score == 90
        for n, how in enumerate(COPIES, start=2):
            copy(how, first, tmp_path / f"run_{n}" / first.name)
        assert score(tmp_path).score is None


class TestKinds:
    @pytest.mark.parametrize("name", ["result_0.txt", "mlperf_log_summary.txt", "dlio.log", "out"])
    @pytest.mark.parametrize(
        ("kind", "lines"),
        [("inference", summary()), ("storage", dlio_summary()), ("storage", DLIO_LOG)],
    )
    def test_the_content_decides_whatever_the_name(self, tmp_path, name, kind, lines):
        save(tmp_path / name, lines)
        verdict = score(tmp_path)
        assert (verdict.kind, verdict.valid) == (kind, True)

    def test_an_accuracy_report_under_another_name(self, tmp_path):
        folder = tmp_path / "resnet50"
        paths = save(folder / "a.txt", summary()), save(folder / "b.txt", ["accuracy=70.0%"])
        assert "under 75.6954" in score(*paths).problems[0]

    def test_other_files_beside_a_set_are_not_its_runs(self, tmp_path):
        save_set(tmp_path, [10, 11, 12, 13, 14], submission_division="open")
        save(tmp_path / "result_notes.txt", ["Ran on Tuesday."])
        save(tmp_path / "compliance_checker.log", training()[:5])
        save(tmp_path / "machine/7.stdout", training(at=10**7)[:-1])
        save(tmp_path / "code/train.py", training(at=10**7))
        save(tmp_path / "plots/summary.json", [json.dumps({"plots": 3})])
        save(tmp_path / "state.json", [json.dumps({"said": DLIO_LOG})])
        verdict = score(tmp_path)
        assert (verdict.score, len(verdict.runs), verdict.problems) == (12, 5, [])

    @pytest.mark.parametrize("name", ["code/run.sub", "code/Makefile", "notes.txt"])
    def test_a_file_that_only_speaks_of_a_logs_marks_is_no_result(self, tmp_path, name):
        save(tmp_path / "results/mlperf_log_summary.txt", summary())
        marks = [":::MLLOG ", ":::MLL ", ":::MLPv0.5.0 ", "MLPerf Results Summary", "Running DLIO"]
        marks += ["mlperf::logging", "LoadgenVersionInfo", "[METRIC] Training", "n_samples_issued"]
        marks += ["train_au_mean_percentage", "accuracy_scores"]
        save(tmp_path / name, [f'grep "{mark}" $1 # Finds {mark} lines.' for mark in marks])
        verdict = score(tmp_path)
        assert (verdict.score, verdict.problems) == (1234.5, [])

    def test_a_run_in_another_scenarios_folder(self, tmp_path):
        save(tmp_path / "Server/performance/run_1/mlperf_log_summary.txt", summary("Offline"))
        verdict = score(tmp_path)
        assert verdict.details["scenario"] == "Offline"
        assert "Its folder is for Server" in verdict.problems[0]

    def test_a_submissions_other_runs_are_not_its_results(self, tmp_path):
        save(tmp_path / "performance/run_1/mlperf_log_summary.txt", summary())
        for folder in ("performance/ranging", "TEST01/performance/run_1"):
            save(tmp_path / folder / "mlperf_log_summary.txt", summary(unmet="Min duration"))
        save(tmp_path / "checked/mlperf_log_summary.txt", ["No errors encountered during test."])
        detail = {"effective_scenario": "Offline", "effective_test_mode": "AccuracyOnly"}
        save(tmp_path / "checked/mlperf_log_detail.txt", [line(0, *e) for e in detail.items()])
        verdict = score(tmp_path)
        assert (verdict.score, verdict.problems) == (1234.5, [])
        assert sum(note.startswith("Passed over") for note in verdict.notes) == 3

    def test_generating_the_data_is_no_run_of_a_storage_set(self, tmp_path):
        save_storage(tmp_path, 5)
        save(tmp_path / "0/dlio.log", [DLIO_LOG[0], "[INFO] Generation done"])
        save(tmp_path / "0/summary.json", [json.dumps({"num_accelerators": 2, "metric": {}})])
        verdict = score(tmp_path)
        assert (verdict.score, verdict.problems) == (103, [])

    @pytest.mark.parametrize("remains", [[], dlio_summary()[:3]], ids=["empty", "cut"])
    def test_what_a_dead_run_left_counts_against_its_set(self, tmp_path, remains):
        save_storage(tmp_path, 4)
        save(tmp_path / "5/summary.json", remains)
        assert score(tmp_path).score is None
