"""Series that fork, turn invalid, or are too short: none of them passes in silence."""

import json
import random
import time

import pytest

from accelbench.cli import night_summary
from accelbench.cli.regressions import regressions
from accelbench.cli.report import report
from accelbench.config.invocation import Invocation
from accelbench.config.secrets import Secret
from accelbench.results import notify
from accelbench.results.history.model import UNFINISHED, Run
from accelbench.results.history.store import History
from accelbench.results.night import Night
from accelbench.results.regressions import alerts, lineages
from accelbench.results.regressions.analysis import analyse
from accelbench.results.report import trends
from tests.results.history.made import DAY, START, sample

LAST = 19
TODAY = (time.time() - START - 3 * 3600) / DAY - LAST
"""Added to a night's number, so that the last night has just ended."""


def ours(night, value=100, hour=0, metric="speed", own=None, **set_up):
    """With the labels of `set_up` as its options. Runs at different hours are of two commands."""
    labels = set_up | (own or {}) | {"series_keys": ",".join(set_up), "main_metric": True}
    when = TODAY + night + hour / 24
    return sample(when, value, metric, run=f"n{night}h{hour}-{len(set_up)}", **labels)


def nights(span, value=100, **how):
    return [ours(night, value, **how) for night in span]


@pytest.fixture
def history(tmp_path):
    with History(tmp_path / "h.db") as opened:
        yield opened


def look(history, *samples, after=LAST):
    history.add([each for some in samples for each in some])
    return analyse(history, now=START + (TODAY + after + 0.2) * DAY)


def kinds(found):
    return [each.kind for each in (*found.alerts, *found.notices)]


def flags(history, **more):
    paths = {"history_db": history.path, "report_path": history.path.with_name("report.html")}
    return Invocation(**{name: str(path) for name, path in paths.items()}, **more)


@pytest.mark.parametrize(
    "option", ["toy_image", "toy_version", "toy_batch", "machine_type", "cpu_model"]
)
def test_a_fork_for_the_worse_is_a_regression_that_can_be_accepted(history, option):
    look(history, nights(range(16), **{option: "a"}), nights(range(16, 20), 50, **{option: "b"}))
    text, status = regressions([], flags(history, format="json"))
    found = json.loads(text)
    [change], [fork], [alert], [series] = map(found.get, ("changes", "forks", "alerts", "series"))
    assert (status, change["change_percent"], change["regression"]) == (3, -50, True)
    assert change["what_changed"] == fork["forked_by"] == {option: ["a", "b"]}
    assert (series["nights"], series["replaces"]) == (20, [fork["replaced"]])
    assert f"Forked by {option} from a to b." in alert["detail"]
    assert "1 regression" in report(flags(history))[0]
    regressions(["accept", alert["key"]], flags(history))
    assert regressions([], flags(history))[1] == 0


def test_a_fork_and_a_short_series_are_told_everywhere(history, webhook):
    old, new = nights(range(18), toy_image="a"), nights((18, 19), toy_image="b")
    found = look(history, old, new, nights([19], hour=1, toy_model="bert"))
    assert kinds(found) == ["fork", "too few nights"]
    night = Night("suite", "abc", 0)
    for style in ("slack", "json"):
        notify.send(Invocation(webhook_url=Secret(webhook.url), webhook_style=style), night, found)
    told = [
        *webhook.bodies,
        *(regressions([], flags(history, format=each))[0] for each in ("text", "json")),
        night_summary.as_text(night, found.alerts, None, found.notices),
        night_summary.as_json(night, found.alerts, None, found.notices),
        report(flags(history))[0],
        history.path.with_name("report.html").read_text(),
    ]
    for text in told:
        assert "Forked by toy_image from a to b" in text
        assert "1 series cannot be judged yet" in text
        assert "Nothing needs attention" not in text
    assert regressions([], flags(history))[1] == 0


def test_a_harmless_fork_is_no_silence_and_soon_no_news(history):
    found = look(history, nights(range(10), toy_image="a"), nights(range(10, 20), toy_image="b"))
    assert (kinds(found), len(found.assessments[0].forks)) == ([], 1)


def test_the_first_night_of_a_worse_fork_is_a_suspect(history):
    found = look(history, nights(range(19), toy_image="a"), nights([19], 50, toy_image="b"))
    assert ([each.change_percent for each in found.suspects], kinds(found)) == ([-50], ["fork"])


@pytest.mark.parametrize(("option", "days"), [("toy_image", 1), ("toy_tag", 1), ("toy_image", 7)])
def test_an_image_that_is_new_every_time_is_judged_like_any_series(history, option, days):
    runs = [
        ours(LAST - (19 - n) * days, 100 if n < 15 else 94, **{option: f"build{n}"})
        for n in range(20)
    ]
    [assessment] = look(history, runs).assessments
    assert [step.forked_by for step in assessment.steps] == [{option: ("build14", "build15")}]


@pytest.mark.parametrize("hour", [0, 2])
def test_both_series_of_a_fork_into_two_are_compared(history, hour):
    old, fine = nights(range(12), toy_image="a"), nights(range(12, 20), hour=1, toy_image="b")
    tried = nights([12], 10, hour=3, toy_image="d")
    found = look(history, old, fine, tried, nights(range(12, 20), 50, hour=hour, toy_image="c"))
    [alert] = found.alerts
    assert "Forked by toy_image from a to c." in alert.detail
    assert sorted(each.nights for each in found.assessments) == [1, 20, 20]
    charts = [each.chart for each in trends.collect(history, found, ())]
    assert sorted(len(each["values"]) for each in charts) == [1, 20, 20]


def test_going_back_from_a_fork_into_two_closes_the_regression(history):
    old = nights([*range(12), *range(16, 20)], toy_image="a")
    new = nights(range(12, 16), toy_image="b"), nights(range(12, 16), 50, hour=1, toy_image="c")
    assert not look(history, old, *new).alerts


@pytest.mark.parametrize("speeds", [(100, 60), (60, 100)])
def test_hosts_that_the_first_release_kept_in_one_series_raise_no_alert(history, speeds):
    for hour, speed in enumerate(speeds):
        history.add(nights(range(12), speed, hour=hour))
        history.add(nights(range(12, 20), speed, hour=hour, static_hosts=f"host{hour}"))
    assert not look(history).alerts


def test_a_series_goes_on_without_the_scale_that_the_first_release_gave_it(history):
    [alert] = look(history, nights(range(12), scale="mini"), nights(range(12, 20), 50)).alerts
    assert alert.kind == "regression"


SLOW = {"value": 50, "toy_batch": 2}
OLD = {"toy_batch": 1}


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        (nights(range(20), **OLD), nights(range(20), hour=1, **SLOW), []),
        (nights(range(20), **OLD), nights(range(10, 20), hour=1, **SLOW), []),
        (nights(range(20), hour=1, **OLD), nights(range(10, 20), **SLOW), []),
        (nights(range(20), **OLD), nights([19], hour=1, **SLOW), ["too few nights"]),
        (nights(range(20), **OLD), nights([3, 9], hour=12, **SLOW), []),
        (nights(range(0, 20, 2), **OLD), nights(range(7, 20, 2), **SLOW), []),
        (nights(range(12), **OLD), nights(range(5, 20), hour=1, **SLOW), ["silence"]),
        (nights(range(12), toy_model="a"), nights(range(12, 20), 50, toy_model="b"), ["silence"]),
        (nights(range(12), scale="mini"), nights(range(12, 20), 50, scale="full"), ["silence"]),
        (nights([3], machine_type="a"), nights(range(4, 20), 50, machine_type="b"), []),
    ],
)
def test_set_ups_that_run_side_by_side_or_do_other_work_replace_nothing(history, old, new, told):
    found = look(history, old, new)
    assert (kinds(found), len(found.assessments), found.suspects) == (told, 2, [])


@pytest.mark.parametrize(
    "runs",
    [
        nights(range(14), **OLD) + nights(range(14, 20), **SLOW) + nights([9], hour=12, **SLOW),
        nights(range(14), **OLD) + nights(range(14, 20), **SLOW) + nights([17], hour=12, **OLD),
        nights(range(7), **OLD) + nights(range(16, 20), **SLOW),
        nights(range(2), **OLD) + nights(range(2, 20), **SLOW),
    ],
    ids=["tried by hand first", "the old one tried again", "after an outage", "early"],
)
def test_an_untidy_change_is_still_compared(history, runs):
    [alert] = look(history, runs).alerts
    assert "fell 50.0%" in alert.title
    assert "toy_batch from 1 to 2" in alert.detail


def test_going_back_closes_the_regression(history):
    back = nights([*range(8), *range(14, 20)], **OLD)
    found = look(history, back, nights(range(8, 14), **SLOW))
    assert [step.change_percent for step in found.assessments[0].steps] == [-50, 100]
    assert not found.alerts


def test_each_point_of_a_matrix_follows_its_own(history):
    runs = [
        ours(
            n,
            10 * size * (0.5 if n > 14 and size == 3 else 1),
            size,
            toy_size=size,
            toy_rate=n > 14,
        )
        for n in range(20)
        for size in range(1, 5)
    ]
    random.Random(0).shuffle(runs)
    found = look(history, runs, nights(range(15, 20), 1, toy_size=0, toy_rate=True))
    [step] = (step for each in found.assessments for step in each.steps)
    assert (step.series.labels["toy_size"], step.change_percent) == ("3", -50)


def test_a_series_that_was_accepted_as_retired_opens_nothing(history):
    [silence] = look(history, nights(range(10), **OLD), after=13).alerts
    alerts.accept(history, silence)
    assert not look(history, nights(range(14, 20), **SLOW)).alerts


def test_a_search_may_leave_out_trials_but_not_its_result(history):
    def trials(span, *counts):
        return [
            ours(n, 100 / count, dlio_search_up_to=16, num_accelerators=count) | {"test": "dlio"}
            for n in span
            for count in counts
        ]

    best = [e | {"test": "dlio"} for e in nights(range(20), metric="most", dlio_search_up_to=16)]
    assert not kinds(
        look(history, best, trials(range(12), 4, 8, 6), trials(range(12, 20), 4, 8, 12))
    )
    [silence] = look(history, after=25).alerts
    assert [each.metric for each in silence.series] == ["most"]


def fail(history, samples, why):
    history.add(samples, UNFINISHED)
    history.finish(Run(samples[0]["run_uri"], "bench", 0, "FAILED", why, {}, {}))


@pytest.mark.parametrize("label", ["Result is ", "loadgen_result", "validity"])
def test_pkbs_series_that_turns_invalid_is_an_alert_until_it_is_valid_again(history, label):
    def pkbs(span, word):
        return [sample(TODAY + n, run=f"r{n}", **{label: word}) for n in span]

    [first] = look(
        history, pkbs(range(-30, -20), "VALID"), pkbs([-20], "INVALID"), after=-20
    ).alerts
    [still] = look(history, pkbs(range(-19, 19), "INVALID")).alerts
    assert (first.kind, first.key) == ("invalid", still.key)
    text, status = regressions([], flags(history))
    assert (status, "results turned invalid" in text, "No regression" in text) == (3, True, False)
    assert "1 invalid benchmark" in report(flags(history))[0]
    assert not look(history, pkbs([19], "VALID")).alerts


@pytest.mark.parametrize("image", ["a", "b"])
@pytest.mark.parametrize(
    ("metric", "value", "own"),
    [("valid", 0, {}), ("threshold_met", 0, {}), ("accuracy", 0.5, {"converged": False})],
)
def test_our_run_that_is_invalid_raises_an_alert_for_its_own_set_up(
    history, image, metric, value, own
):
    for hour, more in enumerate(({"toy_batch": 8}, {})):
        span = range(19 + (not hour))
        history.add(nights(span, hour=hour, toy_image="a", **more))
        history.add(nights(span, 1, hour=hour, metric=metric, toy_image="a", **more))
    fail(history, [ours(19, value, 1, metric, own, toy_image=image)], "Too few queries.")
    [alert] = look(history).alerts
    assert (alert.kind, "Too few queries" in alert.detail) == ("invalid", True)
    assert not any("toy_batch" in each.labels for each in alert.series)
    alerts.accept(history, alert)
    assert not look(history).alerts


def test_a_run_that_failed_for_another_reason_is_not_invalid(history):
    history.add(nights(range(19)))
    fail(history, [ours(19, 0, metric="lscpu")], "No capacity.")
    assert not look(history).alerts


def test_choosing_the_image_that_ran_anyway_is_no_fork(history):
    found = look(history, nights(range(18), own={"image": "a"}), nights((18, 19), image="a"))
    assert (kinds(found), [each.nights for each in found.assessments]) == ([], [20])


def test_only_series_that_could_replace_one_another_are_in_memory_together(history):
    for hour, (model, image) in enumerate([("a", "old"), ("b", "old"), ("a", "new")]):
        span = range(10, 20) if image == "new" else range(10)
        history.add(nights(span, hour=hour, model=model, image=image))
    read = []

    def noting(series, points):
        return series, lambda: read.append(series.labels["model"]) or points()

    joined = lineages.join((noting(*each) for each in history.series_on_demand()), lambda _: 0)
    assert (len(next(joined).points), read) == (20, ["a", "a"])
    assert (len(next(joined).points), read) == (10, ["a", "a", "b"])
