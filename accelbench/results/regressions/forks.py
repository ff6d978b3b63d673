"""Where one series of a lineage gave way to the next, and what set them apart."""

from collections.abc import Callable, Mapping
from statistics import median

from accelbench.results.regressions import causes, detector
from accelbench.results.regressions.lineages import Lineage
from accelbench.results.regressions.model import Fork
from accelbench.results.regressions.nights import Nights, date

_COMPARED_NIGHTS = 5


def forks_by_night(
    lineage: Lineage, nights: Nights, context: Callable[[str, str], Mapping[str, str]]
) -> dict[int, Fork]:
    """`context` takes a run's id and its benchmark."""
    if len(lineage.members) == 1:
        return {}
    runs = nights.last_runs(0, len(nights))
    series = list(map(lineage.series_of, runs))
    starts = [n for n in range(1, len(runs)) if series[n] is not series[n - 1]]
    found = {}
    for night, end in zip(starts, [*starts[1:], len(runs)], strict=False):
        old, new = series[night - 1], series[night]
        # What the user did not choose may be known all the same, as the default image is.
        sides = ({**context(runs[n].run, old.test), **series[n].labels} for n in (night - 1, night))
        keys = {key for key, _ in old.labels.items() ^ new.labels.items()}
        was, now = ({key: side[key] for key in keys & side.keys()} for side in sides)
        if forked_by := causes.differences(was, now):
            before = median(nights.values[max(0, night - _COMPARED_NIGHTS) : night])
            after = median(nights.values[night : min(end, night + _COMPARED_NIGHTS)])
            found[night] = Fork(
                series=series[-1],
                replaced=old,
                date=date(runs[night].time),
                run=runs[night].run,
                forked_by=forked_by,
                nights=end - night,
                before=before,
                after=after,
                change_percent=detector.percent(before, after),
            )
    return found
