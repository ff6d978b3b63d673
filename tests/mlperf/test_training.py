"""The rules for one training run, and for a set of them."""

import tomllib

import pytest
from mlperf_logging import benchmark_meta

from accelbench.mlperf import compliance, log, rules, scoring
from accelbench.mlperf.training import TrainingRun
from tests.driver import ROOT
from tests.mlperf.logs import line, save, save_set, training


def score(path, asked_round=None):
    [verdict] = scoring.score([path], asked_round)
    return verdict


def problem_of(lines, benchmark="resnet", round_name="4.0"):
    return TrainingRun(log.parse(lines)).problem(rules.rule_for(benchmark, round_name))


@pytest.mark.parametrize(
    ("lines", "problem"),
    [
        ([], "no run_start"),
        (training()[:-1], "no run_stop"),
        (training(status="aborted"), "status aborted"),
        (training(quality=0.7589), "0.7589, short of the target of 0.759"),
        (training(quality=float("nan")), "none of its evaluations is a number"),
        (training()[:-2] + training()[-1:], "never evaluated"),
        (training(minutes=-1), "ran backwards"),
        (training(submission_division="open", eval_target=0.8), "short of the target of 0.8"),
    ],
)
def test_no_time_without_convergence(lines, problem):
    assert problem in problem_of(lines)


@pytest.mark.parametrize(
    ("benchmark", "round_name", "more", "met", "missed"),
    [
        ("resnet", "0.5", {}, 0.749, 0.7489),
        ("ssd", "1.1", {}, 0.23, 0.229),
        ("ssd", "2.0", {}, 0.34, 0.3),
        ("gnmt", "0.5", {}, 21.799999237060547, 21.79),
        ("gpt3", "4.0", {}, 2.69, 2.7),
        ("qwen35_397b_grpo", "6.1", {}, 0.7, 0.69),
        ("bert", "0.7", {"global_batch_size": 8192}, 0.706, 0.705),
        ("bert", "0.7", {"global_batch_size": 256}, 0.712, 0.706),
        ("maskrcnn", "0.6", {}, [0.377, 0.339], [0.4, 0.338]),
        ("maskrcnn", "0.6", {}, {"accuracy": {"BBOX": 0.4, "SEGM": 0.4}}, {"BBOX": 0.4}),
    ],
)
def test_targets(benchmark, round_name, more, met, missed):
    assert problem_of(training(quality=met, **more), benchmark, round_name) is None
    assert "short of" in problem_of(training(quality=missed, **more), benchmark, round_name)


def test_both_of_stable_diffusions_targets_must_hold_for_one_checkpoint():
    def evaluated(*results):
        events = [line(70, "eval_accuracy", v, metric=m, samples_count=n) for m, n, v in results]
        return problem_of([*training()[:-2], training()[-1], *events], "stable_diffusion")

    apart = [("FID", 1, 80), ("FID", 2, 95), ("CLIP", 1, 0.1), ("CLIP", 2, 0.2)]
    assert "short of" in evaluated(*apart)
    assert evaluated(*apart, ("CLIP", 3, 0.16), ("FID", 3, 89)) is None


@pytest.mark.parametrize("unit", [1, 192])
def test_unet3d_has_only_so_many_epochs(unit):
    def after(epochs):
        lines = training(quality=0.91, epoch=epochs * unit, samples_per_epoch=192)
        return problem_of(lines, "unet3d")

    assert after(8750) is None
    assert after(8751) == "it needed 8,751 epochs, and the limit is 8,750"


def test_the_table_agrees_with_the_official_lists():
    for rule in rules.RULES:
        counts = benchmark_meta.get_result_file_counts(rule.suite)
        assert rule.last_round == "0.5" or counts.get(rule.benchmark, rule.runs) == rule.runs
    for suite, by_round in benchmark_meta._ALL_ALLOWED_BENCHMARKS.items():
        for name, official in by_round.items():
            ours = {r.benchmark for r in rules.RULES if r.suite == suite and name in r.rounds}
            assert ours == set(official) - {"ncf"}, name


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [
        ([14, 10, 12, 11, 30], 37 / 3),
        ([10, None, 11, 12, 14], 37 / 3),
        ([10, None, 11, None, 14], None),
        ([10, 11, 12, 13], None),
        ([9, 10, 11, 12, 13, 14, 15], 12),
        ([10, 11, 12, 13, 14, 15], 13),
        ([10, 11, 12, None, None, 13, 14], None),
        ([None, None, 10, 11, 12, 13, 14], 12),
    ],
)
def test_the_score_of_a_set(tmp_path, minutes, expected):
    verdict = score(save_set(tmp_path, minutes, submission_division="open"))
    assert verdict.score == (expected and pytest.approx(expected))
    assert [run["minutes"] for run in verdict.runs] == minutes


def test_windows_follow_the_time_of_launch_and_not_the_names(tmp_path):
    save_set(tmp_path, [30, 10, 11, 12, 13, 14, 40], submission_division="open")
    (tmp_path / "result_3.txt").rename(tmp_path / "result_9.txt")
    assert score(tmp_path).score == pytest.approx(12)


@pytest.mark.parametrize(("failed", "expected"), [(4, 20.5), (5, None)])
def test_unet3d_drops_four_at_each_end(tmp_path, failed, expected):
    minutes = [*range(1, 41 - failed), *[None] * failed]
    options = {"benchmark": "unet3d", "submission_division": "open"}
    assert score(save_set(tmp_path, minutes, **options)).score == expected


def test_ncf_counts_the_first_fifty_that_converge(tmp_path):
    for n in range(100):
        start, hit_rate = 1000 * (n + 1), 0.64 if n % 4 else 0.63
        events = [
            (start, "run_start"),
            (start, f'eval_accuracy: {{"epoch": 1, "value": {hit_rate}}}'),
            (start + (60 if n < 67 else 600), "run_stop"),
        ]
        lines = [f":::MLPv0.5.0 ncf {time} (a.py:1) {event}" for time, event in events]
        save(tmp_path / f"result_{n}.txt", lines)
    verdict = score(tmp_path)
    assert (verdict.score, verdict.round.name, verdict.runs[0]["compliant"]) == (1, "0.5", None)


def test_weak_scaling_is_the_time_to_train_every_model(tmp_path):
    folder = save_set(tmp_path / "weak/deepcam", [10] * 5, benchmark="deepcam", quality=0.83)
    assert score(folder).score == pytest.approx(40_000 / 60 + 10)


@pytest.mark.slow
def test_only_the_scaling_file_scales_and_the_folder_is_left_alone(tmp_path):
    def state():
        return {path: path.read_bytes() for path in tmp_path.iterdir()}

    before = state() if save_set(tmp_path, [10] * 5, epoch=35) else None
    verdict = score(tmp_path)
    assert (verdict.score, verdict.problems, state()) == (10, [], before)
    assert verdict.details["reference_convergence"]["factor"] > 1

    save(tmp_path / "scaling.json", ['{"scaling_factor": 1.5}'])
    assert score(tmp_path).score == 15
    save(tmp_path / "scaling.json", ['{"scaling_factor": "1.5"}'])
    assert score(tmp_path).score is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"epoch": 20}, "suspiciously fewer epochs"),
        ({"global_batch_size": 10**6}, "no reference point"),
        ({"lars_opt_momentum": None}, "All 5 runs: the official checker rejects it: lars_opt_mom"),
        ({"opt_name": "adam"}, "no verdict: it has no rules for 'resnet_adam'"),
        ({"submission_status": "x"}, "submission_status breaks the rule: value in ['cloud'"),
        ({"seed": 1}, "the same seed"),
    ],
)
def test_a_set_that_breaks_other_rules_keeps_its_score(tmp_path, options, problem):
    verdict = score(save_set(tmp_path, [10] * 5, **options))
    assert verdict.score == 10
    assert problem in " ".join(verdict.problems)


def test_runs_of_different_benchmarks_make_no_set(tmp_path):
    save(save_set(tmp_path, [10] * 4) / "result_4.txt", training(benchmark="ssd"))
    verdict = score(tmp_path)
    assert not verdict.valid
    assert verdict.problems[0] == "The runs differ in their benchmark: resnet, ssd."


def test_an_aborted_run_that_the_checker_passes_has_no_time(tmp_path):
    [run] = score(save(tmp_path / "log", training(status="aborted"))).runs
    assert (run["compliant"], run["converged"], run["minutes"]) == (True, False, None)


def test_a_garbled_line_fails_the_log_even_if_no_rule_reads_its_key(tmp_path):
    [run] = score(save(tmp_path / "log", ["a", line(0, "unread")[:-9], *training()])).runs
    assert (run["compliant"], run["minutes"]) == (False, 10)
    assert run["problems"] == ["the official checker rejects it: it cannot parse line 2"]


def test_a_very_long_event_gets_its_verdict(tmp_path):
    lines = training(submission_platform="x" * 2_000_000)  # Hours, for the checker's own reader.
    assert score(save(tmp_path / "log", lines)).runs[0]["compliant"] is True


def test_too_many_events_for_the_checker_leave_the_time_standing(tmp_path, monkeypatch):
    monkeypatch.setattr(compliance, "MAX_EXCERPT_BYTES", 1000)
    [run] = score(save(tmp_path / "log", training())).runs
    assert (run["compliant"], run["minutes"]) == (None, 10)


def test_a_log_cannot_point_the_checker_at_a_rule_file_of_its_own(tmp_path):
    save(tmp_path / "own_common.yaml", [f"- BEGIN: {{CODE: \"open('{tmp_path}/ran', 'w')\"}}"])
    division = "../" * 30 + f"{tmp_path}/own"
    [run] = score(save(tmp_path / "log", training(submission_division=division))).runs
    assert run["compliant"] is None
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("folder", "at", "asked", "expected"),
    [
        ("a", 0, None, ("4.0", "inferred from the date 2024-04-24")),
        ("a", -3 * 10**7, None, ("3.0", "inferred from the date 2023-05-13")),
        ("a", 10**8, None, ("4.0", "inferred as the latest that fits the log")),
        ("results_v2.1", 0, None, ("2.1", "inferred from the folder results_v2.1")),
        ("results_v5.0", 0, None, ("4.0", "inferred from the date 2024-04-24")),
        ("results_v2.1", 0, "3.1", ("3.1", "as given")),
    ],
)
def test_the_round(tmp_path, folder, at, asked, expected):
    assert score(save(tmp_path / folder / "log", training(at=at)), asked).round == expected


def test_a_log_that_a_restart_appended_to_has_no_time(tmp_path):
    assert "several runs" in problem_of(training()[:-3] + training(at=5000))
    assert problem_of([each for each in training() for _ in range(8)]) is None


@pytest.mark.parametrize("name", ["run{}.log", "run{}/train.log", "result_{}_again.txt"])
def test_a_set_under_other_names_and_among_other_files(tmp_path, name):
    def scores():
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        return [v.score for paths in ([tmp_path], files) for v in scoring.score(paths)]

    for n, minutes in enumerate([10, 11, 12, 13]):
        lines = training(minutes, at=n * 1000, submission_division="open")
        save(tmp_path / name.format(n), lines)
    save(tmp_path / "notes.txt", ["Not a run."])
    assert scores() == [None, None]
    save(tmp_path / name.format(4), training(14, at=5000, submission_division="open"))
    assert scores() == [12, 12]


def test_a_run_that_died_before_its_first_event_counts_and_a_backup_does_not(tmp_path):
    for n, minutes in enumerate([10, 11, 12, 13]):
        save(tmp_path / f"{n}.log", training(minutes, at=n * 1000, submission_division="open"))
    save(tmp_path / "4.log", [])
    (tmp_path / "0.log.bak").write_bytes((tmp_path / "0.log").read_bytes())
    scaling = save(tmp_path / "elsewhere/scaling.json", ['{"scaling_factor": 2}'])
    assert scoring.score([*tmp_path.glob("*.log*"), scaling])[0].score == 24
    assert scoring.score([tmp_path, tmp_path / "typo"])[0].score is None


def test_every_install_has_the_release_of_the_rules_that_a_clone_pins():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pin = compliance.version().replace(" ", "==")
    assert pin in project["dependencies"]
    assert pin in (ROOT / "requirements.txt").read_text().split()
