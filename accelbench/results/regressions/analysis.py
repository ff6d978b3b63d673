"""Judges every series of the history."""

import functools
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from accelbench import metrics
from accelbench.config.invocation import Invocation
from accelbench.results.history import location
from accelbench.results.history.model import Point, Series
from accelbench.results.history.store import History
from accelbench.results.night import BEGUN, suites_by_run_uri
from accelbench.results.regressions import (
    alerts,
    causes,
    detector,
    directions,
    lineages,
    notices,
    silence,
)
from accelbench.results.regressions.detector import Shift
from accelbench.results.regressions.forks import forks_by_night
from accelbench.results.regressions.lineages import Lineage
from accelbench.results.regressions.model import Analysis, Assessment, Fork, Step, Suspect
from accelbench.results.regressions.nights import Nights, date
from accelbench.results.regressions.silence import Cadence
from accelbench.results.regressions.validity import Rejections


def analyse(history: History, *, now: float, ignoring: Collection[str] = ()) -> Analysis:
    assessor = _Assessor(history, now, ignoring)
    joined = lineages.join(
        history.series_on_demand(ignoring=ignoring), assessor.rejections.last_time
    )
    assessments = list(map(assessor.assess, joined))
    since = min((each.last.time for each in assessor.silences), default=now)
    failed = [run for run in history.runs(since) if not run.is_trusted]
    raised = [
        *alerts.of_regressions(assessor.worsenings),
        *alerts.of_invalid(assessor.invalid),
        *alerts.of_silences(assessor.silences, failed, now),
    ]
    suspects = sorted(assessor.suspects, key=lambda each: -abs(each.change_percent))
    return Analysis(assessments, suspects, raised, notices.of(assessments, assessor.newest))


def analyse_as_asked(history: History, flags: Invocation, *, now: float) -> Analysis:
    """The command that accepts an alert gets the flags without which it would not find it."""
    found = analyse(history, now=now, ignoring=flags.ignore_labels)
    needed = {
        "history_db": flags.history_db and (flags.history_bucket or location.file_of(flags)),
        "ignore_labels": ",".join(flags.ignore_labels),
    }
    words = "".join(f" --{flag}={shlex.quote(str(v))}" for flag, v in needed.items() if v)
    return replace(found, alerts=[replace(a, accept_flags=words) for a in found.alerts])


class _Assessor:
    """Keeps what is found in each series, and none of its points."""

    def __init__(self, history: History, now: float, ignoring: Collection[str]) -> None:
        self._now = now
        self.newest = next((run.time for run in history.runs(limit=1)), now)
        self._accepted = alerts.Accepted(history)
        self.rejections = Rejections(history, self.newest, ignoring)
        self._suites = suites_by_run_uri(history.notes(BEGUN))
        self._context = functools.lru_cache(1 << 12)(history.context)
        self._what_changed = functools.lru_cache(1 << 12)(self._compare_contexts)
        self.suspects: list[Suspect] = []
        self.worsenings: list[alerts.Worsening] = []
        self.invalid: list[alerts.Invalid] = []
        self.silences: list[alerts.Silence] = []

    def assess(self, lineage: Lineage) -> Assessment:
        latest = lineage.points[-1]
        series = lineage.series_of(latest)
        direction = directions.of(series)
        nights = Nights(lineage.points, direction)
        fit, cadence = detector.fit(nights), silence.cadence(nights.ends(silence.RECENT_NIGHTS))
        forks = forks_by_night(lineage, nights, self._context)
        has_stopped = self._has_stopped(series, latest, cadence, is_judged=bool(fit))
        steps, smallest = [], None
        if fit:
            level = fit.level
            if fit.is_suspect and not has_stopped:
                change = detector.percent(level.value, nights.values[-1])
                self.suspects.append(Suspect(series, latest.run, change))
            # By the history's own clock, so that an old export still shows what was open in it.
            is_live = not cadence.is_retired(self.newest)
            steps = list(self._steps(series, nights, fit.shifts, forks, is_live=is_live))
            smallest = detector.percent(level.value, level.value + level.smallest_detectable)
        return Assessment(
            *(series, direction, len(nights), latest, steps, smallest),
            suite=self._suite_of(lineage.points),
            forks=list(forks.values()),
            earlier=[each for each in lineage.members if each is not series],
        )

    def _has_stopped(
        self, series: Series, last: Point, cadence: Cadence, *, is_judged: bool
    ) -> bool:
        """Notes why it gives no points any more, unless that was accepted."""
        is_overdue = cadence.is_overdue(self._now)
        if metrics.is_trial(series.test, series.labels):
            return is_overdue
        if not is_judged and cadence.is_retired(self.newest):
            return True
        if run := self.rejections.newest_since(series, last, cadence):
            if not any(self._accepted.covers(k, series, [last]) for k in ("invalid", "silence")):
                changes = causes.differences(self._context(last.run, run.test), run.context)
                both = {key: pair for key, pair in changes.items() if None not in pair}
                problems = self.rejections.problems(run, series)
                self.invalid.append(alerts.Invalid(series, last, run, both, problems))
            return True
        is_silent = is_judged and is_overdue and not cadence.is_retired(self._now)
        if is_silent and not self._accepted.covers("silence", series, [last]):
            self.silences.append(alerts.Silence(series, last, cadence))
        return is_overdue

    def _suite_of(self, points: Sequence[Point]) -> str | None:
        if not self._suites:
            return None
        found = (self._suites.get(point.run.partition("-")[0]) for point in reversed(points))
        return next(filter(None, found), None)

    def _steps(
        self,
        series: Series,
        nights: Nights,
        shifts: Sequence[Shift],
        forks: Mapping[int, Fork],
        *,
        is_live: bool,
    ) -> Iterator[Step]:
        for index, shift in enumerate(shifts):
            before, night = shift.old.value, shift.night
            is_regression = nights.worse * (shift.after - before) > 0
            # A step may be placed one night off.
            forked = next((n for n in (night, night - 1, night + 1) if n in forks), None)
            forked_by = forks[forked].forked_by if forked else {}
            is_accepted = is_regression and self._is_accepted(series, nights, shift, forked)
            is_closed = is_accepted or _is_undone(shift, shifts[index + 1 :], nights.worse)
            sides = (
                tuple(each.run for each in nights.last_runs(*span))
                for span in (
                    (night - causes.NIGHTS_BEFORE, night),
                    (night, night + causes.NIGHTS_AFTER),
                )
            )
            step = Step(
                series=series,
                date=date(shift.first.time),
                run=shift.first.run,
                before=before,
                after=shift.after,
                change_percent=detector.percent(before, shift.after),
                is_regression=is_regression,
                is_open=is_regression and is_live and not is_closed,
                is_accepted=is_accepted,
                what_changed={**forked_by, **self._what_changed(series.test, *sides)},
                forked_by=forked_by,
            )
            if is_regression:
                confirmed = nights.runs(shift.confirmed)[0].time
                self.worsenings.append(alerts.Worsening(step, shift.first.time, confirmed))
            yield step

    def _is_accepted(self, series: Series, nights: Nights, shift: Shift, fork: int | None) -> bool:
        """As is a step at a fork, if the series before it was accepted as retired."""
        if fork and self._accepted.covers("silence", series, nights.runs(fork - 1)):
            return True
        # accelbench 0.1.0 placed no step among a series' first nights.
        last = max(shift.night + 1, detector.FEWEST_NIGHTS)
        runs = nights.runs(shift.night - 1, last - shift.night + 2)
        return self._accepted.covers("regression", series, runs)

    def _compare_contexts(
        self, test: str, before: Sequence[str], after: Sequence[str]
    ) -> causes.Changes:
        return causes.what_changed(
            [self._context(run, test) for run in before],
            [self._context(run, test) for run in after],
        )


def _is_undone(shift: Shift, later: Sequence[Shift], worse: int) -> bool:
    """A later level is as good as the old one, as far as noise lets one tell."""
    tolerance = min(2 * shift.old.noise, abs(shift.after - shift.old.value) / 2)
    return any(worse * (each.after - shift.old.value) <= tolerance for each in later)
