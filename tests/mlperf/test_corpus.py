"""Published results, against the answers that come with them."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from accelbench.mlperf import dlio, scoring

CORPUS = Path(os.environ.get("ACCELBENCH_CORPUS", ""))
_ANSWERS = CORPUS / "expected.json"
_CASES = json.loads(_ANSWERS.read_bytes()) if _ANSWERS.exists() else []
_VERDICTS = {"pass": True, "fail": False, "crash": None, None: None}
_WRITTEN_TO_DRAFT_RULES = {"train-v6.1-qwen35_397b_grpo-reference-single"}
"""The answers are those of mlperf-logging 4.1.59. The final rules ask for 251 evaluation samples,
where this log has 256, and for the precisions, which it does not give."""

pytestmark = pytest.mark.usefixtures("corpus")


def cases(kind):
    chosen = [case for case in _CASES if case["kind"] == kind]
    return pytest.mark.parametrize("case", chosen or [None], ids=lambda case: case and case["id"])


def long_after_the_first_of_a_round():
    rounds = set()
    for case in (case for case in _CASES if case["kind"] == "training"):
        key = case["expected"]["usage"], case["expected"]["round"]
        yield pytest.param(case, id=case["id"], marks=[pytest.mark.long] * (key in rounds))
        rounds.add(key)


def folder_of(case):
    return CORPUS / os.path.commonpath(Path(path).parent for path in case["paths"])


def close_to(value):
    return value and pytest.approx(value, rel=1e-7)


@pytest.mark.slow
@cases("training")
def test_training(case):
    expected = case["expected"]
    [verdict] = scoring.score([folder_of(case)])
    assert (verdict.kind, verdict.benchmark) == ("training", expected["benchmark"])
    assert verdict.score == close_to(expected["score_minutes"])
    runs = {os.path.relpath(run["file"], CORPUS): run for run in verdict.runs}
    assert len(runs) == len(expected["runs"])
    for wanted in expected["runs"]:
        run = runs[wanted["file"]]
        assert run["converged"] == bool(wanted["converged"])
        assert run["minutes"] == close_to(wanted["elapsed_minutes"] if run["converged"] else None)
        is_outdated = case["id"] in _WRITTEN_TO_DRAFT_RULES
        assert run["compliant"] == (not is_outdated and _VERDICTS[wanted.get("official_checker")])
    if any(run["converged"] and run["compliant"] is False for run in verdict.runs):
        assert any("official checker rejects" in problem for problem in verdict.problems)
    elif verdict.valid and all(run["converged"] and run["compliant"] for run in verdict.runs):
        assert verdict.problems == []
    if "passed" in (reference := expected.get("official_rcp", {})):
        assert verdict.details["reference_convergence"] == pytest.approx(reference)
    assert verdict.round.name == expected["round"]


@pytest.mark.slow
@pytest.mark.parametrize("case", list(long_after_the_first_of_a_round()) or [None])
def test_the_checker_says_the_same_of_a_whole_log_as_of_our_excerpt(case, tmp_path):
    expected = case["expected"]
    [verdict] = scoring.score([CORPUS / path for path in case["paths"]], expected["round"])
    logs = []
    for index, run in enumerate(verdict.runs):
        content = Path(run["file"]).read_bytes()
        logs.append(tmp_path / f"{index}.txt")
        logs[-1].write_bytes(gzip.decompress(content) if run["file"].endswith(".gz") else content)
    program = """
import contextlib, json, sys
from mlperf_logging.compliance_checker import mlp_compliance
usage, ruleset, *logs = sys.argv[1:]
def check(log):
    with contextlib.suppress(Exception), contextlib.redirect_stdout(sys.stderr):
        mlp_compliance.enqueued_configs.clear()
        checker = mlp_compliance.make_checker(usage, ruleset, True, False)
        return checker.check_file(log, f"{usage}_{ruleset}/common.yaml")
print(json.dumps([check(log) for log in logs]))
"""
    command = [sys.executable, "-c", program, expected["usage"], f"{expected['round']}.0", *logs]
    official = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert [run["compliant"] for run in verdict.runs] == official


@cases("inference")
def test_inference(case, tmp_path):
    expected = case["expected"]
    is_valid = expected["validity"] == "VALID"
    [verdict] = scoring.score([folder_of(case)])
    assert (verdict.kind, verdict.details["scenario"]) == ("inference", expected["scenario"])
    assert verdict.score == (expected["score"]["value"] if is_valid else None)
    assert verdict.round.name == expected["round"]
    if is_valid:
        assert verdict.benchmark.startswith(expected["benchmark"])
        assert verdict.problems == []
    else:
        assert "INVALID: it" in verdict.problems[0]
    assert verdict.details.get("accuracy", {}).items() >= (expected.get("accuracy") or {}).items()
    stats = expected["additional_stats"].values()
    figures = {value for group in stats for name, value in group.items() if "(ns)" in name}
    assert figures <= set(verdict.runs[0]["metrics"].values())

    # Each file alone, away from the folder that names its round.
    for name, has_results in (("summary", True), ("detail", expected["detail_format"] == "MLLOG")):
        alone = tmp_path / f"{name}.log"
        alone.write_bytes((folder_of(case) / f"mlperf_log_{name}.txt").read_bytes())
        wanted = pytest.approx(verdict.score, 1e-5, 0.005) if is_valid and has_results else None
        assert scoring.score([alone])[0].score == wanted


@cases("storage")
def test_storage(case):
    expected = case["expected"]
    [verdict] = scoring.score([folder_of(case)])
    [by_file] = scoring.score([CORPUS / path for path in case["paths"]])
    passes = expected.get("valid", expected.get("au_pass", False))
    assert verdict.kind == "storage"
    assert verdict.score == by_file.score
    saved = expected.get("save_checkpoint_io_mean_GB_per_second")
    assert verdict.score == close_to(expected["samples_per_second"] if passes else saved)
    if "runs" in expected:
        assert verdict.problems == []
        assert verdict.details["accelerator"] == expected["accelerator"]
        assert verdict.details["score_deviation"] == close_to(expected["samples_per_second_stdev"])
        assert verdict.details["io_mib_per_second"] == close_to(expected["io_MiB_per_second"])
    if "au_mean_percent" in expected:
        assert verdict.benchmark == expected["workload"]
        assert verdict.runs[0]["utilization_percent"] == close_to(expected["au_mean_percent"])
        is_too_small = any("too small" in problem for problem in verdict.problems)
        assert is_too_small == ((expected["num_files_train"] or 0) < 1000)
        [log] = folder_of(case).glob("*.log*")
        rate = dlio.read_log(log).metrics[dlio.THROUGHPUT]
        assert rate == pytest.approx(expected["samples_per_second"], abs=1e-4)
    if "checkpoint_size_GB" in expected:
        rates = {name: value for name, value in expected.items() if name != "workload"}
        assert verdict.runs[0]["metrics"] == rates
