"""Samples from published LoadGen logs."""

from types import SimpleNamespace

import pytest

from accelbench import errors
from accelbench.benchmarks.inference import report
from tests.mlperf import logs


def _spec():
    return SimpleNamespace(run_labels={"comparable": True}, timed=None)


def _case(corpus, ending):
    [folder] = {path.parent for path in corpus.rglob(f"*{ending}/mlperf_log_*.txt")}
    return folder


@pytest.mark.parametrize(
    ("case", "metric", "value", "unit", "seconds", "rate"),
    [
        ("x1-trt-ssd-mobilenet-offline", "throughput", 43089.9, "samples per second", 784, 43090),
        ("pciex1-trt-ssd-mobilenet-singlestream", "latency", 0.331458, "ms", 600, 3100),
        ("16gbx1-resnet50-multistream", "latency", 1.482812, "ms", 600, 5449),
        ("t-llama2-70b-99-server", "throughput", 21605.79, "tokens per second", 2674, 73.5),
    ],
)
def test_a_valid_run_gives_its_score_and_its_timed_part(
    corpus, case, metric, value, unit, seconds, rate
):
    spec = _spec()
    found = {each.metric: each for each in report.samples(spec, _case(corpus, case))}

    assert (found[metric].value, found[metric].unit) == (pytest.approx(value), unit)
    assert spec.timed.end - spec.timed.start == pytest.approx(seconds, abs=1)
    assert spec.timed.samples_per_second == pytest.approx(rate, rel=0.05)


def test_an_invalid_run_gives_its_reason_and_no_figure(corpus):
    spec, found = _spec(), []
    with pytest.raises(errors.Benchmarks.RunError, match="INVALID: its tail latency was over"):
        found += report.samples(spec, _case(corpus, "bert-99-server-test01"))

    assert [(each.metric, each.value) for each in found] == [("valid", 0)]
    assert spec.timed.samples_per_second is None


def test_missing_logs_are_an_error(tmp_path):
    with pytest.raises(errors.Benchmarks.RunError, match="left no logs"):
        list(report.samples(_spec(), tmp_path))


def test_accuracy_under_the_target_fails_only_where_it_is_judged(tmp_path):
    (path := tmp_path / "accuracy.txt").write_text("accuracy=75.000%, good=3, total=4\n")

    [sample] = report.accuracy(path, "resnet50", is_judged=False)
    assert (sample.metric, sample.value, sample.unit) == ("accuracy", 75, "%")
    with pytest.raises(errors.Benchmarks.RunError, match=r"75, under 75\.695"):
        list(report.accuracy(path, "resnet50", is_judged=True))


@pytest.mark.parametrize(
    ("model", "round_name", "written", "cause"),
    [
        ("3d-unet", "1.0", "Accuracy: mean = 0.85", None),
        ("3d-unet", "3.0", "Accuracy: mean = 0.85", r"under 0\.853083"),
        ("bert", "3.0", '{"exact_match": 83.0, "f1": 90.1}', None),
        ("bert-99.9", "3.0", '{"exact_match": 83.0, "f1": 90.1}', r"under 90\.783126"),
        ("bert", "3.0", '{"exact_match": 83.0}', "has no f1"),
        ("bert", "3.0", "Traceback", "holds no accuracy figure"),
    ],
)
def test_accuracy_is_held_to_its_rounds_target(tmp_path, model, round_name, written, cause):
    samples = report.accuracy(logs.save(tmp_path / "accuracy.txt", [written]), model, round_name)
    if cause:
        given = []
        with pytest.raises(errors.Benchmarks.RunError, match=cause):
            given.extend(samples)
        assert [each.value for each in given if each.metric == "valid"] == [0] * bool(given)
    else:
        assert list(samples)[-1].metric in ("f1", "mean_dice")


def test_the_latency_of_a_run_that_counts_tokens_is_that_of_a_whole_query(tmp_path):
    first_token = (
        "90.0th first token percentile latency (ns) : 600\n"
        " * Early stopping 90.0th percentile estimate: 700"
    )
    logs.save(tmp_path / report.SUMMARY, logs.summary("SingleStream", first_token))
    found = {each.metric: each.value for each in report.samples(_spec(), tmp_path)}
    assert found["latency"] == found["latency_p90"] == pytest.approx(0.005)
