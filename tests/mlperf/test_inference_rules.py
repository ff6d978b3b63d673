"""Each round's models, scores and limits. The figures are those of the official checker."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accelbench.mlperf import accuracy, inference_rules, rounds, scoring
from tests.mlperf.logs import line, save, summary

RATES = "Completed samples per second : 80\nCompleted tokens per second: 7000"
SERVER = summary("Server", "Scheduled samples per second : 90", stats=RATES)
OFFLINE = summary(stats="Tokens per second: 7000")
ESTIMATES = (
    " * Early stopping 90.0th percentile estimate: 5100\n"
    " * Early stopping 99.0th percentile estimate: 8000"
)
SINGLE_STREAM = summary("SingleStream", ESTIMATES, stats="QPS w/o loadgen overhead : 250.5")
LLAMA = "{'rouge1': 44.5, 'rouge2': 22.1, 'rougeL': 28.7, 'tokens_per_sample': %s}"


def score(root, folders, lines, asked_round=None, report=None):
    save(root / folders / "performance/run_1/mlperf_log_summary.txt", lines)
    if report:
        save(root / folders / "accuracy/accuracy.txt", [report])
    [verdict] = scoring.score([root], asked_round)
    return verdict


def test_a_model_has_one_row_in_a_round_and_every_round_has_a_seed():
    published = list(rounds.PUBLISHED["inference"])
    assert list(inference_rules.ROUND_OF_SEED.values()) == published
    for model in inference_rules.MODELS:
        having = inference_rules.benchmark_in([model.name]).rounds
        assert having == rounds.between("inference", having[0], having[-1])
        assert {model.first_round, model.last_round} <= set(published)
        assert accuracy.limits(model)


@pytest.mark.parametrize(
    ("folders", "lines", "round_name", "expected"),
    [
        ("llama2-70b-99/Server", SERVER, "4.0", (80, "samples/s")),
        ("llama2-70b-99/Server", SERVER, "4.1", (7000, "tokens/s")),
        ("llama2-70b-interactive-99.9/Server", SERVER, "5.0", (7000, "tokens/s")),
        ("deepseek-r1/Interactive", SERVER, "6.1", (7000, "tokens/s")),
        ("gptj-99/Offline", OFFLINE, "4.0", (1234.5, "samples/s")),
        ("gptj-99/Offline", OFFLINE, "4.1", (7000, "tokens/s")),
        ("whisper/Offline", OFFLINE, "5.1", (7000, "tokens/s")),
        ("qwen3-vl-235b-a22b/Offline", OFFLINE, "6.0", (1234.5, "samples/s")),
        ("llama3_1-8b-edge/SingleStream", SINGLE_STREAM, "5.1", (5000, "ns")),
        ("resnet50/SingleStream", SINGLE_STREAM, "5.1", (5100, "ns")),
        ("resnet50/Offline", SINGLE_STREAM, "5.1", (250.5, "samples/s")),
        ("resnet50/MultiStream", SINGLE_STREAM, "5.1", (8 * 8000, "ns")),
    ],
)
def test_the_score_of_a_model_in_a_round(tmp_path, folders, lines, round_name, expected):
    verdict = score(tmp_path, folders, lines, round_name)
    assert (verdict.score, verdict.unit, verdict.problems) == (*expected, [])
    assert verdict.benchmark == folders.partition("/")[0]


def test_the_first_tokens_estimate_is_never_the_score_of_a_detailed_log(tmp_path):
    detail = {"effective_scenario": "SingleStream", "result_validity": "VALID"}
    detail |= {"requested_use_token_latencies": True, "early_stopping_met": True}
    detail |= {"early_stopping_latency_ss": 7e6, "result_90.00_percentile_latency_ns": 55e6}
    path = save(tmp_path / "log", [line(0, key, value) for key, value in detail.items()])
    assert scoring.score([path])[0].score == 55e6


def test_a_language_model_that_counted_no_tokens(tmp_path):
    verdict = score(tmp_path, "gpt-oss-120b/Offline", summary())
    assert (verdict.score, verdict.unit) == (1234.5, "samples/s")
    assert "not in MLPerf's unit" in verdict.notes[0]
    detail = {"effective_scenario": "Offline", "result_validity": "VALID"}
    detail |= {"requested_use_token_latencies": False}
    folder = tmp_path / "gpt-oss-120b/Offline/performance/run_1"
    save(folder / "mlperf_log_detail.txt", [line(0, k, v) for k, v in detail.items()])
    assert "not set to count tokens" in scoring.score([tmp_path])[0].problems[0]


@pytest.mark.parametrize(
    ("folders", "round_name", "report", "problem"),
    [
        ("3d-unet-99.9/Offline", "1.1", "Accuracy: mean = 0.855, whole tumor = 0.9", None),
        ("3d-unet-99.9/Offline", "2.0", "Accuracy: mean = 0.862", "under 0.86244"),
        ("3d-unet-99.9/Offline", "2.1", "Accuracy: mean = 0.862", None),
        ("3d-unet-99.9/Offline", "5.1", "Accuracy: mean = 0.855", "under 0.86083"),
        ("3d-unet-99/Offline", "5.1", "Accuracy: mean = 0.855", None),
        ("resnet50/Offline", "6.1", "accuracy=75.6954%, good=1, total=2", None),
        ("llama2-70b-99/Offline", "5.0", LLAMA % 294, None),
        ("llama2-70b-99/Offline", "5.0", LLAMA % 265, "under 265.005"),
        ("llama2-70b-99/Offline", "5.0", LLAMA % 324, "over the limit of 323.895"),
        ("llama2-70b-99/Offline", "6.1", LLAMA % 294, "6.1 does not have llama2-70b-99"),
        ("llama2-70b-99/Offline", "5.0", "{'rouge1': 44.5}", "no rouge2, rougeL, tokens_per"),
        ("stable-diffusion-xl/Offline", "4.1", "{'FID_SCORE': '24', 'CLIP_SCORE': '31.7'}", "FID"),
        ("gpt-oss-120b/Offline", "6.0", "'exact_match': 83.250", None),
        ("gpt-oss-120b/Offline", "6.0", "'exact_match': 82.2", "under 82.2987"),
        ("yolo-95/Offline", "6.0", "mAP=51.000%", None),
        ("yolo-99/Offline", "6.0", "mAP=51.000%", "under 52.866"),
        ("qwen3-vl-235b-a22b/Interactive", "6.1", '{"f1": 0.781}', None),
        ("qwen3-vl-235b-a22b/Offline", "6.1", '{"f1": 0.781}', "under 0.782397"),
        ("dlrm-v3/Offline", "6.0", "metric/lifetime_gauc/rating: 0.78", "under 0.78584"),
        ("rgat/Offline", "5.0", '{"accuracy": 0.725, "count": 9}', None),
        ("rgat/Offline", "5.0", "accuracy=71.000%, good=71, total=100", "0.71, under 0.721314"),
        ("pointpainting/Offline", "5.0", "{'Car': 0.6, 'Total': 0.5419}", "under 0.5419575"),
        ("whisper/Offline", "5.1", "Word Error Rate: 3.1%, accuracy=96.9%", "under 96.953571"),
        ("e2e-rag-db/Offline", "6.1", "Accuracy: 97.5", "under 98."),
        ("open/us/results/box/resnet50/Offline", "5.1", "accuracy=60.000%", None),
    ],
)
def test_accuracy_limits(tmp_path, folders, round_name, report, problem):
    served = summary("Server", "Completed samples per second : 90")
    lines = served if folders.endswith("Interactive") else summary()
    lines = [each for each in lines if round_name >= "2.0" or "Early stopping" not in each]
    problems = score(tmp_path, folders, lines, round_name, report).problems
    assert problem in problems[0] if problem else problems == []


@pytest.mark.parametrize(
    ("folders", "figure", "problem"),
    [
        ("llama3.1-8b/Server", "99.00 percentile first token latency (ns) : 600000000", None),
        ("llama3.1-8b/Interactive", "99.00 percentile first token latency (ns) : 6e8", "500 ms"),
        ("deepseek-r1/Server", "tpot_latency (ns): 90000000", "ask for 80 ms"),
        ("retinanet/Server", "target_latency (ns): 100000000", None),
        ("retinanet/Server", "target_latency (ns): 101000000", "ask for 100 ms"),
    ],
)
def test_latency_bounds(tmp_path, folders, figure, problem):
    problems = score(tmp_path, folders, [*SERVER, figure], "6.0").problems
    assert problem in problems[0] if problem else problems == []


def test_the_seed_tells_the_round(tmp_path):
    lines = [*SERVER, "sample_index_rng_seed : 198141574272810017"]
    verdict = score(tmp_path, "resnet50/Server", lines)
    assert (verdict.round.name, verdict.score) == ("4.0", 90)


@given(st.integers(0, len(LLAMA % 294)))
def test_an_accuracy_report_cut_anywhere_passes_only_with_all_its_figures(tmp_path_factory, cut):
    report = (LLAMA % 294)[:cut] or " "
    root = tmp_path_factory.mktemp("cut")
    problems = score(root, "llama2-70b-99/Offline", OFFLINE, "5.0", report).problems
    assert (problems == []) == (": 294" in report)
