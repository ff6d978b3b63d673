"""Runs by their results and by cost, as `pkb compare` prints them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from accelbench.cli import reports
from accelbench.metrics import rivals_of
from accelbench.results.regressions import directions
from accelbench.results.report import wording
from accelbench.results.report.ranking import Entry, Ranking
from accelbench.results.report.unranked import Unranked

_Column = tuple[str, Callable[[Entry], str]]
_UUID_LENGTH, _SHORT_LENGTH = 36, 8


def adds_to_pair(rankings: Sequence[Ranking], unranked: Sequence[Unranked]) -> bool:
    """Whether they say more than the metrics of two runs side by side do."""
    return any(each.has_competed for each in unranked) or any(
        ranking.why_apart
        or ranking.criterion.by_cost
        or len({(each.summary.name.machine, each.series.test) for each in ranking.entries}) > 1
        or sum(each.usd is not None for each in ranking.entries) > 1
        for ranking in rankings
    )


def document(rankings: Sequence[Ranking], unranked: Sequence[Unranked]) -> dict[str, Any]:
    rows = [
        {
            "task": ranking.title,
            "run": each.summary.run.id,
            "runs": [summary.run.id for summary in each.summaries],
            "machine": each.setup,
            "flags": each.series.labels,
            "metric": ranking.criterion.metric,
            "value": each.value,
            "unit": ranking.criterion.unit,
            "higher_is_better": ranking.higher_is_better,
            "interval": ranking.interval(each),
            "within_noise": ranking.is_within_noise(each),
            "columns": each.columns,
            "projected_seconds": each.projected_seconds or None,
            "projected_cost_usd": each.projected_usd or None,
            "seconds": each.seconds,
            "cost_usd": each.usd,
            "speed": each.speed,
            "hourly_usd": each.hourly_usd,
            "verdict": each.verdict.word,
            "ranked_apart": ranking.why_apart or None,
            "ordered_by": "cost_usd" if ranking.is_by_cost else "value",
            "rivals": rivals_of(each.series.test, each.summary.run.labels),
            "within_limits": each.is_within_limits,
            "spoiled": [text for summary in each.summaries for text in summary.spoiled],
        }
        for ranking in rankings
        for each in ranking.entries
    ]
    rest = [{"run": e.summary.run.id, "name": e.name, "reason": e.reason} for e in unranked]
    return {"ranking": rows, "unranked": rest}


def text(rankings: Sequence[Ranking], unranked: Sequence[Unranked]) -> str:
    parts = ["\n".join([each.title, _table(each), *_remarks(each)]) for each in rankings]
    if rest := [f"  {each.name} ({each.summary.run.id})\n    {each.reason}" for each in unranked]:
        parts.append("\n".join(["Not ranked:", *rest]))
    return "\n\n".join(parts)


def direction_warnings(rankings: Sequence[Ranking]) -> Iterator[str]:
    """For those whose order nobody has declared."""
    for ranking in rankings:
        metric = ranking.criterion.metric
        if ranking.higher_is_better is None:
            yield f"Nothing says which way {metric} is better. Give --better=higher or lower."
        elif not any(directions.is_declared(each.series) for each in ranking.entries):
            way = "higher" if ranking.higher_is_better else "lower"
            yield f"By its name or unit, {metric} is taken to be better if {way}. See --better."


def _table(ranking: Ranking) -> str:
    columns = list(_columns(ranking))
    rows = ([cell(each) for _, cell in columns] for each in ranking.entries)
    return reports.table([[heading for heading, _ in columns], *rows])


def _columns(ranking: Ranking) -> Iterator[_Column]:
    criterion, entries = ranking.criterion, ranking.entries
    is_priced = any(each.hourly_usd is not None or each.usd is not None for each in entries)
    if not ranking.is_declared or len({each.setup for each in entries}) < len(entries):
        yield "RUN", _short_id
    yield "MACHINE", lambda each: each.setup
    if entries[0].seconds is not None and not criterion.by_cost:
        yield "TIME", lambda each: wording.duration(each.seconds)
    if criterion.cost and is_priced:
        yield "COST", lambda each: wording.dollars(each.usd)
    if criterion.is_rate or entries[0].seconds is None:
        # In upper case, MB/s and ms would be other units.
        is_upper = criterion.is_rate and criterion.unit.islower()
        heading = criterion.unit.upper() if is_upper else criterion.unit or "VALUE"
        yield heading, lambda each: wording.number(each.value)
    elif any(each.speed for each in entries):
        yield "SAMPLES/SEC", lambda each: wording.number(each.speed)
    yield from _declared_columns(ranking)
    if is_priced:
        yield "PER HOUR", lambda each: wording.dollars(each.hourly_usd)
    if any(len(each.summaries) > 1 for each in entries):
        yield "RUNS", lambda each: str(len(each.summaries))
    if any(map(ranking.interval, entries)):
        heading = "COST FROM THE FIRST" if ranking.is_by_cost else "FROM THE FIRST"
        yield heading, lambda each: wording.interval(ranking.interval(each))
    yield "", lambda each: ", ".join(_marks(ranking, each))


def _declared_columns(ranking: Ranking) -> Iterator[_Column]:
    yield from itertools.starmap(_declared_column, ranking.headings.items())
    if any(each.projected_seconds for each in ranking.entries):
        yield "PROJECTED TIME", lambda each: wording.time_range(each.projected_seconds)
    if any(each.projected_usd for each in ranking.entries):
        yield "PROJECTED PRICE", lambda each: wording.price_range(each.projected_usd)


def _declared_column(metric: str, heading: str) -> _Column:
    shown = heading.upper() if heading != metric and heading.islower() else heading
    return shown, lambda each: wording.number(each.columns[metric])


def _short_id(entry: Entry) -> str:
    command, dash, rest = entry.summary.run.id.partition("-")
    return command + dash + (rest[:_SHORT_LENGTH] if len(rest) == _UUID_LENGTH else rest)


def _marks(ranking: Ranking, entry: Entry) -> Iterator[str]:
    if ranking.is_best(entry):
        yield ranking.criterion.best_word
    if ranking.is_within_noise(entry):
        yield "within noise"
    if ranking.is_cheapest(entry):
        yield "cheapest"
    if not entry.is_within_limits:
        yield "outside the limits"


def _remarks(ranking: Ranking) -> Iterator[str]:
    if ranking.why_apart:
        yield ranking.why_apart
    yield from ranking.notes
    if ranking.criterion.by_cost and any(each.usd is None for each in ranking.entries):
        yield "To rank by price, give --hourly_price_usd for the machines that are not rented."
    if any(each.projected_seconds for each in ranking.entries):
        yield "What is projected is an estimate, for one run to the target at this speed."
    verdicts = (each.verdict for each in ranking.entries)
    for reason in dict.fromkeys(each.reason for each in verdicts if each.reason):
        yield f"Not comparable with MLPerf's results. {reason.rstrip('.')}."
    yield from dict.fromkeys(
        f"Warning for {summary.name.setup}: {warning}"
        for each in ranking.entries
        for summary in each.summaries
        if (warning := summary.run.context.get("warning"))
    )
