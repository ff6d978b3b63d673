"""What is no alert, and yet must be said: a series that forked, or that cannot be judged yet."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from accelbench import metrics
from accelbench.config.spelling import some
from accelbench.results.regressions import alerts, causes
from accelbench.results.regressions.detector import FEWEST_NIGHTS
from accelbench.results.regressions.model import Assessment, Fork, Notice
from accelbench.results.regressions.nights import DAY

_RECENT = 7 * DAY


def of(assessments: Iterable[Assessment], newest: float) -> list[Notice]:
    """About the series that ran in the history's last week."""
    recent = [
        each
        for each in assessments
        if each.latest.time > newest - _RECENT
        and not metrics.is_trial(each.series.test, each.series.labels)
    ]
    return [*_of_forks(recent), *_of_short_series(recent)]


def _of_forks(recent: Sequence[Assessment]) -> Iterator[Notice]:
    """Each is told for as many nights as a series of its own would need."""
    groups: dict[object, list[Fork]] = defaultdict(list)
    for fork in (each.forks[-1] for each in recent if each.forks):
        if fork.nights <= FEWEST_NIGHTS:
            groups[alerts.place(fork.series), fork.date, *fork.forked_by.items()].append(fork)
    for group in groups.values():
        group.sort(key=lambda fork: -abs(fork.change_percent))
        first = group[0]
        largest: dict[str, float] = {}
        for each in group:
            largest.setdefault(each.series.metric, each.change_percent)
        sizes = [f"{metric} {change:+.1f}%" for metric, change in largest.items()]
        yield Notice(
            "fork",
            first.series.test,
            f"{alerts.subject(first.series)}: a new series since {first.date}",
            f"Forked by {causes.in_words(first.forked_by)}. Against the series that it replaces: "
            f"{some(sizes)}.",
            [each.series for each in group],
        )


def _of_short_series(recent: Sequence[Assessment]) -> Iterator[Notice]:
    groups: dict[object, list[Assessment]] = defaultdict(list)
    for each in recent:
        if not each.is_judged:
            groups[alerts.place(each.series)].append(each)
    for group in groups.values():
        series = [each.series for each in group]
        fewest, most = (pick(each.nights for each in group) for pick in (min, max))
        nights = f"{fewest} to {most}" if fewest < most else most
        yield Notice(
            "too few nights",
            series[0].test,
            f"{alerts.subject(series[0])}: {len(series):,} series cannot be judged yet",
            f"{nights} of the {FEWEST_NIGHTS} nights that it takes, for "
            f"{some([each.metric for each in series])}.",
            series,
        )
