"""A refusal names another implementation only if that takes the run."""

import pytest

BERT = ["--benchmarks=mlperf", "--mlperf_benchmark=bert", "--project=lab", "--dry_run"]


@pytest.mark.parametrize("implementation", ["ours", "nvidia"])
def test_a_model_that_nothing_trains_on_a_tpu(pkb, implementation):
    said = pkb.refusal(*BERT, "--tpu_type=v3-8", f"--mlperf_implementation={implementation}")
    assert "No shipped implementation trains bert on a TPU" in said


def test_the_implementation_that_has_the_model_is_named(pkb):
    assert "Use --mlperf_implementation=nvidia." in pkb.refusal(*BERT)
    resnet = [*BERT, "--mlperf_benchmark=resnet", "--tpu_type=v3-8"]
    advice = pkb.refusal(*resnet, "--mlperf_implementation=nvidia").rpartition("Use ")[2]
    pkb(*resnet, *advice.strip().rstrip(".").split())
