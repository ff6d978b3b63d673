import json
import os
import signal
import time

import pytest

from accelbench.results import night
from accelbench.results.history.store import History
from tests.driver import ROOT
from tests.lab.waiting import wait_until
from tests.results.history.made import DAY, START, sample

pytestmark = pytest.mark.slow

MODULE = """
flags.DEFINE_enum("way", "fine", ["fine", "fails", "refused", "slow"], "How it goes.")
def CheckPrerequisites(config):
    if FLAGS.way == "refused":
        raise errors.Config.InvalidValue("it cannot work")
def Run(spec):
    note(FLAGS.way)
    spec.vms[0].RemoteCommand({"fails": "false", "slow": "sleep 300"}.get(FLAGS.way, "true"))
    return [Sample("speed", 42, "samples/sec")]
"""


def suite(pkb, *ways):
    module, _ = pkb.module(MODULE)
    runs = [{"probe": {"flags": {"way": way}}} for way in ways]
    config = pkb.write("suite.yaml", {"flags": {"cloud": "Local"}, "benchmarks": runs})
    return ["nightly", module, f"--benchmark_config_file={config}", "--format=json"]


def outcomes(done):
    return [(entry["status"], entry["detail"]) for entry in json.loads(done.stdout)["entries"]]


def test_a_run_that_fails_or_is_refused_stops_no_other(pkb):
    done = pkb(*suite(pkb, "refused", "fails", "fine"), "--junit_path=junit.xml", status=1)
    refused, failed, fine = outcomes(done)
    assert (refused, failed[0], fine) == (
        ("FAILED", "it cannot work"),
        "FAILED",
        ("SUCCEEDED", None),
    )
    for name in ("report.html", "summary.md"):
        assert "it cannot work" in (pkb.run_folder / name).read_text()
    assert "it cannot work" in (pkb.folder / "junit.xml").read_text()


def test_nor_does_a_run_on_a_cloud_that_has_no_provider(pkb):
    flags = suite(pkb)
    runs = [{"probe": {"flags": {"cloud": cloud}}} for cloud in ("Azure", "Local")]
    pkb.write("suite.yaml", {"benchmarks": runs})
    (status, detail), fine = outcomes(pkb(*flags, status=1))
    assert (status, fine) == ("FAILED", ("SUCCEEDED", None))
    assert "cannot make machines on Azure" in detail


def test_a_first_night_says_that_it_cannot_judge(pkb):
    assert "TOO FEW NIGHTS" in pkb(*suite(pkb, "fine")[:-1]).stdout


def test_the_deadline_stops_the_run_in_hand_and_leaves_out_the_rest(pkb):
    slow, rest = outcomes(pkb(*suite(pkb, "slow", "fine"), "--deadline_minutes=0.1", status=1))
    assert "--deadline_minutes" in slow[1]
    assert rest == ("LEFT_OUT", "The deadline had passed.")


def test_a_second_night_of_a_suite_does_not_start_and_a_signal_still_leaves_a_report(pkb):
    flags = suite(pkb, "slow", "fine")
    first = pkb.start(*flags)
    wait_until(lambda: "slow" in pkb.notes())
    second = json.loads(pkb(*flags, status=1).stdout)
    assert (second["entries"], second["problems"][0][:21]) == ([], "The night did not run")
    first.send_signal(signal.SIGTERM)
    assert [status for status, _ in outcomes(pkb.finish(first, status=1))] == ["FAILED", "LEFT_OUT"]
    assert "stopped by a signal" in (pkb.run_folder / "summary.md").read_text()


def test_a_signal_before_the_first_run_is_announced_too(pkb, webhook):
    flags = suite(pkb, "fine")
    pkb.module(MODULE + "def GetConfig(config): os.kill(os.getpid(), 15); return config")
    done = pkb(*flags, f"--webhook_url={webhook.url}", status=1)
    assert outcomes(done) == [("LEFT_OUT", "The night was stopped.")]
    [body] = webhook.bodies
    assert "stopped by a signal" in body


def test_a_regression_is_told_to_the_suite_that_ran_it(pkb):
    flags, first = suite(pkb, "fine"), (time.time() - START) // DAY - 14
    with History(pkb.folder / "h.db") as history:
        for name in ("suite", "other", "nobody"):
            for number, speed in enumerate([100] * 10 + [90] * 4):
                uri = f"{name}{number}"
                history.add([sample(first + number, speed, run=f"{uri}-0", test=name)])
                if name != "nobody" and number < 13:  # The last run was made by hand.
                    history.note(night.BEGUN, uri, {"suite": name})
                    history.note(night.KIND, uri, vars(night.Night(name, uri, 0)))
    done = json.loads(pkb(*flags, "--history_db=h.db", status=3).stdout)
    assert sorted(alert["test"] for alert in done["alerts"]) == ["nobody", "suite"]
    assert len(done["new_alerts"]) == 2, "The other suite's must still be new when it runs."
    assert "3 regressions" in (pkb.run_folder / "summary.md").read_text()


def test_a_damaged_history_fails_the_night_and_costs_no_result(pkb):
    pkb.write("h.db", "no database" * 20)
    done = json.loads(pkb(*suite(pkb, "fine"), "--history_db=h.db", status=1).stdout)
    assert ["is damaged" in problem for problem in done["problems"]] == [True]
    assert pkb.values("speed") == [42]


def test_a_night_that_takes_an_earlier_run_uri_gets_its_own_report(pkb):
    pkb(*suite(pkb, "refused"), "--run_uri=same", status=1)
    pkb(*suite(pkb, "fine"), "--run_uri=same")
    assert "1 of 1 run succeeded" in (pkb.run_folder / "summary.md").read_text()


def test_local_commands_do_not_get_the_webhooks_address(pkb, webhook):
    flags = suite(pkb, "fine")
    pkb.module('def Run(spec): note(spec.vms[0].RemoteCommand("env")[0])')
    pkb.write("suite.yaml", {"flags": {"cloud": "Local"}, "benchmarks": ["probe"]})
    pkb(*flags, env=os.environ | {"ACCELBENCH_WEBHOOK_URL": webhook.url, "OTHER": "seen"})
    assert "OTHER=seen" in pkb.notes()
    assert webhook.url not in (pkb.run_folder / "pkb.log").read_text() + "".join(pkb.notes())
    assert len(webhook.bodies) == 1
    pkb(*flags[1:-1], env=os.environ | {"ACCELBENCH_WEBHOOK_URL": webhook.url})  # No night.
    assert webhook.url not in "".join(pkb.notes())


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/nightly/*")), ids=lambda path: path.name)
def test_the_shipped_suites_plan(pkb, path):
    flags = [f"--benchmark_config_file=nightly/{path.name}", "--project=p", "--format=json"]
    runs = json.loads(pkb("nightly", *flags, "--dry_run").stdout)["runs"]
    assert len(runs) > 2
    assert None not in [run["max_cost_usd"] for run in runs]
