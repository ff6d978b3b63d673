import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench.mlperf import accuracy, rounds, scoring
from tests.mlperf.logs import line, save, summary

ESTIMATE = " * Early stopping 90th percentile estimate: 5100"
NEW_MULTI_STREAM = summary("MultiStream", "Samples per query : 12")
SERVER = summary(
    "Server", "Scheduled samples per second : 90", stats="Completed samples per second : 80"
)


def score(folder, lines, asked_round=None):
    save(folder / "mlperf_log_summary.txt", lines)
    [verdict] = scoring.score([folder], asked_round)
    return verdict


@pytest.mark.parametrize(
    ("lines", "round_name", "expected"),
    [
        (summary(), "1.0", (1234.5, "samples/s")),
        (summary(headline="Samples per second: 1.2e+06"), None, (1.2e6, "samples/s")),
        (summary(stats="Tokens per second (inferred): 7"), None, (7, "tokens/s")),
        (summary("Single Stream", ESTIMATE), "1.1", (5000, "ns")),
        (summary("SingleStream", ESTIMATE), "2.0", (5100, "ns")),
        (summary("SingleStream", ""), "2.0", (None, "ns")),
        (NEW_MULTI_STREAM, "1.1", (None, "samples/query")),
        ([x for x in NEW_MULTI_STREAM if "Early" not in x], None, (12, "samples/query")),
        (summary("MultiStream", ESTIMATE), None, (5100, "ns")),
        (SERVER, "4.0", (90, "samples/s")),
        (SERVER, "4.1", (80, "samples/s")),
        (summary(headline="Samples per second: 0"), None, (None, "samples/s")),
        (summary(headline="Samples per second: 1,234.5"), None, (None, "samples/s")),
        (summary(headline="Samples per second: 1234,5"), None, (None, "samples/s")),
        (summary(headline="Samples per second: 1e999"), None, (None, "samples/s")),
        ([each.replace(" ", "\xa0") for each in summary()], None, (1234.5, "samples/s")),
    ],
)
def test_the_score_of_each_scenario_and_round(tmp_path, lines, round_name, expected):
    verdict = score(tmp_path, lines, round_name)
    assert (verdict.score, verdict.unit) == expected


def test_an_invalid_run_has_a_reason_and_no_rate(tmp_path):
    verdict = score(tmp_path, summary(unmet="Min duration"))
    assert "less than its minimum duration. LoadGen advises: Ask for more." in verdict.problems[0]
    assert "1234.5" not in str(verdict.as_json())
    assert verdict.runs[0]["metrics"]["latency_p99.9_ns"] == 9000


def test_files_of_different_runs_give_no_score(tmp_path):
    detail = {"effective_scenario": "Offline", "result_validity": "VALID"}
    detail |= {"result_samples_per_second": 999}
    save(tmp_path / "mlperf_log_detail.txt", [line(0, k, v) for k, v in detail.items()])
    verdict = score(tmp_path, summary())
    assert verdict.score is None
    assert "of different runs" in verdict.problems[0]


def test_a_submissions_folders_give_the_model_the_accuracy_and_the_worst_run(tmp_path):
    scenario = tmp_path / "resnet50/Offline"
    save(scenario / "accuracy/accuracy.txt", ["accuracy=75.000%, good=3, total=4"])
    save(scenario / "accuracy/mlperf_log_summary.txt", ["No errors encountered during test."])
    for run, rate in ((1, 20), (2, 10)):
        lines = [
            each.replace("600000", "1000")
            for each in summary(headline=f"Samples per second: {rate}")
        ]
        save(scenario / f"performance/run_{run}/mlperf_log_summary.txt", lines)
    [verdict] = scoring.score([tmp_path])
    assert (verdict.benchmark, verdict.score) == ("resnet50", 10)
    assert verdict.problems == [
        "All 2 runs: its minimum duration was set to 1 s, and the rules ask for 600 s",
        "accuracy_percent is 75, under 75.6954, 99% of the reference's.",
    ]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("mAP=22.912%", {"mAP_percent": 22.912}),
        ('{"exact_match": 83.0, "f1": 90.1}', {"exact_match": 83, "f1": 90.1}),
        ("{'a': '1.5', 'b': np.float64(2.5), 'c': '3 cats'}", {"a": 1.5, "b": 2.5}),
    ],
)
def test_accuracy_reports(tmp_path, written, expected):
    assert accuracy.read(save(tmp_path / "accuracy.txt", [written])) == expected


@given(st.integers(0, len("\n".join(SERVER))))
def test_a_summary_cut_anywhere_gives_the_right_score_or_none(tmp_path_factory, cut):
    verdict = score(tmp_path_factory.mktemp("cut"), ["\n".join(SERVER)[:cut]])
    assert verdict.score == 80 or (verdict.score is None and "no result" in verdict.problems[0])


def test_summaries_that_only_share_a_folder_are_separate_results(tmp_path):
    save(tmp_path / "a.txt", summary())
    save(tmp_path / "b.txt", SERVER)
    assert [verdict.score for verdict in scoring.score([tmp_path])] == [1234.5, 80]


def test_a_detailed_log_cut_in_its_rate_of_tokens_does_not_score_its_samples(tmp_path):
    detail = {"effective_scenario": "Offline", "result_validity": "VALID"}
    detail |= {"result_samples_per_second": 286, "result_inferred_tokens_per_second": 19739}
    detail = {"namespace": "mlperf::logging", **detail}
    path = save(tmp_path / "mlperf_log_detail.txt", [line(0, k, v) for k, v in detail.items()])
    assert scoring.score([tmp_path])[0].score == 19739
    path.write_text(path.read_text()[:-20])
    [verdict] = scoring.score([tmp_path])
    assert verdict.score is None
    assert "cut short" in verdict.problems[0]


def test_a_date_in_another_order_chooses_no_round(tmp_path):
    assert rounds.choose("inference", None, ["2.0", "5.0"], tmp_path, "04/06/2025").name == "5.0"
