"""False calls and power, by seeded simulation. Run as a module, it prints the manual's tables."""

import random

import pytest
from scipy import stats

from accelbench.results.regressions.repeats import Repeats, interval, is_confirmed, t_quantile

NOISE = {
    "Normal, 5%": lambda r: r.gauss(100, 5),
    "Uniform, 50 to 150": lambda r: r.uniform(50, 150),
    "Log-normal, 50%": lambda r: r.lognormvariate(4, 0.5),
    "A floor with an exponential tail": lambda r: 100 + r.expovariate(0.1),
    "One run in ten at half speed": lambda r: r.gauss(100, 2) / (2 if r.random() < 0.1 else 1),
    "Two kinds of machine, 20% apart": lambda r: r.gauss(r.choice((80, 100)), 2),
    "Whole numbers": lambda r: round(r.gauss(10, 0.7)),
    "Around zero": lambda r: r.gauss(0, 1),
}
CASES = ((3, 3, 1), (5, 5, 1), (10, 10, 1), (3, 10, 1), (5, 1, 1), (5, 5, 5), (10, 10, 10))
"""Runs of A, runs of B, and metrics."""


def calls(draw, case, trials, factor=1):
    """The shares of comparisons with a plain call, and with one that may say "few runs".

    With a `factor`, B's first metric is multiplied by it, and only that one's calls count.
    """
    (runs_a, runs_b, metrics), r = case, random.Random(16)
    plain = hedged = 0
    for _ in range(trials):
        found = []
        for _ in range(metrics if factor == 1 else 1):
            a = Repeats([draw(r) for _ in range(runs_a)], [])
            b = Repeats([draw(r) * factor for _ in range(runs_b)], [])
            if not interval(a, b, metrics).includes_zero:
                found.append(is_confirmed(a, b, metrics))
        plain, hedged = plain + any(found), hedged + bool(found)
    return plain / trials, hedged / trials


def power(case, deviations, trials):
    return calls(lambda r: r.gauss(100, 2), case, trials, 1 - 0.02 * deviations)


@pytest.mark.parametrize("noise", NOISE)
def test_at_most_one_comparison_in_twenty_calls_a_difference_that_is_not_there(noise):
    for case in CASES:
        runs_a, runs_b, metrics = case
        plain, hedged = calls(NOISE[noise], case, 1500 // metrics)
        assert plain <= 0.05, case
        if metrics == 1 and min(runs_a, runs_b) >= 3:
            assert 0 < hedged <= 0.05, case


def test_a_difference_that_is_there_is_called():
    assert power((3, 3, 1), 5, 300)[1] > 0.9
    for case, deviations in (((5, 5, 1), 3), ((5, 5, 5), 4), ((10, 10, 1), 2)):
        assert power(case, deviations, 300)[0] > 0.9


def test_the_rank_test_is_scipys():
    r, answers = random.Random(16), set()
    for _ in range(150):
        a, b = ([r.gauss(mean, 1) for _ in range(r.randint(1, 12))] for mean in (0, 1.5))
        metrics = r.randint(1, 3)
        expected = stats.mannwhitneyu(a, b, method="exact").pvalue * metrics <= 0.05
        assert is_confirmed(Repeats(a, []), Repeats(b, []), metrics) == expected
        answers.add(expected)
    assert answers == {True, False}


def test_the_interval_holds_the_true_change():
    r, held = random.Random(16), 0
    for _ in range(1000):
        a, b = (Repeats([r.gauss(mean, mean / 10) for _ in range(5)], []) for mean in (100, 70))
        low, high = interval(a, b)
        held += low <= -30 <= high
    assert 960 <= held < 1000


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 9, 58, 1001])
def test_quantiles_are_scipys(freedom):
    for tail in (0.02, 1e-5):
        assert t_quantile(tail, freedom) == pytest.approx(stats.t.isf(tail / 2, freedom))


def test_values_that_never_vary_or_are_extreme():
    def of(a, b):
        return interval(Repeats(a, []), Repeats(b, []))

    assert of([8] * 3, [6] * 3) == pytest.approx((-25, -25))
    assert of([-8] * 3, [-6] * 3) == pytest.approx((25, 25))
    assert of([0] * 3, [0] * 3) == (0, 0)
    assert of([1e-300, 1e300], [1e300, 1e-300]).includes_zero
    assert of([1, 2], [3]) is None


if __name__ == "__main__":
    for name, draw in NOISE.items():
        cells = ("{:.1%} ({:.1%})".format(*calls(draw, case, 10_000)) for case in CASES)
        print("|", " | ".join([name, *cells]), "|")
    for deviations in (1, 2, 3, 5):
        cells = ("{:.0%} ({:.0%})".format(*power(case, deviations, 2000)) for case in CASES)
        print("|", " | ".join([str(deviations), *cells]), "|")
