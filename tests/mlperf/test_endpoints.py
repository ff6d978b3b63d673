"""What the endpoints client leaves, in files of our own making."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench.mlperf import scoring
from tests.mlperf.logs import save

LOADS = {
    "Offline": {"type": "max_throughput"},
    "Server": {"type": "poisson", "target_qps": 10.0},
    "SingleStream": {"type": "concurrency", "target_concurrency": 1},
}


def series(ms):
    return {
        "min": ms * 1e5,
        "max": ms * 2e6,
        "avg": ms * 5e5,
        "percentiles": {"99.0": ms * 9e5, "90.0": ms * 7e5, "50.0": ms * 4e5},
        "early_stopping_percentiles": {"99.0": ms * 1e6, "90.0": ms * 8e5, "50.0": None},
    }


def summary(scenario="Server", **changes):
    return {
        "n_samples_issued": 7000,
        "n_samples_completed": 7000,
        "n_samples_failed": 0,
        "duration_ns": 700 * 10**9,
        "complete": True,
        "ttft": series(1800),
        "tpot": series(50),
        "latency": series(10_000),
        "qps": 9.5,
        "tps": 30_000.25,
        "run_config": {"load_pattern": LOADS[scenario]},
    } | changes


def report(found):
    pattern = ", ".join(f"{k}={v}" for k, v in found["run_config"]["load_pattern"].items())
    yield "----------------- Summary -----------------"
    if not found["complete"]:
        yield "WARNING: run was interrupted (SIGTERM/SIGINT)"
    yield from ("Run config:", f"  load_pattern: {pattern}")
    for word in ("issued", "completed", "failed"):
        yield f"Total samples {word}: {found[f'n_samples_{word}']}"
    yield f"Duration: {found['duration_ns'] / 1e9:.2f} seconds"
    yield from (f"QPS: {found['qps']:.2f}", f"TPS: {found['tps']:.2f}")
    for heading in ("TTFT", "TPOT", "Latency"):
        if not (times := found[heading.lower()]):
            continue
        yield f"{heading}:"
        for label, key in (("Min", "min"), ("Max", "max"), ("Avg.", "avg")):
            yield f"  {label}: {times[key] / 1e6:.2f} ms"
        for title, key in (
            ("Percentiles", "percentiles"),
            ("Early-stopping percentile estimates", "early_stopping_percentiles"),
        ):
            yield f"\n  {title}:"
            for name, ns in times[key].items():
                yield f"  {name:>6}: {f'{ns / 1e6:.2f}' if ns else 'N/A'} ms"
    yield "----------------- End of Report -----------------"


@pytest.fixture(params=["json", "report", "both"])
def score(request, tmp_path):
    def scored(folders, found, *scores):
        folder = tmp_path / folders
        if request.param != "report":
            save(folder / "performance/result_summary.json", [json.dumps(found, indent=2)])
        if request.param != "json":
            save(folder / "report.txt", report(found))
        if scores:
            sets = [{"dataset_name": f"set{n}", "score": each} for n, each in enumerate(scores)]
            save(folder / "accuracy/accuracy_results.json", [json.dumps({"accuracy_scores": sets})])
        [verdict] = scoring.score([tmp_path])
        return verdict

    return scored


@pytest.mark.parametrize(
    ("model", "scenario", "expected"),
    [
        ("deepseek-r1", "Server", (30_000.25, "tokens/s")),
        ("gpt-oss-120b", "Offline", (30_000.25, "tokens/s")),
        ("qwen3-vl-235b-a22b", "Server", (9.5, "samples/s")),
        ("qwen3-vl-235b-a22b", "Offline", (10, "samples/s")),
        ("wan-2.2-t2v-a14b", "SingleStream", (5e9, "ns")),
        ("llama3.1-8b-edge", "SingleStream", (8e9, "ns")),
    ],
)
def test_the_score(score, model, scenario, expected):
    verdict = score(model, summary(scenario))
    assert (verdict.score, verdict.unit) == (pytest.approx(expected[0]), expected[1])
    assert (verdict.benchmark, verdict.round.name, verdict.problems) == (model, "6.1", [])
    assert verdict.details["scenario"] == scenario


@pytest.mark.parametrize(
    ("folders", "changes", "is_valid", "problem"),
    [
        ("deepseek-r1/Server", {"complete": False}, False, "interrupted"),
        ("deepseek-r1/Server", {"n_samples_failed": 71}, False, "71 of its 7,000 samples failed"),
        ("deepseek-r1/Server", {"n_samples_failed": 1}, True, "1 of its 7,000 samples failed"),
        ("deepseek-r1/Server", {"ttft": series(2100)}, False, "2100 ms, and the rules allow 2000"),
        ("deepseek-r1/Server", {"tpot": {}}, False, "did not measure its time per output token"),
        ("llama2-70b-99.9/Server", {}, True, "only LoadGen's results for llama2-70b"),
        ("deepseek-r1/Interactive", {}, False, "1800 ms, and the rules allow 1500"),
        ("qwen3-vl-235b-a22b/Interactive", {}, False, "10000 ms, and the rules allow 1500"),
        ("deepseek-r1/Server", {"duration_ns": 60 * 10**9}, True, "its duration was 60 s"),
    ],
)
def test_what_breaks_the_rules(score, folders, changes, is_valid, problem):
    verdict = score(folders, summary(**changes))
    assert verdict.valid == is_valid
    assert problem in verdict.problems[0]


@pytest.mark.parametrize(
    ("model", "scores", "problem"),
    [
        ("qwen3-vl-235b-a22b", [0.788], None),
        ("qwen3-vl-235b-a22b", [0.78], "f1 is 0.78, under"),
        ("wan-2.2-t2v-a14b", [0.6987], None),
        ("wan-2.2-t2v-a14b", [0.69], "vbench_score is 69, under"),
        ("llama3.1-8b", [{"rouge1": "38.0"}], "rouge1 is 38, under"),
        ("gpt-oss-120b", [0.8, 0.7, 0.9], None),
    ],
)
def test_accuracy(score, model, scores, problem):
    verdict = score(f"{model}/Offline", summary("Offline"), *scores)
    assert len(verdict.details["accuracy"]) == len(scores)
    assert problem in verdict.problems[0] if problem else verdict.problems == []


@pytest.mark.parametrize("whole", [json.dumps(summary()), "\n".join(report(summary()))])
@given(share=st.floats(0, 1))
def test_a_file_cut_anywhere_gives_the_right_score_or_none(tmp_path_factory, whole, share):
    path = save(tmp_path_factory.mktemp("cut") / "saved", [whole[: round(share * len(whole))]])
    [verdict] = scoring.score([path])
    assert verdict.score == 30_000.25 or (verdict.score is None and verdict.problems)


@given(
    key=st.sampled_from(list(summary())),
    value=st.recursive(
        st.none() | st.floats() | st.integers() | st.text(max_size=4),
        lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(list(series(1))), inner),
        max_leaves=3,
    ),
)
def test_any_value_in_the_json_gives_a_verdict(tmp_path_factory, key, value):
    path = save(tmp_path_factory.mktemp("odd") / "saved", [json.dumps(summary(**{key: value}))])
    [verdict] = scoring.score([path])
    assert verdict.score > 0 if verdict.valid else verdict.problems


def test_the_report_gives_the_accuracy_where_nothing_else_does(tmp_path):
    *lines, end = report(summary())
    scored = ["Accuracy:", "  questions: 80.1 (unit=4388, repeats=1, total=4388)"]
    save(tmp_path / "deepseek-r1/report.txt", [*lines, *scored, end])
    assert "exact_match is 80.1, under" in scoring.score([tmp_path])[0].problems[0]
