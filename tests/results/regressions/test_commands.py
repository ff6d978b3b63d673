import json
import shlex

from accelbench.results.history.store import History
from accelbench.results.regressions import alerts
from accelbench.results.regressions.analysis import analyse
from tests.results.history.made import DAY, START, sample

DB = "--history_db=h.db"


def _add(history, speeds):
    for night, speed in enumerate(speeds):
        labels = {"driver": "535" if speed == 100 else "550\x1b[2J", "commit": night}
        history.add([sample(night, speed, **labels), sample(night, 1 / speed, "t", "ms", **labels)])


def test_one_alert_names_the_driver_and_can_be_accepted(pkb):
    with History(pkb.folder / "h.db") as history:
        _add(history, [100] * 10 + [90] * 4)
    found = json.loads(pkb("regressions", DB, "--format=json", status=3).stdout)
    assert [(c["metric"], c["date"], round(c["change_percent"])) for c in found["changes"]] == [
        ("speed", "2023-11-25", -10),
        ("t", "2023-11-25", 11),
    ]
    [alert] = found["alerts"]
    assert "Changed that night: driver from 535 to 550" in alert["detail"]
    assert "commit" not in alert["detail"]
    assert "\x1b" not in pkb("regressions", DB, status=3).stdout
    assert "No open alert" in pkb.refusal("regressions", "accept", "nope", DB)
    pkb("regressions", "accept", alert["key"], DB)
    assert "smallest detectable change is 4.0%" in pkb("regressions", DB).stdout

    compared = pkb("compare", "night0000", "night0013", DB).stdout
    assert "-10.0%  worse" in compared
    assert "driver from 535 to 550?" in compared
    assert "no run nope" in pkb.refusal("compare", "night0000", "nope", DB)


def test_a_regression_that_was_undone_is_closed(tmp_path):
    with History(tmp_path / "h.db") as history:
        _add(history, [100] * 10 + [90] * 5 + [100] * 4)
        found = analyse(history, now=START + 19 * DAY)
    assert [step.is_regression for step in found.assessments[0].steps] == [True, False]
    assert not found.alerts


def test_silence_is_one_alert_until_it_is_accepted_or_old(tmp_path):
    with History(tmp_path / "h.db") as history:
        _add(history, [100] * 10)
        raised = [analyse(history, now=START + day * DAY).alerts for day in (11, 13, 60)]
        assert [[alert.kind for alert in each] for each in raised] == [[], ["silence"], []]
        alerts.accept(history, raised[1][0])
        assert not analyse(history, now=START + 14 * DAY).alerts


def test_models_that_share_a_benchmark_do_not_hide_each_other(tmp_path):
    with History(tmp_path / "h.db") as history:
        for model, speeds in {"resnet": [1000] * 14, "bert": [100] * 10 + [70] * 4}.items():
            for night, speed in enumerate(speeds):
                labels = {"model_name": model, "disk_name": f"d{night}"}
                history.add([sample(night, speed, run=f"{night}-{model}", **labels)])
        [alert] = analyse(history, now=START + 14 * DAY).alerts
    assert alert.series[0].labels["model_name"] == "bert"


def test_a_label_that_splits_a_series_can_be_ignored_and_benchmarks_chosen(pkb):
    with History(pkb.folder / "h.db") as history:
        for night, speed in enumerate([100] * 10 + [90] * 4):
            history.add([sample(night, speed, ticket=night), sample(night, speed, test="other")])
    assert "too short for 14 series" in pkb("regressions", DB, "--benchmarks=bench").stdout
    assert "no results of bnch" in pkb.refusal("regressions", DB, "--benchmarks=bnch")
    joined = DB, "--ignore_labels=ticket"
    pkb("regressions", "accept", "all", "--benchmarks=other", *joined)
    found = json.loads(pkb("regressions", *joined, "--format=json", status=3).stdout)
    assert [alert["test"] for alert in found["alerts"]] == ["bench"]
    printed = shlex.split(found["alerts"][0]["detail"].partition(": pkb ")[2])
    assert pkb(*printed, cwd="/").stdout.count("Accepted") == 1
    assert "No regression is open" in pkb("regressions", *joined).stdout


def test_compare_pairs_other_hardware_and_does_not_trust_a_failed_run(pkb):
    with History(pkb.folder / "h.db") as history:
        history.add([sample(0, 100, run="a"), sample(0, 200, run="b", machine_type="a3")])
        history.add([sample(1, 50, run="c"), sample(1, 1, "Run Failed", "Run Failed", run="c")])

    def row(other):
        [only] = json.loads(pkb("compare", "a", other, DB, "--format=json").stdout)["metrics"]
        return only["change_percent"], only["verdict"], only["differences"]

    assert row("b") == (100, "better, noise unknown", {"machine_type": ["a2-highgpu-1g", "a3"]})
    assert row("c") == (-50, "not trusted", {})
