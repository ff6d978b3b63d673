"""An `eval_accuracy` that is a loss."""

import json

import pytest

from accelbench.mlperf import rules
from accelbench.results.history.model import Series
from accelbench.results.history.store import History
from accelbench.results.regressions import directions
from tests.results.history.made import sample

DB = "--history_db=h.db"


@pytest.mark.parametrize(
    ("test", "key"),
    [("mlperf", "mlperf_benchmark"), ("mlperf_multiworkers", "model"), ("mlcube", "model")],
)
def test_each_models_direction_is_that_of_its_target(test, key):
    for rule in rules.RULES:
        for target in rule.targets:
            series = Series(test, "eval_accuracy", "", {key: rule.benchmark, "metric": target.part})
            assert directions.of(series) is (target.relation != "<="), rule
            assert directions.of(Series(test, "speed", "samples/sec", series.labels))


@pytest.mark.slow
def test_in_one_history_a_rise_is_bad_for_a_loss_and_good_for_an_accuracy(pkb):
    with History(pkb.folder / "h.db") as history:
        for night, value in enumerate([0.5] * 10 + [0.9] * 4):
            for model in ("resnet", "llama2_70b_lora"):
                names = "eval_accuracy", "", f"{model.replace('_', '')}{night}-x", "mlperf"
                history.add([sample(night, value, *names, mlperf_benchmark=model)])
    found = json.loads(pkb("regressions", DB, "--format=json", status=3).stdout)
    better = {e["labels"]["mlperf_benchmark"]: e["higher_is_better"] for e in found["series"]}
    assert better == {"resnet": True, "llama2_70b_lora": False}
    assert sorted(change["regression"] for change in found["changes"]) == [False, True]
    pkb("compare", "resnet0", "resnet13", "--fail_if_worse=5", DB)
    pkb("compare", "llama270blora0", "llama270blora13", "--fail_if_worse=5", DB, status=3)
    pkb("compare", "llama270blora13", "llama270blora0", "--fail_if_worse=5", DB)
