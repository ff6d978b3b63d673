"""Made-up series, played to the detector one night at a time.

`python -m tests.results.regressions.replay` prints the figures of docs/regressions.md.
"""

import random

from accelbench.results.history.model import Point
from accelbench.results.regressions import detector
from accelbench.results.regressions.nights import DAY, Nights


def points(values, first_hour=1):
    """Each value is a night's, or a list of its runs'."""
    return [
        Point(night * DAY + first_hour * 3600 + 600 * index, value, f"{night}.{index}")
        for night, runs in enumerate(values)
        for index, value in enumerate(runs if isinstance(runs, list) else [runs])
    ]


def fit(values, higher_is_better=True):
    return detector.fit(Nights(points(values), higher_is_better))


def play(rng, levels, *, reruns=False, noise=0.01, copies=1, quiet_until=0):
    """Returns the night on which each regression was first reported, by its first run.

    Runs dip by 10 to 30% on 2% of nights, all copies together. A rerun is as likely to dip.
    """

    def measure(level, count):
        dip = rng.uniform(0.7, 0.9) if rng.random() < 0.02 else 1
        return [level * dip * rng.gauss(1, noise) for _ in range(count)]

    def run(night, values):
        for value in values:
            so_far.append(Point(night * DAY + len(so_far), value, f"{night}.{len(so_far)}"))
        return detector.fit(Nights(so_far, True)) if night >= quiet_until else None

    so_far, raised = [], {}
    for night, level in enumerate(levels):
        found = run(night, measure(level, copies))
        if reruns and found and found.is_suspect:
            found = run(night, measure(level, 1))
        for shift in found.shifts if found else ():
            if shift.after < shift.old.value:
                raised.setdefault(shift.first.run, night)
    return raised


def false_alerts_a_year(years, nights=365, **how):
    """In series of so many nights each."""
    rng, count = random.Random(1), years * 365 // nights
    return sum(len(play(rng, [100] * nights, **how)) for _ in range(count)) * 365 / count / nights


def share_found(trials, percent=5, within=5, after=(10, 60), **how):
    """Of steps that come after so many nights, those reported in time with a date near theirs."""
    rng, found = random.Random(2), 0
    for _ in range(trials):
        start = rng.randint(*after)
        levels = [100] * start + [100 - percent] * within
        raised = play(rng, levels, quiet_until=start - 3, **how)
        found += any(
            night >= start and abs(int(float(run)) - start) <= 2 for run, night in raised.items()
        )
    return found / trials


if __name__ == "__main__":
    for how in ({}, {"reruns": True}, {"copies": 3}):
        shares = {size: share_found(1000, size, **how) for size in (3, 4, 5)}
        print(how, "false alerts a year:", false_alerts_a_year(100, **how), "found:", shares)
    for how in ({"nights": 30}, {"noise": 0.03}, {"nights": 30, "noise": 0.03}):
        print(how, "false alerts a year:", false_alerts_a_year(100, **how))
    for after in ((1, 1), (2, 2), (3, 4), (5, 9)):
        shares = {
            (size, within): share_found(500, size, within, after)
            for size, within in ((5, 5), (5, 30), (10, 10))
        }
        print("after", after, "nights, found by size and time:", shares)
