import csv
import json
from pathlib import Path

import pytest

from accelbench.results.history.model import Point
from accelbench.results.regressions import detector
from accelbench.results.regressions.nights import DAY, Nights
from tests.results.regressions import replay


@pytest.mark.slow
@pytest.mark.parametrize("reruns", [False, True])
def test_replayed_nights_give_few_false_alerts_and_find_steps(reruns):
    assert replay.false_alerts_a_year(20, reruns=reruns) <= 0.2
    assert replay.share_found(400, reruns=reruns) >= 0.95


@pytest.mark.parametrize(
    ("then", "steps", "is_suspect"),
    [
        ([100] * 5, 0, False),
        ([80], 0, True),
        ([80, 80], 0, True),
        ([80, 80, 80], 1, False),
        ([[80, 100]], 0, False),
        ([[80, 80]], 1, False),
        ([[80, 80], 100], 0, False),
        ([[70, 90]], 0, True),
        ([99] * 40, 0, False),
        ([0, 0, 0, -5, -5, -5], 2, False),
    ],
)
def test_what_it_takes_to_confirm(then, steps, is_suspect):
    found = replay.fit([100] * 10 + then)
    assert (len(found.shifts), found.is_suspect) == (steps, is_suspect)


@pytest.mark.parametrize("first", range(1, 8))
@pytest.mark.parametrize(("before", "after"), [(100, 50), (100, 90), (0, -5), (5, 0)])
def test_a_step_in_the_first_nights_is_found_on_its_night_and_stays_there(first, before, after):
    for since in (4, 5, 40):
        [shift] = replay.fit([before] * first + [after] * since).shifts
        assert (shift.night, shift.old.value, shift.after) == (first, before, after)


@pytest.mark.parametrize("start", [[70], [100, 70], [70, 100], [100, 100, 70, 70], [102, 98, 103]])
def test_bad_or_noisy_first_nights_are_no_step(start):
    assert not replay.fit(start + [100] * 30).shifts


def test_young_series_give_few_false_alerts_and_show_their_steps():
    assert replay.false_alerts_a_year(10, nights=30) <= 0.2
    assert replay.share_found(100, within=20, after=(2, 9)) >= 0.95


def test_a_rerun_may_cross_midnight():
    points = replay.points([100] * 10 + [[80, 80]], first_hour=23.9)
    assert [shift.first.run for shift in detector.fit(Nights(points, True)).shifts] == ["10.0"]


def test_outside_series(corpus):
    folder, found = Path(corpus) / "series", {}
    labelled = {}
    for name, about in json.loads((folder / "labels.json").read_text()).items():
        heading, *rows = csv.reader((folder / name).read_text().splitlines())
        unit = DAY if heading[0] == "index" else 1
        points = [Point(float(t) * unit, float(v), str(n)) for n, (t, v) in enumerate(rows)]
        shifts = detector.fit(Nights(points, False)).shifts
        found[Path(name).stem] = [int(shift.first.run) for shift in shifts]
        labelled[Path(name).stem] = about.get("indexes", [])
    labelled["tp5rss"].remove(995)  # It is under 3%.
    labelled |= {f"quality_control_{n}": [at] for n, at in ((1, 146), (2, 97), (4, 341))}
    hits = [any(abs(at - n) <= 5 for n in found[k]) for k, each in labelled.items() for at in each]
    assert sum(hits) >= 0.7 * len(hits)
    assert found["runs5"] == found["quality_control_5"] == []
    assert 10 not in found["tigerbeetle"]
    assert sum(map(len, found.values())) - sum(hits) <= 22
