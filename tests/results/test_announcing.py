"""Webhooks and JUnit XML."""

import json
import logging
import socket
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from accelbench.config.invocation import Invocation
from accelbench.config.secrets import Secret
from accelbench.results import junit, notify
from accelbench.results.history.model import Point, Series
from accelbench.results.night import Entry, Night
from accelbench.results.regressions.model import Alert, Analysis, Assessment
from tests.lab.waiting import wait_until
from tests.lab.webhook import SILENCE, TOKEN

ODD = '<!channel> <@U1> @here _@all a@b.c <script> ]]> & "q" \x1b[2J \udc80'
NEW = Alert("regression", "k1", "mlperf", "mlperf: speed fell 8%", [f"driver {ODD}"], ())
OLD = Alert("silence", "k2", "nccl", "nccl: silent", ["Since Monday."], ())
ANALYSIS = Analysis(
    [
        Assessment(Series(test, "speed", "", {}), True, 9, Point(0, 1, "r"), (), detectable)
        for test, detectable in (("mlperf", 2), ("mnist", 2), ("resnet", None))
    ],
    (),
    [NEW, OLD],
)
NIGHT = Night(
    "gpu",
    "abc",
    0,
    budget_usd=10,
    entries=[
        Entry("mlperf", "mlperf", "SUCCEEDED", seconds=60, cost_usd=2),
        Entry("mlperf", "mlperf", "SUCCEEDED", seconds=30, cost_usd=1, is_rerun=True),
        Entry(f"nccl {ODD}", "nccl", "FAILED", "No capacity.\nTried 3 zones."),
        Entry("dlio", "dlio", "LEFT_OUT", "No budget."),
    ],
    problems=["The sweep failed."],
    new_alerts=["k1"],
)


@pytest.fixture(autouse=True)
def pauses(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    taken = []
    monkeypatch.setattr(notify, "time", SimpleNamespace(sleep=taken.append))
    yield taken
    assert not [each for each in caplog.get_records("call") if TOKEN in each.getMessage()]


def send(address, night=NIGHT, analysis=ANALYSIS, **flags):
    problems = notify.send(
        Invocation(webhook_url=address and Secret(address), **flags), night, analysis
    )
    assert TOKEN not in "".join(problems)
    return problems


def test_a_chat_message_says_what_happened_and_pings_nobody(webhook):
    assert send(webhook.url) == []
    text = json.loads(webhook.bodies[0])["text"]
    assert text.startswith("accelbench gpu: 1 new alert, 1 open alert, 1 problem, 2 of 4 runs")
    for part in ("driver &lt;!channel&gt;", "No capacity.", "dlio: No budget.", "$3.00 of $10.00"):
        assert part in text
    assert "a@b.c" in text
    assert not [each for each in ("<", "@here", "@all", "@U1", "\x1b") if each in text]


@pytest.mark.parametrize("style", ["slack", "json"])
def test_details_are_told_once(webhook, style):
    for night in (NIGHT, replace(NIGHT, new_alerts=[])):
        send(webhook.url, night, webhook_style=style)
    assert [("driver" in body, NEW.title in body) for body in webhook.bodies] == [
        (True, True),
        (False, True),
    ]


def test_json_holds_the_text_as_it_is(webhook, monkeypatch):
    monkeypatch.setenv("ACCELBENCH_WEBHOOK_URL", f"{webhook.url}\n")
    assert send(None, webhook_style="json") == []
    document = json.loads(webhook.bodies[0])
    assert document["new_alerts"][0]["detail"].startswith(NEW.sentences[0][:-1])
    assert (document["cost_usd"], len(document["entries"])) == (3, 4)


def test_a_dreadful_night_still_fits_in_a_message(webhook):
    send(webhook.url, replace(NIGHT, problems=["x" * 5000] * 100), None)
    text = json.loads(webhook.bodies[0])["text"]
    assert len(text) < 10_000
    assert "and 92 more" in text


def test_a_busy_webhook_is_given_the_time_it_asks_for_within_reason(webhook, pauses):
    webhook.replies = [(429, {"Retry-After": "7"}), (429, {"Retry-After": "3600"})]
    assert send(webhook.url) == []
    assert (pauses, len(webhook.bodies)) == ([7, 30], 1)


@pytest.mark.parametrize(
    ("reply", "tries", "cause"),
    [
        ((500, {"Retry-After": "Fri, 01 Jan 2100 00:00:00 GMT"}), 3, "status 500"),
        ((404, {}), 1, "status 404"),
        ((302, {"Location": "/elsewhere"}), 1, "status 302"),
        (SILENCE, 3, "did not answer"),
    ],
)
def test_failures_are_reported_without_the_address(webhook, monkeypatch, reply, tries, cause):
    if reply == SILENCE:
        monkeypatch.setattr(notify, "_TIMEOUT_SECONDS", 0.05)
    webhook.replies = [reply] * 3
    [problem] = send(webhook.url)
    assert cause in problem
    wait_until(lambda: webhook.tries == tries)


def test_addresses_that_lead_nowhere(monkeypatch):
    assert send(None) == []
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        [problem] = send(f"http://127.0.0.1:{closed.getsockname()[1]}/{TOKEN}")
    assert "could not be reached" in problem
    monkeypatch.setenv("ACCELBENCH_WEBHOOK_URL", TOKEN)
    assert "ACCELBENCH_WEBHOOK_URL must be an address" in send(None)[0]


def test_junit_has_a_case_for_each_run_and_each_benchmark(tmp_path):
    junit.write(tmp_path / "new/night.xml", NIGHT, ANALYSIS)
    root = ElementTree.parse(tmp_path / "new/night.xml").getroot()
    shown = ODD.replace("\x1b", "?").replace("\udc80", "?")
    assert [
        (case.get("classname"), case.get("name"), *(each.tag for each in case))
        for case in root.iter("testcase")
    ] == [
        ("gpu.runs", "mlperf"),
        ("gpu.runs", "mlperf (again)"),
        ("gpu.runs", f"nccl {shown}", "failure"),
        ("gpu.runs", "dlio", "skipped"),
        ("gpu.history", "mlperf", "failure"),
        ("gpu.history", "mnist"),
        ("gpu.history", "nccl", "failure"),
        ("gpu.history", "resnet", "skipped"),
        ("gpu.night", "sweep, publish and report", "error"),
    ]
    totals = [root.get(name) for name in ("tests", "failures", "errors", "skipped", "time")]
    assert totals == ["9", "3", "1", "2", "90.000"]
    accept = "If this is the new normal: pkb regressions accept k1"
    assert f"{NEW.title}\ndriver {shown} {accept}" in [each.text for each in root.iter("failure")]


def test_junit_fails_a_night_that_never_ran(tmp_path):
    junit.write(tmp_path / "night.xml", Night("gpu", "abc", 0, problems=["Locked."]), None)
    [error] = ElementTree.parse(tmp_path / "night.xml").iter("error")
    assert error.get("message") == "Locked."
