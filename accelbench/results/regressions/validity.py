"""Whether a series has turned invalid: its set-up still runs, but the results no longer count."""

import functools
from collections import defaultdict
from collections.abc import Collection, Mapping

from accelbench.results.history.labels import PROBLEMS, VALID
from accelbench.results.history.model import Point, Run, Series
from accelbench.results.history.store import History
from accelbench.results.regressions.lineages import Labels, without_versions
from accelbench.results.regressions.silence import RETIRED_AFTER, Cadence


class Rejections:
    """The runs of the history's last month whose results did not count."""

    def __init__(self, history: History, newest: float, ignoring: Collection[str]) -> None:
        self._history, self._ignoring = history, ignoring
        self._by_test: dict[str, list[tuple[Run, list[dict[str, str]]]]] = defaultdict(list)
        for run, set_ups in history.rejections(newest - RETIRED_AFTER):
            self._by_test[run.test].append((run, list(map(self._kept, set_ups))))
        self._set_ups = functools.lru_cache(1 << 10)(self._read_set_ups)

    def newest_since(self, series: Series, last: Point, cadence: Cadence) -> Run | None:
        for run, set_ups in self._by_test.get(series.test, ()):
            if run.time <= last.time:
                break
            # One with another image or version counts too, if it came in this series' place.
            is_loose = cadence.is_due(run.time)
            own = _as_set(series.labels, is_loose)
            # The sample that tells of it, such as `valid`, may lack some of the result's labels.
            alike = {each for given in set_ups if (each := _as_set(given, is_loose)) <= own}
            if alike and alike & self._set_ups(last.run, series.test, is_loose):
                return run
        return None

    def last_time(self, series: Series) -> float:
        """When its very set-up last gave a result that did not count, or 0."""
        for run, set_ups in self._by_test.get(series.test, ()):
            if any(each.items() <= series.labels.items() for each in set_ups):
                return run.time
        return 0

    def problems(self, run: Run, series: Series) -> str:
        """Why that run gave the series no point, if it says."""
        verdicts = self._history.stored_samples(run, [VALID])
        own = (each for each in verdicts if not each.value and each.series.point == series.point)
        return next((each.labels.get(PROBLEMS, "") for each in own), "")

    def _kept(self, labels: Mapping[str, str]) -> dict[str, str]:
        return {key: value for key, value in labels.items() if key not in self._ignoring}

    def _read_set_ups(self, run_id: str, test: str, is_loose: bool) -> set[Labels]:
        runs = (run for run in self._history.find(run_id) if (run.id, run.test) == (run_id, test))
        values = (pair for run in runs for pair in self._history.values(run))
        return {_as_set(self._kept(series.labels), is_loose) for series, _ in values}


def _as_set(labels: Mapping[str, str], is_loose: bool) -> Labels:
    return without_versions(labels) if is_loose else frozenset(labels.items())
